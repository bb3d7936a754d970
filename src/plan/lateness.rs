//! What becomes of a row that is behind the watermark.
//!
//! Each row is compared with the watermark that the rows before it set, so the outcome does not depend on how the
//! input is cut into epochs. It is *late* only to a reader whose operators may have acted on that watermark in a way
//! that the row would contradict.

use serde::{Deserialize, Serialize};

use crate::repr::time::{Scale, Time};

/// An operator closes windows of this grid as the watermark passes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Cutoff {
    /// Where the times begin whose first window is window 0.
    pub origin: Time,
    pub slide: i64,
    /// If windows overlap, by how much. A row then still counts in those of its windows that are open.
    pub overlap: i64,
}

impl Cutoff {
    /// That of an operator that goes by the time itself.
    pub const EXACT: Self = Self { origin: 0, slide: 1, overlap: 0 };

    /// The id of the first window that has not closed.
    pub fn first_open(self, watermark: Time) -> Time {
        Scale::ToWindow { origin: self.origin, slide: self.slide }.apply_to_mark(watermark)
    }

    fn excludes(self, time: Time, watermark: Time) -> bool {
        self.first_open(time.saturating_add(self.overlap)) < self.first_open(watermark)
    }
}

/// The cutoffs of the operators that one mention of a stream leads to. With none, no row is late.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cutoffs(pub Vec<Cutoff>);

impl Cutoffs {
    pub fn is_late(&self, time: Time, watermark: Time) -> bool {
        self.0.iter().any(|cutoff| cutoff.excludes(time, watermark))
    }

    pub fn overlapping(&self) -> Option<Cutoff> {
        self.0.iter().copied().find(|cutoff| cutoff.overlap > 0)
    }
}

/// What a source does with a row that is behind the watermark.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum Lateness {
    #[default]
    Keep,
    /// It reports a row that is late to any of these readers, and drops one that is late to all.
    Drop(Vec<Cutoffs>),
    /// The row is a version, and holds from the watermark on, since earlier times may have been asked for.
    Postpone {
        /// Whether the watermark stays where it is until the source ends, so that no version is behind it.
        waits_for_end: bool,
    },
}

impl Lateness {
    pub fn of_readers(readers: impl IntoIterator<Item = Cutoffs>) -> Self {
        let mut readers: Vec<Cutoffs> = readers.into_iter().collect();
        readers.sort_unstable();
        readers.dedup();
        if readers.iter().all(|cutoffs| cutoffs.0.is_empty()) { Self::Keep } else { Self::Drop(readers) }
    }

    /// Whether the readers have more to decide. A batch with a row that is behind then has a further, last column, of
    /// the watermark that each row met.
    pub fn passes_watermarks(&self) -> bool {
        matches!(self, Self::Drop(readers) if readers.len() > 1 || readers.iter().any(|own| own.overlapping().is_some()))
    }
}

/// Takes out the rows of a source that are late to one of its readers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DropLatePlan {
    pub cutoffs: Cutoffs,
    /// The source's column of event time.
    pub time: usize,
    /// Those that it passes on. If windows overlap, it adds the first that is open to each row.
    pub columns: Vec<usize>,
}
