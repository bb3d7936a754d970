//! The steps of a route that probe an [imported](super::import) input.

use std::sync::Arc;

use arrow::array::ArrayRef;

use super::bands::Found;
use super::import::{Copied, ImportedInput};
use super::outer::{self, MatchTest};
use super::reader::RouteReader;
use super::tuples::{Listing, Part, Tuples, pick, positions_where};
use crate::common::error::Result;
use crate::exec::Outlet;
use crate::plan::{Role, Trigger};
use crate::state::{Matches, View};
use crate::stats::Tally;

/// A sample counts no more of a key's rows than this, or one changed row would cost as much as a hot key has.
const MOST_SAMPLED: usize = 1024;

/// One step's lookup in an imported input, for some tuples.
pub(super) struct ImportedStep<'a> {
    pub reader: &'a RouteReader<'a>,
    pub input: &'a ImportedInput,
    pub step: usize,
    pub index: usize,
    /// An array for each part of the index, with a value for each tuple.
    pub keys: Vec<ArrayRef>,
}

impl ImportedStep<'_> {
    /// Drops the tuples that the step does not let pass, and binds it in the rest. Gives how many pass, and their matches.
    pub(super) fn bind(&self, tuples: &mut Tuples, outlet: &dyn Outlet) -> Result<(u64, u64)> {
        let role = self.reader.route.steps[self.step].role;
        let is_on_match_change = self.reader.route.trigger == Trigger::OnMatchChange { step: self.step };
        let Copied { mut lists, rows } = match role {
            Role::Inner | Role::Left if !is_on_match_change => {
                self.lookup(tuples.len(), self.reader.view(self.step))?
            }
            _ => Copied { lists: vec![Matches::NONE; tuples.len()], rows: Vec::new() },
        };
        if role != Role::Inner {
            let has_match = |view| self.has_match(tuples, view, outlet);
            let (before, after) = outer::matched_before_and_after(self.reader, self.step, has_match)?;
            let found = Found { first: lists, second: None };
            lists = outer::decide(self.reader, tuples, self.step, found, (&before, &after))?.first;
        }
        let positions = positions_where(lists.len(), |at| !lists[at].is_empty());
        tuples.retain(&positions);
        let lists = pick(&lists, &positions);
        let matches = lists.iter().map(|list| list.len() as u64).sum();
        tuples.parts[self.step] = Part::of(lists, Listing::Copied(Arc::new(rows)));
        Ok((positions.len() as u64, matches))
    }

    /// As many of each tuple's matches as a sample needs to count.
    pub(super) fn sample(&self, len: usize) -> Result<Copied> {
        let view = self.reader.view(self.step);
        Ok(self.input.lookup_some(self.index, (&self.keys, len), |_| true, view, MOST_SAMPLED)?.0)
    }

    fn lookup(&self, len: usize, view: View) -> Result<Copied> {
        self.input.lookup(self.index, (&self.keys, len), view)
    }

    fn has_match(&self, tuples: &Tuples, view: View, outlet: &dyn Outlet) -> Result<Vec<bool>> {
        let Some(residual) = &self.reader.route.steps[self.step].residual else {
            return self.input.has_match(self.index, (&self.keys, tuples.len()), view);
        };
        let Copied { lists, rows } = self.lookup(tuples.len(), view)?;
        let untested = lists.iter().map(|list| 0..list.len()).enumerate().filter(|(_, range)| !range.is_empty());
        let listing = &Listing::Copied(Arc::new(rows));
        let test = MatchTest { reader: self.reader, tuples, step: self.step, listing, found: &lists, outlet };
        test.search(residual, untested.collect(), view)
    }
}

/// One changed row for each key whose tuples may flip. It is the first to claim the key in this epoch.
pub(super) fn representatives(
    reader: &RouteReader,
    input: &ImportedInput,
    step: usize,
    tally: &mut Tally,
) -> Result<Vec<u32>> {
    let (plan, seeds) = (&reader.route.steps[step], reader.seeds);
    let index = plan.accesses[0].index;
    let mut rows: Vec<u32> = (0..seeds.changes.len() as u32).collect();
    // With a residual, the key's other rows may not match every tuple that this one does.
    if plan.residual.is_none() {
        let parts = &reader.core.plan.inputs[plan.input].store.indexes[index].parts;
        let keys: Vec<ArrayRef> = parts.iter().map(|&(column, _)| seeds.changes.rows.column(column).clone()).collect();
        let has_others = input.has_match(index, (&keys, rows.len()), if seeds.born { View::Old } else { View::New })?;
        rows.retain(|&row| !has_others[row as usize]);
    }
    let tried = seeds.changes.len() as u64;
    tally.add(&Tally { tried, passed: tried, matches: tried, nanos: 0 });
    if rows.is_empty() {
        return Ok(rows);
    }
    let keys_of = |rows: &[u32]| reader.store(step).index(index).keys_of(&seeds.changes.take(rows)?.rows);
    let mut keys = keys_of(&rows)?;
    // A key with a NULL has the code of some other, which it must not claim.
    if keys.nulls.is_some() {
        rows = pick(&rows, &positions_where(rows.len(), |at| keys.can_match(at)));
        keys = keys_of(&rows)?;
    }
    let mut claims = reader.core.claims.lock();
    let (claimed, count) = claims.entry((seeds.route, seeds.born, seeds.inserting)).or_default();
    let mut numbers = claimed.number(&keys).into_iter();
    rows.retain(|_| {
        let is_first = numbers.next() == Some(*count);
        *count += u32::from(is_first);
        is_first
    });
    Ok(rows)
}
