//! Join inputs that are read from a table's or a view's own rows and indexes, and so are not stored again.
//!
//! The filters and projections between such a source and its join stay in the plan, but no rows pass through them. The
//! join tests the filters on the rows that it finds.

use super::{NodeId, Operation, Plan, Predicate};
use crate::plan::IndexSpec;

/// How one join input is made of a source's rows. Columns are numbered as in the relation.
pub struct Import {
    pub source: usize,
    /// By column of the input.
    pub columns: Vec<usize>,
    /// Each with the columns of the batch that it reads.
    pub filters: Vec<(Predicate, Vec<usize>)>,
    /// Those above the scan.
    pub nodes: Vec<NodeId>,
}

impl Import {
    /// One of the input's indexes, as an index of the relation.
    pub fn index(&self, own: &IndexSpec) -> IndexSpec {
        IndexSpec { parts: own.parts.iter().map(|&(column, matching)| (self.columns[column], matching)).collect() }
    }
}

impl Plan {
    /// If a node only picks columns and rows of a relation, by tests that are quick and cannot fail.
    pub fn as_import(&self, mut node: NodeId) -> Option<Import> {
        let mut nodes = Vec::new();
        while let Operation::Filter(_) | Operation::Project(_) = self.nodes[node].operation {
            nodes.push(node);
            node = self.nodes[node].inputs[0];
        }
        let Operation::Scan(source) = self.nodes[node].operation else { return None };
        let mut columns = self.sources[source].read()?.1.to_vec();
        let mut filters = Vec::new();
        for &node in nodes.iter().rev() {
            match &self.nodes[node].operation {
                Operation::Project(values) => {
                    columns = values.iter().map(|value| Some(columns[value.as_column()?])).collect::<Option<_>>()?;
                }
                Operation::Filter(predicate) => filters.push(narrowed(predicate, &columns)?),
                _ => return None,
            }
        }
        Some(Import { source, columns, filters, nodes })
    }

    /// How a join reads the input that this node gives, if that is imported.
    pub fn import_at(&self, node: NodeId) -> Option<Import> {
        self.as_import(node).filter(|import| self.imported.contains(&import.source))
    }
}

/// The same test of a batch that has only the columns that it needs, and which those are.
fn narrowed(predicate: &Predicate, columns: &[usize]) -> Option<(Predicate, Vec<usize>)> {
    let mut predicate = predicate.clone();
    let mut needed = Vec::new();
    for conjunct in &mut predicate.conjuncts {
        if conjunct.is_fallible || conjunct.is_unbounded || conjunct.expression.expr().is_volatile() {
            return None;
        }
        for place in &mut conjunct.columns {
            let column = columns[*place];
            *place = needed.iter().position(|&other| other == column).unwrap_or(needed.len());
            needed.resize(needed.len().max(*place + 1), column);
        }
    }
    Some((predicate, needed))
}
