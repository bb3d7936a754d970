//! Takes one batch of changed rows along a route, depth first.
//!
//! An expansion gives at most a batch of tuples at a time, and those are finished before it goes
//! on. So a row with millions of matches needs little memory, and the probe can pause anywhere.

use arrow::array::make_comparator;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::Array;
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::{eq, not_distinct};
use datafusion_common::float_semantics::normalize_floats;

use super::bands::Found;
use super::core::Core;
use super::program::{Instruction, Program};
use super::reader::RouteReader;
use super::shared::Lens;
use super::tuples::{Listing, Part, Tuples, pick, positions_where};
use super::{imported_steps, outer, sample};
use crate::common::error::{Explained, Result};
use crate::exec::Outlet;
use crate::plan::functions::attempt;
use crate::plan::{Cell, Check, Matching, OnError, Role, Route, Trigger};
use crate::repr::change::{ChangeBatch, Epoch, widest_value};
use crate::state::{Matches, NO_ROW, RowId};
use crate::stats::{Counts, Expectation, Tally};

/// How many tuples ahead of the one being expanded its list is prefetched.
pub(super) const LIST_PREFETCH_DISTANCE: usize = 24;

/// The changed rows that start a probe.
pub(super) struct Seeds {
    pub route: usize,
    pub changes: ChangeBatch,
    /// Their ids in their store, where the route is a flip.
    pub rows: Vec<RowId>,
    pub born: bool,
    /// Whether the results are insertions, and so read this epoch rather than the last.
    pub inserting: bool,
    /// In a shared join, which rows they see and who gets the results.
    pub lens: Option<Box<Lens>>,
}

/// Tuples that wait at an instruction.
struct Frame {
    tuples: Tuples,
    at: usize,
    expansion: Option<Expansion>,
}

/// Matches that are partly expanded.
struct Expansion {
    lists: Vec<Matches>,
    listing: Listing,
    tuple: usize,
    /// How many of that tuple's matches are done.
    offset: usize,
}

pub(super) struct Probe {
    seeds: Seeds,
    widest: Vec<usize>,
    /// The rows of the seeds that probe.
    arriving: Vec<u32>,
    program: Arc<Program>,
    expectation: Expectation,
    stack: Vec<Frame>,
    counts: Counts,
}

impl Probe {
    pub(super) fn new(core: &Core, seeds: Seeds) -> Result<Self> {
        let route = &core.plan.routes[seeds.route];
        let widest: Vec<usize> = seeds.changes.rows.columns().iter().map(widest_value).collect();
        let reader = RouteReader { core, route, seeds: &seeds, widest: &widest, is_sampling: false };
        let mut counts = core.monitor.timed(seeds.route, || Counts::new(&route.shape));
        let arriving: Vec<u32> = match route.trigger {
            Trigger::Row | Trigger::OnWatermark { .. } => (0..seeds.changes.len() as u32).collect(),
            Trigger::OnMatchChange { step } => match reader.import(step) {
                Some(input) => imported_steps::representatives(&reader, input, step, &mut counts.samples[step][0])?,
                None => outer::representatives(&reader, step, &mut counts.samples[step][0])?,
            },
        };
        let is_repeat = seeds.lens.as_ref().is_some_and(|lens| lens.is_repeat());
        (counts.rows, counts.is_sliced) = (if is_repeat { 0 } else { arriving.len() as u64 }, seeds.lens.is_some());
        let (program, expectation) = core.monitor.timed(seeds.route, || {
            let sampled = if is_repeat { 0 } else { core.monitor.begin_batch(seeds.route, arriving.len()) };
            sample::sample(&reader, &arriving, sampled).map(|()| core.monitor.program(seeds.route))
        })?;
        // One slice says nothing of the next.
        let expectation = if counts.is_sliced { Expectation::default() } else { expectation };
        let stack = vec![Frame { tuples: Tuples::new(arriving.clone(), route.steps.len()), at: 0, expansion: None }];
        Ok(Self { seeds, widest, arriving, program, expectation, stack, counts })
    }

    pub(super) fn matches(&self) -> u64 {
        self.counts.most_matches()
    }

    /// Goes on until it is done, which it tells, or must pause. It also pauses before a condition that is too slow for a worker.
    pub(super) fn run(&mut self, core: &Core, epoch: Epoch, outlet: &mut dyn Outlet) -> Result<bool> {
        let route = &core.plan.routes[self.seeds.route];
        let reader = RouteReader { core, route, seeds: &self.seeds, widest: &self.widest, is_sampling: false };
        while let Some(mut frame) = self.stack.pop_if(|_| outlet.has_room(epoch) && !outlet.should_yield()) {
            while frame.tuples.len() > 0 {
                let instruction = &self.program.instructions[frame.at];
                let fitting =
                    reader.tuples_that_fit(&frame.tuples, &cells_read(route, instruction)).min(core.batch_rows);
                if fitting < frame.tuples.len() {
                    self.stack.push(Frame { tuples: frame.tuples.split_off(fitting), at: frame.at, expansion: None });
                }
                let (started, mut tally) =
                    (Instant::now(), Tally { tried: frame.tuples.len() as u64, ..Tally::default() });
                match instruction {
                    Instruction::Emit if route.only_reports => break,
                    Instruction::Emit => {
                        match &self.seeds.lens {
                            Some(lens) => lens.deliver(&reader, &frame.tuples)?,
                            None => outlet.emit(epoch, reader.output(&frame.tuples)?),
                        }
                        break;
                    }
                    Instruction::Expand(step) => {
                        let Some(expanded) = expand(&reader, &mut frame, *step) else {
                            frame.at += 1;
                            continue;
                        };
                        let rest = std::mem::replace(&mut frame.tuples, expanded);
                        if let Some(expansion) = frame.expansion.take() {
                            self.stack.push(Frame { tuples: rest, at: frame.at, expansion: Some(expansion) });
                        }
                        tally.tried = frame.tuples.len() as u64;
                    }
                    Instruction::Lookup { step, access, key, known } => {
                        let (bound, looked_up) = match reader.imported_step(&frame.tuples, (*step, *access), key)? {
                            Some(imported) => {
                                (attempt(|| imported.bind(&mut frame.tuples, outlet))?, started.elapsed())
                            }
                            None => {
                                let found = reader.find(&frame.tuples, (*step, *access), key, *known)?;
                                let looked_up = started.elapsed();
                                (
                                    attempt(|| bind(&reader, &mut frame.tuples, *step, *access, found, outlet))?,
                                    looked_up,
                                )
                            }
                        };
                        let Some(bound) = bound else {
                            self.stack.push(frame);
                            return Ok(false);
                        };
                        (tally.passed, tally.matches) = bound;
                        tally.nanos = looked_up.as_nanos() as u64;
                        self.counts.probes[*step][*access].add(&tally);
                        let nanos = (started.elapsed() - looked_up).as_nanos() as u64;
                        self.counts.carried.add(&Tally { tried: tally.passed, nanos, ..Tally::default() });
                        if self.expectation.is_upset_by(self.program.place_of(*step), &tally, self.counts.rows) {
                            self.program = rerouted(&reader, &self.arriving, &self.program, *step)?;
                            self.expectation = Expectation::default();
                        }
                        frame.at += 1;
                        continue;
                    }
                    test => {
                        let Some(passing) = attempt(|| run_test(&reader, &frame.tuples, test, epoch))? else {
                            self.stack.push(frame);
                            return Ok(false);
                        };
                        frame.tuples.retain(&passing.set_indices_u32().collect::<Vec<_>>());
                    }
                }
                (tally.passed, tally.nanos) = (frame.tuples.len() as u64, started.elapsed().as_nanos() as u64);
                match instruction {
                    Instruction::Check(check) => self.counts.filters[*check].add(&tally),
                    _ if frame.at < self.program.output_starts => self.counts.carried.add(&tally),
                    _ => {}
                }
                frame.at += 1;
            }
        }
        if self.stack.is_empty() {
            let (route, order) = (self.seeds.route, &self.program.choice.order);
            core.monitor.timed(route, || core.monitor.record(route, &self.counts, order, core));
        }
        Ok(self.stack.is_empty())
    }
}

/// Chooses again for the steps after one that was a surprise. No tuple that waits is past that one.
fn rerouted(reader: &RouteReader, arriving: &[u32], program: &Program, step: usize) -> Result<Arc<Program>> {
    let (monitor, route) = (&reader.core.monitor, reader.seeds.route);
    monitor.timed(route, || {
        sample::sample(reader, arriving, monitor.surprise(route, arriving.len()))?;
        Ok(Arc::new(program.rerouted(reader.route, step, &monitor.program(route).0.choice.order)))
    })
}

fn cells_read(route: &Route, instruction: &Instruction) -> Vec<Cell> {
    let of_condition = |condition: &Option<crate::plan::Condition>| {
        condition.as_ref().map_or_else(Vec::new, |condition| condition.cells.clone())
    };
    match instruction {
        Instruction::Expand(_) => Vec::new(),
        Instruction::Lookup { key, .. } => key.clone(),
        Instruction::Recheck(step) => of_condition(&route.steps[*step].residual),
        Instruction::Compare(left, right, _) => vec![*left, *right],
        Instruction::Check(check) => route.checks[*check].cells(),
        Instruction::LastCheck => of_condition(&route.last_check),
        Instruction::Emit => route.output.iter().flatten().copied().collect(),
    }
}

/// Drops the tuples that `step` does not let pass, and binds it in the rest. Gives how many pass, and their
/// matches. A tuple whose matches are two runs becomes two tuples.
fn bind(
    reader: &RouteReader,
    tuples: &mut Tuples,
    step: usize,
    access: usize,
    mut found: Found,
    outlet: &dyn Outlet,
) -> Result<(u64, u64)> {
    let plan = &reader.route.steps[step];
    let index = plan.accesses[access].index;
    if plan.role != Role::Inner {
        found = outer::outcomes(reader, tuples, step, index, found, outlet)?;
    }
    // A longer list is trimmed to the view when it is expanded, since that reads it anyway.
    let visibility = reader.store(step).visibility();
    let (sees, is_outcome) = (visibility.sees(reader.view(step)), !matches!(plan.role, Role::Inner | Role::Left));
    let passing = |runs: &[Matches]| match plan.role {
        Role::Inner => {
            positions_where(runs.len(), |at| (runs[at].len() > 1) | (runs[at].len() == 1) & sees(runs[at].only()))
        }
        _ => positions_where(runs.len(), |at| {
            let row = runs[at].only();
            (runs[at].len() > 1) | (runs[at].len() == 1) & (is_outcome | (row == NO_ROW) | sees(row))
        }),
    };
    let (mut positions, Found { first, second }) = (passing(&found.first), found);
    let (passed, mut runs) =
        (positions.len(), if positions.len() < first.len() { pick(&first, &positions) } else { first });
    match second {
        Some(second) => {
            let more = passing(&second);
            runs.extend(pick(&second, &more));
            positions.extend(more);
            *tuples = tuples.pick(&positions);
        }
        None => tuples.retain(&positions),
    }
    let matches = runs.iter().map(|run| run.len() as u64).sum();
    tuples.parts[step] = Part::of(runs, Listing::Index(index));
    Ok((passed as u64, matches))
}

/// The next batch of a frame's expansion, which it leaves in the frame unless it is finished.
/// `None` if there is nothing to expand.
fn expand(reader: &RouteReader, frame: &mut Frame, step: usize) -> Option<Tuples> {
    let mut expansion = match (frame.expansion.take(), std::mem::take(&mut frame.tuples.parts[step])) {
        (Some(expansion), _) => expansion,
        (None, Part::Lists(lists, listing)) => Expansion { lists, listing, tuple: 0, offset: 0 },
        (None, rows) => {
            frame.tuples.parts[step] = rows;
            return None;
        }
    };
    let limit = reader.core.batch_rows;
    let Expansion { lists, listing, tuple, offset } = &mut expansion;
    let (parents, rows) = match listing {
        Listing::Copied(rows) => take_matches(lists, (tuple, offset), limit, |at| lists[at].among(rows)),
        Listing::Index(index) => {
            let (store, view) = (reader.store(step), reader.view(step));
            let (index, visibility) = (store.index(*index).read(), store.visibility());
            take_matches(lists, (tuple, offset), limit, |at| {
                if let Some(&ahead) = lists.get(at + LIST_PREFETCH_DISTANCE) {
                    index.prefetch_rows(ahead);
                }
                let list = index.rows(&lists[at]);
                if list.len() == 1 { list } else { &list[visibility.range(list, view)] }
            })
        }
    };
    let mut expanded = frame.tuples.pick(&parents);
    expanded.parts[step] = Part::Rows(rows);
    frame.expansion = (expansion.tuple < expansion.lists.len()).then_some(expansion);
    Some(expanded)
}

/// The next matches, at most `limit`, and the tuple of each. `seen` gives a tuple's rows.
#[inline(always)]
fn take_matches<'a>(
    lists: &[Matches],
    (next_tuple, next_offset): (&mut usize, &mut usize),
    limit: usize,
    seen: impl Fn(usize) -> &'a [RowId],
) -> (Vec<u32>, Vec<RowId>) {
    let (mut tuple, mut offset) = (*next_tuple, *next_offset);
    let capacity = limit.min(4 * lists.len());
    let (mut parents, mut rows) = (Vec::with_capacity(capacity), Vec::with_capacity(capacity));
    while tuple < lists.len() && rows.len() < limit {
        let seen = seen(tuple);
        let taken = &seen[offset..seen.len().min(offset + limit - rows.len())];
        for &row in taken {
            rows.push(row);
            parents.push(tuple as u32);
        }
        offset += taken.len();
        if offset == seen.len() {
            (tuple, offset) = (tuple + 1, 0);
        }
    }
    (*next_tuple, *next_offset) = (tuple, offset);
    (parents, rows)
}

fn run_test(reader: &RouteReader, tuples: &Tuples, test: &Instruction, epoch: Epoch) -> Result<BooleanBuffer> {
    let route = reader.route;
    match (test, &route.last_check) {
        (Instruction::Compare(left, right, matching), _) => compare(reader, tuples, [*left, *right], *matching),
        (Instruction::Check(check), _) => match &route.checks[*check] {
            Check::Equal(left, right, matching) => compare(reader, tuples, [*left, *right], *matching),
            Check::Holds(condition) => reader.holds(tuples, condition, OnError::Fail),
            Check::Version { step, time } => Ok(reader.has_right_version(tuples, *step, *time)?.into()),
        },
        (Instruction::Recheck(step), _) => {
            let rows = tuples.rows(*step);
            let matched = positions_where(rows.len(), |at| rows[at] != NO_ROW);
            let mut passing = vec![true; rows.len()];
            if let Some(residual) = &route.steps[*step].residual {
                let holds = reader.holds(&tuples.pick(&matched), residual, OnError::Fail)?;
                matched.iter().zip(&holds).for_each(|(&at, holds)| passing[at as usize] = holds);
            }
            Ok(passing.into())
        }
        (Instruction::LastCheck, Some(condition)) => reader.holds_last(tuples, condition, epoch),
        _ => Ok(BooleanBuffer::new_set(tuples.len())),
    }
}

fn compare(reader: &RouteReader, tuples: &Tuples, cells: [Cell; 2], matching: Matching) -> Result<BooleanBuffer> {
    let left = normalize_floats(&reader.column(tuples, cells[0])?);
    let right = normalize_floats(&reader.column(tuples, cells[1])?);
    if left.data_type().is_nested() {
        let order = make_comparator(&left, &right, Default::default()).explained()?;
        let can_match = |row| matching != Matching::Equal || left.is_valid(row);
        return Ok(BooleanBuffer::collect_bool(left.len(), |row| can_match(row) && order(row, row).is_eq()));
    }
    let equal =
        if matching == Matching::Equal { eq(&left, &right) } else { not_distinct(&left, &right) }.explained()?;
    Ok(equal.nulls().map_or_else(|| equal.values().clone(), |nulls| equal.values() & nulls.inner()))
}
