//! CREATE INDEX, and the list of all indexes.
//!
//! An index has a name among the relations, and depends on the one whose rows it finds. Its definition holds a lease
//! on an index of that relation's store, which joins and other definitions may share.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

use super::Session;
use super::inputs::column_positions;
use super::listing::{integers, table, texts};
use crate::catalog::{Origin, Relation};
use crate::common::error::{Error, Explained, Result};
use crate::common::sqlstate::SqlState;
use crate::coordinator::NewRelation;
use crate::coordinator::registry::{Entry, VisibleRelations};
use crate::plan::{IndexSpec, Matching};
use crate::sql::{IndexDefinition, Kind, Name, QualifiedName, key_in, split_key};
use crate::state::IndexLease;

/// An index goes by the stored values, so it would tell '1 day' from '24 hours', and JSONB's 1 from 1.0.
fn can_index(schema: &Schema, column: usize) -> bool {
    !crate::repr::needs_sort_key(schema.field(column).data_type())
}

/// The columns by which a materialized view's rows are indexed from the start. There may be none.
pub(super) fn indexed_key(view: &Relation) -> &[usize] {
    let key = view.derived_key.as_deref();
    key.filter(|key| key.iter().all(|&column| can_index(&view.schema, column))).unwrap_or_default()
}

fn keeps_no_rows(Relation { name, kind, origin, .. }: &Relation) -> Error {
    let (what, help) = match origin {
        Origin::Inlined(_) => (kind.to_string(), "use CREATE MATERIALIZED VIEW".into()),
        Origin::Maintained { .. } => (kind.to_string(), "index what it reads".into()),
        _ => (
            format!("{kind} whose rows plait does not keep"),
            format!("index a materialized view of SELECT * FROM {name}"),
        ),
    };
    Error::new(format!("`{name}` cannot be indexed, since it is a {what}")).of(SqlState::WrongKind).help(help)
}

/// Unlike anything else, an index can be put in a source, since it goes with its table.
pub(super) fn index_key(registry: &VisibleRelations, schema: &str, name: &str) -> Result<String> {
    let is_source = registry.schema(schema).is_some_and(|found| found.kind == Kind::Source);
    if is_source && !name.is_empty() { Ok(key_in(schema, name)) } else { super::names::new_key(registry, schema, name) }
}

impl Session {
    /// It is in the schema of what it indexes.
    pub(super) fn key_of_new_index(
        &self,
        QualifiedName { name, .. }: &QualifiedName,
        index: &IndexDefinition,
    ) -> Result<Name> {
        let indexed = self.entry_named(&index.relation)?.relation;
        let registry = self.registry();
        let (schema, _) = split_key(&indexed.name, |schema| registry.schema(schema).is_some());
        let text = index_key(&registry, schema, &name.text).map_err(|error| error.at(name.span))?;
        drop(registry);
        let key = Name { text, span: name.span };
        Ok(if index.is_named { key } else { self.free_index_name(&key) })
    }

    /// As in PostgreSQL, a number tells an index without a name from another on the same columns.
    fn free_index_name(&self, usual: &Name) -> Name {
        let registry = self.registry();
        let mut name = usual.clone();
        let mut number = 0;
        while registry.find(&name.text).is_some() {
            number += 1;
            name.text = format!("{usual}{number}");
        }
        name
    }

    /// Returns once the index has been built. Writers go on meanwhile.
    pub(super) fn define_index(&self, name: &str, indexed: Entry, definition: &IndexDefinition) -> Result<NewRelation> {
        let Entry { relation: indexed, collection, .. } = indexed;
        let collection = self.stream_rows(&indexed).map_or(collection, |rows| rows.collection);
        let columns = column_positions(&definition.columns, &indexed.schema)?;
        if let Some(at) = columns.iter().position(|&column| !can_index(&indexed.schema, column)) {
            let error = Error::unsupported("an index on an INTERVAL").at(definition.columns[at].span);
            return Err(error.help("'1 day' and '24 hours' would be two keys; keep the length as a number"));
        }
        let schema = indexed.schema.project(&columns).explained()?.into();
        let spec = IndexSpec { parts: columns.iter().map(|&column| (column, Matching::Equal)).collect() };
        let Some(lease) = collection.as_ref().and_then(|collection| collection.keep_index(spec)) else {
            collection.map_or(Ok(()), |collection| collection.check())?;
            return Err(keeps_no_rows(&indexed).at(definition.relation.name.span));
        };
        lease.build()?;
        let relation = Relation {
            depends_on: vec![indexed.name.clone()],
            ..Relation::plain(name, Kind::Index, schema, Origin::Index)
        };
        let entry = Entry { relation: Arc::new(relation), collection: None, query: None };
        Ok(NewRelation { index: Some(Arc::new(lease)), ..entry.into() })
    }

    /// The rows of `plait.indexes`, or those of one relation.
    pub(super) fn index_rows(&self, only: Option<&Name>) -> Result<RecordBatch> {
        let registry = self.registry();
        let only = only.map(|name| registry.get(name)).transpose()?;
        let is_listed = |name: &str| only.as_ref().is_none_or(|only| only.relation.name == name);
        let mut listed = Vec::new();
        for entry in registry.entries() {
            let relation = &entry.relation;
            match relation.indexed_relation() {
                Some(indexed) if is_listed(indexed) => {
                    let lease = registry.defined(&relation.name).and_then(|defined| defined.index.as_deref());
                    listed.push(ListedIndex::declared(relation, indexed, lease));
                }
                None if is_listed(&relation.name) => {
                    let rows = registry.find(&Relation::name_of_rows(&relation.name)).unwrap_or(entry);
                    listed.extend(ListedIndex::of_store(&Entry { relation: relation.clone(), ..rows.clone() }));
                }
                _ => {}
            }
        }
        drop(registry);
        listed.sort_by(|one, other| one.relation.cmp(&other.relation));
        let is_declared = |found: &ListedIndex| {
            listed
                .iter()
                .any(|other| other.name.is_some() && other.relation == found.relation && other.spec == found.spec)
        };
        listing(&listed.iter().filter(|index| index.origin != JOIN || !is_declared(index)).collect::<Vec<_>>())
    }
}

const JOIN: &str = "join";

pub(super) struct ListedIndex {
    name: Option<String>,
    relation: String,
    columns: Vec<String>,
    origin: &'static str,
    /// `None` if it could not be restored.
    spec: Option<IndexSpec>,
    bytes: usize,
}

impl ListedIndex {
    fn declared(index: &Relation, indexed: &str, lease: Option<&IndexLease>) -> Self {
        Self {
            name: Some(index.name.clone()),
            relation: indexed.to_owned(),
            columns: index.schema.fields().iter().map(|field| field.name().clone()).collect(),
            origin: if lease.is_some() { "CREATE INDEX" } else { "CREATE INDEX, not restored" },
            spec: lease.map(|lease| lease.spec().clone()),
            bytes: lease.map_or(0, IndexLease::bytes),
        }
    }

    /// All that a store has. Those that are not on its key are taken to be a join's.
    fn of_store(Entry { relation, collection, .. }: &Entry) -> Vec<Self> {
        let Some(store) = collection.as_ref().and_then(|collection| collection.store()) else { return Vec::new() };
        let listed = |spec: IndexSpec| Self {
            name: None,
            relation: relation.name.clone(),
            columns: spec.columns().iter().map(|&column| relation.schema.field(column).name().clone()).collect(),
            origin: match spec.columns() {
                columns if columns == relation.primary_key => "primary key",
                columns if columns == indexed_key(relation) => "derived key",
                _ => JOIN,
            },
            bytes: store.index_bytes(&spec),
            spec: Some(spec),
        };
        store.indexes().into_iter().map(listed).collect()
    }
}

pub(super) fn listing(indexes: &[&ListedIndex]) -> Result<RecordBatch> {
    table([
        texts("name", indexes.iter().map(|index| index.name.as_ref())),
        texts("relation", indexes.iter().map(|index| Some(&index.relation))),
        texts("columns", indexes.iter().map(|index| Some(index.columns.join(", ")))),
        texts("origin", indexes.iter().map(|index| Some(index.origin))),
        integers("memory_bytes", indexes.iter().map(|index| index.bytes)),
    ])
}
