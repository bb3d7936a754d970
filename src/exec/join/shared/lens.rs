//! What one probe of a shared join sees, and which queries each of its results goes to.
//!
//! A result is for the queries that own all its rows, as of the probe's round. One step is cut down to a slice, so each
//! result is found in just one. It is then tested against every query's own window.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::BooleanBuffer;
use parking_lot::RwLock;

use super::agenda::{Scan, Start};
use super::round::Entry;
use super::rows::{SeedList, SharedRows};
use super::windows::{Band, Windows};
use super::{QuerySet, SharedJoin};
use crate::common::error::Result;
use crate::common::memory::Account;
use crate::exec::join::bands::Found;
use crate::exec::join::probe::Seeds;
use crate::exec::join::reader::RouteReader;
use crate::exec::join::tuples::{Tuples, pick, positions_where};
use crate::repr::change::{ChangeBatch, MAX_BATCH_BYTES, rows_that_fit};
use crate::repr::time::{BEGINNING, END, Time, times_of};
use crate::repr::types::batch_of;
use crate::state::{Matches, RowId};
use crate::stats::bit;

pub(in crate::exec::join) struct Lens {
    inputs: Arc<RwLock<Vec<SharedRows>>>,
    account: Account,
    scan: Scan,
    /// By input, the rows that the round appended.
    appended: Vec<Range<RowId>>,
    seeds: SeedList,
    /// Those of the seeds.
    times: Vec<Time>,
}

/// A column of the stores.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stored {
    Key { input: usize, column: usize },
    Value { input: usize, id: usize },
}

impl Stored {
    /// Those that a query is given.
    fn given_to<'a>(entry: &'a Entry, inputs: &'a [SharedRows]) -> impl Iterator<Item = Self> + 'a {
        entry.query.join().output.iter().map(|&(input, column)| match column.checked_sub(inputs[input].key_width()) {
            None => Self::Key { input, column },
            Some(value) => Self::Value { input, id: inputs[input].tenants[entry.query.slot].columns[value] },
        })
    }

    /// `rows` go by input.
    fn gather(self, inputs: &[SharedRows], rows: &[&[RowId]]) -> Result<ArrayRef> {
        match self {
            Self::Key { input, column } => inputs[input].keys.column(column).gather(rows[input], false),
            Self::Value { input, id } => inputs[input].columns[&id].gather(rows[input]),
        }
    }

    fn widest_value(self, inputs: &[SharedRows]) -> usize {
        match self {
            Self::Key { input, column } => inputs[input].keys.column(column).widest_value(),
            Self::Value { input, id } => inputs[input].columns[&id].widest_value(),
        }
    }

    fn value_bytes(self, inputs: &[SharedRows], rows: &[&[RowId]], at: usize) -> usize {
        match self {
            Self::Key { input, column } => inputs[input].keys.column(column).value_bytes(rows[input][at]),
            Self::Value { input, id } => inputs[input].columns[&id].value_bytes(rows[input][at]),
        }
    }
}

impl Lens {
    pub(super) fn seeds(join: &SharedJoin, scan: &Scan, Start { mut seeds, appended }: Start) -> Result<Seeds> {
        seeds.owners.iter_mut().for_each(|owners| *owners &= scan.audience);
        let wanted = positions_where(seeds.rows.len(), |at| seeds.owners[at] != 0);
        let seeds = SeedList { rows: pick(&seeds.rows, &wanted), owners: pick(&seeds.owners, &wanted) };
        let store = &join.core.stores[scan.input];
        let columns = store.all_columns().into_iter().map(|column| store.column(column).gather(&seeds.rows, false));
        let rows = batch_of(store.schema(), columns.collect::<Result<_>>()?, seeds.rows.len())?;
        let times = times_of(rows.column(0));
        let lens = Self {
            inputs: join.inputs.clone(),
            account: join.account.clone(),
            scan: scan.clone(),
            appended,
            seeds,
            times,
        };
        let inserting = scan.sliced.is_some();
        Ok(Seeds {
            route: scan.input,
            changes: ChangeBatch::inserts(rows),
            rows: Vec::new(),
            born: inserting,
            inserting,
            lens: Some(Box::new(lens)),
        })
    }

    /// Whether the seeds have scanned an earlier slice.
    pub(in crate::exec::join) fn is_repeat(&self) -> bool {
        self.scan.sliced.is_some() && self.scan.slices.start > 0
    }

    fn windows(&self) -> &Windows {
        &self.scan.round.windows
    }

    /// Whether a step's rows must be in their RECENT windows after the round, and not just before it.
    fn goes_by_after(reader: &RouteReader, step: usize) -> bool {
        reader.route.steps[step].earlier || reader.seeds.inserting
    }

    fn band(&self, reader: &RouteReader, slice: usize, step: usize) -> Band {
        self.windows().slices[slice].bands[reader.route.arriving][reader.route.steps[step].input]
    }

    /// From a seed's time to the times that a step reads, and those among them that earlier slices have read.
    fn ranges(
        &self,
        reader: &RouteReader,
        step: usize,
    ) -> impl Fn(Time) -> (RangeInclusive<Time>, Option<RangeInclusive<Time>>) + use<> {
        let Scan { slices, sliced, audience, .. } = &self.scan;
        let is_sliced = *sliced == Some(step) && !reader.is_sampling;
        let widest = self.windows().slices.iter().rposition(|slice| slice.own & audience != 0);
        let outer = self.band(reader, widest.filter(|_| !is_sliced).unwrap_or(slices.end - 1), step);
        let inner = slices.start.checked_sub(1).filter(|_| is_sliced).map(|slice| self.band(reader, slice, step));
        let is_after = Self::goes_by_after(reader, step);
        move |time| (outer.around(time, is_after), inner.map(|inner| inner.around(time, is_after)))
    }

    pub(in crate::exec::join) fn narrow(
        &self,
        reader: &RouteReader,
        tuples: &Tuples,
        (step, access): (usize, usize),
        mut first: Vec<Matches>,
    ) -> Result<Found> {
        let ranges = self.ranges(reader, step);
        let runs = |tuple: usize| match ranges(self.times[tuples.arriving[tuple] as usize]) {
            (outer, None) => [Some(outer), None],
            (outer, Some(inner)) => [
                (*inner.start() > BEGINNING).then(|| *outer.start()..=inner.start() - 1),
                (*inner.end() < END).then(|| inner.end() + 1..=*outer.end()),
            ],
        };
        let second =
            reader.store(step).narrow_to_runs(reader.route.steps[step].accesses[access].index, &mut first, runs);
        Ok(Found { first, second })
    }

    /// For each tuple, the queries that it is a result of.
    fn recipients(&self, reader: &RouteReader, tuples: &Tuples, inputs: &[SharedRows]) -> Vec<QuerySet> {
        let (Windows { ahead, recent, .. }, route) = (self.windows(), reader.route);
        let Scan { round, sliced, audience, .. } = &self.scan;
        let mut sets = pick(&self.seeds.owners, &tuples.arriving);
        let mut times = vec![Vec::new(); inputs.len()];
        times[route.arriving] = pick(&self.times, &tuples.arriving);
        for (step, plan) in route.steps.iter().enumerate() {
            let (rows, appended) = (tuples.rows(step), &self.appended[plan.input]);
            match plan.earlier || !reader.seeds.inserting {
                true => inputs[plan.input].keep_owners(&mut sets, rows, round.number, appended.start),
                false => inputs[plan.input].keep_owners(&mut sets, rows, round.number + 1, appended.end),
            }
            times[plan.input] = reader.store(step).order_times(rows);
            if *sliced == Some(step) {
                let ranges = self.ranges(reader, step);
                for ((set, time), &seed) in sets.iter_mut().zip(&times[plan.input]).zip(&times[route.arriving]) {
                    let (outer, inner) = ranges(seed);
                    *set =
                        if outer.contains(time) && !inner.is_some_and(|inner| inner.contains(time)) { *set } else { 0 };
                }
            }
            let floors = &recent[plan.input][usize::from(Self::goes_by_after(reader, step))];
            floors.restrict_by_floors(&mut sets, *audience, &times[plan.input]);
        }
        for (a, b) in (0..times.len()).flat_map(|a| (0..times.len()).map(move |b| (a, b))) {
            let distances = times[a].iter().zip(&times[b]).map(|(&a, &b)| b.saturating_sub(a));
            ahead[a][b].restrict(&mut sets, *audience, distances);
        }
        sets
    }

    pub(in crate::exec::join) fn deliver(&self, reader: &RouteReader, tuples: &Tuples) -> Result<()> {
        let inputs = &self.inputs.read()[..];
        let sets = self.recipients(reader, tuples, inputs);
        let wanted = positions_where(sets.len(), |at| sets[at] != 0);
        let sets = pick(&sets, &wanted);
        let mut rows = vec![Vec::new(); inputs.len()];
        rows[reader.route.arriving] = pick(&self.seeds.rows, &pick(&tuples.arriving, &wanted));
        for (step, plan) in reader.route.steps.iter().enumerate() {
            rows[plan.input] = pick(tuples.rows(step), &wanted);
        }
        let entries = self.scan.round.entries_of(sets.iter().fold(0, |any, set| any | set));
        let mut columns: Vec<Stored> = entries.flat_map(|entry| Stored::given_to(entry, inputs)).collect();
        columns.sort_unstable();
        columns.dedup();
        let widest: usize = columns.iter().map(|column| column.widest_value(inputs)).sum();
        let mut done = 0;
        while done < sets.len() {
            let mut some: Vec<&[RowId]> = rows.iter().map(|rows| &rows[done..]).collect();
            let mut len = sets.len() - done;
            if widest * len > MAX_BATCH_BYTES {
                len = rows_that_fit(len, |at| columns.iter().map(|column| column.value_bytes(inputs, &some, at)).sum());
                some.iter_mut().for_each(|rows| *rows = &rows[..len]);
            }
            let gathered = columns.iter().map(|column| column.gather(inputs, &some)).collect::<Result<Vec<_>>>()?;
            self.hand_out(inputs, &columns, &gathered, &sets[done..done + len])?;
            done += len;
        }
        Ok(())
    }

    /// Each column is gathered once. A query that has every row is given the columns themselves.
    fn hand_out(
        &self,
        inputs: &[SharedRows],
        stored: &[Stored],
        columns: &[ArrayRef],
        sets: &[QuerySet],
    ) -> Result<()> {
        let (any, all) = sets.iter().fold((0, QuerySet::MAX), |(any, all), set| (any | set, all & set));
        let diffs = self.scan.sliced.is_none().then(|| vec![-1; sets.len()].into());
        let sizes: Vec<usize> = columns.iter().map(|column| column.get_buffer_memory_size()).collect();
        let held = Arc::new(self.account.hold_in_flight(sizes.iter().sum()));
        for entry @ Entry { query, epoch, .. } in self.scan.round.entries_of(any) {
            let places = || Stored::given_to(entry, inputs).map(|own| stored.partition_point(|other| *other < own));
            let rows = batch_of(&query.schema, places().map(|at| columns[at].clone()).collect(), sets.len())?;
            let changes = ChangeBatch { diffs: diffs.clone(), ..ChangeBatch::inserts(rows) };
            let bytes = places().map(|at| sizes[at]).sum();
            if all & bit(query.slot) != 0 {
                query.outbox.push(*epoch, changes, bytes, &held);
                continue;
            }
            let is_own = BooleanBuffer::collect_bool(sets.len(), |at| sets[at] & bit(query.slot) != 0);
            let own = changes.filter(&BooleanArray::new(is_own, None))?;
            let bytes = bytes * own.len() / sets.len();
            query.outbox.push(*epoch, own, bytes, &Arc::new(self.account.hold_in_flight(bytes)));
        }
        Ok(())
    }
}
