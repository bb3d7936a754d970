//! The members' windows: the slices that they cut time into, and whose windows hold given times.

use std::ops::{Range, RangeInclusive};

use super::Members;
use crate::plan::WindowJoin;
use crate::stats::{bit, members, set_of};
use crate::time::{BEGINNING, END, Reading, Scale, Time};

/// Tells which members' limits a distance is within.
pub(super) struct Ladder {
    /// Rising.
    limits: Vec<i64>,
    /// For each limit, and for beyond the last.
    within: Vec<Members>,
}

impl Ladder {
    fn new(by_member: impl Iterator<Item = Option<i64>> + Clone) -> Self {
        let mut limits: Vec<i64> = by_member.clone().flatten().collect();
        limits.sort_unstable();
        limits.dedup();
        let reaching = |distance: Option<i64>| {
            let reaches = |limit: &Option<i64>| limit.is_none_or(|limit| distance.is_some_and(|own| own <= limit));
            set_of(by_member.clone().enumerate().filter(|(_, limit)| reaches(limit)).map(|(at, _)| at))
        };
        Self { within: limits.iter().copied().map(Some).chain([None]).map(reaching).collect(), limits }
    }

    #[inline]
    pub(super) fn within(&self, distance: i64) -> Members {
        self.within[self.limits.partition_point(|&limit| limit < distance)]
    }

    /// Takes out of each set the members whose limit its distance is beyond. Only those of `audience` matter.
    pub(super) fn restrict(
        &self,
        sets: &mut [Members],
        audience: Members,
        distances: impl Iterator<Item = i64> + Clone,
    ) {
        // Within one slice, most windows hold every distance.
        if self.limits.is_empty() || distances.clone().max().is_none_or(|most| audience & !self.within(most) == 0) {
            return;
        }
        sets.iter_mut().zip(distances).for_each(|(set, distance)| *set &= self.within(distance));
    }
}

/// How far some members look from an arriving row into another input.
#[derive(Clone, Copy, Default)]
pub(super) struct Reach {
    back: Option<i64>,
    forward: Option<i64>,
    recent: Option<i64>,
}

impl Reach {
    /// `latest` is that of the other input.
    #[inline]
    pub(super) fn around(self, time: Time, latest: Time) -> RangeInclusive<Time> {
        let from = |time: Time, back: Option<i64>| back.map_or(END, |back| time.saturating_sub(back));
        let end = self.forward.filter(|_| self.recent.is_none()).map_or(END, |forward| time.saturating_add(forward));
        from(time, self.back).min(from(latest, self.recent))..=end
    }
}

pub(super) struct Slice {
    pub window: i64,
    /// Those with just this window, and those with at least it.
    pub own: Members,
    pub audience: Members,
    /// By arriving and probed input, of the members with at most this window.
    pub reach: Vec<Vec<Reach>>,
}

pub(super) struct Windows {
    /// By rising window.
    pub slices: Vec<Slice>,
    /// In `[a][b]`, for how far the time of input `b` is ahead of that of `a`.
    pub ahead: Vec<Vec<Ladder>>,
    /// By input, for how far a row is behind the latest.
    pub recent: Vec<Ladder>,
}

impl Windows {
    pub(super) fn new(joins: &[&WindowJoin]) -> Self {
        let inputs = || 0..joins[0].inputs.len();
        let mut windows: Vec<i64> = joins.iter().map(|join| join.window()).collect();
        windows.sort_unstable();
        windows.dedup();
        let having = |test: &dyn Fn(i64) -> bool| set_of((0..joins.len()).filter(|&at| test(joins[at].window())));
        let slice = |&window: &i64| {
            let most = |limit: &dyn Fn(&WindowJoin) -> Option<i64>| {
                joins.iter().filter(|join| join.window() <= window).filter_map(|join| limit(join)).max()
            };
            let reach = |a: usize, b: usize| Reach {
                back: most(&|join| join.ahead[b][a]),
                forward: most(&|join| join.ahead[a][b]),
                recent: most(&|join| join.inputs[b].recent),
            };
            let reach = inputs().map(|a| inputs().map(|b| reach(a, b)).collect()).collect();
            Slice { window, own: having(&|own| own == window), audience: having(&|own| own >= window), reach }
        };
        let ahead = |a: usize| inputs().map(|b| Ladder::new(joins.iter().map(|join| join.ahead[a][b]))).collect();
        Self {
            slices: windows.iter().map(slice).collect(),
            ahead: inputs().map(ahead).collect(),
            recent: inputs().map(|input| Ladder::new(joins.iter().map(|join| join.inputs[input].recent))).collect(),
        }
    }
}

fn behind(mark: Time, span: i64) -> Time {
    Scale::Shift(-span).apply_to_mark(mark)
}

/// The time below which none of `live` needs an input's rows any more. `readings` are by input.
pub(super) fn expiry(joins: &[&WindowJoin], live: Members, input: usize, readings: &[Reading]) -> Time {
    let of_member = |join: &WindowJoin| match join.inputs[input].recent {
        Some(kept) => behind(readings[input].latest, kept),
        None => {
            let others = readings.iter().zip(&join.ahead[input]);
            others.filter_map(|(other, most)| Some(behind(other.watermark, (*most)?))).min().unwrap_or(BEGINNING)
        }
    };
    members(live).map(|member| of_member(joins[member])).min().unwrap_or(END)
}

/// Those of `among` that read an input's RECENT rows, and the times that leave those as its latest time moves.
pub(super) fn leaving(
    joins: &[&WindowJoin],
    among: Members,
    input: usize,
    [before, now]: [Time; 2],
) -> Option<(Members, Range<Time>)> {
    let own = |member: usize| {
        joins[member].inputs[input].recent.map(|kept| (bit(member), behind(before, kept)..behind(now, kept)))
    };
    members(among)
        .filter(|_| before < now)
        .filter_map(own)
        .reduce(|(some, one), (more, other)| (some | more, one.start.min(other.start)..one.end.max(other.end)))
}
