//! The rows of `pg_catalog` that are about relations and their columns.

use super::classes::{Class, INDEX, MATERIALIZED_VIEW, TABLE, VIEW};
use super::routines::{collation_of, is_by_value, storage_of};
use super::rows::{Row, row, vector};
use super::server_rows::{BTREE_OID, HEAP_OID, STREAM_OID};
use super::tables::{PG_CLASS_OID, PG_REWRITE_OID};
use super::{Catalog, OWNER_OID};
use crate::sql::Kind;

const PAGE_BYTES: usize = 8192;

pub(super) fn classes(catalog: &Catalog) -> Vec<Row> {
    let of = |class: &Class| {
        let method = match class.kind {
            INDEX => BTREE_OID,
            VIEW => 0,
            _ if class.relation.kind == Kind::Stream => STREAM_OID,
            _ => HEAP_OID,
        };
        row! {
            oid: class.oid,
            relname: class.name.name,
            relnamespace: class.name.namespace,
            relowner: OWNER_OID,
            relam: method,
            relpages: class.size.map_or(0, |size| size.bytes.div_ceil(PAGE_BYTES)),
            reltuples: class.size.map_or("-1".into(), |size| size.rows.to_string()),
            relhasindex: class.has_indexes,
            relkind: class.kind,
            relnatts: class.attributes().len().min(i16::MAX as usize),
            relhasrules: class.is_view(),
            relreplident: if matches!(class.kind, TABLE | MATERIALIZED_VIEW) { 'd' } else { 'n' },
        }
    };
    catalog.classes.iter().map(of).collect()
}

pub(super) fn attributes(catalog: &Catalog) -> Vec<Row> {
    let mut rows = Vec::new();
    for class in &catalog.classes {
        // Only a row of inferred columns can have more than an `attnum` holds.
        for column in class.attributes().into_iter().take(i16::MAX as usize) {
            rows.push(row! {
                attrelid: class.oid,
                attname: column.name,
                atttypid: column.pg_type.oid(),
                attlen: column.pg_type.length(),
                attnum: column.number,
                atttypmod: column.pg_type.modifier,
                attndims: usize::from(column.pg_type.is_array),
                attbyval: is_by_value(column.pg_type),
                attstorage: storage_of(column.pg_type),
                attnotnull: column.is_not_null,
                atthasdef: column.expression.is_some(),
                attgenerated: if column.is_computed { "s" } else { "" },
                attcollation: collation_of(column.pg_type),
            });
        }
    }
    rows
}

pub(super) fn defaults(catalog: &Catalog) -> Vec<Row> {
    let mut rows = Vec::new();
    for class in catalog.classes_of(TABLE) {
        for column in class.attributes() {
            let Some(value) = column.expression else { continue };
            rows.push(row! { oid: rows.len() + 1, adrelid: class.oid, adnum: column.number, adbin: value.to_string() });
        }
    }
    rows
}

pub(super) fn indexes(catalog: &Catalog) -> Vec<Row> {
    let mut rows = Vec::new();
    for (class, index, table) in catalog.indexes() {
        let zeros = vector(index.columns.iter().map(|_| 0));
        rows.push(row! {
            indexrelid: class.oid,
            indrelid: table.oid,
            indnatts: index.columns.len(),
            indnkeyatts: index.columns.len(),
            indisunique: index.is_primary,
            indisprimary: index.is_primary,
            indkey: vector(&index.columns),
            indcollation: vector(class.attributes().iter().map(|column| collation_of(column.pg_type))),
            indclass: zeros,
            indoption: zeros,
        });
    }
    rows
}

pub(super) fn constraints(catalog: &Catalog) -> Vec<Row> {
    let mut rows = Vec::new();
    for (class, index, table) in catalog.primary_keys() {
        rows.push(row! {
            oid: class.constraint_oid(),
            conname: class.name.name,
            connamespace: class.name.namespace,
            conrelid: table.oid,
            conindid: class.oid,
            conkey: index.columns,
        });
    }
    rows
}

/// In PostgreSQL a view is a relation with a rule, and it is the rule that reads other relations.
pub(super) fn rules(catalog: &Catalog) -> Vec<Row> {
    let views = catalog.classes.iter().filter(|class| class.is_view());
    views.map(|view| row! { oid: view.rule_oid(), ev_class: view.oid, ev_action: view.query }).collect()
}

pub(super) fn dependencies(catalog: &Catalog) -> Vec<Row> {
    let dependency = |(table, object): (u32, u32), on: u32, kind: char| {
        row! { classid: table, objid: object, refclassid: PG_CLASS_OID, refobjid: on, deptype: kind }
    };
    let mut rows = Vec::new();
    for view in catalog.classes.iter().filter(|class| class.is_view()) {
        let rule = (PG_REWRITE_OID, view.rule_oid());
        rows.push(dependency(rule, view.oid, 'i'));
        rows.extend(view.reads.iter().map(|&read| dependency(rule, read, 'n')));
    }
    rows.extend(catalog.indexes().map(|(index, _, table)| dependency((PG_CLASS_OID, index.oid), table.oid, 'a')));
    rows
}

pub(super) fn table_list(catalog: &Catalog) -> Vec<Row> {
    let of = |Class { name, has_indexes, .. }: &Class| {
        row! { schemaname: name.schema, tablename: name.name, tableowner: catalog.session.user, hasindexes: has_indexes }
    };
    catalog.classes_of(TABLE).map(of).collect()
}

pub(super) fn view_list(catalog: &Catalog) -> Vec<Row> {
    let of = |view: &Class| {
        row! {
            schemaname: view.name.schema,
            viewname: view.name.name,
            viewowner: catalog.session.user,
            definition: view.definition(),
        }
    };
    catalog.classes_of(VIEW).map(of).collect()
}

pub(super) fn materialized_view_list(catalog: &Catalog) -> Vec<Row> {
    let of = |view: &Class| {
        row! {
            schemaname: view.name.schema,
            matviewname: view.name.name,
            matviewowner: catalog.session.user,
            hasindexes: view.has_indexes,
            definition: view.definition(),
        }
    };
    catalog.classes_of(MATERIALIZED_VIEW).map(of).collect()
}

pub(super) fn index_list(catalog: &Catalog) -> Vec<Row> {
    let mut rows = Vec::new();
    for (index, _, table) in catalog.indexes() {
        rows.push(row! {
            schemaname: table.name.schema,
            tablename: table.name.name,
            indexname: index.name.name,
            indexdef: index.index_definition(&table.name.qualified()),
        });
    }
    rows
}
