//! Saves an aggregate's groups.
//!
//! A sum or a count is saved as a list of words. A min, a max or a DISTINCT is saved as the values that it holds, and
//! is restored by adding those.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListBuilder, UInt64Builder};
use arrow::datatypes::UInt64Type;

use super::exact_sum::{ExactSum, Huge};
use super::{Aggregate, Call, GroupId};
use crate::common::error::{Error, Result};
use crate::exec::epochwise::EpochLogic;
use crate::exec::stateful::StatefulOperator;
use crate::exec::timeline::Moment;
use crate::repr::change::{ChangeBatch, rows_that_fit};
use crate::repr::time::BEGINNING;
use crate::repr::types::{batch_of, schema_of};
use crate::state::{Frame, Frames, frames_of};

/// Each group's key and each call's words, counted by the group's size.
const GROUPS: u32 = 1;
/// A key and a value of the first call. The other calls follow.
const VALUES: u32 = 2;
const SAVED_BATCH_ROWS: usize = 8192;
/// About what one of a group's values takes in memory.
const VALUE_BYTES: usize = 128;

/// A value that a group holds, and how many times.
pub(super) type GroupValue<'a> = (GroupId, &'a [u8], i64);

/// A group's state as numbers. State that is saved as its values has none.
pub(super) trait Words: Sized {
    fn write(&self, _words: &mut Vec<u64>) {}

    fn read(_words: &mut &[u64]) -> Option<Self> {
        None
    }
}

impl Words for Vec<u8> {}

impl Words for std::collections::BTreeMap<Box<[u8]>, i64> {}

impl Words for i64 {
    fn write(&self, words: &mut Vec<u64>) {
        words.push(*self as u64);
    }

    fn read(words: &mut &[u64]) -> Option<Self> {
        words.split_off_first().map(|&word| word as i64)
    }
}

impl Words for i128 {
    fn write(&self, words: &mut Vec<u64>) {
        words.extend([*self as u64, (self >> 64) as u64]);
    }

    fn read(words: &mut &[u64]) -> Option<Self> {
        <(i64, i64)>::read(words).map(|(low, high)| Self::from(high) << 64 | Self::from(low as u64))
    }
}

impl<A: Words, B: Words> Words for (A, B) {
    fn write(&self, words: &mut Vec<u64>) {
        self.0.write(words);
        self.1.write(words);
    }

    fn read(words: &mut &[u64]) -> Option<Self> {
        Some((A::read(words)?, B::read(words)?))
    }
}

/// The number of terms has its bits inverted if huge ones follow them.
impl Words for ExactSum {
    fn write(&self, words: &mut Vec<u64>) {
        let count = self.terms.len() as i64;
        let count = if self.huge.is_some() { !count } else { count };
        self.non_finite.iter().chain(&[count]).for_each(|number| number.write(words));
        words.extend(self.terms.iter().map(|term| term.to_bits()));
        if let Some(huge) = &self.huge {
            (huge.overflows, huge.terms.len() as i64).write(words);
            words.extend(huge.terms.iter().map(|term| term.to_bits()));
        }
    }

    fn read(words: &mut &[u64]) -> Option<Self> {
        let non_finite = [i64::read(words)?, i64::read(words)?, i64::read(words)?];
        let count = i64::read(words)?;
        if count >= 0 {
            return Some(Self { non_finite, terms: read_terms(words, count)?, huge: None });
        }
        let terms = read_terms(words, !count)?;
        let (overflows, count) = Words::read(words)?;
        Some(Self { non_finite, terms, huge: Some(Box::new(Huge { terms: read_terms(words, count)?, overflows })) })
    }
}

fn read_terms(words: &mut &[u64], count: i64) -> Option<Vec<f64>> {
    Some(words.split_off(..count as usize)?.iter().map(|&bits| f64::from_bits(bits)).collect())
}

impl Call {
    fn words(&self, groups: &[GroupId]) -> ArrayRef {
        let (mut lists, mut words) = (ListBuilder::new(UInt64Builder::new()), Vec::new());
        for &group in groups {
            words.clear();
            if !self.plan.distinct {
                self.accumulator.write(group, &mut words);
            }
            lists.values().append_slice(&words);
            lists.append(true);
        }
        Arc::new(lists.finish())
    }

    fn read_words(&mut self, groups: &[GroupId], lists: &ArrayRef) -> Option<()> {
        let lists = lists.as_list_opt::<i32>()?;
        let words = lists.values().as_primitive_opt::<UInt64Type>()?.values();
        let mut saved = groups.iter().zip(lists.offsets().windows(2)).filter(|(_, ends)| ends[0] < ends[1]);
        saved.try_for_each(|(&group, ends)| self.accumulator.read(group, &words[ends[0] as usize..ends[1] as usize]))
    }
}

impl Aggregate {
    /// Frames of `len` rows, each of which `row_of` gives a group, a count, and the size of the columns after the key.
    fn frames(
        &self,
        (kind, len): (u32, usize),
        row_of: impl Fn(usize) -> (GroupId, i64, usize),
        columns: impl Fn(std::ops::Range<usize>) -> Result<Vec<ArrayRef>>,
    ) -> Result<Vec<Frame>> {
        let (mut frames, mut start) = (Vec::new(), 0);
        while start < len {
            let bytes = |(group, _, own)| own + self.keys.iter().map(|key| key.value_bytes(group)).sum::<usize>();
            let range = start..start + rows_that_fit(SAVED_BATCH_ROWS.min(len - start), |at| bytes(row_of(start + at)));
            let (groups, counts): (Vec<GroupId>, Vec<i64>) =
                range.clone().map(&row_of).map(|row| (row.0, row.1)).unzip();
            let mut all: Vec<ArrayRef> =
                self.keys.iter().map(|key| key.gather(&groups, false)).collect::<Result<_>>()?;
            start = range.end;
            all.extend(columns(range)?);
            let schema = schema_of(all.iter().map(|column| ("", column.data_type().clone())));
            frames.push(Frame::Rows(kind, ChangeBatch::with_diffs(batch_of(&schema, all, groups.len())?, counts)));
        }
        Ok(frames)
    }

    fn restore_saved(&mut self, kind: u32, saved: &ChangeBatch) -> Result<()> {
        let groups = self.groups_of(saved)?;
        self.note_changes(&groups)?;
        let (columns, counts) = (&saved.rows.columns()[self.keys.len()..], saved.all_diffs());
        let malformed = || Error::new("its groups are not those of this aggregate");
        if kind == GROUPS {
            groups.iter().zip(counts).for_each(|(&group, size)| self.sizes[group as usize] = size);
            return self
                .calls
                .iter_mut()
                .zip(columns)
                .try_for_each(|(call, lists)| call.read_words(&groups, lists))
                .ok_or_else(malformed);
        }
        let (at, values) = ((kind - VALUES) as usize, columns.first().ok_or_else(malformed)?);
        let Some(distinct) = self.distincts.iter_mut().find(|distinct| distinct.calls.contains(&at)) else {
            return self.calls.get_mut(at).ok_or_else(malformed)?.accumulator.update(&groups, Some(values), &counts);
        };
        let weights = distinct.calls.iter().map(|&own| if own == at { counts.clone() } else { vec![0; counts.len()] });
        distinct.add((&groups, values), &weights.collect::<Vec<_>>(), &mut self.calls)
    }
}

impl StatefulOperator for Aggregate {
    fn save(&self) -> Result<Frames> {
        let is_live = |group: GroupId| self.sizes[group as usize] != 0;
        let live: Vec<GroupId> = (0..self.sizes.len() as GroupId).filter(|&group| is_live(group)).collect();
        let mut frames = self.frames(
            (GROUPS, live.len()),
            |at| (live[at], self.sizes[live[at] as usize], 0),
            |range| Ok(self.calls.iter().map(|call| call.words(&live[range.clone()])).collect()),
        )?;
        for (at, call) in self.calls.iter().enumerate() {
            let distinct = self.distincts.iter().find_map(|distinct| distinct.members(at));
            let Some((form, mut members)) = distinct.or_else(|| call.accumulator.members()) else { continue };
            members.retain(|(group, ..)| is_live(*group));
            frames.extend(self.frames(
                (VALUES + at as u32, members.len()),
                |at| (members[at].0, members[at].2, members[at].1.len()),
                |range| Ok(vec![form.decode(members[range].iter().map(|(_, value, _)| Some(*value)))?]),
            )?);
        }
        Ok(frames_of(frames))
    }

    fn replay(&mut self, frame: Frame) -> Result<()> {
        match frame.into_rows()? {
            (Frame::CHANGES, changes) => self.absorb(changes).map(drop),
            (kind, saved) => self.restore_saved(kind, &saved),
        }
    }

    fn resume(&mut self, now: &Moment) -> Result<()> {
        self.has_emitted = self.emit == crate::plan::Emit::EachEpoch;
        self.settle()?;
        let closed = self.closing.map(|closing| self.times.rows_in(BEGINNING..now.of(closing.mark)));
        closed.map_or(Ok(()), |closed| self.forget(&closed))
    }

    fn saved_rows(&self) -> Option<usize> {
        let size = self.state_size();
        Some(size.rows.max(size.bytes / VALUE_BYTES))
    }
}
