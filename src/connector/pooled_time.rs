//! The event time of a query's streams, where several nodes read them.
//!
//! A node's watermark is a promise, so it must not pass one that another node's partitions hold: a row would be late
//! there that one process would take. Each node therefore reports how far it could go, and then goes as far as all could.

use serde::{Deserialize, Serialize};

use crate::repr::time::{BEGINNING, END, Reading, Time};

/// One node's part of one stream.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct TimeReport {
    pub(super) source: usize,
    pub(super) reading: Reading,
    /// The time up to which its partitions have been read, if any of them holds the watermark.
    pub(super) reached: Option<Time>,
    pub(super) is_idle: bool,
    pub(super) has_ended: bool,
}

/// All parts of one stream.
pub struct Pooled {
    pub source: usize,
    /// What the operators are told.
    pub noted: Reading,
    pub(super) reached: Time,
    /// If it is idle, the watermark of the streams that it keeps up with.
    pub(super) lead: Option<Time>,
}

pub fn pool(reports: &[TimeReport]) -> Vec<Pooled> {
    let parts = |source: usize| reports.iter().filter(move |report| report.source == source);
    let open = |source: usize| parts(source).filter(|report| !report.has_ended);
    let is_idle = |source: usize| open(source).all(|report| report.is_idle);
    let watermark = |report: &TimeReport| report.reading.watermark;
    let slowest = reports.iter().filter(|report| !report.has_ended && !is_idle(report.source)).map(watermark).min();
    let lead = slowest.or_else(|| reports.iter().map(watermark).max());
    let pooled = |source: usize| {
        let latest = parts(source).map(|report| report.reading.latest).max().unwrap_or(BEGINNING);
        Pooled {
            source,
            noted: Reading { watermark: open(source).map(watermark).min().unwrap_or(END), latest },
            reached: open(source).filter_map(|report| report.reached).min().unwrap_or(latest),
            lead: lead.filter(|_| is_idle(source)),
        }
    };
    let sources: std::collections::BTreeSet<usize> = reports.iter().map(|report| report.source).collect();
    sources.into_iter().map(pooled).collect()
}
