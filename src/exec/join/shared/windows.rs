//! The windows of a round's queries: the slices that they cut time into, and whose windows hold given times.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::QuerySet;
use crate::exec::timeline::Moment;
use crate::plan::WindowJoin;
use crate::repr::time::{BEGINNING, END, Scale, Time};
use crate::stats::set_of;

/// Tells which queries' limits a distance is within.
pub(super) struct Ladder {
    /// Rising.
    limits: Vec<i64>,
    /// For each limit, and for beyond the last.
    within: Vec<QuerySet>,
}

impl Ladder {
    /// From each query's slot and its limit, if it has one.
    fn new(queries: impl Iterator<Item = (usize, Option<i64>)> + Clone) -> Self {
        let mut limits: Vec<i64> = queries.clone().filter_map(|(_, limit)| limit).collect();
        limits.sort_unstable();
        limits.dedup();
        let reaching = |distance: Option<i64>| {
            let reaches = |limit: &Option<i64>| limit.is_none_or(|limit| distance.is_some_and(|own| own <= limit));
            set_of(queries.clone().filter(|(_, limit)| reaches(limit)).map(|(slot, _)| slot))
        };
        Self { within: limits.iter().copied().map(Some).chain([None]).map(reaching).collect(), limits }
    }

    /// The same, of limits below which no time may be. Flipping the bits reverses the order, and cannot overflow.
    pub(super) fn of_floors(queries: impl Iterator<Item = (usize, Option<Time>)> + Clone) -> Self {
        Self::new(queries.map(|(slot, floor)| (slot, floor.map(|floor| !floor))))
    }

    #[inline]
    fn within(&self, distance: i64) -> QuerySet {
        self.within[self.limits.partition_point(|&limit| limit < distance)]
    }

    /// The queries whose floors are not above a time.
    #[inline]
    pub(super) fn not_above(&self, time: Time) -> QuerySet {
        self.within(!time)
    }

    /// Takes out of each set the queries whose limit its distance is beyond. Only those of `audience` matter.
    pub(super) fn restrict(
        &self,
        sets: &mut [QuerySet],
        audience: QuerySet,
        distances: impl Iterator<Item = i64> + Clone,
    ) {
        // Within one slice, most windows hold every distance.
        if self.limits.is_empty() || distances.clone().max().is_none_or(|most| audience & !self.within(most) == 0) {
            return;
        }
        sets.iter_mut().zip(distances).for_each(|(set, distance)| *set &= self.within(distance));
    }

    /// The same, for the queries whose floor its time is below.
    pub(super) fn restrict_by_floors(&self, sets: &mut [QuerySet], audience: QuerySet, times: &[Time]) {
        self.restrict(sets, audience, times.iter().map(|time| !time));
    }
}

/// How far some queries look from an arriving row into another input.
#[derive(Clone, Copy)]
pub(super) struct Band {
    back: Option<i64>,
    forward: Option<i64>,
    /// Where the earliest RECENT window begins, before the round and after it.
    floors: [Option<Time>; 2],
}

impl Band {
    #[inline]
    pub(super) fn around(self, time: Time, is_after: bool) -> RangeInclusive<Time> {
        let floor = self.floors[usize::from(is_after)];
        let start = self.back.map_or(END, |back| time.saturating_sub(back)).min(floor.unwrap_or(END));
        start..=self.forward.filter(|_| floor.is_none()).map_or(END, |forward| time.saturating_add(forward))
    }
}

pub(super) struct Slice {
    pub span: i64,
    /// Those with just this span, and those with at least it.
    pub own: QuerySet,
    pub audience: QuerySet,
    /// By arriving and probed input, of the queries with at most this span.
    pub bands: Vec<Vec<Band>>,
}

pub(super) struct QueryWindow {
    pub slot: usize,
    pub join: Arc<WindowJoin>,
    /// By input, before the round and after it.
    pub floors: [Vec<Time>; 2],
}

impl QueryWindow {
    fn recent_floor(&self, input: usize, when: usize) -> Option<Time> {
        self.join.inputs[input].recent.map(|_| self.floors[when][input])
    }
}

pub(super) struct Windows {
    /// By rising span.
    pub slices: Vec<Slice>,
    /// In `[a][b]`, for how far the time of input `b` is ahead of that of `a`.
    pub ahead: Vec<Vec<Ladder>>,
    /// By input, the floors of RECENT before the round and after it.
    pub recent: Vec<[Ladder; 2]>,
}

impl Windows {
    /// There must be some queries.
    pub(super) fn new(queries: &[QueryWindow]) -> Self {
        let inputs = || 0..queries[0].join.inputs.len();
        let mut by_span: Vec<(i64, &QueryWindow)> = queries.iter().map(|query| (query.join.span(), query)).collect();
        by_span.sort_by_key(|(span, _)| *span);
        let mut audience = set_of(queries.iter().map(|query| query.slot));
        let unlimited = Band { back: None, forward: None, floors: [None; 2] };
        let mut bands = vec![vec![unlimited; inputs().len()]; inputs().len()];
        let mut slices = Vec::new();
        for same in by_span.chunk_by(|one, other| one.0 == other.0) {
            for (_, query) in same {
                for (a, b) in inputs().flat_map(|a| inputs().map(move |b| (a, b))) {
                    let band = &mut bands[a][b];
                    band.back = band.back.max(query.join.ahead[b][a]);
                    band.forward = band.forward.max(query.join.ahead[a][b]);
                    for (when, floor) in band.floors.iter_mut().enumerate() {
                        *floor = floor.iter().copied().chain(query.recent_floor(b, when)).min();
                    }
                }
            }
            let own = set_of(same.iter().map(|(_, query)| query.slot));
            slices.push(Slice { span: same[0].0, own, audience, bands: bands.clone() });
            audience &= !own;
        }
        let ahead = |a: usize, b: usize| Ladder::new(queries.iter().map(|query| (query.slot, query.join.ahead[a][b])));
        let recent = |input: usize, when: usize| {
            Ladder::of_floors(queries.iter().map(|query| (query.slot, query.recent_floor(input, when))))
        };
        Self {
            slices,
            ahead: inputs().map(|a| inputs().map(|b| ahead(a, b)).collect()).collect(),
            recent: inputs().map(|input| [recent(input, 0), recent(input, 1)]).collect(),
        }
    }

    /// How much time some slices cover.
    pub(super) fn width(&self, slices: &std::ops::Range<usize>) -> f64 {
        let start = slices.start.checked_sub(1).map_or(0, |before| self.slices[before].span);
        (self.slices[slices.end - 1].span - start).max(1) as f64
    }
}

/// By input, the time below which a query needs no rows any more.
pub(super) fn floors(join: &WindowJoin, now: &Moment) -> Vec<Time> {
    let behind = |mark, span: i64| Scale::Shift(-span).apply_to_mark(now.of(mark));
    let of_input = |input: usize| match join.inputs[input].recent {
        Some(kept) => behind(join.inputs[input].latest, kept),
        None => {
            let others = join.inputs.iter().zip(&join.ahead[input]);
            others.filter_map(|(other, most)| Some(behind(other.watermark, (*most)?))).min().unwrap_or(BEGINNING)
        }
    };
    (0..join.inputs.len()).map(of_input).collect()
}
