//! The rows of a table or a view that one statement reads: a version's, or those of it that an index finds, with what the
//! session's transaction has done to them.

use arrow::array::ArrayRef;
use arrow::compute::filter;

use super::Session;
use super::uncommitted::Uncommitted;
use crate::catalog::Relation;
use crate::common::error::{Explained, Result};
use crate::common::memory::{Account, Held};
use crate::common::work::check_cancelled;
use crate::connector::{Next, Piece, Source};
use crate::coordinator::registry::Entry;
use crate::dataflow::{Collection, Input};
use crate::plan::{self, IndexSpec, Matching, Sought, can_look_up, lookup_keys};
use crate::repr::change::ChangeBatch;
use crate::state::{KeyEncoder, KeyTable, NETTING_BYTES, Version, net_batches};

/// Several lists, as in `a IN (...) AND b IN (...)`, are combined into at most as many keys as there are rows, within
/// these bounds. Otherwise a scan is cheaper.
const COMBINED_KEYS: std::ops::RangeInclusive<usize> = 1 << 12..=1 << 20;
/// So many rows, of about so many bytes, are gathered in one go.
pub(super) const FEW_ROWS: usize = 1024;
const FEW_BYTES: usize = 4 << 20;

type Batches = Box<dyn Iterator<Item = Result<ChangeBatch>> + Send>;

/// What a plan's source wants of a table or a view.
pub(super) struct Request<'a> {
    pub entry: &'a Entry,
    pub columns: &'a [usize],
    pub sought: &'a [Sought],
}

/// It holds no [`Version`], since a client's cursor could keep that, and with it dead rows, for any time.
pub(super) struct VisibleRows {
    stored: Batches,
    /// How many rows `stored` has, about how many bytes, and how many rows it has given.
    count: usize,
    bytes: usize,
    given: usize,
    retracted: Option<Retracted>,
    added: std::vec::IntoIter<ChangeBatch>,
    _held: Option<Held>,
}

/// The stored rows that the transaction has deleted, with how many copies of each have yet to be left out.
struct Retracted {
    encoder: KeyEncoder,
    numbers: KeyTable,
    counts: Vec<i64>,
}

/// The index that a lookup would use now. A key finds one row, and of other indexes the widest finds the fewest.
fn choose_index(relation: &Relation, collection: &Collection, sought: &[Sought]) -> Option<IndexSpec> {
    if sought.is_empty() {
        return None;
    }
    let usable = collection.indexes().into_iter().filter(|index| can_look_up(sought, &index.columns()));
    usable.max_by_key(|index| (is_key(relation, index), index.parts.len()))
}

fn is_key(relation: &Relation, index: &IndexSpec) -> bool {
    let columns = index.columns();
    relation.primary_key == columns || relation.derived_key.as_ref() == Some(&columns)
}

/// By the size of its mean row.
fn bytes_of(version: &Version, rows: usize) -> usize {
    (version.bytes() / version.rows().max(1)).saturating_mul(rows)
}

pub(super) fn are_few(version: &Version, rows: usize) -> bool {
    rows <= FEW_ROWS && bytes_of(version, rows) <= FEW_BYTES
}

impl Request<'_> {
    /// There is none if it takes a scan.
    pub(super) fn lookup(&self, version: &Version) -> Option<(IndexSpec, Vec<ArrayRef>)> {
        let index = choose_index(&self.entry.relation, self.entry.collection.as_ref()?, self.sought)?;
        let most = version.rows().clamp(*COMBINED_KEYS.start(), *COMBINED_KEYS.end());
        let keys = lookup_keys(self.sought, &index.columns(), version.schema(), most)?;
        Some((index, keys))
    }

    fn projected(&self, changes: &[ChangeBatch]) -> Result<Vec<ChangeBatch>> {
        changes.iter().map(|changes| changes.project(self.columns)).collect()
    }
}

impl Session {
    /// The index that would now find the rows which a source seeks.
    pub(super) fn index_for(&self, source: &plan::Source) -> Option<IndexSpec> {
        let (relation, _) = source.read().filter(|_| !source.sought().is_empty())?;
        choose_index(relation, &*self.entry_of(relation).ok()?.collection?, source.sought())
    }

    /// Gives what `read` makes of the open transaction's changes to a table, if it has any.
    pub(super) fn read_changes<T>(
        &self,
        entry: &Entry,
        read: impl FnOnce(&mut Uncommitted) -> Result<T>,
    ) -> Result<Option<T>> {
        match (&self.transaction, &entry.collection) {
            (Some(open), Some(collection)) => open.read_changes(collection, read),
            _ => Ok(None),
        }
    }

    pub(super) fn visible_rows(&self, request: &Request, version: &Version, account: &Account) -> Result<VisibleRows> {
        self.rows_found_by(request.lookup(version), request, version, account)
    }

    /// The whole rows of a table that have these primary keys, as its transaction sees them.
    pub(super) fn rows_with_keys(&self, entry: &Entry, keys: Vec<ArrayRef>) -> Result<Vec<ChangeBatch>> {
        let dropped = || crate::common::error::Error::dropped(&entry.relation.name);
        let version = self.read(std::slice::from_ref(entry))?.pop().flatten().ok_or_else(dropped)?;
        let index = entry.collection.iter().flat_map(|own| own.indexes()).find(|index| is_key(&entry.relation, index));
        let request = Request { entry, columns: &entry.relation.stored_columns(), sought: &[] };
        let account = self.open_account(crate::common::memory::Purpose::Statement);
        let mut rows = self.rows_found_by(Some((index.ok_or_else(dropped)?, keys)), &request, &version, &account)?;
        std::iter::from_fn(|| rows.next_batch().transpose()).collect()
    }

    fn rows_found_by(
        &self,
        mut lookup: Option<(IndexSpec, Vec<ArrayRef>)>,
        request: &Request,
        version: &Version,
        account: &Account,
    ) -> Result<VisibleRows> {
        let changes = match &mut lookup {
            Some((index, keys)) if index.columns() == request.entry.relation.primary_key => {
                match self.read_changes(request.entry, |own| own.rows_with_keys(keys))? {
                    Some((is_unchanged, rows)) => {
                        *keys =
                            keys.iter().map(|part| filter(part, &is_unchanged).explained()).collect::<Result<_>>()?;
                        Some(rows)
                    }
                    None => None,
                }
            }
            _ => self.read_changes(request.entry, |own| Ok(own.changes().to_vec()))?,
        };
        let rows = match lookup {
            Some((index, keys)) => version.lookup(&index, &keys)?,
            None => version.oldest(usize::MAX),
        };
        let count = rows.len();
        let held = account.hold_in_flight(0);
        let stored: Batches = match are_few(version, count) {
            true => {
                let batches = version.gather(&rows, request.columns)?;
                held.resize(batches.iter().map(ChangeBatch::bytes).sum());
                Box::new(batches.into_iter().map(Ok))
            }
            false => Box::new(version.snapshot_of(rows, request.columns)?.counted_against(account)),
        };
        let changes = request.projected(&changes.unwrap_or_default())?;
        VisibleRows::of(stored, count, bytes_of(version, count)).with_changes(changes, held)
    }
}

impl VisibleRows {
    fn of(stored: Batches, count: usize, bytes: usize) -> Self {
        Self { stored, count, bytes, given: 0, retracted: None, added: Vec::new().into_iter(), _held: None }
    }

    pub(super) fn fixed(rows: ChangeBatch) -> Self {
        let count = rows.len();
        let bytes = rows.bytes();
        Self::of(Box::new(std::iter::once(Ok(rows))), count, bytes)
    }

    /// A filter is still to come, so the changes may be to rows that were not looked up.
    fn with_changes(mut self, mut changes: Vec<ChangeBatch>, held: Held) -> Result<Self> {
        if changes.iter().any(|changes| changes.diffs.is_some()) {
            let working_space = held.account().hold(0);
            working_space.add(NETTING_BYTES * changes.iter().map(ChangeBatch::len).sum::<usize>())?;
            let netted = net_batches(&changes)?;
            self.retracted = Retracted::among(&netted)?;
            let insertions =
                |own: &ChangeBatch| own.recounted(own.all_diffs().iter().map(|&diff| diff.max(0)).collect());
            changes = netted.iter().map(insertions).collect::<Result<_>>()?;
        }
        let retracted = self.retracted.as_ref().map_or(0, |own| own.numbers.bytes() + size_of_val(&own.counts[..]));
        held.resize(held.bytes() + retracted + changes.iter().map(ChangeBatch::bytes).sum::<usize>());
        Ok(Self { added: changes.into_iter(), _held: Some(held), ..self })
    }

    /// Only insertions come.
    pub(super) fn next_batch(&mut self) -> Result<Option<ChangeBatch>> {
        let Some(stored) = self.stored.next().transpose()? else { return Ok(self.added.next()) };
        self.given += stored.len();
        match &mut self.retracted {
            Some(retracted) => retracted.leave_out(&stored).map(Some),
            None => Ok(Some(stored)),
        }
    }

    /// For a dataflow. Unless they are many, the rows are copied now, so that they are one epoch.
    pub(super) fn into_input(mut self, account: &Account) -> Result<Input> {
        if self.bytes > account.memory().share(1) {
            return Ok(Input::Reader { source: Box::new(self), is_table: false });
        }
        let held = account.hold(0);
        let mut batches = Vec::new();
        while let Some(changes) = self.next_batch()? {
            check_cancelled()?;
            held.add(changes.bytes())?;
            batches.push(changes);
        }
        batches.retain(|changes| !changes.is_empty());
        Ok(Input::Fixed(batches))
    }
}

impl Source for VisibleRows {
    fn next(&mut self) -> Result<Next> {
        let Some(changes) = self.next_batch()? else { return Ok(Next::End) };
        Ok(Next::Piece(Piece { rows: changes.len(), bytes: changes.bytes(), decode: Box::new(|| Ok(changes)) }))
    }

    fn progress(&self) -> f64 {
        let all = self.count + self.added.len();
        if self.given == all { 1.0 } else { self.given as f64 / all as f64 }
    }
}

impl Retracted {
    fn among(netted: &[ChangeBatch]) -> Result<Option<Self>> {
        let Some(first) = netted.first() else { return Ok(None) };
        let types = first.rows.columns().iter().map(|column| (column.data_type(), Matching::Identical));
        let mut retracted = Self { encoder: KeyEncoder::new(types)?, numbers: KeyTable::default(), counts: Vec::new() };
        for changes in netted {
            check_cancelled()?;
            let gone = changes.recounted(changes.all_diffs().iter().map(|&diff| (-diff).max(0)).collect())?;
            // They are net, so each is new and gets the next number.
            retracted.numbers.number(&retracted.encoder.encode(gone.rows.columns(), gone.len())?);
            retracted.counts.extend(gone.all_diffs());
        }
        Ok(Some(retracted).filter(|retracted| !retracted.counts.is_empty()))
    }

    fn leave_out(&mut self, stored: &ChangeBatch) -> Result<ChangeBatch> {
        let keys = self.encoder.encode(stored.rows.columns(), stored.len())?;
        let mut diffs = stored.all_diffs();
        for (row, diff) in diffs.iter_mut().enumerate() {
            if let Some(number) = self.numbers.get(&keys, row).checked_sub(1) {
                let left = &mut self.counts[number as usize];
                let taken = (*diff).min(*left);
                *left -= taken;
                *diff -= taken;
            }
        }
        stored.recounted(diffs)
    }
}
