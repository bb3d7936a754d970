//! plait's copy of one table, while a commit is being made of its changes.
//!
//! Changes go into the store a batch at a time, where nobody sees them before the commit. So a transaction of any size
//! takes the memory of one batch, and each batch finds the rows that the ones before it have left.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::progress::{Fault, Stage, TableState};
use super::upserts::{Event, apply_by_key};
use crate::catalog::Relation;
use crate::common::error::{Error, Result};
use crate::common::text::{plural, shorten};
use crate::connector::postgres::{Cell, Decoded, Shape, TextRows, Tuple};
use crate::dataflow::Collection;
use crate::repr::change::{ChangeBatch, take_rows};
use crate::state::{RowId, VersionedStore, Write, net_batches};

/// With more, a table stops.
const MAX_BAD_ROWS: usize = 1000;

pub(super) struct Replica<'a> {
    pub relation: &'a Relation,
    pub collection: &'a Arc<Collection>,
    store: &'a VersionedStore,
    /// What a change finds its row by. With none, it goes by the whole row.
    pub key: &'a [usize],
    pub state: TableState,
    /// As of the last commit.
    pub saved: TableState,
    /// From its first change since then.
    pub write: Option<Write<'a>>,
    /// The changes that the store has yet to be given, with a row for each event.
    rows: TextRows,
    events: Vec<Event>,
    /// While a copy replaces its rows, whether the copy lacks each of those so far.
    is_unconfirmed: Vec<bool>,
}

impl<'a> Replica<'a> {
    pub(super) fn new(
        relation: &'a Relation,
        collection: &'a Arc<Collection>,
        store: &'a VersionedStore,
        state: TableState,
    ) -> Self {
        Self {
            relation,
            collection,
            store,
            key: relation.upstream.as_ref().map_or(&[], |upstream| &upstream.key),
            saved: state.clone(),
            state,
            write: None,
            rows: TextRows::new(&relation.schema),
            events: Vec::new(),
            is_unconfirmed: Vec::new(),
        }
    }

    pub(super) fn roll_back(&mut self) {
        *self = Self::new(self.relation, self.collection, self.store, self.saved.clone());
    }

    pub(super) fn shape(&self) -> Option<&Arc<Shape>> {
        self.state.shape.as_ref()
    }

    pub(super) fn takes_changes(&self) -> bool {
        matches!(self.state.stage, Stage::Following | Stage::Copying { .. })
    }

    pub(super) fn needs_copy(&self) -> bool {
        matches!(self.state.stage, Stage::Uncopied | Stage::Copying { .. })
    }

    pub(super) fn has_changed(&self) -> bool {
        self.write.is_some() || !self.events.is_empty() || self.state != self.saved
    }

    fn writing(&mut self) -> Result<&mut Write<'a>> {
        let write = self.write.take().map_or_else(|| self.store.write(&[]), Ok)?;
        Ok(self.write.insert(write))
    }

    /// `places` says where each of its columns is in a tuple.
    pub(super) fn add_change(
        &mut self,
        places: &[usize],
        is_insert: bool,
        old: Option<Tuple>,
        new: Option<Tuple>,
    ) -> Result<()> {
        fn text<'t>(tuple: Option<&Tuple<'t>>, place: usize) -> Option<&'t [u8]> {
            if let Cell::Text(text) = tuple?.get(place)? { Some(text) } else { None }
        }
        if !is_insert {
            for (column, &place) in places.iter().enumerate() {
                let identifies = self.key.is_empty() || self.key.contains(&column);
                self.rows.push(column, text(old.as_ref().or(new.as_ref()), place).filter(|_| identifies));
            }
            self.events.push(Event::Delete);
        }
        if let Some(new) = &new {
            let mut unchanged = Vec::new();
            for (column, &place) in places.iter().enumerate() {
                let is_unchanged = new.get(place) == Some(&Cell::Unchanged);
                let value = text(if is_unchanged { old.as_ref() } else { Some(new) }, place);
                unchanged.extend((is_unchanged && value.is_none()).then_some(column));
                self.rows.push(column, value);
            }
            self.events.push(Event::Insert { unchanged });
        }
        if self.rows.is_full() { self.flush() } else { Ok(()) }
    }

    /// Gives the store the changes so far. If they do not fit its rows, it is copied again.
    pub(super) fn flush(&mut self) -> Result<()> {
        if self.events.is_empty() {
            return Ok(());
        }
        let (decoded, mut events) = (self.rows.decode()?, std::mem::take(&mut self.events));
        if !self.takes_changes() {
            return Ok(());
        }
        self.set_bad_rows_aside(&decoded, &mut events);
        let (key, rows) = (self.key, decoded.rows);
        let fits = match key.is_empty() {
            true => {
                let counts = events.iter().map(Event::count).collect();
                self.writing()?.apply_if_it_fits(&net_batches(&[ChangeBatch::inserts(rows).recounted(counts)?])?)?
            }
            false => apply_by_key(self.writing()?, key, &rows, &events)?,
        };
        if !fits && self.state.stage == Stage::Following {
            self.state.stage = Stage::Uncopied;
        }
        Ok(())
    }

    fn set_bad_rows_aside(&mut self, decoded: &Decoded, events: &mut [Event]) {
        if decoded.bad.is_empty() && self.state.bad_rows.is_empty() {
            return;
        }
        for (row, event) in events.iter_mut().enumerate() {
            let key = self.describe(decoded, row);
            let bad_rows = &mut self.state.bad_rows;
            match (&event, decoded.bad.get(&row), bad_rows.get_mut(&key)) {
                (Event::Delete, _, Some((count @ 2.., _))) => *count -= 1,
                (Event::Delete, _, Some(_)) => drop(bad_rows.remove(&key)),
                (Event::Delete, Some(_), None) => {}
                (_, Some(problem), _) => self.note_bad_row(key, problem),
                _ => continue,
            }
            *event = Event::SetAside;
        }
    }

    fn note_bad_row(&mut self, key: String, problem: &str) {
        let (count, _) = self.state.bad_rows.entry(key).or_insert((0, problem.to_owned()));
        *count = if self.key.is_empty() { *count + 1 } else { 1 };
        if self.state.bad_rows.len() > MAX_BAD_ROWS {
            let error = Error::new(format!(
                "more than {MAX_BAD_ROWS} of its rows have values that plait cannot hold: {problem}"
            ));
            self.stop(error.help("mend those rows"));
        }
    }

    /// Tells a row from all others.
    fn describe(&self, decoded: &Decoded, row: usize) -> String {
        let fields = self.relation.schema.fields().iter().enumerate();
        let key = fields.filter(|(at, _)| self.key.is_empty() || self.key.contains(at));
        serde_json::Value::Object(key.map(|(at, field)| (field.name().clone(), decoded.text(row, at).into())).collect())
            .to_string()
    }

    pub(super) fn stop(&mut self, reason: Error) {
        self.state.stage = Stage::Stopped(reason.into());
        self.state.bad_rows.clear();
    }

    /// What keeps it from being read.
    pub(super) fn error(&self, source: &str) -> Option<Fault> {
        let name = &self.relation.name;
        if let Stage::Stopped(reason) = &self.state.stage {
            let error = reason.error().context(format!("`{name}` no longer follows the database"));
            let help = format!("then run ALTER SOURCE {source} RESUME, or else drop the source and create it again");
            return Some(error.also_help(&help).into());
        }
        let (key, (_, problem)) = self.state.bad_rows.first_key_value()?;
        let rows = plural(self.state.bad_rows.values().map(|(count, _)| count).sum::<u64>(), "row");
        let error =
            Error::new(format!("`{name}` has {rows} that plait cannot hold: {problem}, for {}", shorten(key, 300)));
        Some(
            error
                .help("mend or delete the row in the database, or use a publication that leaves the column out")
                .into(),
        )
    }

    pub(super) fn truncate(&mut self) -> Result<()> {
        self.rows = TextRows::new(&self.relation.schema);
        self.events.clear();
        self.state.bad_rows.clear();
        self.writing()?.remove_if(|_| true);
        Ok(())
    }

    /// Readies it for a copy of all its rows. If it `keeps_equal_rows`, its readers are given only the difference, and
    /// nothing may be committed before the copy has [ended](Self::end_copy).
    pub(super) fn begin_copy(&mut self, keeps_equal_rows: bool) -> Result<()> {
        if !keeps_equal_rows || self.key.is_empty() {
            return self.truncate();
        }
        self.state.bad_rows.clear();
        self.is_unconfirmed = vec![true; self.writing()?.stored_rows()];
        Ok(())
    }

    /// Takes rows of a copy. Unless it `may_have_them`, they are new.
    pub(super) fn add_copied(&mut self, decoded: Decoded, may_have_them: bool) -> Result<()> {
        let mut rows = decoded.rows.clone();
        if !decoded.bad.is_empty() {
            for (&row, problem) in &decoded.bad {
                self.note_bad_row(self.describe(&decoded, row), problem);
            }
            rows = without(&rows, |row| decoded.bad.contains_key(&row))?;
        }
        if self.key.is_empty() {
            return self.writing()?.apply_if_it_fits(&net_batches(&[ChangeBatch::inserts(rows)])?).map(drop);
        }
        if may_have_them {
            let found = self.writing()?.find(&rows)?;
            let is_equal = self.writing()?.are_equal(&rows, &found)?;
            let mut outdated: Vec<RowId> = Vec::new();
            for (stored, &is_equal) in found.into_iter().zip(&is_equal) {
                match stored {
                    Some(stored) if !is_equal => outdated.push(stored),
                    Some(stored) if let Some(flag) = self.is_unconfirmed.get_mut(stored as usize) => *flag = false,
                    _ => {}
                }
            }
            self.writing()?.remove(&outdated);
            rows = without(&rows, |row| is_equal[row])?;
        }
        self.writing()?.append(rows)
    }

    pub(super) fn end_copy(&mut self) -> Result<()> {
        let is_unconfirmed = std::mem::take(&mut self.is_unconfirmed);
        if !is_unconfirmed.is_empty() {
            self.writing()?.remove_if(|row| is_unconfirmed.get(row as usize) == Some(&true));
        }
        if self.needs_copy() {
            self.state.stage = Stage::Following;
        }
        Ok(())
    }
}

fn without(rows: &RecordBatch, is_unwanted: impl Fn(usize) -> bool) -> Result<RecordBatch> {
    take_rows(rows, &(0..rows.num_rows()).filter(|&row| !is_unwanted(row)).map(|row| row as u32).collect::<Vec<_>>())
}
