//! `pg_catalog` and `information_schema`: plait's definitions, as PostgreSQL's clients expect to find them.
//!
//! A statement that reads these takes one [`Catalog`], of the definitions that its session then sees. The planner puts
//! that catalog's [rows](Catalog::rows) into the plan as VALUES, and the answers of functions such as `pg_get_viewdef` as
//! [properties](Property) to look up. From there on it is a query like any other.

mod classes;
mod information_schema;
mod properties;
mod relation_rows;
mod routines;
mod rows;
mod server_rows;
mod tables;

use std::sync::Arc;

use arrow::array::RecordBatch;

use crate::catalog::Relation;
use crate::common::error::{Error, Result};
use crate::repr::ColumnType;
use crate::sql::{INFORMATION_SCHEMA, PG_CATALOG, PUBLIC, quoted, split_key};
use classes::Class;
pub use properties::Property;
use routines::Routine;
pub use tables::{KEYWORDS_TABLE, relation};

/// The one role, which owns everything. It has the name that the client logged in with.
const OWNER_OID: u32 = 10;
const DATABASE_OID: u32 = 5;
const PG_CATALOG_OID: u32 = 11;

/// What a query can ask about its session.
pub struct SessionState {
    pub user: String,
    pub database: String,
    pub process_id: i32,
    /// Those of the search path that exist.
    pub schemas: Vec<String>,
    pub settings: Vec<(&'static str, String)>,
}

impl SessionState {
    /// `pg_catalog` comes first, unless the search path has it elsewhere.
    pub fn searched_schemas(&self) -> impl Iterator<Item = &str> {
        let is_listed = self.schemas.iter().any(|schema| schema == PG_CATALOG);
        (!is_listed).then_some(PG_CATALOG).into_iter().chain(self.schemas.iter().map(String::as_str))
    }
}

/// Anything that has a key.
pub struct Definition {
    /// The next three are free too, for its parts.
    pub oid: u32,
    pub relation: Arc<Relation>,
    /// That of a view or a materialized view.
    pub query: Option<String>,
    /// Those of a function.
    pub parameters: Vec<ColumnType>,
    /// If plait keeps its rows.
    pub size: Option<Size>,
}

#[derive(Clone, Copy, Default)]
pub struct Size {
    pub rows: usize,
    pub bytes: usize,
}

struct Namespace {
    oid: u32,
    name: String,
}

/// A relation's or a function's name.
#[derive(Clone)]
struct ObjectName {
    namespace: u32,
    schema: String,
    name: String,
    /// Whether the bare name finds it.
    is_visible: bool,
}

impl ObjectName {
    fn of(key: &str, namespaces: &[Namespace]) -> Self {
        let oid_of = |schema: &str| namespaces.iter().find(|known| known.name == schema).map(|known| known.oid);
        let (schema, name) = split_key(key, |schema| oid_of(schema).is_some());
        Self { namespace: oid_of(schema).unwrap_or(0), schema: schema.into(), name: name.into(), is_visible: false }
    }

    fn qualified(&self) -> String {
        format!("{}.{}", quoted(&self.schema), quoted(&self.name))
    }

    fn shortest(&self) -> String {
        if self.is_visible { quoted(&self.name) } else { self.qualified() }
    }
}

/// Of the objects that share a name, the one in the earliest of the searched schemas is visible.
fn mark_visible<'a>(names: impl Iterator<Item = &'a mut ObjectName>, session: &SessionState) {
    let mut names: Vec<&mut ObjectName> = names.collect();
    let mut hiding = std::collections::HashSet::new();
    for schema in session.searched_schemas() {
        let mut found = Vec::new();
        for name in names.iter_mut().filter(|name| name.schema == schema && !hiding.contains(&name.name)) {
            name.is_visible = true;
            found.push(name.name.clone());
        }
        hiding.extend(found);
    }
}

pub struct Catalog {
    session: Arc<SessionState>,
    namespaces: Vec<Namespace>,
    classes: Vec<Class>,
    functions: Vec<Routine>,
}

impl Catalog {
    /// Each definition must come after those that it reads.
    pub fn new(session: Arc<SessionState>, definitions: &[Definition]) -> Self {
        let fixed = [(PG_CATALOG_OID, PG_CATALOG), (2200, PUBLIC), (11_000, INFORMATION_SCHEMA)];
        let defined = definitions.iter().filter_map(|own| Some((own.oid, own.relation.as_schema()?)));
        let namespaces: Vec<Namespace> =
            fixed.into_iter().chain(defined).map(|(oid, name)| Namespace { oid, name: name.to_owned() }).collect();
        let mut classes = classes::of(definitions, &namespaces);
        mark_visible(classes.iter_mut().map(|class| &mut class.name), &session);
        let mut functions: Vec<Routine> = definitions.iter().filter_map(|own| Routine::of(own, &namespaces)).collect();
        mark_visible(functions.iter_mut().map(|function| &mut function.name), &session);
        Self { session, namespaces, classes, functions }
    }

    /// Those of a [`relation`].
    pub fn rows(&self, key: &str) -> Result<RecordBatch> {
        let table = tables::find(key).ok_or_else(|| Error::dropped(key))?;
        rows::batch(table, &(table.rows)(self))
    }

    fn routines(&self) -> impl Iterator<Item = &Routine> {
        routines::built_in().iter().chain(&self.functions)
    }
}
