//! Probes a few arriving rows against every input, whatever the present order would drop.
//!
//! The order sees a step only through the rows that passed the steps before it. The sample keeps
//! every estimate fresh and unbiased, and shows which steps pass the same rows.

use super::bands::Found;
use super::import::Copied;
use super::program::supplier;
use super::reader::RouteReader;
use super::tuples::{Part, Tuples, positions_where};
use crate::common::error::Result;
use crate::plan::{Cell, Role, Trigger, steps_of};
use crate::state::{Matches, NO_ROW, RowId};
use crate::stats::{Counts, StepSet, Tally, bit, members};

/// Samples so many of the arriving rows, and gives the counts to dpPick.
pub(super) fn sample(reader: &RouteReader, arriving: &[u32], rows: usize) -> Result<()> {
    if rows == 0 {
        return Ok(());
    }
    let (shape, reader) = (&reader.route.shape, &RouteReader { is_sampling: true, ..*reader });
    let counts = &mut Counts::new(shape);
    let mut tuples = Tuples::new(spread(arriving, rows), shape.steps.len());
    counts.profile = vec![0; rows];
    let (written, mut bound) = (shape.written_order(), 0);
    let taken: Vec<(usize, usize)> = shape.accesses_of(&written).collect();
    for &(step, access) in &taken {
        tuples.parts[step] = Part::Rows(try_access(reader, &tuples, (step, access), bound, counts)?);
        bound |= bit(step);
    }
    for (step, plan) in shape.steps.iter().enumerate() {
        for access in (0..plan.accesses.len()).filter(|&access| !taken.contains(&(step, access))) {
            try_access(reader, &tuples, (step, access), bound & !bit(step), counts)?;
        }
    }
    reader.core.monitor.record(reader.seeds.route, counts, &[], reader.core);
    Ok(())
}

/// One row from each of `rows` equal stretches, at a varying offset so as to miss any period.
fn spread(arriving: &[u32], rows: usize) -> Vec<u32> {
    let stride = arriving.len() / rows;
    (0..rows).map(|at| arriving[at * stride + (at.wrapping_mul(2_654_435_761) >> 16) % stride]).collect()
}

/// Counts one access, and gives each tuple's first match.
fn try_access(
    reader: &RouteReader,
    tuples: &Tuples,
    (step, access): (usize, usize),
    bound: StepSet,
    counts: &mut Counts,
) -> Result<Vec<RowId>> {
    let plan = &reader.route.steps[step];
    let lookup = &plan.accesses[access];
    let key: Vec<Cell> = lookup.key.iter().filter_map(|&(_, class)| supplier(reader.route, class, bound)).collect();
    let mut firsts = vec![NO_ROW; tuples.len()];
    if reader.route.trigger == (Trigger::OnMatchChange { step }) {
        counts.profile.iter_mut().for_each(|passed| *passed |= bit(step));
        return Ok(firsts);
    }
    let has_key =
        positions_where(tuples.len(), |at| members(steps_of(&key)).all(|step| tuples.rows(step)[at] != NO_ROW));
    let keyed = (has_key.len() < tuples.len()).then(|| tuples.pick(&has_key));
    let found = count_matches(reader, keyed.as_ref().unwrap_or(tuples), (step, access), &key)?;
    let mut tally = Tally { tried: found.len() as u64, ..Tally::default() };
    for (&at, (count, first)) in has_key.iter().zip(found) {
        let (passes, rows) = match plan.role {
            Role::Inner => (count > 0, count),
            Role::Left => (true, count.max(1)),
            Role::Semi => (count > 0, 1),
            Role::Anti => (count == 0, 1),
            Role::Mark => (true, 1),
        };
        tally.passed += u64::from(passes);
        tally.matches += u64::from(passes) * rows as u64;
        counts.profile[at as usize] |= u64::from(passes & (access == 0)) * bit(step);
        firsts[at as usize] = first.unwrap_or(NO_ROW);
    }
    counts.samples[step][access].add(&tally);
    Ok(firsts)
}

/// For each tuple, how many matches it has, and the first.
fn count_matches(
    reader: &RouteReader,
    tuples: &Tuples,
    (step, access): (usize, usize),
    key: &[Cell],
) -> Result<Vec<(usize, Option<RowId>)>> {
    if let Some(imported) = reader.imported_step(tuples, (step, access), key)? {
        let Copied { lists, rows } = imported.sample(tuples.len())?;
        return Ok(lists.iter().map(|list| (list.len(), list.among(&rows).first().copied())).collect());
    }
    let Found { first: found, second } = reader.find(tuples, (step, access), key, 0)?;
    let store = reader.store(step);
    let (index, visibility) = (store.index(reader.route.steps[step].accesses[access].index).read(), store.visibility());
    found.iter().for_each(|&matches| index.prefetch_rows(matches));
    let of_tuple = |(number, matches): (usize, &Matches)| {
        let [seen, more] = [matches, second.as_ref().map_or(&Matches::NONE, |second| &second[number])].map(|run| {
            let list = index.rows(run);
            &list[visibility.range(list, reader.view(step))]
        });
        (seen.len() + more.len(), seen.first().or(more.first()).copied())
    };
    Ok(found.iter().enumerate().map(of_tuple).collect())
}
