//! Outer, semi, anti and mark steps, whose outcome turns on whether a tuple has any match.

use std::hint::select_unpredictable;
use std::ops::Range;

use super::bands::Found;
use super::probe::LIST_PREFETCH_DISTANCE;
use super::reader::RouteReader;
use super::tuples::{Listing, Part, Tuples, positions_where};
use crate::common::error::{Error, Result};
use crate::exec::Outlet;
use crate::plan::{Condition, OnError, Role, Trigger};
use crate::repr::change::MAX_BATCH_BYTES;
use crate::state::{Matches, RowId, View};
use crate::stats::Tally;

/// The part of a tuple that has a match, in a step that keeps no row. It is never read as a row.
const MATCHED: Matches = Matches::one(0);
const DROPPED: Matches = Matches::NONE;

/// One changed row for each key whose tuples may flip, so that one worker decides a key once.
pub(super) fn representatives(reader: &RouteReader, step: usize, tally: &mut Tally) -> Result<Vec<u32>> {
    let (plan, seeds, store) = (&reader.route.steps[step], reader.seeds, reader.store(step));
    let index = store.index(plan.accesses[0].index);
    let keys = index.keys_of(&seeds.changes.rows)?;
    let (index, visibility) = (index.read(), store.visibility());
    let found = index.lookup(&keys);
    let representatives = positions_where(found.len(), |at| {
        found.get(at + LIST_PREFETCH_DISTANCE).into_iter().for_each(|&ahead| index.prefetch_rows(ahead));
        let list = index.rows(&found[at]);
        let (first, others) = match seeds.born {
            true => (visibility.range(list, View::Old).end, visibility.range(list, View::Old)),
            false => (0, visibility.range(list, View::New)),
        };
        // With a residual, the key's other rows may not match every tuple that this one does.
        list.get(first) == Some(&seeds.rows[at]) && (others.is_empty() || plan.residual.is_some())
    });
    tally.add(&Tally { tried: found.len() as u64, passed: found.len() as u64, matches: found.len() as u64, nanos: 0 });
    Ok(representatives)
}

/// For each tuple: its matches, a padding, [`MATCHED`], or none if the step drops it.
pub(super) fn outcomes(
    reader: &RouteReader,
    tuples: &Tuples,
    step: usize,
    index: usize,
    found: Found,
    outlet: &dyn Outlet,
) -> Result<Found> {
    let listing = &Listing::Index(index);
    let has_match = |view: View| -> Result<Vec<bool>> {
        let in_run =
            |found: &[Matches]| MatchTest { reader, tuples, step, listing, found, outlet }.has_match(index, view);
        let mut has_match = in_run(&found.first)?;
        if let Some(second) = &found.second {
            has_match.iter_mut().zip(in_run(second)?).for_each(|(has_match, too)| *has_match |= too);
        }
        Ok(has_match)
    };
    let (before, after) = matched_before_and_after(reader, step, has_match)?;
    decide(reader, tuples, step, found, (&before, &after))
}

/// Whether each tuple has a match in the last epoch, and in this one, as far as the step goes by either.
pub(super) fn matched_before_and_after(
    reader: &RouteReader,
    step: usize,
    has_match: impl Fn(View) -> Result<Vec<bool>>,
) -> Result<(Vec<bool>, Vec<bool>)> {
    // The outcome must hold in both epochs if the step is read as stable.
    match reader.view(step) {
        view if view == View::Stable || reader.route.trigger == (Trigger::OnMatchChange { step }) => {
            Ok((has_match(View::Old)?, has_match(View::New)?))
        }
        view => has_match(view).map(|has_match| (has_match.clone(), has_match)),
    }
}

/// As [`outcomes`], once it is known which tuples have a match.
pub(super) fn decide(
    reader: &RouteReader,
    tuples: &Tuples,
    step: usize,
    Found { mut first, mut second }: Found,
    (before, after): (&[bool], &[bool]),
) -> Result<Found> {
    let role = reader.route.steps[step].role;
    let (is_on_match_change, is_on_watermark) = (
        reader.route.trigger == Trigger::OnMatchChange { step },
        reader.route.trigger == Trigger::OnWatermark { step },
    );
    let are_past_deadline = reader.are_past_deadline(tuples, step)?.unwrap_or_else(|| vec![true; first.len()]);
    // `None` stands for the tuple's own matches.
    let outcome = |before: bool, after: bool, is_past_deadline: bool| {
        let has_match = if reader.seeds.inserting { after } else { before };
        let is_wanted =
            if is_on_match_change { before != after && after == reader.seeds.born } else { before == after };
        Some(match role {
            _ if is_on_watermark && has_match => DROPPED,
            Role::Left if !is_on_match_change && (before || after) => return None,
            Role::Semi | Role::Mark if is_wanted && has_match => MATCHED,
            _ if !is_past_deadline => DROPPED,
            Role::Left | Role::Anti | Role::Mark if is_wanted && !has_match => Matches::PADDING,
            _ => DROPPED,
        })
    };
    // Whether a tuple has a match is as good as random, so its outcome is read from a table and not branched to.
    let by_case: [_; 8] = std::array::from_fn(|case| outcome(case & 1 != 0, case & 2 != 0, case & 4 != 0));
    let (is_own, fixed) = (by_case.map(|fixed| fixed.is_none()), by_case.map(|fixed| fixed.unwrap_or(DROPPED)));
    for (((run, &before), &after), &is_past_deadline) in first.iter_mut().zip(before).zip(after).zip(&are_past_deadline)
    {
        let case = usize::from(before) | usize::from(after) << 1 | usize::from(is_past_deadline) << 2;
        *run = select_unpredictable(is_own[case], *run, fixed[case]);
    }
    second.take_if(|_| role != Role::Left || is_on_match_change || is_on_watermark);
    for (at, run) in second.iter_mut().flatten().enumerate() {
        *run = if before[at] || after[at] { *run } else { DROPPED };
    }
    Ok(Found { first, second })
}

pub(super) struct MatchTest<'a> {
    pub reader: &'a RouteReader<'a>,
    pub tuples: &'a Tuples,
    pub step: usize,
    pub listing: &'a Listing,
    pub found: &'a [Matches],
    pub outlet: &'a dyn Outlet,
}

impl MatchTest<'_> {
    fn has_match(&self, index: usize, view: View) -> Result<Vec<bool>> {
        let store = self.reader.store(self.step);
        let (index, visibility) = (store.index(index).read(), store.visibility());
        let range = |at: usize| {
            self.found.get(at + LIST_PREFETCH_DISTANCE).into_iter().for_each(|&ahead| index.prefetch_rows(ahead));
            visibility.range(index.rows(&self.found[at]), view)
        };
        let Some(residual) = &self.reader.route.steps[self.step].residual else {
            let sees = visibility.sees(view);
            let has_match = |(at, matches): (usize, &Matches)| match matches.len() {
                ..=1 => !matches.is_empty() & sees(matches.only()),
                _ => !range(at).is_empty(),
            };
            return Ok(self.found.iter().enumerate().map(has_match).collect());
        };
        let untested = (0..self.found.len()).map(range).enumerate().filter(|(_, range)| !range.is_empty()).collect();
        drop((index, visibility));
        self.search(residual, untested, view)
    }

    /// Tests ever more of each tuple's candidates, and stops at its first match.
    pub(super) fn search(
        &self,
        residual: &Condition,
        mut untested: Vec<(usize, Range<usize>)>,
        view: View,
    ) -> Result<Vec<bool>> {
        // Rows of different epochs never stood together, so an error between them is nobody's.
        let on_error = if view == View::New && self.reader.seeds.inserting { OnError::Fail } else { OnError::Reject };
        let fitting = MAX_BATCH_BYTES / self.reader.widest_tuple(&residual.cells).max(1);
        let limit = fitting.clamp(1, self.reader.core.batch_rows);
        let (mut has_match, mut quota) = (vec![false; self.found.len()], 1);
        while !untested.is_empty() {
            for share in untested.chunks_mut(limit / quota) {
                if self.outlet.is_cancelled() {
                    return Err(Error::interrupted());
                }
                let (parents, rows) = self.take_candidates(share, quota);
                let mut pairs = self.tuples.pick(&parents);
                pairs.parts[self.step] = Part::Rows(rows);
                let holds = self.reader.holds(&pairs, residual, on_error)?;
                holds.set_indices().for_each(|pair| has_match[parents[pair] as usize] = true);
            }
            untested.retain(|(tuple, range)| !has_match[*tuple] && !range.is_empty());
            quota = limit.min(quota * 4);
        }
        Ok(has_match)
    }

    fn take_candidates(&self, untested: &mut [(usize, Range<usize>)], quota: usize) -> (Vec<u32>, Vec<RowId>) {
        let (index, copied) = match self.listing {
            Listing::Index(index) => (Some(self.reader.store(self.step).index(*index).read()), &[][..]),
            Listing::Copied(rows) => (None, &rows[..]),
        };
        let (mut parents, mut rows) = (Vec::new(), Vec::new());
        for (tuple, range) in untested {
            let end = range.end.min(range.start + quota);
            let matches = &self.found[*tuple];
            let list = index.as_ref().map_or_else(|| matches.among(copied), |index| index.rows(matches));
            rows.extend_from_slice(&list[range.start..end]);
            parents.resize(rows.len(), *tuple as u32);
            range.start = end;
        }
        (parents, rows)
    }
}
