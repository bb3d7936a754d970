//! `Session::insert_batch`, which takes Arrow batches.

use std::sync::Arc;

use plait::arrow::array::{
    ArrayRef, DictionaryArray, Float64Array, Int32Array, RecordBatch, RunArray, StringViewArray, UInt16Array,
};
use plait::arrow::datatypes::{Int8Type, Int32Type};

use crate::support::Database;

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

fn ids(ids: impl IntoIterator<Item = u16>) -> (&'static str, ArrayRef) {
    ("id", Arc::new(UInt16Array::from_iter_values(ids)))
}

#[test]
fn columns_are_matched_by_name_and_cast() {
    let mut db = Database::new();
    db.run("CREATE TABLE t (id BIGINT, \"Name\" VARCHAR, kind VARCHAR, missing DATE)");
    let names = Arc::new(StringViewArray::from(vec![Some("a"), None, Some("c")]));
    let kinds = Arc::new(DictionaryArray::<Int8Type>::from_iter(["x", "y", "x"]));
    db.session.insert_batch("t", &batch([("kind", kinds), ("Name", names), ids(1..4)]).slice(1, 2)).unwrap();
    assert_eq!(db.sorted("FROM t"), ["2|NULL|y|NULL", "3|c|x|NULL"]);
}

#[test]
fn a_transaction_takes_large_batches_for_several_streams() {
    let mut db = Database::new();
    db.run(
        "CREATE STREAM a (id INT); CREATE STREAM b (id INT);
         CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM a JOIN b USING (id); BEGIN",
    );
    db.session.insert_batch("a", &batch([ids(0..30_000)])).unwrap();
    db.session.insert_batch("b", &batch([ids(10_000..50_000)])).unwrap();
    db.session.insert_batch("b", &batch([ids([])])).unwrap();
    db.run("COMMIT");
    assert_eq!(db.number("FROM v"), 20_000);
}

#[test]
fn wide_rows_arrive_whole() {
    let mut db = Database::new();
    db.run(
        "CREATE STREAM s (id INT, body VARCHAR);
         CREATE MATERIALIZED VIEW v AS SELECT count(*), sum(id), sum(length(body)) FROM s",
    );
    let bodies = Arc::new(StringViewArray::from_iter_values((0..10).map(|id| "x".repeat(id * 500_000))));
    db.session.insert_batch("s", &batch([ids(0..10), ("body", bodies)])).unwrap();
    assert_eq!(db.sorted("FROM v"), ["10|45|22500000"]);
}

#[test]
fn a_refused_batch_adds_nothing() {
    let mut db = Database::new();
    db.run("CREATE TABLE t (id INT PRIMARY KEY, n INT); CREATE VIEW v AS FROM t");
    let half = || Arc::new(Float64Array::from(vec![1.5]));
    for (name, rows, expected) in [
        ("t", batch([ids((0..20_000).chain([7]))]), "duplicate primary key"),
        ("t", batch([ids([1]), ("n", half())]), "1.5 is not a whole number"),
        (
            "t",
            batch([ids([1]), ("n", Arc::new(DictionaryArray::<Int8Type>::new(vec![0].into(), half())))]),
            "1.5 is not",
        ),
        (
            "t",
            batch([ids([1]), ("n", Arc::new(RunArray::<Int32Type>::try_new(&vec![1].into(), &*half()).unwrap()))]),
            "1.5 is not",
        ),
        ("t", batch([("n", ids([1]).1)]), "cannot be NULL"),
        ("t", batch([ids([1]), ids([2])]), "named twice"),
        ("t", batch([ids([1]), ("other", half())]), "`other`"),
        ("v", batch([ids([1])]), "cannot change `v`"),
        ("nowhere", batch([ids([1])]), "`nowhere`"),
    ] {
        let error = db.session.insert_batch(name, &rows).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    assert_eq!(db.number("SELECT count(*) FROM t"), 0);
}

#[test]
fn columns_that_a_batch_lacks_get_their_defaults() {
    let mut db = Database::new();
    db.run("CREATE TABLE t (id INT, n INT DEFAULT 7, token UUID DEFAULT gen_random_uuid(), twice AS 2 * id)");
    let ids: ArrayRef = Arc::new(Int32Array::from(vec![1, 2, 3]));
    db.session.insert_batch("t", &RecordBatch::try_from_iter([("id", ids)]).unwrap()).unwrap();
    assert_eq!(db.rows("SELECT sum(n), count(DISTINCT token), sum(twice) FROM t"), ["21|3|12"]);
}
