//! Lets at most one row under each key through to a sink of upserts.
//!
//! A second row under a key is an error. It is set aside, and takes the key over when the first one goes. So the topic
//! is right after any history of changes, whether the sink waited for the error to heal or skipped it.
//! With [`grace`], the error is raised only if the key stays doubled.

mod grace;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, SchemaRef};

use super::live_keys::LiveKeys;
use crate::common::error::{Error, Explained, Result};
use crate::common::memory::Account;
use crate::common::sqlstate::SqlState;
use crate::common::text::shorten;
use crate::exec::{Bag, Failure, RowErrors};
use crate::format::JsonWriter;
use crate::plan::{IndexSpec, Matching};
use crate::repr::change::ChangeBatch;
use crate::repr::types::schema_of;
use crate::state::Checkpointable;
use grace::Grace;

pub struct UniqueKeys {
    pub columns: Vec<usize>,
    /// The key's one column, if a NULL there would leave a message with no key.
    required: Option<usize>,
    json: JsonWriter,
    live: Arc<LiveKeys>,
    /// The rows that are set aside, each with its key's text as a last column. The first index is on that.
    surplus: Arc<Bag>,
    /// Those of them that are no errors yet.
    grace: Grace,
    has_grace: AtomicBool,
    keyed_schema: SchemaRef,
}

impl UniqueKeys {
    pub const GRACE: Duration = grace::GRACE;

    pub(super) fn new(
        schema: &SchemaRef,
        columns: &[usize],
        required: Option<usize>,
        account: &Account,
    ) -> Result<Self> {
        let fields = schema.fields().iter().map(|field| (field.name().as_str(), field.data_type().clone()));
        let keyed_schema = schema_of(fields.chain([("", DataType::Utf8)]));
        let by_key = IndexSpec { parts: vec![(schema.fields().len(), Matching::Equal)] };
        Ok(Self {
            columns: columns.to_vec(),
            required,
            json: JsonWriter::new(&schema.project(columns).explained()?),
            live: LiveKeys::new(account),
            surplus: Arc::new(Bag::netting(&keyed_schema, vec![by_key], None, account)),
            grace: Grace::new(&keyed_schema, account),
            has_grace: AtomicBool::new(false),
            keyed_schema,
        })
    }

    /// From now on a doubled key is an error only in the first epoch after it has been so for [`GRACE`](Self::GRACE).
    pub fn grant_grace(&self) {
        self.has_grace.store(true, SeqCst);
    }

    /// When the oldest of the doubled keys that are no errors yet became so.
    pub fn doubled_since(&self) -> Result<Option<Instant>> {
        self.grace.oldest()
    }

    /// What a checkpoint must save, by name.
    pub fn state(&self) -> [(&'static str, Arc<dyn Checkpointable>); 3] {
        [
            ("sink keys", self.live.clone()),
            ("sink surplus", self.surplus.clone()),
            ("sink grace", self.grace.rows.clone()),
        ]
    }

    /// Takes an epoch's netted changes, and gives those of the rows that have their keys.
    pub fn admit(&self, changes: &[ChangeBatch], errors: &mut RowErrors) -> Result<Vec<ChangeBatch>> {
        let keyed: Vec<ChangeBatch> = changes.iter().map(|changes| self.with_keys(changes)).collect::<Result<_>>()?;
        let mut admitted: Vec<Vec<i64>> = keyed.iter().map(|changes| self.retract(changes)).collect::<Result<_>>()?;
        for (changes, admitted) in keyed.iter().zip(&mut admitted) {
            let keys = keys_of(changes);
            for row in (0..changes.len()).filter(|&row| changes.diff(row) > 0 && keys.is_valid(row)) {
                admitted[row] = self.live.change(keys.value(row), true).into();
            }
            let surplus: Vec<i64> = (0..changes.len()).map(|row| changes.diff(row) - admitted[row]).collect();
            if surplus.iter().any(|&count| count != 0) {
                self.set_aside(&changes.recounted(surplus)?, errors)?;
            }
        }
        let mut output = Vec::new();
        for (changes, admitted) in keyed.iter().zip(admitted) {
            let changes = changes.recounted(admitted)?;
            output.extend(self.successors(&changes, errors)?);
            output.push(changes);
        }
        self.grace.take_overdue()?.iter().try_for_each(|rows| raise(rows, errors))?;
        self.live.measure()?;
        let unkeyed: Vec<usize> = (0..self.keyed_schema.fields().len() - 1).collect();
        output.iter().filter(|changes| !changes.is_empty()).map(|changes| changes.project(&unkeyed)).collect()
    }

    fn with_keys(&self, changes: &ChangeBatch) -> Result<ChangeBatch> {
        let lines = self.json.lines(&changes.project(&self.columns)?.rows)?;
        let nulls = self.required.and_then(|column| changes.rows.column(column).logical_nulls());
        let key = |(row, line)| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then_some(line);
        let keys: ArrayRef = Arc::new(StringArray::from_iter(lines.lines().enumerate().map(key)));
        changes.with_column(&self.keyed_schema, keys)
    }

    /// Frees the keys of the rows that go, and gives −1 for each of those. A row that was set aside goes first.
    fn retract(&self, changes: &ChangeBatch) -> Result<Vec<i64>> {
        let mut admitted = vec![0; changes.len()];
        if changes.diffs.is_some() {
            let keys = keys_of(changes);
            for (row, surplus) in self.surplus.counts_of(&changes.rows)?.into_iter().enumerate() {
                if changes.diff(row) + surplus < 0 {
                    self.live.change(keys.value(row), false);
                    admitted[row] = -1;
                }
            }
        }
        Ok(admitted)
    }

    /// For each key that `admitted` has left without a row, one that was set aside.
    fn successors(&self, admitted: &ChangeBatch, errors: &mut RowErrors) -> Result<Vec<ChangeBatch>> {
        let Some(store) = self.surplus.store() else { return Ok(Vec::new()) };
        let keys = keys_of(admitted);
        let mut rows = Vec::new();
        {
            let index = store.index(0).read();
            let found = index.lookup(&store.index(0).keys_of(&admitted.rows)?);
            let mut seen = HashSet::new();
            for (at, matches) in found.iter().enumerate().filter(|(_, matches)| !matches.is_empty()) {
                if seen.insert(keys.value(at)) && self.live.change(keys.value(at), true) {
                    rows.push(index.rows(matches)[0]);
                }
            }
        }
        let gathered = store.gather(&rows, &store.all_columns())?;
        let successors: Vec<ChangeBatch> = gathered.into_iter().map(|rows| ChangeBatch::inserts(rows.rows)).collect();
        for successors in &successors {
            self.set_aside(&successors.negated(), errors)?;
        }
        Ok(successors)
    }

    fn set_aside(&self, changes: &ChangeBatch, errors: &mut RowErrors) -> Result<()> {
        self.surplus.add(changes)?;
        match self.has_grace.load(SeqCst) {
            true => raise(&self.grace.absorb(changes)?, errors),
            false => raise(changes, errors),
        }
    }
}

fn raise(keyed: &ChangeBatch, errors: &mut RowErrors) -> Result<()> {
    let failure = |(row, key)| Failure { row, expression: 0, error: refusal(key) };
    let failures: Vec<Failure> = keys_of(keyed).iter().enumerate().map(failure).collect();
    errors.raise(keyed, &failures, |_| "key".into())
}

fn keys_of(keyed: &ChangeBatch) -> &StringArray {
    keyed.rows.column(keyed.rows.num_columns() - 1).as_string()
}

fn refusal(key: Option<&str>) -> Error {
    match key {
        Some(key) => Error::new(format!("the result has more than one row with the key {}", shorten(key, 100)))
            .help("choose columns that tell its rows apart, or use format = 'debezium-json' with no key")
            .of(SqlState::DuplicateKey),
        None => Error::new("a row's key is NULL, and a message with no key cannot be updated or deleted")
            .help("leave such rows out, or use key_format = 'json'")
            .of(SqlState::NullRefused),
    }
}
