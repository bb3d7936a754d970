//! Runs a client's statement as PostgreSQL would: its cursors and command tags.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion_common::ScalarValue;
use pgwire::messages::response::{CommandComplete, TransactionStatus};

use super::Outcome;
use super::connection::Connection;
use super::copy::{CopyIn, CopyOut};
use super::cursor::{Cursor, Formats, Life, Patience, Portal, Work, unknown_cursor};
use super::extended::unknown_statement;
use super::wire::Wire;
use crate::catalog::duration;
use crate::common::error::{Error, Result};
use crate::session::{KeptPlan, Response};
use crate::sql::{self, ClientStatement, Definition, Fetch, Kind, Statement};

/// What is left to do for a statement that has been run.
pub(super) enum Reply {
    Done,
    Rows(Cursor),
    Fetch(Fetch),
    CopyOut(CopyOut),
    CopyIn(Box<CopyIn>),
}

/// What a statement that gives no rows is answered with, and whether a count follows.
fn tag_of(statement: &Statement) -> (String, bool) {
    let kind = match statement {
        Statement::Insert(_) => return ("INSERT 0".into(), true),
        Statement::Update(_) => return ("UPDATE".into(), true),
        Statement::Delete(_) => return ("DELETE".into(), true),
        Statement::Truncate(_) => return ("TRUNCATE TABLE".into(), false),
        Statement::Set { .. } => return ("SET".into(), false),
        Statement::Copy { .. } => return ("COPY".into(), true),
        Statement::Drop { kind, .. } => return (format!("DROP {kind}").to_uppercase(), false),
        Statement::Alter(alter) => return (format!("ALTER {}", alter.kind).to_uppercase(), false),
        Statement::Rename(rename) => return (format!("ALTER {}", rename.kind).to_uppercase(), false),
        Statement::Refresh(_) => return ("REFRESH MATERIALIZED VIEW".into(), false),
        Statement::Create { definition, .. } => match definition {
            Definition::Schema => Kind::Schema,
            Definition::Input(input) => input.kind,
            Definition::TableAs(_) => Kind::Table,
            Definition::Index(_) => Kind::Index,
            Definition::Function(_) => Kind::Function,
            Definition::View(_) => Kind::View,
            Definition::MaterializedView { .. } => Kind::MaterializedView,
            Definition::Sink { .. } => Kind::Sink,
        },
        _ => return ("WAIT".into(), false),
    };
    (format!("CREATE {kind}").to_uppercase(), false)
}

pub(super) fn write_tag(command: &str, rows: u64) -> String {
    if command == "INSERT" { format!("INSERT 0 {rows}") } else { format!("{command} {rows}") }
}

fn is_write(statement: &Statement) -> bool {
    matches!(
        statement,
        Statement::Insert(_)
            | Statement::Update(_)
            | Statement::Delete(_)
            | Statement::Truncate(_)
            | Statement::Client(ClientStatement::CopyIn(_))
    )
}

impl Connection {
    pub(super) fn run_statement(&mut self, sql: &str) -> Outcome<Reply> {
        self.run_parsed(sql::parse(sql)?, sql)
    }

    /// Gives a query's result, which has yet to be sent, and answers any other statement in full. If it `describes`,
    /// the rows of a FETCH come after a description of them.
    pub(super) async fn finish(&mut self, reply: Reply, formats: &Formats, describes: bool) -> Outcome<Option<Cursor>> {
        let tag = match reply {
            Reply::Done => return Ok(None),
            Reply::Rows(cursor) => return Ok(Some(cursor)),
            Reply::Fetch(fetch) => self.fetch(fetch, formats, describes).await?,
            Reply::CopyOut(copy) => self.copy_out(copy).await?,
            Reply::CopyIn(copy) => self.copy_in(copy).await?,
        };
        self.complete(tag).map(|()| None)
    }

    pub(super) fn run_parsed(&mut self, statement: Statement, sql: &str) -> Outcome<Reply> {
        self.server.statements.fetch_add(1, Relaxed);
        self.check_takes(&statement)?;
        self.join_or_end_run(is_write(&statement))?;
        let tag = match statement {
            Statement::Transaction(statement) => self.control(statement)?,
            Statement::Client(statement) => return self.run_client_statement(statement),
            other => return self.run_in_session(other, sql),
        };
        self.complete(tag.into()).map(|()| Reply::Done)
    }

    /// Runs and commits a small prepared write that is alone in its request, without leaving this task. Tells whether it
    /// could.
    pub(super) async fn write_quickly(&mut self, kept: &KeptPlan, values: &[ScalarValue]) -> Outcome<bool> {
        let is_alone =
            !self.session.in_transaction() && self.status == TransactionStatus::Idle && self.wire.has_sync_next();
        let Some(command) = kept.write_command().filter(|_| is_alone && kept.is_small_write(values)) else {
            return Ok(false);
        };
        let turn = self.server.quick_writes.lock().await;
        let written = self.session.new_work().enter(|| self.session.write_at_once(kept, values));
        drop(turn);
        let Some((rows, pending)) = written else { return Ok(false) };
        self.server.statements.fetch_add(1, Relaxed);
        self.server.kept_plan_runs.fetch_add(1, Relaxed);
        self.session.finish_write(pending).await?;
        self.complete(write_tag(command, rows)).map(|()| true)
    }

    /// Runs a prepared statement from its plan. A small read never leaves this task, and a write blocks only once.
    pub(super) fn run_kept(&mut self, kept: &KeptPlan, values: &[ScalarValue]) -> Outcome<Reply> {
        self.server.statements.fetch_add(1, Relaxed);
        self.server.kept_plan_runs.fetch_add(1, Relaxed);
        self.check_not_failed()?;
        if !self.has_run_of_writes()
            && let Some(rows) = self.session.run_kept_at_once(kept, values)
        {
            return Ok(Reply::Rows(rows.into()));
        }
        self.waiting(|connection| {
            connection.join_or_end_run(kept.write_command().is_some())?;
            let response = connection.session.run_kept(kept, values);
            connection.client.sit_on_writes(connection.session.holds_up_writers());
            match (response?, kept.write_command()) {
                (Response::Done(done), Some(command)) => connection.complete(write_tag(command, done.rows))?,
                (rows, _) => return Ok(Reply::Rows(rows.into_rows()?.into())),
            }
            if connection.wire.has_sync_next() {
                connection.commit_run_of_writes()?;
            }
            Ok(Reply::Done)
        })
    }

    fn run_in_session(&mut self, statement: Statement, sql: &str) -> Outcome<Reply> {
        let (tag, has_count) = tag_of(&statement);
        let created = if let Statement::Create { name, .. } = &statement { Some(name.clone()) } else { None };
        let defines = matches!(statement, Statement::Create { .. } | Statement::Drop { .. } | Statement::Rename(_));
        let response = self.session.dispatch(statement, sql);
        self.client.sit_on_writes(self.session.holds_up_writers());
        let done = match response? {
            Response::Done(done) => done,
            rows => return Ok(Reply::Rows(rows.into_rows()?.into())),
        };
        if defines {
            tracing::info!(change = done.what);
        }
        if let Some(notice) = created.and_then(|name| self.session.notice_about(&name)) {
            self.wire.send_warning(&notice)?;
        }
        self.complete(if has_count { format!("{tag} {}", done.rows) } else { tag }).map(|()| Reply::Done)
    }

    pub(super) fn complete(&mut self, tag: String) -> Outcome {
        self.pass_on_notices()?;
        self.wire.send(&CommandComplete::new(tag))
    }

    /// The columns that a statement would give, if it gives rows.
    pub(super) fn columns_of(&mut self, statement: Statement, sql: &str) -> Result<Option<SchemaRef>> {
        self.check_takes(&statement)?;
        match statement {
            Statement::Client(ClientStatement::Fetch(fetch)) if fetch.gives_rows => {
                self.portals.columns_of(&fetch.cursor.text).map(Some)
            }
            other => self.session.columns_of(other, sql),
        }
    }

    fn run_client_statement(&mut self, statement: ClientStatement) -> Outcome<Reply> {
        let tag = match statement {
            ClientStatement::Fetch(fetch) => return Ok(Reply::Fetch(fetch)),
            ClientStatement::CopyOut { select, options } => {
                return Ok(Reply::CopyOut(CopyOut::start(&mut self.session, &select, &options)?));
            }
            ClientStatement::CopyIn(copy) => return Ok(Reply::CopyIn(CopyIn::start(&mut self.session, &copy)?.into())),
            ClientStatement::Declare { name, outlasts_transaction, select } => {
                self.portals.check_room(&name.text).map_err(|error| error.at(name.span))?;
                let portal = Portal {
                    work: Work::Open(self.session.select(&select)?.into()),
                    formats: Formats::default(),
                    life: match self.status {
                        TransactionStatus::Idle => Life::Held,
                        _ if outlasts_transaction => Life::HeldIfCommitted,
                        _ => Life::Transaction,
                    },
                    next_savepoint: self.session.next_savepoint(),
                };
                self.portals.add(name.text, portal).map(|()| "DECLARE CURSOR")?
            }
            ClientStatement::Close(Some(name)) => self.portals.take(&name.text).map(|_| "CLOSE CURSOR")?,
            ClientStatement::Close(None) => {
                self.portals.clear();
                "CLOSE CURSOR ALL"
            }
            ClientStatement::Deallocate(Some(name)) => {
                self.prepared.remove(&name.text).map(|_| "DEALLOCATE").ok_or_else(|| unknown_statement(&name.text))?
            }
            ClientStatement::Deallocate(None) => {
                self.prepared.clear();
                "DEALLOCATE ALL"
            }
            ClientStatement::Unlisten => "UNLISTEN",
            ClientStatement::DiscardAll if self.status != TransactionStatus::Idle => {
                return Err(Error::unsupported("DISCARD ALL in a transaction").into());
            }
            ClientStatement::DiscardAll => {
                self.portals.clear();
                self.prepared.clear();
                self.session.reset_all()?;
                "DISCARD ALL"
            }
        };
        self.complete(tag.into()).map(|()| Reply::Done)
    }

    async fn fetch(&mut self, fetch: Fetch, formats: &Formats, describes: bool) -> Outcome<String> {
        let mut timeout = None;
        for (key, value) in &fetch.options {
            if key.text != "timeout" {
                return Err(Error::new(format!("FETCH has no option `{key}`"))
                    .at(key.span)
                    .help("it has `timeout`")
                    .into());
            }
            let is_zero = ["0", "0s", "0ms"].contains(&value.text.as_str());
            timeout = Some(Patience::For(if is_zero { Duration::ZERO } else { duration("timeout", value)? }));
        }
        let mut portal = self.portals.take(&fetch.cursor.text).map_err(|error| error.at(fetch.cursor.span))?;
        let Work::Open(cursor) = &mut portal.work else { return Err(unknown_cursor(&fetch.cursor.text).into()) };
        if describes && fetch.gives_rows {
            self.wire.send(&formats.describe(&cursor.schema)?)?;
        }
        let patience = timeout.unwrap_or(cursor.usual_patience());
        let send = |batch: &RecordBatch, wire: &mut Wire| match fetch.gives_rows {
            true => formats.send_rows(batch, wire),
            false => Ok(()),
        };
        let poured = self.pour(cursor, fetch.count, patience, send).await?;
        self.portals.add(fetch.cursor.text, portal)?;
        Ok(format!("{} {}", if fetch.gives_rows { "FETCH" } else { "MOVE" }, poured.rows))
    }
}
