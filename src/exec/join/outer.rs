//! Outer, semi, anti and mark steps, whose outcome turns on whether a tuple has any match.

use std::ops::Range;

use super::probe::LIST_PREFETCH_DISTANCE;
use super::reader::Reader;
use super::tuples::{Part, Tuples, positions_where};
use crate::change::MAX_BATCH_BYTES;
use crate::error::{Error, Result};
use crate::exec::Outlet;
use crate::planner::{Condition, OnError, Role, Trigger};
use crate::state::{Matches, RowId, View};
use crate::stats::Tally;

/// The part of a tuple that has a match, in a step that keeps no row. It is never read as a row.
const MATCHED: Matches = Matches::one(0);
const DROPPED: Matches = Matches::NONE;

/// One changed row for each key whose tuples may flip, so that one worker decides a key once.
pub(super) fn representatives(reader: &Reader, step: usize, tally: &mut Tally) -> Result<Vec<u32>> {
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
    reader: &Reader,
    tuples: &Tuples,
    step: usize,
    index: usize,
    found: &[Matches],
    outlet: &dyn Outlet,
) -> Result<Vec<Matches>> {
    let (role, view) = (reader.route.steps[step].role, reader.view(step));
    let test = MatchTest { reader, tuples, step, index, found, outlet };
    let flips = reader.route.trigger == Trigger::Flip { step };
    // The outcome must hold in both epochs if the step is read as stable.
    let (before, after) = match view {
        _ if flips || view == View::Stable => (test.has_match(View::Old)?, test.has_match(View::New)?),
        _ => test.has_match(view).map(|has_match| (has_match.clone(), has_match))?,
    };
    let visibility = reader.store(step).visibility();
    let sees = visibility.sees(view);
    let outcome = |at: usize| {
        let (before, after) = (before[at], after[at]);
        let has_match = if reader.seeds.inserting { after } else { before };
        let is_wanted = if flips { before != after && after == reader.seeds.born } else { before == after };
        match role {
            Role::Left if !flips && (before || after) => match found[at].len() > 1 || sees(found[at].only()) {
                true => found[at],
                false => DROPPED,
            },
            Role::Semi | Role::Mark if is_wanted && has_match => MATCHED,
            Role::Left | Role::Anti | Role::Mark if is_wanted && !has_match => Matches::PADDING,
            _ => DROPPED,
        }
    };
    Ok((0..found.len()).map(outcome).collect())
}

struct MatchTest<'a> {
    reader: &'a Reader<'a>,
    tuples: &'a Tuples,
    step: usize,
    index: usize,
    found: &'a [Matches],
    outlet: &'a dyn Outlet,
}

impl MatchTest<'_> {
    fn has_match(&self, view: View) -> Result<Vec<bool>> {
        let store = self.reader.store(self.step);
        let (index, visibility) = (store.index(self.index).read(), store.visibility());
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
        // Rows of different epochs never stood together, so an error between them is nobody's.
        let on_error = if view == View::New && self.reader.seeds.inserting { OnError::Fail } else { OnError::Reject };
        self.search(residual, untested, on_error)
    }

    /// Tests ever more of each tuple's candidates, and stops at its first match.
    fn search(
        &self,
        residual: &Condition,
        mut untested: Vec<(usize, Range<usize>)>,
        on_error: OnError,
    ) -> Result<Vec<bool>> {
        let fitting = MAX_BATCH_BYTES / self.reader.widest_tuple(&residual.cells).max(1);
        let limit = fitting.clamp(1, self.reader.board.batch_rows);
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
        let index = self.reader.store(self.step).index(self.index).read();
        let (mut parents, mut rows) = (Vec::new(), Vec::new());
        for (tuple, range) in untested {
            let end = range.end.min(range.start + quota);
            rows.extend_from_slice(&index.rows(&self.found[*tuple])[range.start..end]);
            parents.resize(rows.len(), *tuple as u32);
            range.start = end;
        }
        (parents, rows)
    }
}
