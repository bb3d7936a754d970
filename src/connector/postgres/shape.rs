//! What a database's catalog says of a table.
//!
//! Logical replication sends no DDL. So a source keeps each table's shape, and compares it with the catalog's now and then.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use postgres_protocol::escape::escape_identifier;
use serde::{Deserialize, Serialize};

use super::link::Link;
use super::pgoutput;
use super::types::column_type;
use crate::catalog::Upstream;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::repr::ColumnType;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    /// Its `relkind`.
    kind: char,
    primary_key: Option<Vec<String>>,
    /// Those that the publication sends.
    columns: Vec<Column>,
    pub generated: Vec<String>,
    /// The publication's condition, as the database writes it.
    filter: Option<String>,
    /// Whether changes come under its own name, and not its partitions'.
    is_sent_whole: bool,
    /// These change if it leaves the publication and comes back, or if that is altered.
    memberships: Vec<u32>,
    /// Itself, and its partitions at any depth.
    pub(super) tree: Vec<u32>,
    /// The tables that have its rows: itself, or its partitions.
    leaves: BTreeMap<u32, Leaf>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Column {
    number: i16,
    name: String,
    declared_type: u32,
    /// Beneath any domains and one array.
    base_type: u32,
    modifier: i32,
    is_array: bool,
    /// Those of an enum, or the fields of a composite type.
    labels: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Leaf {
    /// Quoted.
    name: String,
    /// It changes whenever the table is truncated or rewritten.
    file: u32,
    is_logged: bool,
    is_sent: bool,
    /// Whether its REPLICA IDENTITY is FULL.
    sends_old_rows: bool,
    identity: Option<Vec<String>>,
    /// The transactions that made it a partition, one for each level.
    attached_by: Vec<u32>,
    was_born_attached: bool,
    /// The transactions that last altered its columns.
    column_writers: Vec<u32>,
}

impl Column {
    fn own_type(&self) -> ColumnType {
        column_type(self.base_type, self.modifier, self.is_array)
    }

    /// Whether the values that it had are still those of `later`.
    fn lives_on_as(&self, later: &Self) -> bool {
        (self.number, self.declared_type) == (later.number, later.declared_type)
            && self.labels.iter().all(|label| later.labels.contains(label))
    }
}

impl Link {
    /// Of those tables that exist.
    pub async fn shapes(&self, tables: &[u32], publication: &str) -> Result<BTreeMap<u32, Shape>> {
        let rows = self.rows(include_str!("shape.sql"), &[&tables, &publication]).await?;
        let shapes = rows.iter().map(|row| serde_json::from_str::<Shape>(row.get(0)).map_err(Error::internal));
        shapes.map(|shape| shape.map(|shape| (shape.oid, shape))).collect()
    }

    /// `name` is read as SQL there would read it.
    pub async fn find_table(&self, name: &str) -> Result<Option<u32>> {
        let error = match self.value("SELECT to_regclass($1)::oid", &[&name]).await {
            Err(error) => error.context(format!("cannot look for the table {name}")),
            found => return found,
        };
        if error.state() != SqlState::Forbidden {
            return Err(error);
        }
        let grant = "SELECT format('GRANT USAGE ON SCHEMA %I TO %I', (parse_ident($1))[1], current_user)";
        Err(error.help(format!("run there: {}", self.value::<String>(grant, &[&name]).await?)))
    }

    pub async fn has_table(&self, oid: u32) -> Result<bool> {
        self.value("SELECT EXISTS (SELECT FROM pg_class WHERE oid = $1)", &[&oid]).await
    }
}

impl Shape {
    pub fn quoted_name(&self) -> String {
        Upstream::quote(&self.schema, &self.name)
    }

    /// Without the tables that inherit from it, which are no partitions.
    pub(super) fn own_rows(&self) -> String {
        format!("{}{}", if self.kind == 'p' { "" } else { "ONLY " }, self.quoted_name())
    }

    /// A query of the rows that the publication sends, to which conditions can be added with AND.
    pub(super) fn select(&self, schema: &Schema) -> String {
        let columns: Vec<String> = schema.fields().iter().map(|field| escape_identifier(field.name())).collect();
        let filter = self.filter.as_deref().unwrap_or("true");
        format!("SELECT {} FROM {} WHERE ({filter})", columns.join(", "), self.own_rows())
    }

    pub(super) fn leaves(&self) -> Vec<u32> {
        self.leaves.keys().copied().collect()
    }

    pub(super) fn enums(&self) -> impl Iterator<Item = u32> {
        self.columns.iter().filter(|column| !column.labels.is_empty()).map(|column| column.base_type)
    }

    pub fn is_partitioned(&self) -> bool {
        self.kind == 'p'
    }

    /// Whether the changes of this table are its own.
    pub fn includes(&self, table: u32) -> bool {
        table == self.oid || self.leaves.contains_key(&table)
    }

    /// Whether these tables have all its rows.
    pub fn is_among(&self, tables: &[u32]) -> bool {
        tables.contains(&self.oid) || self.leaves.keys().all(|leaf| tables.contains(leaf))
    }

    /// The columns by which a change finds its row. With none, it goes by the whole row.
    fn key(&self) -> Result<&[String]> {
        let own_index = self.leaves.get(&self.oid).and_then(|leaf| leaf.identity.as_ref());
        let key = own_index.or(self.primary_key.as_ref()).map_or(&[][..], Vec::as_slice);
        let finds_rows = |leaf: &&Leaf| {
            leaf.sends_old_rows
                || !key.is_empty() && key.iter().all(|it| leaf.identity.iter().flatten().any(|own| own == it))
        };
        let Some(Leaf { name, .. }) = self.leaves.values().find(|leaf| !finds_rows(leaf)) else { return Ok(key) };
        Err(Error::new(format!("the database does not say which row of {name} an update or a delete is for")).help(
            format!(
                "give it a primary key that is not deferrable, or run there: ALTER TABLE {name} REPLICA IDENTITY FULL"
            ),
        ))
    }

    /// What plait's copy of it is made with.
    pub fn define(&self) -> Result<(SchemaRef, Upstream)> {
        let name = self.quoted_name();
        if !['r', 'p'].contains(&self.kind) {
            let error = Error::new(format!("{name} is not a table, so the database sends no changes of it"));
            return Err(error.help("name the tables that it reads, and make it a view in plait"));
        }
        if let Some(Leaf { name, .. }) = self.leaves.values().find(|leaf| !leaf.is_logged) {
            let error = Error::new(format!("{name} is unlogged or foreign, so the database sends no changes of it"));
            return Err(error.help(format!("run there: ALTER TABLE {name} SET LOGGED")));
        }
        if self.columns.is_empty() {
            return Err(Error::new(format!("{name} has no column that the database sends")));
        }
        let place = |part: &String| {
            let unsent = || Error::new(format!("the database does not send `{part}`, which is in the key of {name}"));
            self.columns.iter().position(|column| column.name == *part).ok_or_else(unsent)
        };
        let key: Vec<usize> = self.key()?.iter().map(place).collect::<Result<_>>()?;
        let field = |(at, column): (usize, &Column)| column.own_type().field(&column.name, !key.contains(&at));
        let fields: Vec<Field> = self.columns.iter().enumerate().map(field).collect();
        Ok((Arc::new(Schema::new(fields)), Upstream { schema: self.schema.clone(), name: self.name.clone(), key }))
    }

    pub fn check_published(&self, publication: &str) -> Result<()> {
        if self.is_sent_whole || self.leaves.values().all(|leaf| leaf.is_sent) {
            return Ok(());
        }
        let (name, publication) = (self.quoted_name(), escape_identifier(publication));
        Err(Error::new(format!("the publication {publication} does not send the changes of {name}"))
            .help(format!("run there: ALTER PUBLICATION {publication} ADD TABLE {name}")))
    }

    /// It is an error unless a copy that was made with these columns and this key can still follow it.
    pub fn check_fits(&self, schema: &Schema, key: &[usize]) -> Result<()> {
        let (now, upstream) = self.define()?;
        for field in schema.fields() {
            let (name, before) = (field.name(), ColumnType::of(field).sql_name());
            let problem = match now.field_with_name(name).map(|now| ColumnType::of(now).sql_name()) {
                Ok(now) if now == before => continue,
                Ok(now) => format!("its column `{name}` was {before}, and is now {now}"),
                Err(_) => format!("its column `{name}` has been dropped or renamed"),
            };
            return Err(Error::new(problem).help("undo that change"));
        }
        let names = |schema: &Schema, key: &[usize]| -> std::collections::BTreeSet<String> {
            key.iter().map(|&at| schema.field(at).name().clone()).collect()
        };
        let sends_old_rows = self.leaves.values().all(|leaf| leaf.sends_old_rows);
        match names(schema, key) == names(&now, &upstream.key) || key.is_empty() && sends_old_rows {
            true => Ok(()),
            false => Err(Error::new("its primary key or its replica identity has changed").help("undo that change")),
        }
    }

    /// Whether, on its way to being `later`, it may have had changes to these columns that the database does not send.
    pub fn has_unsent_changes(&self, later: &Self, schema: &Schema) -> bool {
        let lives_on = |field: &Arc<Field>| {
            let [before, after] = [self, later].map(|shape| shape.columns.iter().find(|own| own.name == *field.name()));
            before.zip(after).is_some_and(|(before, after)| before.lives_on_as(after))
        };
        let has_changed = |(oid, after): (&u32, &Leaf)| match self.leaves.get(oid) {
            None => !after.was_born_attached,
            Some(before) if before.attached_by != after.attached_by => true,
            // A partition's TRUNCATE is not sent under its parent's name, nor is what ALTER COLUMN ... USING computes.
            Some(before) => {
                before.file != after.file
                    && (later.is_partitioned() && later.is_sent_whole || before.column_writers != after.column_writers)
            }
        };
        !schema.fields().iter().all(lives_on)
            || (&self.filter, &self.memberships) != (&later.filter, &later.memberships)
            || self.leaves.keys().any(|oid| !later.leaves.contains_key(oid))
            || later.leaves.iter().any(has_changed)
    }

    /// Where each of these columns is among those that changes now have, unless those could not be applied.
    pub fn places_in(&self, sent: &[pgoutput::Column], schema: &Schema, key: &[usize]) -> Option<Vec<usize>> {
        let place = |(at, field): (usize, &Arc<Field>)| {
            let known = self.columns.iter().find(|column| column.name == *field.name())?;
            let must_identify = key.is_empty() || key.contains(&at);
            sent.iter().position(|column| {
                column.name == known.name
                    && column.type_oid == known.declared_type
                    && (column.is_identity || !must_identify)
            })
        };
        schema.fields().iter().enumerate().map(place).collect()
    }
}
