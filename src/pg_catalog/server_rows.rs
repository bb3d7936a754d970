//! The rows of `pg_catalog` that are about the server and the session.

use super::rows::{Row, row};
use super::{Catalog, DATABASE_OID, OWNER_OID, PG_CATALOG_OID};

pub(super) const HEAP_OID: u32 = 2;
pub(super) const BTREE_OID: u32 = 403;
/// A stream is listed as a table with an access method of its own.
pub(super) const STREAM_OID: u32 = 11_002;
pub(super) const DEFAULT_COLLATION_OID: u32 = 100;
pub(super) const COLLATIONS: [(u32, &str); 3] = [(DEFAULT_COLLATION_OID, "default"), (950, "C"), (951, "POSIX")];
const TABLESPACE_OID: u32 = 1663;

pub(super) fn access_methods(_: &Catalog) -> Vec<Row> {
    let methods = [(HEAP_OID, "heap", 't'), (BTREE_OID, "btree", 'i'), (STREAM_OID, "stream", 't')];
    methods.map(|(oid, name, kind)| row! { oid: oid, amname: name, amtype: kind }).into()
}

pub(super) fn collations(_: &Catalog) -> Vec<Row> {
    let of = |(oid, name): (u32, &str)| {
        let locale = Some(name).filter(|_| oid != DEFAULT_COLLATION_OID);
        row! {
            oid: oid,
            collname: name,
            collnamespace: PG_CATALOG_OID,
            collowner: OWNER_OID,
            collprovider: if locale.is_some() { 'c' } else { 'd' },
            collcollate: locale,
            collctype: locale,
        }
    };
    COLLATIONS.map(of).into()
}

pub(super) fn databases(catalog: &Catalog) -> Vec<Row> {
    vec![
        row! { oid: DATABASE_OID, datname: catalog.session.database, datdba: OWNER_OID, dattablespace: TABLESPACE_OID },
    ]
}

pub(super) fn keywords(_: &Catalog) -> Vec<Row> {
    crate::sql::KEYWORDS.split(' ').map(|word| row! { word: word }).collect()
}

pub(super) fn namespaces(catalog: &Catalog) -> Vec<Row> {
    catalog
        .namespaces
        .iter()
        .map(|schema| row! { oid: schema.oid, nspname: schema.name, nspowner: OWNER_OID })
        .collect()
}

pub(super) fn roles(catalog: &Catalog) -> Vec<Row> {
    vec![row! { oid: OWNER_OID, rolname: catalog.session.user }]
}

pub(super) fn users(catalog: &Catalog) -> Vec<Row> {
    vec![row! { usesysid: OWNER_OID, usename: catalog.session.user }]
}

pub(super) fn settings(catalog: &Catalog) -> Vec<Row> {
    catalog.session.settings.iter().map(|(name, value)| row! { name: name, setting: value }).collect()
}

pub(super) fn tablespaces(_: &Catalog) -> Vec<Row> {
    vec![row! { oid: TABLESPACE_OID, spcname: "pg_default", spcowner: OWNER_OID }]
}
