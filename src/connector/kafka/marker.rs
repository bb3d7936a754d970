//! What the cluster remembers of a sink: how much of its output has been committed.
//!
//! The marker outlives the data folder. A folder that is restored from a backup numbers its new pieces as the lost
//! folder did, so a number does not tell a piece. Each is also stamped with the *run* that wrote it, and the marker
//! says how far each of the latest runs got:
//!
//! | run | committed | so, in a backup that was taken while piece 3 was staged |
//! | --- | --- | --- |
//! | A | pieces before 7 | piece 3 of run A is not sent again |
//! | B | nothing yet | piece 4 of run B, the first after the restore, is sent |

use serde::{Deserialize, Serialize};

/// A broker keeps 4,096 bytes of metadata with an offset, by default.
const RUNS_KEPT: usize = 32;

/// A random name for one stretch of a sink's life, from a start to a stop.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Run(pub u64);

impl Run {
    /// That of a piece or a marker which names none.
    pub(super) const UNNAMED: Self = Self(0);
}

/// A place in a sink's output: a piece, and how many of its messages come before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct OutputPosition(pub u64, pub u64);

/// The run that committed last is last.
#[derive(Clone, Default)]
pub(super) struct Marker(Vec<(Run, OutputPosition)>);

impl Marker {
    /// From a committed offset and its metadata.
    pub(super) fn read(offset: u64, metadata: &str) -> Self {
        Self(serde_json::from_str(metadata).unwrap_or_else(|_| vec![(Run::UNNAMED, OutputPosition(offset, 0))]))
    }

    pub(super) fn metadata(&self) -> String {
        serde_json::json!(self.0).to_string()
    }

    /// Where the last transaction ended.
    pub(super) fn latest(&self) -> OutputPosition {
        self.0.last().map(|(_, position)| *position).unwrap_or_default()
    }

    /// Where the messages of a run that have not been committed begin.
    pub(super) fn of_run(&self, run: Run) -> OutputPosition {
        self.0.iter().find(|(other, _)| *other == run).map(|(_, position)| *position).unwrap_or_default()
    }

    pub(super) fn has_passed(&self, piece: u64) -> bool {
        self.0.iter().any(|(_, position)| position.0 > piece)
    }

    pub(super) fn advanced(&self, run: Run, position: OutputPosition) -> Self {
        let mut runs = self.0.clone();
        runs.retain(|(other, _)| *other != run);
        runs.push((run, position));
        Self(runs.split_off(runs.len().saturating_sub(RUNS_KEPT)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_runs_fit_in_an_offsets_metadata() {
        let far = OutputPosition(1 << 40, 1 << 30);
        let marker = (0..100).fold(Marker::default(), |marker, run| marker.advanced(Run(u64::MAX - run), far));
        assert!(marker.metadata().len() <= 2048);
        let read = Marker::read(far.0, &marker.metadata());
        assert_eq!(read.of_run(Run(u64::MAX - 68)), far);
        assert_eq!(read.of_run(Run(u64::MAX - 67)), OutputPosition::default());
    }
}
