//! Computes each call for runs of neighbouring rows. A frame slides from one row to the next, so a run costs its length
//! and one search.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array};
use hashbrown::HashMap;

use super::frames::{Calls, Partition, Pick, Preference, Program};
use crate::common::error::{Error, Result};
use crate::exec::aggregate::accumulator::{Accumulator, Slide};
use crate::plan::{FrameEdge, OverFunction};
use crate::repr::change::take_values;
use crate::repr::types::cast;
use crate::state::ordered::{Piece, Side};

/// Rows that follow each other in one side of a partition.
pub(super) struct Run<'a> {
    pub partition: &'a Partition,
    pub side: Side,
    pub start: i64,
    pub rows: Vec<&'a [u8]>,
}

impl<'a> Run<'a> {
    fn total(&self) -> i64 {
        self.partition.rows.size().rows(self.side)
    }

    fn positioned(&self) -> impl Iterator<Item = (i64, &'a [u8])> {
        (self.start..).zip(self.rows.iter().copied())
    }
}

/// A call's values for all rows of some runs.
pub(super) enum Values {
    Known(ArrayRef),
    /// With each row's group. Getting a result can fail, which is then the error of that row alone.
    Accumulated(Box<dyn Accumulator>, Vec<u32>),
}

impl Values {
    /// `rows` rise.
    pub(super) fn of(&self, rows: &[u32]) -> Result<ArrayRef> {
        match self {
            Self::Known(all) if all.len() == rows.len() => Ok(all.clone()),
            Self::Known(all) => take_values(all, rows),
            Self::Accumulated(accumulator, groups) => {
                let (mut distinct, mut places) = (Vec::new(), Vec::with_capacity(rows.len()));
                for group in rows.iter().map(|&row| groups[row as usize]) {
                    distinct.extend((distinct.last() != Some(&group)).then_some(group));
                    places.push(distinct.len() as u32 - 1);
                }
                let results = accumulator.evaluate(&distinct)?;
                if distinct.len() == rows.len() { Ok(results) } else { take_values(&results, &places) }
            }
        }
    }
}

/// The first `total % buckets` buckets have one more row than the others.
fn bucket(position: i64, total: i64, buckets: i64) -> i64 {
    let (size, larger) = (total / buckets, total % buckets);
    let in_larger = larger * (size + 1);
    1 + if position < in_larger { position / (size + 1) } else { larger + (position - in_larger) / size }
}

impl Calls {
    pub(super) fn evaluate(&self, call: usize, runs: &[Run]) -> Result<Values> {
        let own = &self.plan.calls[call];
        let numbers = |number: &dyn Fn(&Run, i64, &[u8]) -> i64| -> ArrayRef {
            let all =
                runs.iter().flat_map(|run| run.positioned().map(move |(position, bytes)| number(run, position, bytes)));
            Arc::new(Int64Array::from_iter_values(all))
        };
        let peers = |run: &Run, bytes: &[u8], is_end| {
            self.position_of(run.partition, run.side, self.encoding.key(bytes), is_end)
        };
        let shares = |share: &dyn Fn(&Run, &[u8]) -> f64| -> ArrayRef {
            Arc::new(Float64Array::from_iter_values(
                runs.iter().flat_map(|run| run.rows.iter().map(move |bytes| share(run, bytes))),
            ))
        };
        let known = match own.function {
            OverFunction::RowNumber => numbers(&|run, position, _| run.partition.progress.folded.rows + position + 1),
            OverFunction::Rank => {
                numbers(&|run, _, bytes| run.partition.progress.folded.rows + peers(run, bytes, false) + 1)
            }
            OverFunction::DenseRank => numbers(&|run, _, bytes| {
                let earlier = run.partition.keys.seek(|key| key < self.encoding.key(bytes)).live(run.side);
                run.partition.progress.folded.keys + earlier + 1
            }),
            OverFunction::PercentRank => {
                shares(&|run, bytes| peers(run, bytes, false) as f64 / (run.total() - 1).max(1) as f64)
            }
            OverFunction::CumeDist => shares(&|run, bytes| peers(run, bytes, true) as f64 / run.total() as f64),
            OverFunction::Ntile(buckets) => numbers(&|run, position, _| bucket(position, run.total(), buckets)),
            OverFunction::NthValue(n) => self.decoded(call, self.nth_rows(call, n, runs))?,
            ref function if let Some(preference) = Preference::of(function) => {
                self.decoded(call, self.picked_rows((call, preference), runs)?)?
            }
            _ => return self.accumulate(call, runs),
        };
        cast(&known, &own.result_type).map(Values::Known)
    }

    /// Each row's frame. Rows that tie share one, unless it counts rows.
    fn frames<'r>(&'r self, call: usize, run: &'r Run) -> impl Iterator<Item = Range<i64>> + 'r {
        let counts_rows = self.plan.calls[call].frame.edges().iter().any(|edge| matches!(edge, FrameEdge::Rows(_)));
        let mut last: Option<(&[u8], Range<i64>)> = None;
        run.positioned().map(move |(position, bytes)| {
            let key = self.encoding.key(bytes);
            let shared = last.take().filter(|(known, _)| !counts_rows && *known == key).map(|(_, frame)| frame);
            let frame = shared.unwrap_or_else(|| self.frame(call, run.partition, run.side, (position, bytes)));
            last = Some((key, frame.clone()));
            frame
        })
    }

    fn decoded(&self, call: usize, rows: Vec<Option<&[u8]>>) -> Result<ArrayRef> {
        let form = self.encoding.values[call].as_ref().ok_or_else(|| Error::internal("a call has no value to give"))?;
        form.values(rows.into_iter().map(|bytes| Some(self.encoding.value(bytes?, call))))
    }

    fn nth_rows<'a>(&self, call: usize, n: i64, runs: &[Run<'a>]) -> Vec<Option<&'a [u8]>> {
        let mut rows = Vec::new();
        for run in runs {
            let nth = |frame: Range<i64>| {
                run.partition.rows.at_row(run.side, frame.start + n - 1).1.filter(|_| frame.end - frame.start >= n)
            };
            rows.extend(self.frames(call, run).map(|frame| nth(frame).map(|entry| &*entry.bytes)));
        }
        rows
    }

    fn picked_rows<'a>(&self, how: (usize, Preference), runs: &[Run<'a>]) -> Result<Vec<Option<&'a [u8]>>> {
        let mut rows = Vec::new();
        for run in runs {
            let (mut covered, mut pick): (Range<i64>, Pick) = (0..0, None);
            for frame in self.frames(how.0, run) {
                let has_advanced = covered.start <= frame.start && covered.end <= frame.end;
                let mut unread = frame.clone();
                if has_advanced && pick.is_none_or(|(position, _)| position >= frame.start) {
                    unread.start = unread.start.max(covered.end);
                } else {
                    pick = None;
                }
                if !unread.is_empty() {
                    pick = self.pick(how, (run.partition, run.side), unread, pick)?;
                }
                rows.push(pick.map(|(_, bytes)| &**bytes));
                covered = frame;
            }
        }
        Ok(rows)
    }

    fn accumulate(&self, call: usize, runs: &[Run]) -> Result<Values> {
        let own = &self.plan.calls[call];
        let is_distinct = matches!(own.function, OverFunction::Aggregate { is_distinct: true, .. });
        let mut slider =
            Slider { calls: self, call, program: Program::default(), counts: is_distinct.then(HashMap::new) };
        let (mut groups, mut kept) = (Vec::new(), 0);
        let mut last: Option<(&Run, Range<i64>)> = None;
        for run in runs {
            for frame in self.frames(call, run) {
                let is_here =
                    |(other, _): &(&Run, _)| std::ptr::eq(other.partition, run.partition) && other.side == run.side;
                let covered = last.take().filter(is_here).map(|(_, covered)| covered);
                if covered.as_ref() != Some(&frame) {
                    slider.slide(run, covered, &frame)?;
                    kept += 1;
                }
                groups.push(kept - 1);
                last = Some((run, frame));
            }
        }
        Ok(Values::Accumulated(self.run(call, &slider.program)?, groups))
    }
}

/// Writes the program that moves one aggregate's frame.
struct Slider<'a, 'c> {
    calls: &'c Calls,
    call: usize,
    program: Program<'a>,
    /// For DISTINCT, how many times the frame has each value.
    counts: Option<HashMap<&'a [u8], i64>>,
}

impl<'a> Slider<'a, '_> {
    fn slide(&mut self, run: &Run<'a>, covered: Option<Range<i64>>, frame: &Range<i64>) -> Result<()> {
        // Rows leave one by one, so it can be quicker to start again.
        let is_near = |covered: &Range<i64>| {
            (frame.start - covered.start).max(0) + (covered.end - frame.end).max(0)
                <= (frame.end - frame.start).min(covered.end - covered.start)
                && covered.start <= frame.end
                && frame.start <= covered.end
        };
        match covered.filter(is_near) {
            Some(covered) => {
                self.cover(run, frame.start..covered.start, 1)?;
                self.cover(run, covered.end..frame.end, 1)?;
                self.cover(run, covered.start..frame.start, -1)?;
                self.cover(run, frame.end..covered.end, -1)?;
            }
            None => {
                self.program.steps.push(Slide::Clear);
                self.counts.iter_mut().for_each(HashMap::clear);
                if self.calls.plan.calls[self.call].frame.start == FrameEdge::Unbounded
                    && let Some(folded) = run.partition.progress.folded.summaries.get(self.call)
                {
                    self.program.merge(folded);
                }
                self.cover(run, frame.clone(), 1)?;
            }
        }
        self.program.steps.push(Slide::Keep);
        Ok(())
    }

    /// Adds a range's rows to the frame or, with a negative sign, takes them out.
    fn cover(&mut self, run: &Run<'a>, range: Range<i64>, sign: i64) -> Result<()> {
        let Self { calls, call, program, counts } = self;
        if range.is_empty() {
            return Ok(());
        }
        if sign > 0 && calls.plan.calls[*call].function.has_summary() {
            return calls.read(run.partition, run.side, range, |_, piece| match piece {
                Piece::Rows(bytes, count) => program.add(calls.encoding.value(bytes, *call), count),
                Piece::Summary(summaries) => program.merge(&summaries[*call]),
            });
        }
        run.partition.rows.each(run.side, range, |_, bytes, count| {
            let (value, mut weight) = (calls.encoding.value(bytes, *call), sign * count);
            if let Some(held) = counts.as_mut().map(|counts| counts.entry(value).or_default()) {
                let before = std::mem::replace(held, *held + weight);
                weight = i64::from(*held > 0) - i64::from(before > 0);
            }
            program.add(value, weight);
        });
        Ok(())
    }
}
