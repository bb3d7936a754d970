//! Keeps the epochs of a query's nodes in step.
//!
//! A node that closes an epoch tells all the others how its sources stand, and they then close it too. It lets the
//! operators past that epoch once it has every node's report. So all nodes note the same times for it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use super::EpochScheduler;
use crate::connector::{Tether, pool};
use crate::dataflow::network::{Peers, Report, Signal};
use crate::dataflow::timekeeper::{Clocks, Measure};
use crate::plan::Plan;
use crate::repr::change::Epoch;
use crate::repr::time::{BEGINNING, Time};
use crate::sql::Kind;

/// A reader waits once it has been ahead of another node's for this many epochs.
const LEAD_EPOCHS: usize = 2;

pub(super) struct Rounds {
    peers: Arc<Peers>,
    /// The epochs before these.
    pub closed_by_any: Epoch,
    pub closed_by_all: Epoch,
    /// Of the epochs between those, each with its node and that one's clocks.
    reports: BTreeMap<Epoch, Vec<(usize, Clocks, Report)>>,
    /// Its own latest, newest last.
    sent: VecDeque<Report>,
    /// These are as of the last epoch that all have closed.
    pub ended: Vec<usize>,
    pub reads_tables: bool,
    others_positions: Vec<(Measure, Time)>,
    answered: u64,
    /// The latest question, and what was asked of each source that has no end.
    asked: (u64, Vec<(Arc<Tether>, u64)>),
}

impl Rounds {
    pub(super) fn is_centre(&self) -> bool {
        self.peers.is_centre()
    }
}

impl EpochScheduler {
    pub(in crate::dataflow) fn join_rounds(&mut self, peers: &Arc<Peers>, plan: &Plan) {
        let (reports, sent, ended, others_positions, asked) = Default::default();
        let reads_tables =
            plan.reads().any(|(relation, _)| relation.kind == Kind::Table && relation.source().is_some());
        let peers = peers.clone();
        self.rounds = Some(Rounds {
            peers,
            closed_by_any: 0,
            closed_by_all: 0,
            reports,
            sent,
            ended,
            reads_tables,
            others_positions,
            answered: 0,
            asked,
        });
    }

    fn report(&self, rounds: &Rounds) -> Report {
        let mut positions = vec![None; self.inlets.len()];
        self.unfinished_readers().for_each(|(source, _)| positions[source] = self.time.position(source, None));
        let is_answered = rounds.asked.1.iter().all(|(tether, question)| tether.has_answered(*question))
            && self.unfinished_readers().all(|(_, reader)| reader.endless_tether().is_some());
        Report {
            ended: (0..self.inlets.len()).filter(|&source| self.has_ended(source)).collect(),
            times: self.time.watermarks.report(),
            positions,
            reads_tables: self.has_tables_to_read(),
            answered: if is_answered { rounds.asked.0 } else { rounds.sent.back().map_or(0, |last| last.answered) },
        }
    }

    pub(super) fn has_more_to_report(&self, rounds: &Rounds) -> bool {
        rounds.sent.back() != Some(&self.report(rounds))
    }

    pub(super) fn report_close(&mut self, is_replaying: bool) {
        let Some(report) = self.rounds.as_ref().map(|rounds| self.report(rounds)) else { return };
        let epoch = self.epoch;
        let mut clocks = self.time.read_clocks(is_replaying);
        let Some(rounds) = &mut self.rounds else { return };
        // Only the centre has the log, and so all go by its uptime.
        if !rounds.is_centre() {
            clocks.uptime = BEGINNING;
        }
        rounds.peers.tell_all(&Signal::Closed { epoch, clocks, report: report.clone() });
        rounds.sent.push_back(report.clone());
        rounds.sent.drain(..rounds.sent.len().saturating_sub(LEAD_EPOCHS));
        let me = rounds.peers.network.me;
        self.hear(epoch, me, clocks, report);
    }

    /// Closes the epochs that others have. The centre does not while its result has no room, which holds them all up.
    pub(super) fn keep_up_with_peers(&mut self, has_room: bool) {
        let Some(rounds) = self.rounds.as_ref().filter(|rounds| has_room || self.pause.0 > 0 || !rounds.is_centre())
        else {
            return;
        };
        for _ in self.epoch..rounds.closed_by_any {
            self.opened.get_or_insert_with(Instant::now);
            self.close_epoch();
        }
    }

    pub(in crate::dataflow) fn hear(&mut self, epoch: Epoch, node: usize, clocks: Clocks, report: Report) {
        let Some(rounds) = &mut self.rounds else { return };
        rounds.closed_by_any = rounds.closed_by_any.max(epoch + 1);
        rounds.reports.entry(epoch).or_default().push((node, clocks, report));
        while let Some(complete) =
            rounds.reports.first_entry().filter(|first| first.get().len() == rounds.peers.count())
        {
            let (epoch, all) = complete.remove_entry();
            let (reports, me) = (|| all.iter().map(|(.., report)| report), rounds.peers.network.me);
            rounds.ended =
                (0..self.inlets.len()).filter(|source| reports().all(|report| report.ended.contains(source))).collect();
            rounds.reads_tables = reports().any(|report| report.reads_tables);
            rounds.answered = reports().map(|report| report.answered).min().unwrap_or(0);
            let others = all.iter().filter(|(node, ..)| *node != me).flat_map(|(.., report)| &report.positions);
            (rounds.others_positions, rounds.closed_by_all) = (others.flatten().copied().collect(), epoch + 1);
            if self.time.timeline.is_used() {
                let pooled = pool(&reports().flat_map(|report| &report.times).copied().collect::<Vec<_>>());
                pooled.iter().for_each(|stream| self.time.watermarks.hear(stream));
                let latest =
                    |of: fn(&Clocks) -> Time| all.iter().map(|(_, clocks, _)| of(clocks)).fold(BEGINNING, Time::max);
                let clocks = Clocks { wall: latest(|clocks| clocks.wall), uptime: latest(|clocks| clocks.uptime) };
                let readings = pooled.iter().map(|stream| (stream.source, stream.noted));
                self.time.note_readings((epoch, self.completed), clocks, readings.collect(), &rounds.ended);
            }
        }
    }

    pub(super) fn is_ahead_of_peers(&self, source: usize, (measure, now): (Measure, Time)) -> bool {
        let Some(rounds) = &self.rounds else { return false };
        let lately = rounds
            .sent
            .iter()
            .map(|report| report.positions[source].map_or(Time::MIN, |(_, time)| time))
            .fold(now, Time::min);
        rounds.others_positions.iter().any(|other| other.0 == measure && other.1 < lately)
    }

    /// Asks the sources on every node where they now end. Gives the question's number, if there are several nodes.
    pub(in crate::dataflow) fn ask_peers(&mut self) -> Option<u64> {
        let rounds = self.rounds.as_ref()?;
        let question = rounds.asked.0 + 1;
        rounds.peers.tell_all(&Signal::Ask(question));
        self.take_question(question);
        Some(question)
    }

    pub(in crate::dataflow) fn take_question(&mut self, question: u64) {
        let asked = self.endless_tethers().map(|tether| (tether.clone(), tether.ask())).collect();
        self.rounds.iter_mut().zip([asked]).for_each(|(rounds, asked)| rounds.asked = (question, asked));
    }

    pub(in crate::dataflow) fn have_peers_answered(&self, question: u64) -> bool {
        self.rounds.as_ref().is_none_or(|rounds| rounds.answered >= question)
    }
}
