//! Commits a sink's output to its table, through any loss of the connection.
//!
//! To be exactly once, each transaction also moves the sink's row in `plait_positions`, which says how many pieces the
//! table has. After a crash that row tells whether the last commit went through.

use std::ops::Range;
use std::sync::Arc;

use postgres_protocol::escape::escape_identifier;

use super::link::wait;
use super::pieces::{changes_of, run_of};
use super::target::{Changes, Output, Target};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::connector::retry::retrying;
use crate::connector::{Diagnostics, GivesUp, Staging};

const POSITION_COLUMNS: &str = "sink text PRIMARY KEY, target text NOT NULL, run int8 NOT NULL, pieces int8 NOT NULL";

pub(super) struct Delivery {
    output: Output,
    diagnostics: Arc<Diagnostics>,
    target: Option<Target>,
}

impl Delivery {
    pub(super) fn new(output: Output, diagnostics: &Arc<Diagnostics>) -> Self {
        Self { output, diagnostics: diagnostics.clone(), target: None }
    }

    /// Runs `work` in a transaction, again and again until that is known to have committed.
    fn commit(&mut self, gives_up: GivesUp, work: impl AsyncFn(&Target) -> Result<()>) -> Result<()> {
        let Self { output, diagnostics, target } = self;
        let attempt = || {
            wait(gives_up, async {
                let connected = loop {
                    let connected = match target.take() {
                        Some(connected) if !connected.link.is_closed() => connected,
                        _ => Target::connect(output).await?,
                    };
                    if connected.begin().await? {
                        break connected;
                    }
                };
                work(&connected).await?;
                connected.link.run("COMMIT").await.map_err(|error| connected.refused(error))?;
                *target = Some(connected);
                Ok(())
            })
        };
        retrying(&|| output.table.database.to_string(), diagnostics, gives_up, attempt)
    }

    pub(super) fn at_least_once(&mut self, changes: Changes, gives_up: GivesUp) -> Result<()> {
        self.commit(gives_up, async |target| target.apply(changes).await)
    }

    /// Commits those of these pieces that the table lacks.
    pub(super) fn exactly_once(&mut self, staging: &Arc<Staging>, pieces: Range<u64>, gives_up: GivesUp) -> Result<()> {
        let (sink, name) = (&staging.token, self.output.table.name.clone());
        let outcome = self.commit(gives_up, async |target| {
            let positions = positions_of(target);
            // The lock waits out a commit that a process which has died had begun.
            let lock = format!(
                "INSERT INTO {positions} VALUES ($1, $2, 0, 0) ON CONFLICT (sink) DO UPDATE SET target = $2 RETURNING run, pieces"
            );
            let row = target.link.row(&lock, &[sink, &name]).await?;
            let done = row.get::<_, i64>(1).unsigned_abs();
            check_position(staging, &pieces, row.get(0), done)?;
            if done < pieces.end {
                target.apply(&|| changes_of(staging, done..pieces.end)).await?;
                let (run, end) = (run_of(staging, pieces.end - 1)?, pieces.end as i64);
                let advance = format!("UPDATE {positions} SET run = $2, pieces = $3 WHERE sink = $1");
                target.link.rows(&advance, &[sink, &run, &end]).await?;
            }
            Ok(())
        });
        // The pieces are kept for the next start.
        outcome.map_err(|error| if super::is_passing(&error) { Error::interrupted() } else { error })
    }
}

/// A data folder that has been restored gives the numbers of old pieces to other output, but in another run.
fn check_position(staging: &Staging, pieces: &Range<u64>, run: i64, done: u64) -> Result<()> {
    // A piece's file goes once it has been committed, which is before the manifest says so.
    let is_another = |piece| Ok::<_, Error>(staging.piece_path(piece).exists() && run_of(staging, piece)? != run);
    let problem = if done < pieces.start {
        "the database lacks output that this sink has committed to it, as after a restore"
    } else if done > pieces.end || done > pieces.start && is_another(done - 1)? {
        "the data folder is older than what this sink has written to its table, as after a restore"
    } else {
        return Ok(());
    };
    Err(Error::new(problem).help("drop the sink, empty its table, and create the sink again"))
}

fn positions_of(target: &Target) -> String {
    format!("{}.plait_positions", target.schema_name)
}

/// Refuses a new sink that could not write, and makes the table of positions if it `is_exactly_once`.
pub(super) async fn prepare(output: &Output, retracts: bool, is_exactly_once: bool) -> Result<()> {
    let target = Target::connect(output).await?;
    target.check(retracts).await?;
    if !is_exactly_once {
        return Ok(());
    }
    let (positions, user) = (positions_of(&target), escape_identifier(&output.table.database.user));
    let create = format!("CREATE TABLE IF NOT EXISTS {positions} ({POSITION_COLUMNS})");
    let made = async {
        if target.link.find_table(&positions).await?.is_none() {
            target.link.run(&create).await?;
        }
        target
            .link
            .run(&format!("EXPLAIN INSERT INTO {positions} TABLE {positions} ON CONFLICT (sink) DO UPDATE SET run = 0"))
            .await
    };
    made.await.map_err(|error| match error.state() {
        SqlState::Forbidden => error
            .context("cannot keep the sink's position")
            .help(format!("run there: {create}; GRANT SELECT, INSERT, UPDATE ON {positions} TO {user}")),
        _ => error,
    })
}
