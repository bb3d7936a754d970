//! The rows of `information_schema`. As in PostgreSQL, it has no materialized views, since the standard has none.

use super::Catalog;
use super::classes::{Attribute, Class, TABLE, VIEW};
use super::routines::Routine;
use super::rows::{Row, row};
use crate::repr::pg_type::PgType;

/// The longest value that PostgreSQL holds.
const MAX_TEXT_BYTES: i32 = 1 << 30;

fn yes_or_no(is_so: bool) -> &'static str {
    if is_so { "YES" } else { "NO" }
}

fn type_name(pg_type: PgType) -> &'static str {
    if pg_type.is_array { "ARRAY" } else { pg_type.base.sql_name }
}

fn listed(catalog: &Catalog) -> impl Iterator<Item = &Class> {
    catalog.classes.iter().filter(|class| matches!(class.kind, TABLE | VIEW))
}

fn of_table(catalog: &Catalog, table: &Class, more: Row) -> Row {
    let own =
        row! { table_catalog: catalog.session.database, table_schema: table.name.schema, table_name: table.name.name };
    [own, more].concat()
}

fn of_key(catalog: &Catalog, index: &Class, table: &Class, more: Row) -> Row {
    let own = row! {
        constraint_catalog: catalog.session.database,
        constraint_schema: index.name.schema,
        constraint_name: index.name.name,
    };
    of_table(catalog, table, [own, more].concat())
}

pub(super) fn schemas(catalog: &Catalog) -> Vec<Row> {
    let session = &catalog.session;
    let of = |name| row! { catalog_name: session.database, schema_name: name, schema_owner: session.user };
    catalog.namespaces.iter().map(|schema| of(&schema.name)).collect()
}

pub(super) fn tables(catalog: &Catalog) -> Vec<Row> {
    let of = |table: &Class| {
        let kind = if table.kind == VIEW { "VIEW" } else { "BASE TABLE" };
        of_table(catalog, table, row! { table_type: kind, is_insertable_into: yes_or_no(table.takes_inserts()) })
    };
    listed(catalog).map(of).collect()
}

pub(super) fn views(catalog: &Catalog) -> Vec<Row> {
    catalog.classes_of(VIEW).map(|view| of_table(catalog, view, row! { view_definition: view.definition() })).collect()
}

pub(super) fn columns(catalog: &Catalog) -> Vec<Row> {
    let mut rows = Vec::new();
    for table in listed(catalog) {
        for Attribute { number, name, pg_type, is_not_null, expression, is_computed } in table.attributes() {
            let expression = expression.map(ToString::to_string);
            let own = row! {
                column_name: name,
                ordinal_position: number,
                column_default: expression.as_ref().filter(|_| !is_computed),
                is_nullable: yes_or_no(!is_not_null),
                data_type: type_name(pg_type),
                udt_catalog: catalog.session.database,
                udt_name: pg_type.name(),
                dtd_identifier: number,
                is_generated: if is_computed { "ALWAYS" } else { "NEVER" },
                generation_expression: expression.as_ref().filter(|_| is_computed),
                is_updatable: yes_or_no(table.takes_inserts()),
            };
            rows.push(of_table(catalog, table, [own, limits(pg_type)].concat()));
        }
    }
    rows
}

/// Its length or its precision.
fn limits(pg_type: PgType) -> Row {
    let whole = |bits: i32| row! { numeric_precision: bits, numeric_precision_radix: 2, numeric_scale: 0 };
    match &*pg_type.name() {
        "int2" => whole(16),
        "int4" => whole(32),
        "int8" => whole(64),
        "float4" => row! { numeric_precision: 24, numeric_precision_radix: 2 },
        "float8" => row! { numeric_precision: 53, numeric_precision_radix: 2 },
        "numeric" => {
            let (precision, scale) = pg_type.digits().unzip();
            row! { numeric_precision: precision, numeric_precision_radix: 10, numeric_scale: scale }
        }
        "text" | "varchar" | "bpchar" => row! {
            character_maximum_length: pg_type.characters(),
            character_octet_length: pg_type.characters().map_or(MAX_TEXT_BYTES, |length| length.saturating_mul(4)),
        },
        "date" => row! { datetime_precision: 0 },
        "time" | "timestamp" | "timestamptz" | "interval" => {
            row! { datetime_precision: pg_type.fraction().unwrap_or(6) }
        }
        _ => Vec::new(),
    }
}

pub(super) fn constraints(catalog: &Catalog) -> Vec<Row> {
    let of = |(index, _, table)| of_key(catalog, index, table, row! { constraint_type: "PRIMARY KEY" });
    catalog.primary_keys().map(of).collect()
}

fn of_key_columns(catalog: &Catalog, of: fn(&Attribute) -> Row) -> Vec<Row> {
    let mut rows = Vec::new();
    for (index, _, table) in catalog.primary_keys() {
        rows.extend(index.attributes().iter().map(|column| of_key(catalog, index, table, of(column))));
    }
    rows
}

pub(super) fn key_columns(catalog: &Catalog) -> Vec<Row> {
    of_key_columns(catalog, |column| row! { column_name: column.name, ordinal_position: column.number })
}

pub(super) fn constraint_columns(catalog: &Catalog) -> Vec<Row> {
    of_key_columns(catalog, |column| row! { column_name: column.name })
}

fn of_routine(catalog: &Catalog, routine: &Routine, more: Row) -> Row {
    let own = row! {
        specific_catalog: catalog.session.database,
        specific_schema: routine.name.schema,
        specific_name: format!("{}_{}", routine.name.name, routine.oid),
    };
    [own, more].concat()
}

pub(super) fn routines(catalog: &Catalog) -> Vec<Row> {
    let of = |routine: &Routine| {
        let own = row! {
            routine_catalog: catalog.session.database,
            routine_schema: routine.name.schema,
            routine_name: routine.name.name,
            data_type: type_name(routine.result),
            type_udt_catalog: catalog.session.database,
            type_udt_name: routine.result.name(),
            routine_definition: routine.body,
            is_null_call: yes_or_no(routine.is_strict),
        };
        of_routine(catalog, routine, own)
    };
    catalog.functions.iter().map(of).collect()
}

pub(super) fn parameters(catalog: &Catalog) -> Vec<Row> {
    let mut rows = Vec::new();
    for routine in &catalog.functions {
        for ((name, pg_type), number) in routine.parameters.iter().zip(1_usize..) {
            let own = row! {
                ordinal_position: number,
                parameter_name: name,
                data_type: type_name(*pg_type),
                udt_catalog: catalog.session.database,
                udt_name: pg_type.name(),
            };
            rows.push(of_routine(catalog, routine, own));
        }
    }
    rows
}
