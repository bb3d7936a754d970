use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Int64Type};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::common::memory::Memory;
use crate::repr::types::{batch_of, schema_of};
use crate::state::frames_of;

/// Rows of an id and a group, each with its count.
type Model = BTreeMap<(i64, i64), i64>;

fn store(identity: Identity) -> Arc<VersionedStore> {
    let schema = schema_of([("id", DataType::Int64), ("group", DataType::Int64)]);
    VersionedStore::new(schema, identity, &Memory::new(usize::MAX, "".into()).open_account()).unwrap()
}

fn batch(store: &VersionedStore, changes: &Model) -> ChangeBatch {
    let column =
        |of: fn(&(i64, i64)) -> i64| Arc::new(Int64Array::from_iter_values(changes.keys().map(of))) as ArrayRef;
    let rows = batch_of(store.head().schema(), vec![column(|row| row.0), column(|row| row.1)], changes.len()).unwrap();
    ChangeBatch::with_diffs(rows, changes.values().copied().collect())
}

fn model_of(batches: impl IntoIterator<Item = ChangeBatch>) -> Model {
    let mut model = Model::new();
    for changes in batches {
        let [ids, groups] = [0, 1].map(|column| changes.rows.column(column).as_primitive::<Int64Type>());
        for row in 0..changes.len() {
            *model.entry((ids.value(row), groups.value(row))).or_default() += changes.diff(row);
        }
    }
    model
}

/// Changes that keep ids unique if they must be, and the rows that they leave.
fn changes_to(model: &Model, is_keyed: bool, dice: &mut SmallRng) -> (Model, Model) {
    let mut next = model.clone();
    for _ in 0..dice.random_range(0..60) {
        let row = (dice.random_range(0..80), dice.random_range(0..5));
        if is_keyed || dice.random_bool(0.5) {
            next.retain(|other, _| other.0 != row.0);
        }
        if dice.random_bool(0.7) {
            *next.entry(row).or_default() += 1;
        }
    }
    let count = |model: &Model, row| model.get(row).copied().unwrap_or(0);
    let changes = model.keys().chain(next.keys()).map(|row| (*row, count(&next, row) - count(model, row)));
    (changes.filter(|(_, diff)| *diff != 0).collect(), next)
}

fn check(version: &Version, model: &Model, by_group: &IndexSpec) {
    assert_eq!(model_of(version.scan(&[0, 1]).map(Result::unwrap)), *model);
    assert_eq!(model_of(version.snapshot(&[0, 1]).unwrap().map(Result::unwrap)), *model);
    let rows = version.lookup(by_group, &[Arc::new(Int64Array::from(vec![Some(3), None, Some(3), Some(0)]))]).unwrap();
    let expected: Model = model.clone().into_iter().filter(|((_, group), _)| [0, 3].contains(group)).collect();
    assert_eq!(model_of(version.gather(&rows, &[0, 1]).unwrap()), expected);
}

fn identities() -> [fn() -> Identity; 3] {
    [|| Identity::PrimaryKey(vec![0]), || Identity::Values(Vec::new()), || Identity::Values(vec![0])]
}

#[test]
fn a_version_keeps_its_rows_through_writes_undoing_and_compaction() {
    for (seed, identity) in identities().into_iter().enumerate() {
        let dice = &mut SmallRng::seed_from_u64(seed as u64);
        let store = store(identity());
        let lease = store.keep_index(IndexSpec { parts: vec![(1, Matching::Equal)] });
        let mut model = Model::new();
        let mut held = Vec::new();
        let mut saved = Vec::new();
        let mut compactions = 0;
        for _ in 0..300 {
            let (changes, next) = changes_to(&model, seed == 0, dice);
            let write = store.write(&[batch(&store, &changes)]).unwrap();
            if dice.random_bool(0.85) {
                write.finish();
                model = next;
            } else {
                drop(write);
            }
            if store.wants_compaction() {
                store.compact().unwrap();
                compactions += 1;
            }
            held.retain(|_| dice.random_bool(0.7));
            held.push((store.head(), model.clone()));
            for (version, model) in &held {
                check(version, model, lease.spec());
            }
            if dice.random_bool(0.2) {
                let is_whole = store.unsaved(&store.head()).is_none();
                saved.retain(|_| !is_whole);
                saved.extend(store.capture(&store.head(), is_whole).map(Result::unwrap));
                let restored = self::store(identity());
                restored.restore(frames_of(saved.clone())).unwrap();
                check(&restored.head(), &model, lease.spec());
            }
        }
        assert!(compactions > 2);
    }
}

#[test]
fn readers_and_compaction_go_on_beside_a_writer() {
    let store = store(Identity::PrimaryKey(vec![0]));
    let lease = store.keep_index(IndexSpec { parts: vec![(1, Matching::Equal)] });
    let latest = Mutex::new((store.head(), Model::new()));
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                store.compact().unwrap();
                let (version, model) = latest.lock().clone();
                check(&version, &model, lease.spec());
            }
        });
        let dice = &mut SmallRng::seed_from_u64(7);
        for _ in 0..500 {
            let (changes, next) = changes_to(&latest.lock().1, true, dice);
            let version = store.write(&[batch(&store, &changes)]).unwrap().finish().new;
            *latest.lock() = (version, next);
        }
        is_done.store(true, SeqCst);
    });
    check(&store.head(), &latest.lock().1, lease.spec());
}

#[test]
fn an_index_is_shared_and_goes_with_its_last_lease() {
    let store = store(Identity::Values(vec![0]));
    let on = |column| IndexSpec { parts: vec![(column, Matching::Equal)] };
    assert_eq!(store.keep_index(on(0)).spec().parts, [(0, Matching::NotDistinct)]);
    let [first, second] = [on(1), on(1)].map(|spec| store.keep_index(spec));
    assert_eq!(store.indexes().len(), 1);
    first.build().unwrap();
    drop(first);
    assert_eq!(store.indexes().len(), 2);
    drop(second);
    assert_eq!(store.head().generation().indexes().len(), 1);
}
