//! Names each node's state by a hash of the plan beneath it, so that saved state is loaded only where it fits.
//!
//! Labels take no part: a column's name, and whatever is stored under a key that starts with `label`. Nor do the numbers
//! of nodes, sources and marks, which depend on the rest of the plan; the hashes of those stand in their place.

use std::collections::HashMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twox_hash::XxHash64;

use super::{NodeId, Operation, Plan};
use crate::common::error::{Error, Result};

/// It is stored with its plan, and so holds even if the hashing changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StateId(u64);

impl StateId {
    /// What a checkpoint calls one piece of the node's state.
    pub fn piece(self, piece: impl fmt::Display) -> String {
        format!("{:016x} {piece}", self.0)
    }
}

fn hash(value: &Value) -> u64 {
    XxHash64::oneshot(0, value.to_string().as_bytes())
}

fn to_value(part: &impl Serialize) -> Result<Value> {
    serde_json::to_value(part).map_err(|error| Error::new(format!("the plan cannot be stored: {error}")))
}

struct Hashes<'p> {
    plan: &'p Plan,
    /// Those of the nodes so far.
    nodes: Vec<u64>,
    marks: HashMap<usize, u64>,
}

impl Hashes<'_> {
    fn source(&mut self, source: usize) -> Result<u64> {
        let own = self.of(&self.plan.sources[source])?;
        Ok(if self.plan.imported.contains(&source) { hash(&json!({ "Imported": own })) } else { own })
    }

    fn mark(&mut self, mark: usize) -> Result<u64> {
        if let Some(&known) = self.marks.get(&mark) {
            return Ok(known);
        }
        let own = match self.plan.marks[mark] {
            super::Mark::End(Some(source)) => self.source(source).map(|source| hash(&json!({ "End": source }))),
            ref other => self.of(other),
        }?;
        self.marks.insert(mark, own);
        Ok(own)
    }

    fn node(&mut self, id: NodeId) -> Result<u64> {
        let node = &self.plan.nodes[id];
        let operation = match node.operation {
            Operation::Scan(source) => self.source(source)?,
            ref other => self.of(other)?,
        };
        let inputs: Vec<u64> = node.inputs.iter().map(|&input| self.nodes[input]).collect();
        Ok(hash(&json!([operation, inputs])))
    }

    fn of(&mut self, part: &impl Serialize) -> Result<u64> {
        let mut value = to_value(part)?;
        self.keep_meaning(&mut value)?;
        Ok(hash(&value))
    }

    fn keep_meaning(&mut self, value: &mut Value) -> Result<()> {
        match value {
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.keep_meaning(item)),
            Value::Object(fields) => {
                fields.retain(|key, _| !key.starts_with("label"));
                for (key, field) in fields {
                    // The last two are a mark's tracks.
                    match (key.as_str(), field.as_u64().map(|number| number as usize)) {
                        ("mark_id", Some(mark)) => *field = self.mark(mark)?.into(),
                        ("Source", Some(source)) => *field = self.source(source)?.into(),
                        ("Rows", Some(node)) => *field = self.nodes.get(node).copied().into(),
                        _ => self.keep_meaning(field)?,
                    }
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

impl Plan {
    pub fn name_state(&mut self) -> Result<()> {
        let hashes = self.hashes()?.nodes;
        // A subquery that is written twice has two pieces of state.
        let mut repeats: HashMap<u64, u64> = HashMap::new();
        for (node, own) in self.nodes.iter_mut().zip(hashes) {
            let earlier = repeats.entry(own).or_default();
            node.state_id = StateId(own.wrapping_add(*earlier));
            *earlier += 1;
        }
        Ok(())
    }

    fn hashes(&self) -> Result<Hashes<'_>> {
        let mut hashes = Hashes { plan: self, nodes: Vec::new(), marks: HashMap::new() };
        for id in 0..self.nodes.len() {
            let own = hashes.node(id)?;
            hashes.nodes.push(own);
        }
        Ok(hashes)
    }

    /// Whether any of its operators goes by a mark. A source that has an event time has marks either way.
    pub fn uses_marks(&self) -> Result<bool> {
        Ok(!self.hashes()?.marks.is_empty())
    }

    /// That of its last node, by which a view's rows and its place in its input are named too.
    pub fn state_id(&self) -> StateId {
        self.nodes.last().map(|root| root.state_id).unwrap_or_default()
    }
}
