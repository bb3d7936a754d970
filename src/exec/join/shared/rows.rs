//! Makes a shared join's stored rows: from a source's, and from those that its members held before.
//!
//! A row has the columns of all members, and ends with the set of those that it counts for. Only their columns need
//! have values.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt32Array, UInt64Array, new_null_array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{concat_batches, take};
use arrow::datatypes::{DataType, UInt64Type};
use arrow::row::{RowConverter, SortField};

use super::Members;
use crate::change::ChangeBatch;
use crate::error::{Error, Explained, Result};
use crate::exec::join::tuples::positions_where;
use crate::exec::{predicate, transform};
use crate::plan::{Derivation, OnError, SharedPlan};
use crate::state::Frames;
use crate::stats::{bit, set_of};
use crate::time::{Time, times_of, watermarks_of};
use crate::types::{batch_of, cast};

type Batches<'a> = Box<dyn Iterator<Item = Result<ChangeBatch>> + 'a>;

/// The rows that some of a new join's members bring with them. `rows` are by input.
pub enum Holding {
    /// Those of a query that ran apart, as its own operators had them.
    Apart {
        member: usize,
        rows: Vec<Frames>,
    },
    Shared {
        places: Vec<FormerPlace>,
        rows: Vec<Frames>,
    },
}

/// Where a member was in another shared join.
pub struct FormerPlace {
    pub member: usize,
    pub former: usize,
    /// By input, where its columns were stored.
    pub stored: Vec<Vec<usize>>,
}

pub(super) fn audiences(column: &ArrayRef) -> Result<ScalarBuffer<Members>> {
    Ok(arrow::compute::cast(column, &DataType::UInt64).explained()?.as_primitive::<UInt64Type>().values().clone())
}

/// Makes the rows of one input.
#[derive(Clone, Copy)]
pub(super) struct Maker<'a> {
    pub plan: &'a SharedPlan,
    pub input: usize,
}

/// Stored rows, and which of their columns have values.
struct Rows<'a> {
    is_filled: Vec<bool>,
    batches: Batches<'a>,
}

impl<'a> Maker<'a> {
    fn width(self) -> usize {
        self.plan.makers[self.input].len()
    }

    fn data_type(self, column: usize) -> &'a DataType {
        self.plan.stores[self.input].schema.field(column).data_type()
    }

    /// Leaves out the rows that count for nobody.
    fn assemble(self, columns: Vec<Option<ArrayRef>>, sets: Vec<Members>) -> Result<ChangeBatch> {
        let (rows, wanted) = (sets.len(), positions_where(sets.len(), |at| sets[at] != 0));
        let sets = cast(&(Arc::new(UInt64Array::from(sets)) as ArrayRef), self.data_type(self.width()))?;
        let or_nulls = |(at, column): (usize, Option<ArrayRef>)| {
            column.unwrap_or_else(|| new_null_array(self.data_type(at), rows))
        };
        let columns = columns.into_iter().enumerate().map(or_nulls).chain([sets]).collect();
        let all = ChangeBatch::inserts(batch_of(&self.plan.stores[self.input].schema, columns, rows)?);
        if wanted.len() == rows { Ok(all) } else { all.take(&wanted) }
    }

    pub(super) fn of_source(self, changes: &ChangeBatch, live: Members) -> Result<ChangeBatch> {
        let source = self.plan.first().inputs[self.input].source;
        let read = |member: usize| {
            let own = &self.plan.members[member];
            Ok::<_, Error>((&own.join.inputs[self.input], changes.project(&own.read[source])?))
        };
        let (mut sets, mut everyone) = (vec![0; changes.len()], 0);
        for member in crate::stats::members(live) {
            match self.plan.members[member].join.inputs[self.input].from_source.filter.conjuncts.is_empty() {
                true => everyone |= bit(member),
                false => {
                    read(member).and_then(|(own, rows)| add_passing(&own.from_source, &rows, member, &mut sets))?
                }
            }
        }
        sets.iter_mut().for_each(|set| *set |= everyone);
        let column = |(at, &(member, own_at)): (usize, &(usize, usize))| {
            let (own, rows) = read(member)?;
            transform::evaluate(&own.from_source.values[own_at], &rows, self.data_type(at)).map(Some)
        };
        let columns: Vec<Option<ArrayRef>> =
            self.plan.makers[self.input].iter().enumerate().map(column).collect::<Result<_>>()?;
        if let Some(watermarks) = watermarks_of(&changes.rows, self.plan.widths[source])
            && let Some(times) = &columns[0]
        {
            self.leave_out_late(&times_of(times), &watermarks, &mut sets);
        }
        self.assemble(columns, sets)
    }

    /// A row that is behind the watermark counts only for the members that do not go by that.
    fn leave_out_late(self, times: &[Time], watermarks: &[Time], sets: &mut [Members]) {
        let members = &self.plan.members;
        let tolerant = set_of((0..members.len()).filter(|&member| !members[member].join.drops_late_rows()));
        for ((set, time), watermark) in sets.iter_mut().zip(times).zip(watermarks) {
            if time < watermark {
                *set &= tolerant;
            }
        }
    }

    /// All but the last of `holdings` must fit in memory.
    pub(super) fn of_holdings(self, holdings: &'a mut [Holding]) -> Result<Batches<'a>> {
        let mut united = None;
        for holding in holdings {
            let rows = match holding {
                Holding::Apart { member, rows } => self.of_apart(*member, rows.remove(0)),
                Holding::Shared { places, rows } => self.of_shared(places, rows.remove(0)),
            };
            united = Some(match united {
                Some(held) => self.unite(rows, held)?,
                None => rows,
            });
        }
        Ok(united.map_or(Box::new(std::iter::empty()), |rows| rows.batches))
    }

    fn filling(
        self,
        members: impl Iterator<Item = usize>,
        frames: Frames,
        make: impl Fn(ChangeBatch) -> Result<ChangeBatch> + 'a,
    ) -> Rows<'a> {
        let mut is_filled = vec![false; self.width()];
        members.flat_map(|member| &self.plan.members[member].stored[self.input]).for_each(|&at| is_filled[at] = true);
        Rows { is_filled, batches: Box::new(frames.map(move |frame| make(frame?.into_rows()?.1))) }
    }

    fn of_apart(self, member: usize, frames: Frames) -> Rows<'a> {
        let own = &self.plan.members[member];
        let derivation = &own.join.inputs[self.input].from_holder;
        self.filling([member].into_iter(), frames, move |changes| {
            let (mut columns, mut sets) = (vec![None; self.width()], vec![0; changes.len()]);
            add_passing(derivation, &changes, member, &mut sets)?;
            for (value, &at) in derivation.values.iter().zip(&own.stored[self.input]) {
                columns[at] = Some(transform::evaluate(value, &changes, self.data_type(at))?);
            }
            self.assemble(columns, sets)
        })
    }

    fn of_shared(self, places: &'a [FormerPlace], frames: Frames) -> Rows<'a> {
        self.filling(places.iter().map(|place| place.member), frames, move |changes| {
            let unfit = || Error::internal("the rows of a shared join do not fit its plan");
            let ((former, had), mut columns) =
                (changes.rows.columns().split_last().ok_or_else(unfit)?, vec![None; self.width()]);
            for place in places {
                let stored = &self.plan.members[place.member].stored[self.input];
                let was_stored =
                    place.stored.get(self.input).filter(|was| was.len() == stored.len()).ok_or_else(unfit)?;
                for (&at, &was_at) in stored.iter().zip(was_stored) {
                    columns[at] = Some(had.get(was_at).ok_or_else(unfit)?.clone());
                }
            }
            let renumbered = |set: &Members| {
                set_of(places.iter().filter(|place| set & bit(place.former) != 0).map(|place| place.member))
            };
            self.assemble(columns, audiences(former)?.iter().map(renumbered).collect())
        })
    }

    /// Makes one row of any two that agree in all the columns that both have. Whichever are paired, every member is left
    /// with the values that it had.
    fn unite(self, streamed: Rows<'a>, held: Rows<'a>) -> Result<Rows<'a>> {
        let batches: Vec<ChangeBatch> = held.batches.collect::<Result<_>>()?;
        let all = concat_batches(&self.plan.stores[self.input].schema, batches.iter().map(|changes| &changes.rows));
        let (all, width) = (ChangeBatch::inserts(all.explained()?), self.width());
        let common: Vec<usize> = (0..width).filter(|&at| streamed.is_filled[at] && held.is_filled[at]).collect();
        let converter =
            RowConverter::new(common.iter().map(|&at| SortField::new(self.data_type(at).clone())).collect())
                .explained()?;
        let values_of = move |changes: &ChangeBatch| {
            converter.convert_columns(changes.project(&common)?.rows.columns()).explained()
        };
        let mut unpaired: HashMap<Box<[u8]>, Vec<u32>> = HashMap::new();
        values_of(&all)?
            .iter()
            .zip(0..)
            .for_each(|(values, row)| unpaired.entry(values.data().into()).or_default().push(row));
        let is_filled = streamed.is_filled.iter().zip(&held.is_filled).map(|(one, other)| one | other).collect();
        let (held_sets, mut batches) = (audiences(all.rows.column(width))?, streamed.batches.fuse());
        let mut next = move || {
            let Some(changes) = batches.next().transpose()? else {
                let mut rest: Vec<u32> = unpaired.drain().flat_map(|(_, rows)| rows).collect();
                rest.sort_unstable();
                return (!rest.is_empty()).then(|| all.take(&rest)).transpose();
            };
            let partners: UInt32Array =
                values_of(&changes)?.iter().map(|values| unpaired.get_mut(values.data())?.pop()).collect();
            let column = |at: usize| match streamed.is_filled[at] {
                true => Ok(Some(changes.rows.column(at).clone())),
                false => take(all.rows.column(at), &partners, None).explained().map(Some),
            };
            let sets = audiences(changes.rows.column(width))?;
            let sets =
                sets.iter().zip(&partners).map(|(set, partner)| set | partner.map_or(0, |row| held_sets[row as usize]));
            self.assemble((0..width).map(column).collect::<Result<_>>()?, sets.collect()).map(Some)
        };
        Ok(Rows { is_filled, batches: Box::new(std::iter::from_fn(move || next().transpose())) })
    }
}

fn add_passing(derivation: &Derivation, changes: &ChangeBatch, member: usize, sets: &mut [Members]) -> Result<()> {
    predicate::evaluate(&derivation.filter, &changes.rows, OnError::Keep)?
        .set_indices()
        .for_each(|row| sets[row] |= bit(member));
    Ok(())
}
