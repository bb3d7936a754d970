//! An aggregate over windows that overlap.
//!
//! The rows that are in just the same windows make a pane. A row is added to its pane alone, and a window's result is
//! put together from its panes when it closes.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::{DataType, SchemaRef};

use super::{Aggregate, GroupId};
use crate::common::error::Result;
use crate::exec::epochwise::EpochLogic;
use crate::exec::stateful::StatefulOperator;
use crate::exec::timeline::Moment;
use crate::exec::{RowErrors, Site, StateSize};
use crate::plan::{AggregatePlan, MarkId, Matching, Node, Threshold};
use crate::repr::change::{ChangeBatch, Epoch, take_values};
use crate::repr::time::{BEGINNING, raw_times};
use crate::repr::types::schema_of;
use crate::state::{Frame, Frames, KeyEncoder, KeyTable};

#[derive(Clone, Copy)]
struct Pane {
    group: GroupId,
    first: i64,
    last: i64,
}

pub(in crate::exec) struct Panes {
    /// Its keys are the plan's, with a pane's first and last windows in place of the window's id.
    panes: Aggregate,
    schema: SchemaRef,
    keys: usize,
    encoder: KeyEncoder,
    mark: MarkId,
    /// The windows that have closed and are yet to be given.
    closed: std::ops::Range<i64>,
    /// Their panes: those that the first of them has, and the later ones, last first.
    active: Vec<Pane>,
    later: Vec<Pane>,
    errors: RowErrors,
}

impl Panes {
    pub(in crate::exec) fn new(
        plan: &AggregatePlan,
        closing: Threshold,
        input: &Node,
        schema: &SchemaRef,
        site: &Site,
    ) -> Result<Self> {
        let by_pane = AggregatePlan { keys: plan.keys + 1, ..plan.clone() };
        let typed = || schema.fields().iter().map(|field| ("", field.data_type().clone()));
        let of_panes = schema_of(typed().take(plan.keys).chain([("", DataType::Int64)]).chain(typed().skip(plan.keys)));
        let key_types = schema.fields().iter().take(plan.keys).map(|field| (field.data_type(), Matching::NotDistinct));
        Ok(Self {
            panes: Aggregate::new(&by_pane, input, &of_panes, site, false)?,
            schema: schema.clone(),
            keys: plan.keys,
            encoder: KeyEncoder::new(key_types)?,
            mark: closing.mark,
            closed: BEGINNING..BEGINNING,
            active: Vec::new(),
            later: Vec::new(),
            errors: site.errors.collector(&super::key_names(schema, plan.keys)),
        })
    }

    /// The panes that have a window below `end`.
    fn started(&self, end: i64) -> Result<Vec<Pane>> {
        let groups = self.panes.times.rows_in(BEGINNING..end);
        let [firsts, lasts] = [self.keys - 1, self.keys].map(|key| self.panes.keys[key].gather(&groups, false));
        let (firsts, lasts) = (raw_times(&firsts?), raw_times(&lasts?));
        Ok(groups.iter().enumerate().map(|(at, &group)| Pane { group, first: firsts[at], last: lasts[at] }).collect())
    }

    fn forget_closed(&mut self) -> Result<()> {
        let done = self.started(self.closed.end)?.into_iter().filter(|pane| pane.last < self.closed.end);
        self.panes.forget(&done.map(|pane| pane.group).collect::<Vec<_>>())
    }

    /// Each pane of the next few closed windows, with the window's id.
    fn next_windows(&mut self) -> (Vec<GroupId>, Vec<i64>) {
        let (mut groups, mut ids) = (Vec::new(), Vec::new());
        while groups.len() < self.panes.batch_rows && !self.closed.is_empty() {
            let id = self.closed.start;
            self.active.extend(std::iter::from_fn(|| self.later.pop_if(|pane| pane.first <= id)));
            self.active.retain(|pane| pane.last >= id);
            groups.extend(self.active.iter().map(|pane| pane.group));
            ids.resize(groups.len(), id);
            let next = if self.active.is_empty() {
                self.later.last().map_or(self.closed.end, |pane| pane.first)
            } else {
                id + 1
            };
            self.closed.start = next.min(self.closed.end);
        }
        (groups, ids)
    }
}

impl EpochLogic for Panes {
    fn absorb(&mut self, changes: ChangeBatch) -> Result<Option<ChangeBatch>> {
        self.panes.absorb(changes)
    }

    fn close_epoch(&mut self, _: Epoch, now: &Moment) -> Result<Vec<ChangeBatch>> {
        self.panes.settle()?;
        if now.of(self.mark) > self.closed.end {
            self.closed.end = now.of(self.mark);
            self.later = self.started(self.closed.end)?;
            self.later.retain(|pane| self.panes.sizes[pane.group as usize] != 0);
            self.later.sort_unstable_by_key(|pane| std::cmp::Reverse(pane.first));
            self.active.clear();
        }
        Ok(Vec::new())
    }

    fn has_output(&self) -> bool {
        !self.closed.is_empty()
    }

    fn next_output(&mut self) -> Result<Option<ChangeBatch>> {
        let (groups, ids) = self.next_windows();
        let keys = self.panes.keys[..self.keys - 1].iter().map(|column| column.gather(&groups, false));
        let keys: Vec<ArrayRef> =
            keys.chain([Ok(Arc::new(Int64Array::from(ids)) as ArrayRef)]).collect::<Result<_>>()?;
        let results = KeyTable::default().number(&self.encoder.encode(&keys, groups.len())?);
        let first_rows = super::first_rows(&results, 0);
        let keys = keys.iter().map(|column| take_values(column, &first_rows)).collect::<Result<_>>()?;
        let all: Vec<GroupId> = (0..first_rows.len() as GroupId).collect();
        let evaluate = |call: usize, wanted: &[GroupId]| {
            let accumulator = &self.panes.calls[call].accumulator;
            if wanted.len() == all.len() {
                return accumulator.evaluate_merged(&groups, &results, all.len());
            }
            let part = |(&group, result)| Some((group, wanted.binary_search(result).ok()? as GroupId));
            let (groups, results): (Vec<_>, Vec<_>) = groups.iter().zip(&results).filter_map(part).unzip();
            accumulator.evaluate_merged(&groups, &results, wanted.len())
        };
        let output = super::result_rows(&self.schema, keys, (&all, 1), &mut self.errors, evaluate)?;
        if self.closed.is_empty() {
            self.forget_closed()?;
        }
        Ok(Some(output))
    }

    fn take_errors(&mut self) -> RowErrors {
        self.errors.take()
    }

    fn state_size(&self) -> StateSize {
        self.panes.state_size()
    }
}

impl StatefulOperator for Panes {
    fn save(&self) -> Result<Frames> {
        self.panes.save()
    }

    fn replay(&mut self, frame: Frame) -> Result<()> {
        self.panes.replay(frame)
    }

    fn resume(&mut self, now: &Moment) -> Result<()> {
        self.closed = now.of(self.mark)..now.of(self.mark);
        self.panes.settle().and_then(|()| self.forget_closed())
    }

    fn saved_rows(&self) -> Option<usize> {
        self.panes.saved_rows()
    }
}
