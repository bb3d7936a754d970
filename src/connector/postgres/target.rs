//! A connection to a sink's table, and the statements that change it.
//!
//! Changes are copied to a temporary table, from which one DELETE and one INSERT take the last of each key. So values are
//! never part of a statement, and the database gives them the types of its own columns.

use std::ops::Range;
use std::pin::pin;

use arrow::array::{Array, ArrayRef, StringArray};
use bytes::Bytes;
use futures_util::SinkExt;
use postgres_protocol::escape::escape_identifier;

use super::copy_text::write_value;
use super::link::{Link, explain};
use super::types::{can_merge_values, column_type};
use crate::catalog::TargetTable;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::text::shorten;
use crate::format::JsonWriter;
use crate::format::columns::find_field;
use crate::repr::change::ChangeBatch;
use crate::repr::types::sql_name;
use crate::repr::{json, to_text};

const PLACE: &str = "\"plait place\"";
const IS_GONE: &str = "\"plait is gone\"";

/// It changes whenever a column of the table with this name does.
const VERSION: &str = "SELECT sum(xmin::text::int8)::text FROM pg_attribute WHERE attrelid = to_regclass($1)";
/// With more rows than this that wait for another's unique value, the first is an error.
const MAX_CLASHES: usize = 10_000;

/// In order. It can be gone through again.
pub(super) type Changes<'a> = &'a dyn Fn() -> Batches;
pub(super) type Batches = Box<dyn Iterator<Item = Result<ChangeBatch>>>;

/// What a sink writes.
#[derive(Clone)]
pub(super) struct Output {
    pub table: TargetTable,
    pub schema: arrow::datatypes::SchemaRef,
    pub key: Vec<usize>,
}

pub(super) struct Target {
    pub link: Link,
    /// Both quoted.
    pub schema_name: String,
    name: String,
    /// As of when its columns were read.
    version: Option<String>,
    output: Output,
    /// For each column of the result, the table's, quoted, and whether that is JSON.
    columns: Vec<(String, bool)>,
    /// Sinks may share a session through a pool, so each has a name of its own.
    staged: String,
}

impl Target {
    pub(super) async fn connect(output: &Output) -> Result<Self> {
        let TargetTable { database, name, .. } = &output.table;
        let link = Link::connect(database).await?;
        let oid = link.find_table(name).await?.ok_or_else(|| {
            let error = Error::new(format!("{database} has no table {name}")).of(SqlState::UnknownRelation);
            error.help("create it there first, with a column for each of the result's")
        })?;
        let names = "SELECT quote_ident(nspname), quote_ident(relname) FROM pg_class c \
            JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = $1";
        let row = link.row(names, &[&oid]).await?;
        let schema_name: String = row.get(0);
        let name = format!("{schema_name}.{}", row.get::<_, &str>(1));
        let version = link.value(VERSION, &[&name]).await?;
        let describe = "SELECT attname::text, t.typoutput IN ('json_out'::regproc, 'jsonb_out'::regproc), atttypid, atttypmod \
            FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped";
        let described = link.rows(describe, &[&oid]).await?;
        let names: Vec<String> = described.iter().map(|row| row.get(0)).collect();
        let mut columns = Vec::new();
        for (own, field) in output.schema.fields().iter().enumerate() {
            let at = find_field(field.name(), &names).ok_or_else(|| {
                let error = Error::new(format!("{name} has no column `{}`", field.name())).of(SqlState::UnknownColumn);
                error.help("name the result's columns as the table's, with AS").suggest(field.name(), &names)
            })?;
            let theirs = column_type(described[at].get(2), described[at].get(3), false).data_type;
            if output.key.contains(&own) && can_merge_values(field.data_type(), &theirs) {
                let (column, theirs) = (field.name(), sql_name(&theirs));
                let error =
                    Error::new(format!("{name} would round the key `{column}`, and so could take two rows for one"));
                return Err(error.help(format!("cast it to {theirs} in the query")));
            }
            columns.push((escape_identifier(&names[at]), described[at].get(1)));
        }
        let staged = format!("pg_temp.plait_{}", uuid::Uuid::new_v4().simple());
        Ok(Self { link, schema_name, name, version, output: output.clone(), columns, staged })
    }

    fn key(&self) -> impl Iterator<Item = &str> {
        self.output.key.iter().map(|&at| &self.columns[at].0[..])
    }

    fn all(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|(name, _)| &name[..])
    }

    /// Begins a transaction that will outlast a crash of the database, and whose wait for a lock is a fault that shows.
    /// Tells whether the table's columns are still those that it knows.
    pub(super) async fn begin(&self) -> Result<bool> {
        let lasts = "SELECT set_config('synchronous_commit', 'local', true) WHERE current_setting('synchronous_commit') = 'off'";
        let lock = format!("SET LOCAL lock_timeout = '5s'; LOCK ONLY {} IN ROW EXCLUSIVE MODE", self.name);
        self.link.run(&format!("BEGIN ISOLATION LEVEL READ COMMITTED; {lasts}; {lock}")).await?;
        Ok(self.link.value::<Option<String>>(VERSION, &[&self.name]).await? == self.version)
    }

    /// Tries the statements on no rows.
    pub(super) async fn check(&self, retracts: bool) -> Result<()> {
        let (Self { name, .. }, user) = (self, escape_identifier(&self.output.table.database.user));
        let rights = if self.output.key.is_empty() { "SELECT, INSERT" } else { "SELECT, INSERT, UPDATE, DELETE" };
        let tried = async {
            self.begin().await?;
            self.link.run(&self.create_staged()).await?;
            self.link.run(&self.merge(retracts)).await
        };
        tried.await.map_err(|error| match error.state() {
            SqlState::Forbidden if error.message().contains("temporary") => {
                let database = escape_identifier(&self.output.table.database.name);
                error.help(format!("run there: GRANT TEMPORARY ON DATABASE {database} TO {user}"))
            }
            SqlState::Forbidden => error.help(format!("run there: GRANT {rights} ON {name} TO {user}")),
            _ if error.message().contains("ON CONFLICT") => {
                Error::new(format!("{name} has no unique index on the key"))
                    .help(format!("run there: CREATE UNIQUE INDEX ON {name} ({})", list(self.key())))
            }
            _ => error.context(format!("cannot write to {name}")),
        })?;
        let is_deferrable = "SELECT EXISTS (SELECT FROM pg_index WHERE indrelid = to_regclass($1) AND NOT indimmediate \
            AND indnkeyatts = cardinality($2::text[]) AND $2 <@ ARRAY(SELECT '\"' || replace(attname, '\"', '\"\"') || '\"' \
                FROM pg_attribute WHERE attrelid = indrelid AND attnum = ANY (indkey)))";
        if self.link.value(is_deferrable, &[name, &self.key().collect::<Vec<_>>()]).await? {
            let error = Error::new(format!("the key of {name} is deferrable, so no row can be upserted by it"));
            return Err(error.help("make that constraint NOT DEFERRABLE"));
        }
        self.link.run("ROLLBACK").await
    }

    fn create_staged(&self) -> String {
        let Self { staged, name, .. } = self;
        let columns = format!("0::int8 AS {PLACE}, true AS {IS_GONE}, {}", list(self.all()));
        format!(
            "CREATE TEMP TABLE IF NOT EXISTS {staged} ON COMMIT DELETE ROWS AS SELECT {columns} FROM {name} WITH NO DATA"
        )
    }

    /// The last change of each key.
    fn last(&self) -> String {
        let (staged, key) = (&self.staged, list(self.key()));
        format!("(SELECT DISTINCT ON ({key}) * FROM {staged} ORDER BY {key}, {PLACE} DESC) AS last")
    }

    fn delete(&self) -> String {
        let (Self { staged, name, .. }, key, last) = (self, list(self.key()), self.last());
        let [own, other] = ["own", "last"].map(|side| list(self.key().map(|part| format!("{side}.{part}"))));
        // Without statistics the database may read all of the table for a few rows.
        let analyze = format!("ANALYZE {staged} ({IS_GONE}, {key})");
        format!("{analyze}; DELETE FROM {name} AS own USING {last} WHERE last.{IS_GONE} AND ({own}) = ({other})")
    }

    /// `rows` is what follows FROM, and ends in a condition.
    fn insert(&self, rows: &str) -> String {
        let (name, all, key) = (&self.name, list(self.all()), list(self.key()));
        let insert =
            format!("INSERT INTO {name} ({all}) OVERRIDING SYSTEM VALUE SELECT {all} FROM {rows} ORDER BY {PLACE}");
        let others = self.all().filter(|column| self.key().all(|part| part != *column));
        match list(others.map(|column| format!("{column} = excluded.{column}"))) {
            _ if key.is_empty() => insert,
            none if none.is_empty() => format!("{insert} ON CONFLICT ({key}) DO NOTHING"),
            assignments => format!("{insert} ON CONFLICT ({key}) DO UPDATE SET {assignments}"),
        }
    }

    fn merge(&self, deletes: bool) -> String {
        let rows = if self.output.key.is_empty() { self.staged.clone() } else { self.last() };
        let insert = self.insert(&format!("{rows} WHERE NOT {IS_GONE}"));
        if deletes { format!("{}; {insert}", self.delete()) } else { insert }
    }

    /// Gives the error if the database refuses them, and the transaction then goes on without them.
    async fn attempt(&self, statements: &str) -> Result<Option<Error>> {
        match self.link.run(&format!("SAVEPOINT attempt; {statements}; RELEASE attempt")).await {
            Err(error) if !super::is_passing(&error) => {
                self.link.run("ROLLBACK TO attempt; RELEASE attempt").await.map(|()| Some(error))
            }
            outcome => outcome.map(|()| None),
        }
    }

    /// Halves the rows until it has found the one that is refused. One that only takes over another's unique value is
    /// tried again after the rest.
    async fn merge_in_parts(&self, lines: usize, changes: Changes<'_>) -> Result<()> {
        let staged = &self.staged;
        if !self.output.key.is_empty() {
            let earlier = format!("SELECT {PLACE} FROM {staged} EXCEPT SELECT {PLACE} FROM {}", self.last());
            let statements = format!("{}; DELETE FROM {staged} WHERE {PLACE} IN ({earlier})", self.delete());
            self.link.run(&statements).await.map_err(|error| self.refused(error))?;
        }
        let index = format!("{}_by_place", staged.trim_start_matches("pg_temp."));
        self.link.run(&format!("CREATE INDEX IF NOT EXISTS {index} ON {staged} ({PLACE})")).await?;
        let mut parts = vec![Range { start: 0, end: lines }];
        while !parts.is_empty() {
            let (mut clashes, mut has_moved) = (Vec::new(), false);
            while let Some(Range { start, end }) = parts.pop() {
                let rows = format!("{staged} WHERE NOT {IS_GONE} AND {PLACE} > {start} AND {PLACE} <= {end}");
                match self.attempt(&self.insert(&rows)).await? {
                    None => has_moved = true,
                    Some(_) if end - start > 1 => parts.extend([start.midpoint(end)..end, start..start.midpoint(end)]),
                    Some(error) if error.state() == SqlState::DuplicateKey && clashes.len() < MAX_CLASHES => {
                        clashes.push((start, error));
                    }
                    Some(error) => return Err(self.refused_line(error, changes, start)),
                }
            }
            if let Some((line, error)) = clashes.first().filter(|_| !has_moved) {
                let help = "if rows swap their unique values, make that constraint DEFERRABLE INITIALLY DEFERRED";
                return Err(self.refused_line(error.clone().help(help), changes, *line));
            }
            parts.extend(clashes.iter().map(|&(line, _)| line..line + 1));
        }
        Ok(())
    }

    /// In the open transaction.
    pub(super) async fn apply(&self, changes: Changes<'_>) -> Result<()> {
        self.link.run(&self.create_staged()).await?;
        let copy = self.link.copy_in::<_, Bytes>(&format!("COPY {} FROM STDIN", self.staged)).await;
        let mut copy = pin!(copy.map_err(explain)?);
        let (mut lines, mut deletes) = (0, false);
        for batch in changes() {
            let batch = batch?;
            deletes |= (0..batch.len()).any(|row| batch.diff(row) < 0);
            let text = self.encode(&batch, &mut lines)?;
            copy.send(text.into()).await.map_err(|error| self.name_row(error, changes))?;
        }
        copy.finish().await.map_err(|error| self.name_row(error, changes))?;
        match self.attempt(&self.merge(deletes)).await? {
            Some(_) => self.merge_in_parts(lines, changes).await,
            None => Ok(()),
        }
    }

    /// A line for each row. `lines` counts them.
    fn encode(&self, changes: &ChangeBatch, lines: &mut usize) -> Result<Vec<u8>> {
        // Text that goes into a JSON column is read there as JSON.
        let text_of =
            |(values, &(_, is_json)): (&ArrayRef, &(String, bool))| match is_json && !values.data_type().is_string() {
                true => json::encode(values),
                false => to_text(values),
            };
        let texts: Vec<StringArray> =
            changes.rows.columns().iter().zip(&self.columns).map(text_of).collect::<Result<_>>()?;
        let mut out = Vec::new();
        for row in 0..changes.len() {
            if self.output.key.iter().any(|&at| texts[at].is_null(row)) {
                let error = Error::new("a row whose key is NULL could not be updated or deleted");
                return Err(self.refused_row(
                    error.help("leave such rows out").of(SqlState::NullRefused),
                    changes,
                    row,
                ));
            }
            *lines += 1;
            out.extend(lines.to_string().bytes());
            write_value(Some(if changes.diff(row) < 0 { "t" } else { "f" }), &mut out);
            for column in &texts {
                write_value(column.is_valid(row).then(|| column.value(row)), &mut out);
            }
            out.push(b'\n');
        }
        Ok(out)
    }

    /// A constraint's error has the row in it.
    pub(super) fn refused(&self, error: Error) -> Error {
        if super::is_passing(&error) { error } else { error.context(format!("{} has refused a row", self.name)) }
    }

    fn refused_row(&self, error: Error, changes: &ChangeBatch, row: usize) -> Error {
        let rows = crate::repr::types::batch_of(&self.output.schema, changes.rows.columns().to_vec(), changes.len());
        match rows.and_then(|rows| JsonWriter::record(&rows, row)) {
            Ok(record) => error.context(format!("{} has refused the row {}", self.name, shorten(&record, 300))),
            Err(_) => self.refused(error),
        }
    }

    /// COPY tells only the number of the line that it refuses, after the table's name.
    fn name_row(&self, error: tokio_postgres::Error, changes: Changes) -> Error {
        let context = error.as_db_error().and_then(|refused| refused.where_());
        let after_name = context.and_then(|text| Some(text.split_once(self.staged.trim_start_matches("pg_temp."))?.1));
        let line = after_name.and_then(|text| text.split(|c: char| !c.is_ascii_digit()).find_map(|it| it.parse().ok()));
        let error = explain(error);
        match line.and_then(|line: usize| line.checked_sub(1)).filter(|_| !super::is_passing(&error)) {
            Some(line) => self.refused_line(error, changes, line),
            None => self.refused(error),
        }
    }

    fn refused_line(&self, error: Error, changes: Changes, mut row: usize) -> Error {
        for batch in changes().map_while(Result::ok) {
            match row.checked_sub(batch.len()) {
                Some(later) => row = later,
                None => return self.refused_row(error, &batch, row),
            }
        }
        self.refused(error)
    }
}

fn list<S: Into<String>>(items: impl Iterator<Item = S>) -> String {
    items.map(Into::into).collect::<Vec<_>>().join(", ")
}
