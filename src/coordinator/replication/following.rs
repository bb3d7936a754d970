//! Applies a source's stream to its tables.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::connecting::RESTORED;
use super::progress::Stage;
use super::subscriber::{POLL_TIME, Subscriber};
use crate::common::error::Result;
use crate::connector::postgres::{CatalogProbe, Column, Link, Lsn, Message, Received, Stamp, Stream};

/// Transactions that are waiting join a commit for so long.
const GATHERING_TIME: Duration = Duration::from_millis(20);
/// How often the position alone is committed, so that the slot moves on while its tables are idle.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
const CATALOG_INTERVAL: Duration = Duration::from_secs(5);
/// Earlier ones have long shown.
const UNPROBED_KEPT: usize = 4096;
const STRANGERS_KEPT: usize = 16;

pub(super) struct Connection {
    pub link: Link,
    pub probe: CatalogProbe,
    /// The latest transactions since the catalog was probed.
    pub unprobed: Vec<Stamp>,
    stream: Stream,
    /// By table, the columns that its changes have.
    columns: HashMap<u32, Vec<Column>>,
    /// By table, its replica and where that one's columns are, unless its changes are of no interest.
    pub routes: HashMap<u32, Option<(usize, Vec<usize>)>>,
    /// The one that is being sent.
    transaction: Option<Stamp>,
    /// Whether the stream must yet repeat the last transaction that the tables have.
    awaits_last: bool,
    checked_at: Option<Instant>,
}

impl Connection {
    pub(super) fn new(link: Link, probe: CatalogProbe, stream: Stream, awaits_last: bool) -> Self {
        let (columns, routes, unprobed) = Default::default();
        Self { link, probe, unprobed, stream, columns, routes, transaction: None, awaits_last, checked_at: None }
    }
}

/// It breaks if the database has turned out to have another history.
pub(super) type Flow = ControlFlow<()>;

impl Subscriber<'_> {
    pub(super) fn follow(&mut self, mut connection: Connection) -> Result<()> {
        self.replicator.status.lock().problem = None;
        // The last question, and where the stream must be for it to be answered.
        let mut question: Option<(u64, Lsn)> = None;
        while !self.must_restart() {
            let (asked, answered) = {
                let status = self.replicator.status.lock();
                (status.asked, status.answered)
            };
            if question.is_none() && asked > answered && !self.must_restart() {
                question = Some((asked, self.wait(connection.link.end_of_commits())?));
                connection.checked_at = None;
            }
            if connection.checked_at.is_none_or(|time| time.elapsed() >= CATALOG_INTERVAL) {
                self.check_catalog(&mut connection, |_| true)?;
                connection.checked_at = Some(Instant::now());
                connection.stream.ask();
            }
            let mut flow = self.receive(&mut connection, None)?;
            while flow.is_continue() && (self.replicas.iter().any(|own| own.needs_copy()) || !self.position.is_loaded) {
                flow = self.copy(&mut connection)?;
            }
            if flow.is_break() {
                return self.lose(RESTORED);
            }
            let is_news = self.position != self.saved && self.committed_at.elapsed() >= IDLE_INTERVAL;
            if self.has_changes() || is_news || self.restarted.0 != self.restarted.1 {
                self.commit()?;
            }
            if !connection.awaits_last {
                connection.stream.acknowledge(self.durable);
            }
            if self.is_held_up {
                self.set_problem(None);
            }
            if let Some((asked, _)) = question.take_if(|(_, end)| self.position.lsn >= *end && !connection.awaits_last)
            {
                self.replicator.status.lock().answered = asked;
            }
        }
        Ok(())
    }

    /// Applies some whole transactions or, if it is given an `end`, just those that commit before that.
    pub(super) fn receive(&mut self, connection: &mut Connection, end: Option<Lsn>) -> Result<Flow> {
        let mut first_at: Option<Instant> = None;
        loop {
            self.check_running()?;
            let is_between = connection.transaction.is_none();
            let is_due = match end {
                Some(end) => self.position.lsn >= end,
                None => first_at.is_some_and(|time| time.elapsed() >= GATHERING_TIME),
            };
            if is_between && is_due {
                break;
            }
            let may_end = is_between && end.is_none();
            let patience = if may_end && first_at.is_some() { Duration::ZERO } else { POLL_TIME };
            let Some(received) = connection.stream.next(patience)? else {
                if may_end {
                    break;
                }
                if is_between {
                    connection.stream.ask();
                }
                continue;
            };
            first_at.get_or_insert_with(Instant::now);
            let flow = match &received {
                Received::Reached(_) if !is_between => continue,
                Received::Reached(lsn) => self.reach(connection, end.map_or(*lsn, |end| end.min(*lsn))),
                Received::Data(data) => match (Message::parse(data)?, end) {
                    (Message::Begin(stamp), Some(end)) if stamp.lsn >= end => {
                        connection.stream.put_back(received.clone());
                        self.reach(connection, end)
                    }
                    (message, _) => self.take(connection, message)?,
                },
            };
            if flow.is_break() {
                return Ok(flow);
            }
        }
        self.replicas.iter_mut().try_for_each(|replica| replica.flush())?;
        self.check_catalog_if_changed(connection)?;
        Ok(Flow::Continue(()))
    }

    /// No transaction that commits before `lsn` is still to come.
    fn reach(&mut self, connection: &Connection, lsn: Lsn) -> Flow {
        if connection.awaits_last && self.position.last.is_some_and(|last| lsn > last.lsn) {
            return Flow::Break(());
        }
        self.position.lsn = self.position.lsn.max(lsn);
        Flow::Continue(())
    }

    fn take(&mut self, connection: &mut Connection, message: Message) -> Result<Flow> {
        // A slot starts from the last acknowledgement that the database has saved.
        let is_repeated = connection.transaction.is_some_and(|stamp| stamp.lsn < self.position.lsn);
        match message {
            Message::Begin(stamp) => {
                connection.transaction = Some(stamp);
                if self.position.last == Some(stamp) {
                    connection.awaits_last = false;
                } else if self.position.last.is_none_or(|last| stamp.lsn >= last.lsn)
                    && (connection.awaits_last || stamp.lsn < self.position.lsn)
                {
                    return Ok(Flow::Break(()));
                }
            }
            Message::Commit(end) => {
                let stamp = connection.transaction.take();
                if !is_repeated {
                    (self.position.lsn, self.position.last) = (end, stamp);
                    if connection.unprobed.len() == UNPROBED_KEPT {
                        connection.unprobed.drain(..UNPROBED_KEPT / 2);
                    }
                    connection.unprobed.extend(stamp);
                }
            }
            Message::Relation(table, columns) => {
                connection.columns.insert(table, columns);
                connection.routes.remove(&table);
            }
            Message::Change { table, is_insert, old, new } if !is_repeated => {
                self.find_route(connection, table)?;
                if let Some(Some((at, places))) = connection.routes.get(&table)
                    && self.replicas[*at].takes_changes()
                {
                    self.replicas[*at].add_change(places, is_insert, old, new)?;
                }
            }
            Message::Truncate(tables) if !is_repeated => {
                tables.iter().try_for_each(|&table| self.find_route(connection, table))?;
                for replica in self.replicas.iter_mut().filter(|replica| replica.takes_changes()) {
                    match replica.shape().filter(|shape| tables.iter().any(|&table| shape.includes(table))) {
                        Some(shape) if shape.is_among(&tables) => replica.truncate()?,
                        // Nothing says which rows were in that partition.
                        Some(_) => replica.state.stage = Stage::Uncopied,
                        None => {}
                    }
                }
            }
            _ => {}
        }
        Ok(Flow::Continue(()))
    }

    /// The database describes a table again whenever that may have been altered, which is when the catalog is asked.
    fn find_route(&mut self, connection: &mut Connection, table: u32) -> Result<()> {
        if connection.routes.contains_key(&table) {
            return Ok(());
        }
        let owner =
            |own: &Self| own.replicas.iter().position(|it| it.shape().is_some_and(|shape| shape.includes(table)));
        let is_known = owner(self).is_some();
        // First, since a table that shows only after the check might have been missed by it.
        let is_stranger = !is_known && !self.wait(connection.link.has_table(table))?;
        self.check_catalog(connection, |shape| if is_known { shape.includes(table) } else { shape.is_partitioned() })?;
        let mut route = None;
        match owner(self).map(|at| (at, &mut self.replicas[at])) {
            Some((at, replica)) if replica.takes_changes() => {
                let sent = connection.columns.get(&table).map_or(&[][..], Vec::as_slice);
                match replica.shape().and_then(|shape| shape.places_in(sent, &replica.relation.schema, replica.key)) {
                    Some(places) => route = Some((at, places)),
                    None => replica.state.stage = Stage::Uncopied,
                }
            }
            None if is_stranger && !self.position.strangers.contains(&table) => {
                self.position.strangers.insert(0, table);
                self.position.strangers.truncate(STRANGERS_KEPT);
            }
            _ => {}
        }
        connection.routes.insert(table, route);
        Ok(())
    }
}
