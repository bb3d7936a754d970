//! What `pg_class` lists: streams and tables, views, materialized views, and indexes. A sink has no rows, and is left out.

use std::collections::HashMap;
use std::sync::Arc;

use super::tables::TABLES;
use super::{Definition, Namespace, ObjectName, Size};
use crate::catalog::{Origin, Relation};
use crate::repr::ColumnType;
use crate::repr::pg_type::PgType;
use crate::sql::{Kind, quoted};

pub(super) const TABLE: char = 'r';
pub(super) const VIEW: char = 'v';
pub(super) const MATERIALIZED_VIEW: char = 'm';
pub(super) const INDEX: char = 'i';

pub(super) struct Class {
    pub oid: u32,
    pub name: ObjectName,
    pub kind: char,
    /// For the index of a primary key, that of its table.
    pub relation: Arc<Relation>,
    pub query: Option<String>,
    pub size: Option<Size>,
    /// The oids of the relations that a view reads.
    pub reads: Vec<u32>,
    pub index: Option<Index>,
    pub has_indexes: bool,
}

pub(super) struct Index {
    /// Its place among the classes.
    pub table: usize,
    /// By their numbers in the table.
    pub columns: Vec<usize>,
    pub is_primary: bool,
}

pub(super) struct Attribute<'a> {
    /// From 1.
    pub number: usize,
    pub name: &'a str,
    pub pg_type: PgType,
    pub is_not_null: bool,
    /// Its default, or what it is computed from.
    pub expression: Option<&'a sqlparser::ast::Expr>,
    pub is_computed: bool,
}

pub(super) fn of(definitions: &[Definition], namespaces: &[Namespace]) -> Vec<Class> {
    let class = |oid, kind, relation: &Arc<Relation>| Class {
        oid,
        name: ObjectName::of(&relation.name, namespaces),
        kind,
        relation: relation.clone(),
        query: None,
        size: None,
        reads: Vec::new(),
        index: None,
        has_indexes: false,
    };
    let mut classes: Vec<Class> = TABLES.iter().map(|table| class(table.oid, TABLE, &table.relation)).collect();
    let mut places: HashMap<&str, usize> = HashMap::new();
    for Definition { oid, relation, query, size, .. } in definitions {
        let kind = match relation.kind {
            Kind::Stream | Kind::Table => TABLE,
            Kind::View => VIEW,
            Kind::MaterializedView => MATERIALIZED_VIEW,
            Kind::Index => INDEX,
            _ => continue,
        };
        let inputs = relation.depends_on.iter().filter_map(|read| places.get(read.as_str()).copied());
        let mut own = Class { query: query.clone(), size: *size, ..class(*oid, kind, relation) };
        if kind == INDEX {
            let Some(table) = inputs.into_iter().next() else { continue };
            let names = relation.schema.fields().iter().map(|field| field.name());
            own.index = Some(Index { table, columns: classes[table].numbers_of(names), is_primary: false });
            classes[table].has_indexes = true;
        } else if kind != TABLE {
            own.reads = inputs.map(|input| classes[input].oid).collect();
        }
        places.insert(&relation.name, classes.len());
        let key = own.primary_key(classes.len());
        own.has_indexes = key.is_some();
        classes.extend([own].into_iter().chain(key));
    }
    classes
}

impl Class {
    /// Its index, given where the table will be among the classes.
    fn primary_key(&self, table: usize) -> Option<Self> {
        let Relation { primary_key, schema, .. } = &*self.relation;
        let columns = self.numbers_of(primary_key.iter().map(|&column| schema.field(column).name()));
        (!columns.is_empty()).then(|| Self {
            oid: self.oid + 1,
            name: ObjectName { name: format!("{}_pkey", self.name.name), ..self.name.clone() },
            kind: INDEX,
            relation: self.relation.clone(),
            query: None,
            size: None,
            reads: Vec::new(),
            index: Some(Index { table, columns, is_primary: true }),
            has_indexes: false,
        })
    }

    /// Of a primary key's index.
    pub fn constraint_oid(&self) -> u32 {
        self.oid + 1
    }

    /// Of a view.
    pub fn rule_oid(&self) -> u32 {
        self.oid + 3
    }

    pub fn is_view(&self) -> bool {
        matches!(self.kind, VIEW | MATERIALIZED_VIEW)
    }

    pub fn takes_inserts(&self) -> bool {
        self.kind == TABLE && matches!(self.relation.origin, Origin::Statements) && self.relation.upstream.is_none()
    }

    /// A view's query, as PostgreSQL frames it.
    pub fn definition(&self) -> Option<String> {
        self.query.as_ref().map(|query| format!(" {query};"))
    }

    fn numbers_of<'a>(&self, names: impl Iterator<Item = &'a String>) -> Vec<usize> {
        let columns = self.relation.visible_columns();
        names.filter_map(|name| Some(columns.iter().position(|(_, field)| field.name() == name)? + 1)).collect()
    }

    pub fn attributes(&self) -> Vec<Attribute<'_>> {
        let relation = &*self.relation;
        let mut columns = relation.visible_columns();
        if let Some(Index { is_primary: true, columns: key, .. }) = &self.index {
            columns = key.iter().map(|number| columns[number - 1]).collect();
        }
        let is_table = self.kind == TABLE;
        let mut attributes = Vec::new();
        for ((stored, field), number) in columns.into_iter().zip(1..) {
            let default = relation.defaults.iter().find(|(column, _)| Some(*column) == stored).map(|(_, value)| value);
            let computed = relation.computed.iter().find(|column| column.field.name() == field.name());
            attributes.push(Attribute {
                number,
                name: field.name(),
                pg_type: PgType::of_column(&ColumnType::of(field)),
                is_not_null: is_table && !field.is_nullable(),
                expression: default
                    .or(computed.map(|column| crate::sql::unbracketed(&column.value)))
                    .filter(|_| is_table),
                is_computed: is_table && computed.is_some(),
            });
        }
        attributes
    }

    /// As an index's or a key's definition lists them.
    pub fn column_list(&self) -> String {
        self.attributes().iter().map(|column| quoted(column.name)).collect::<Vec<_>>().join(", ")
    }

    /// Of an index, given what to call its table.
    pub fn index_definition(&self, table: &str) -> String {
        let unique = if self.index.as_ref().is_some_and(|index| index.is_primary) { "UNIQUE " } else { "" };
        format!("CREATE {unique}INDEX {} ON {table} USING btree ({})", quoted(&self.name.name), self.column_list())
    }
}

impl super::Catalog {
    pub(super) fn classes_of(&self, kind: char) -> impl Iterator<Item = &Class> {
        self.classes.iter().filter(move |class| class.kind == kind)
    }

    /// Each with its table.
    pub(super) fn indexes(&self) -> impl Iterator<Item = (&Class, &Index, &Class)> {
        self.classes.iter().filter_map(|class| class.index.as_ref().map(|own| (class, own, &self.classes[own.table])))
    }

    pub(super) fn primary_keys(&self) -> impl Iterator<Item = (&Class, &Index, &Class)> {
        self.indexes().filter(|(_, index, _)| index.is_primary)
    }
}
