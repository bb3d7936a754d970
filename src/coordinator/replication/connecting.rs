//! Opens a source's stream: where it left off, if the database still has that history, or else from a new slot.

use std::sync::Arc;

use super::following::Connection;
use super::progress::{Position, Stage, TableState};
use super::subscriber::Subscriber;
use crate::common::error::{Error, Result};
use crate::connector::postgres::{CatalogProbe, Link, Lsn, Stream, Walsender};

pub(super) const RESTORED: &str =
    "the database lacks transactions that it has sent, as after a restore to an earlier time";

impl Subscriber<'_> {
    /// Gives nothing if it finds that it has lost its place.
    pub(super) fn connect(&mut self) -> Result<Option<Connection>> {
        let subscription = self.subscription()?;
        let link = self.wait(Link::connect(&subscription.options.database))?;
        let mut sender = self.wait(subscription.connect())?;
        let (system, end) = self.wait(sender.identify())?;
        // Without a data folder the slot is temporary, and has gone with the last connection.
        let start = if self.must_restart() || self.position.system.is_none() || self.checkpointer.is_none() {
            self.start_afresh(&link, &mut sender, system)?
        } else {
            let problem = match self.wait(subscription.slot_position(&link))? {
                _ if self.position.system != Some(system) => Err("its URL now leads to another database".to_owned()),
                _ if end < self.position.lsn && !self.wait(link.is_standby())? => Err(RESTORED.to_owned()),
                None => {
                    Err(format!("its slot {} has been dropped, or has lost the log that it needs", subscription.slot))
                }
                Some(slot) if slot > self.position.lsn => {
                    Err("its slot is past what the data folder has, as after a restore of the folder".to_owned())
                }
                Some(_) if !self.wait(subscription.has_publication(&link))? => {
                    Err(format!("its publication {} has been dropped", subscription.publication))
                }
                Some(slot) => Ok(slot),
            };
            match problem {
                Ok(slot) => slot,
                Err(problem) => return self.lose(&problem).map(|()| None),
            }
        };
        let probe = self.wait(CatalogProbe::new(&link))?;
        let stream = self.wait(Stream::start(sender, &subscription.slot, &subscription.publication, start))?;
        Ok(Some(Connection::new(link, probe, stream, self.position.last.filter(|last| start <= last.lsn).is_some())))
    }

    /// Stops all its tables as of the last commit.
    pub(super) fn lose(&mut self, reason: &str) -> Result<()> {
        self.roll_back();
        self.position.lost = Some(Error::new(reason).into());
        self.commit()
    }

    /// Finds the tables by their names, and makes the publication and the slot. Gives where that starts.
    fn start_afresh(&mut self, link: &Link, sender: &mut Walsender, system: String) -> Result<Lsn> {
        let subscription = self.subscription()?;
        self.restarted.1 = self.replicator.status.lock().restart_asked;
        self.wait(subscription.check_publication(link))?;
        let upstreams = self.replicas.iter().filter_map(|replica| replica.relation.upstream.as_ref());
        let names: Vec<String> = upstreams.map(|upstream| upstream.quoted_name()).collect();
        let shapes = self.wait(subscription.look_up(link, &names))?;
        let mut followed = Vec::new();
        for ((replica, shape), name) in self.replicas.iter_mut().zip(shapes).zip(names) {
            let missing = || Error::new(format!("there is no table {name}")).help("create it");
            let fits =
                shape.as_ref().ok_or_else(missing).and_then(|it| it.check_fits(&replica.relation.schema, replica.key));
            replica.state = TableState { shape: shape.map(Arc::new), stage: Stage::Uncopied, ..TableState::default() };
            match fits {
                Ok(()) => followed.push(name),
                Err(reason) => replica.stop(reason),
            }
        }
        self.wait(subscription.drop_slot(link))?;
        self.wait(subscription.publish(link, &followed))?;
        let lsn = self.wait_for_slot(subscription.create_slot(sender, self.checkpointer.is_none()))?;
        self.position =
            Position { system: Some(system), lsn, is_loaded: self.position.is_loaded, ..Position::default() };
        self.durable = lsn;
        if !self.position.is_loaded {
            self.commit()?;
        }
        Ok(lsn)
    }
}
