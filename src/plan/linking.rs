//! A stored plan names the relations that it reads, and is linked to them once it has been read.
//!
//! Their options stay out of it, since those can hold secrets and depend on the environment.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Operation, Plan, Source};
use crate::catalog::{Origin, Relation};
use crate::common::error::{Error, Result};
use crate::repr::serial;
use crate::sql::Kind;

#[derive(Serialize, Deserialize)]
struct Reference {
    name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    #[serde(with = "serial::schema")]
    schema: SchemaRef,
}

pub(super) fn serialize<S: Serializer>(relation: &Arc<Relation>, serializer: S) -> Result<S::Ok, S::Error> {
    let Relation { name, path, schema, .. } = &**relation;
    Reference { name: name.clone(), path: path.clone(), schema: schema.clone() }.serialize(serializer)
}

/// It gives a relation that cannot be read, for [`Plan::link`] to replace.
pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<Relation>, D::Error> {
    let Reference { name, path, schema } = Reference::deserialize(deserializer)?;
    let origin = Origin::Unavailable(Error::internal("a plan was not linked"));
    Ok(Arc::new(Relation { path, ..Relation::plain(&name, Kind::Stream, schema, origin) }))
}

impl Plan {
    /// All that it reads: its sources, and the tables of its mesh joins.
    pub fn relations(&self) -> impl Iterator<Item = &Arc<Relation>> {
        let scanned = self.nodes.iter().filter_map(|node| match &node.operation {
            Operation::MeshJoin(join) => Some(&join.table),
            _ => None,
        });
        self.reads().map(|(relation, _)| relation).chain(scanned)
    }

    /// `find` gives the relation that has a reference's name or path.
    pub fn link(&mut self, find: impl Fn(&Relation) -> Result<Arc<Relation>>) -> Result<()> {
        let link = |reference: &mut Arc<Relation>| {
            let found = find(reference)?;
            let types = |relation: &Relation| -> Vec<_> {
                relation.schema.fields().iter().map(|field| field.data_type().clone()).collect()
            };
            if types(&found) != types(reference) {
                return Err(Error::new(format!("`{}` no longer has the columns that it was planned with", found.name)));
            }
            *reference = found;
            Ok(())
        };
        for node in &mut self.nodes {
            match &mut node.operation {
                Operation::Scan(source) if let Source::Relation { relation, .. } = &mut self.sources[*source] => {
                    link(relation)?;
                    // It has the path or the topic, which may now be another.
                    node.detail = relation.describe();
                }
                Operation::MeshJoin(join) => {
                    link(&mut Arc::get_mut(join).ok_or_else(|| Error::internal("a plan is linked too late"))?.table)?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}
