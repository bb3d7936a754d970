//! Streams with a `transaction_topic`, on topics that a model of Debezium fills at an uneven pace.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

use super::cluster::Topic;
use super::registry::{Registry, framed};
use crate::support::avro::{bytes, long, record};
use crate::support::{Database, eventually, lines_of};

const TABLES: [&str; 2] = ["orders", "items"];
const PARTITIONS: usize = 3;
/// The transaction topic is the last of the lanes, after each table's partitions.
const LOG: usize = TABLES.len() * PARTITIONS;

/// Each table is of `id` and `n`. One that is `None` empties it, and no `n` deletes the row.
type Change = (usize, Option<(usize, Option<i64>)>);
type Tables = [BTreeMap<usize, i64>; 2];

#[derive(Clone)]
struct Message {
    key: Option<String>,
    value: Option<String>,
    millis: i64,
}

/// A database, and what its connector has yet to deliver to each partition.
struct Shop {
    topics: [Topic; 3],
    tables: Tables,
    /// What the two tables have held after each commit.
    states: Vec<Vec<String>>,
    lsn: u64,
    started: i64,
    unsent: Vec<VecDeque<Message>>,
    /// Each with the LSN of its first change. Its number is its place here.
    transactions: Vec<(u64, Vec<Change>)>,
    padding: String,
}

impl Shop {
    fn new() -> Self {
        let log = Topic::new(1);
        let [orders, items] = TABLES.map(|table| log.sibling(&format!(".public.{table}"), PARTITIONS as i32));
        Self {
            topics: [orders, items, log],
            tables: Tables::default(),
            states: vec![Vec::new()],
            lsn: 100,
            started: chrono::Utc::now().timestamp_millis(),
            unsent: vec![VecDeque::new(); LOG + 1],
            transactions: Vec::new(),
            padding: String::new(),
        }
    }

    fn define(&self, kind: &str, table: usize) -> String {
        let (name, topic, log) = (TABLES[table], self.topics[table].options(), &self.topics[2].name);
        format!(
            "CREATE {kind} {name} (id INT PRIMARY KEY, n BIGINT)
             WITH ({topic}, format = 'debezium-json', transaction_topic = '{log}')"
        )
    }

    /// `whole` reads the streams, and `parts` a view of each.
    fn open(&self, db: &mut Database) {
        let both = |one: &str, other: &str| format!("SELECT 0 AS t, * FROM {one} UNION ALL SELECT 1, * FROM {other}");
        db.run(&format!(
            "SET checkpoint_interval = '50ms'; {}; {};
             CREATE MATERIALIZED VIEW o AS FROM orders; CREATE MATERIALIZED VIEW i AS FROM items;
             CREATE MATERIALIZED VIEW whole AS {}; CREATE MATERIALIZED VIEW parts AS {}",
            self.define("STREAM", 0),
            self.define("TABLE", 1),
            both("orders", "items"),
            both("o", "i"),
        ));
    }

    fn post(&mut self, lane: usize, key: Option<Value>, value: Option<Value>) {
        let [key, value] = [key, value].map(|part| part.map(|part| part.to_string()));
        self.unsent[lane].push_back(Message { key, value, millis: self.started + self.lsn as i64 });
    }

    fn post_change(&mut self, (table, row): Change, source: Value, transaction: Value) {
        let (operation, after) = match row {
            None => ("t", Value::Null),
            Some((_, None)) => ("d", Value::Null),
            Some((id, Some(n))) => {
                (if transaction.is_null() { "r" } else { "u" }, json!({"id": id, "n": n, "padding": self.padding}))
            }
        };
        let key = row.map(|(id, _)| json!({"id": id}));
        let mut event =
            json!({"before": null, "after": after, "source": source, "op": operation, "transaction": transaction});
        event["source"]["schema"] = "public".into();
        event["source"]["table"] = TABLES[table].into();
        let lane = table * PARTITIONS + row.map_or(0, |(id, _)| id % PARTITIONS);
        if operation == "d" {
            event["before"] = json!(key);
        }
        self.post(lane, key.clone(), Some(event));
        if operation == "d" {
            self.post(lane, key, None);
        }
    }

    fn apply(&mut self, changes: &[Change]) {
        for &(table, row) in changes {
            match row {
                None => self.tables[table].clear(),
                Some((id, None)) => drop(self.tables[table].remove(&id)),
                Some((id, Some(n))) => drop(self.tables[table].insert(id, n)),
            }
        }
        let rows = self
            .tables
            .iter()
            .enumerate()
            .flat_map(|(t, rows)| rows.iter().map(move |(id, n)| format!("{t}|{id}|{n}")));
        self.states.push(rows.collect());
        self.states.last_mut().unwrap().sort();
    }

    fn snapshot(&mut self, rows: usize) {
        let changes: Vec<Change> =
            (0..2).flat_map(|table| (0..rows).map(move |id| (table, Some((id, Some(0)))))).collect();
        for (at, &change) in changes.iter().enumerate() {
            let ends = [(at + 1 == changes.len(), "last"), (at + 1 == rows, "last_in_data_collection")];
            let marker = ends.into_iter().find(|(is_met, _)| *is_met).map_or("true", |(_, marker)| marker);
            self.post_change(change, json!({"snapshot": marker, "lsn": self.lsn, "ts_ms": self.started}), Value::Null);
        }
        self.apply(&changes);
    }

    fn commit(&mut self, changes: Vec<Change>) {
        self.apply(&changes);
        let first = self.lsn + 1;
        self.lsn = first + changes.len() as u64;
        self.transactions.push((first, changes));
        self.stream(self.transactions.len() - 1, 0);
    }

    /// As the PostgreSQL connector does after a restart, it leaves the `skipped` events out, and does not count them.
    fn stream(&mut self, number: usize, skipped: usize) {
        let (first, changes) = self.transactions[number].clone();
        let (id, millis) = (|lsn: u64| format!("{}:{lsn}", 700 + number), self.started + first as i64);
        self.post(
            LOG,
            None,
            Some(json!({"status": "BEGIN", "id": id(first), "data_collections": null, "ts_ms": millis})),
        );
        let mut counts = [0; 2];
        for (lsn, &change) in (first..).zip(&changes).skip(skipped) {
            counts[change.0] += 1;
            let transaction = json!({"id": id(lsn), "data_collection_order": counts[change.0]});
            self.post_change(change, json!({"snapshot": "false", "lsn": lsn, "ts_ms": millis}), transaction);
        }
        let counted = TABLES.iter().zip(counts).filter(|(_, count)| *count > 0);
        let counts: Vec<Value> = counted
            .map(|(table, count)| json!({"data_collection": format!("public.{table}"), "event_count": count}))
            .collect();
        let end = json!({"status": "END", "id": id(first + changes.len() as u64), "data_collections": counts, "ts_ms": millis});
        self.post(LOG, None, Some(end));
    }

    fn commit_at_random(&mut self, dice: &mut SmallRng) {
        let n = self.transactions.len() as i64 * 100;
        let change = |at: i64| {
            let row = (dice.random_range(0..9), dice.random_bool(0.8).then_some(n + at));
            (dice.random_range(0..2), dice.random_bool(0.97).then_some(row))
        };
        let changes = (0..n / 100 % 7).map(change).collect();
        self.commit(changes);
    }

    fn deliver(&mut self, lane: usize, most: usize) {
        let (topic, partition) = (&self.topics[lane / PARTITIONS], (lane % PARTITIONS) as i32);
        let count = most.min(self.unsent[lane].len());
        for Message { key, value, millis } in self.unsent[lane].drain(..count) {
            let [key, payload] = [&key, &value].map(|part| part.as_deref().map(str::as_bytes));
            let record = BaseRecord { key, payload, timestamp: Some(millis), ..topic.record(partition) };
            topic.producer.send(record).map_err(|(error, _)| error).unwrap();
        }
        if count > 0 {
            topic.flush();
        }
    }

    fn deliver_all_but(&mut self, held: &[usize]) {
        (0..=LOG).filter(|lane| !held.contains(lane)).for_each(|lane| self.deliver(lane, usize::MAX));
    }

    /// Which of the database's states these rows are, no earlier than the `least`.
    #[track_caller]
    fn state_of(&self, mut rows: Vec<String>, least: usize) -> usize {
        rows.sort();
        let found = self.states[least..].iter().position(|state| *state == rows);
        least + found.unwrap_or_else(|| panic!("no commit from {least} on has left {rows:?}"))
    }

    /// Once it has caught up, it must show the state from so many commits ago.
    #[track_caller]
    fn assert_behind_by(&self, commits: usize, db: &mut Database) {
        db.run("WAIT");
        for sql in READS {
            assert_eq!(db.sorted(sql), self.states[self.states.len() - 1 - commits], "{sql}");
        }
    }
}

const READS: [&str; 3] = ["FROM whole", "FROM parts", "SELECT 0, * FROM o UNION ALL SELECT 1, * FROM i"];

fn set(table: usize, id: usize, n: i64) -> Change {
    (table, Some((id, Some(n))))
}

#[test]
fn every_read_and_every_message_is_of_a_state_that_the_database_had() {
    let seeds = std::env::var("PLAIT_TEST_SEEDS").map_or(2, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let dice = &mut SmallRng::seed_from_u64(seed);
        let (mut shop, mut db) = (Shop::new(), Database::durable(2));
        let out = shop.topics[2].sibling("-out", 1);
        shop.snapshot(6);
        (0..seed % 2 * 20).for_each(|_| shop.commit_at_random(dice));
        shop.deliver_all_but(&[]);
        shop.open(&mut db);
        db.run(&format!(
            "CREATE SINK out WITH ({}, key = 'k', guarantee = 'at_least_once') AS
             SELECT 1 AS k, coalesce(string_agg(concat_ws('|', t, id, n), ' ' ORDER BY t, id), '') AS state FROM parts",
            out.options()
        ));
        let mut seen = 0;
        for round in 1..=30 {
            (0..dice.random_range(0..4)).for_each(|_| shop.commit_at_random(dice));
            (0..=LOG).for_each(|lane| shop.deliver(lane, dice.random_range(0..if lane == LOG { 9 } else { 4 })));
            if round % 10 == 0 {
                db.maybe_restart(dice, 1.0);
                seen = 0;
            }
            for sql in READS {
                seen = shop.state_of(db.rows(sql), seen);
            }
        }
        shop.deliver_all_but(&[]);
        shop.assert_behind_by(0, &mut db);
        let states = out.messages().into_iter().map(|message| {
            let value: Value = serde_json::from_str(message.split_once(" => ").unwrap().1).unwrap();
            value["state"].as_str().unwrap().split_whitespace().map(str::to_owned).collect::<Vec<_>>()
        });
        let written: Vec<usize> = states.map(|rows| shop.state_of(rows, 0)).collect();
        assert_eq!(written.last().map(|&last| &shop.states[last]), shop.states.last(), "seed {seed}");
    }
}

#[test]
fn a_transaction_waits_for_its_end_and_for_each_partition() {
    let (mut shop, mut db) = (Shop::new(), Database::durable(2));
    shop.open(&mut db);
    shop.assert_behind_by(0, &mut db);
    shop.commit(vec![set(0, 0, 1), set(1, 1, 1)]);
    shop.deliver_all_but(&[PARTITIONS + 1]);
    shop.assert_behind_by(1, &mut db);
    shop.deliver_all_but(&[]);
    shop.assert_behind_by(0, &mut db);

    shop.commit(vec![set(0, 0, 2), set(0, 1, 2), set(1, 2, 2)]);
    shop.commit(vec![set(1, 0, 3)]);
    shop.deliver_all_but(&[LOG, 1]);
    shop.assert_behind_by(2, &mut db);
    shop.deliver_all_but(&[1]);
    shop.assert_behind_by(2, &mut db);
    eventually("it said why", || db.rows("SHOW QUERIES").concat().contains("lacks events in topic"));
    db.restart(1);
    shop.assert_behind_by(2, &mut db);
    shop.deliver_all_but(&[]);
    shop.assert_behind_by(0, &mut db);
}

#[test]
fn a_snapshot_shows_once_it_has_ended() {
    let (mut shop, mut db) = (Shop::new(), Database::durable(2));
    shop.open(&mut db);
    shop.assert_behind_by(0, &mut db);
    shop.snapshot(7);
    for held in [&[3, 4, 5][..], &[3]] {
        shop.deliver_all_but(held);
        shop.assert_behind_by(1, &mut db);
    }
    db.restart(1);
    shop.deliver_all_but(&[]);
    shop.assert_behind_by(0, &mut db);
}

#[test]
fn a_connectors_restart_repeats_nothing_and_loses_nothing() {
    let (mut shop, mut db) = (Shop::new(), Database::new());
    let changes = |n| vec![set(0, 0, n), (0, Some((1, None))), set(0, 1, n), set(1, 0, n), set(1, 1, n), set(0, 2, n)];
    shop.open(&mut db);
    (1..=3).for_each(|n| shop.commit(changes(n)));
    shop.deliver_all_but(&[]);
    shop.assert_behind_by(0, &mut db);
    (0..2).for_each(|number| shop.stream(number, 0));
    shop.deliver_all_but(&[]);
    shop.assert_behind_by(0, &mut db);

    // It dies with some events undelivered: once after the END had arrived, and once before.
    for (n, is_end_lost) in [(4, false), (5, true)] {
        shop.commit(changes(n));
        shop.deliver(LOG, if is_end_lost { 1 } else { 2 });
        shop.deliver_all_but(&[LOG, 2, PARTITIONS + 1]);
        shop.unsent.iter_mut().for_each(VecDeque::clear);
        shop.assert_behind_by(1, &mut db);
        shop.stream(shop.transactions.len() - 1, 3);
        shop.deliver_all_but(&[]);
        shop.assert_behind_by(0, &mut db);
    }
    let mut late = Database::new();
    shop.open(&mut late);
    shop.assert_behind_by(0, &mut late);
}

#[test]
fn a_transaction_too_large_to_stage_is_still_one_epoch() {
    let (mut shop, mut db) = (Shop::new(), Database::with_memory_limit(64));
    shop.open(&mut db);
    shop.commit(vec![set(0, 0, 0)]);
    shop.deliver_all_but(&[]);
    shop.assert_behind_by(0, &mut db);
    shop.padding = "x".repeat(2000);
    shop.commit((0..3000).flat_map(|id| [set(0, id, 1), set(1, id, 1)]).collect());
    let (mut session, is_done) = (db.engine.session(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                let counts = session.query("SELECT count(*) FROM parts").unwrap().next().unwrap().unwrap();
                assert!(["1", "6000"].contains(&&*lines_of(&counts)[0]), "{counts:?}");
            }
        });
        (0..10).for_each(|_| (0..=LOG).for_each(|lane| shop.deliver(lane, 100)));
        let waited = db.try_rows("WAIT");
        is_done.store(true, Relaxed);
        waited.unwrap();
    });
    shop.assert_behind_by(0, &mut db);
}

#[test]
fn a_stream_that_comes_later_meets_the_others_and_one_that_goes_holds_up_none() {
    let dice = &mut SmallRng::seed_from_u64(1);
    let (mut shop, mut db) = (Shop::new(), Database::new());
    db.run(&format!("{}; CREATE MATERIALIZED VIEW o AS FROM orders", shop.define("STREAM", 0)));
    (0..30).for_each(|_| shop.commit_at_random(dice));
    shop.deliver_all_but(&[]);
    db.run(&format!("WAIT; {}; CREATE MATERIALIZED VIEW i AS FROM items", shop.define("STREAM", 1)));
    assert_eq!(Some(&db.sorted(READS[2])), shop.states.last());
    db.run("DROP STREAM items CASCADE");
    shop.commit(vec![set(0, 0, -1), set(1, 0, -1)]);
    shop.deliver_all_but(&[PARTITIONS]);
    db.run("WAIT");
    assert_eq!(db.number("SELECT n FROM o WHERE id = 0"), -1);
}

#[test]
fn avro_events_and_boundaries_are_read() {
    let (log, registry, mut db) = (Topic::new(1), Registry::start(), Database::new());
    let topic = log.sibling(".public.t", 2);
    let block = record("Block", &[("id", json!("string")), ("data_collection_order", json!("long"))]);
    let source = record("Source", &[("schema", json!("string")), ("table", json!("string"))]);
    let rows =
        [("before", json!(["null", record("Value", &[("id", json!("int"))])])), ("after", json!(["null", "Value"]))];
    let rest = [("source", source), ("op", json!("string")), ("transaction", json!(["null", block]))];
    registry.register(
        &format!("{}-value", topic.name),
        1,
        &record("Envelope", &[&rows[..], &rest].concat()),
        json!([]),
    );
    let count = record("Count", &[("data_collection", json!("string")), ("event_count", json!("long"))]);
    let counts = json!(["null", {"type": "array", "items": count}]);
    let boundary = [("status", json!("string")), ("id", json!("string")), ("data_collections", counts)];
    registry.register(&format!("{}-value", log.name), 2, &record("Boundary", &boundary), json!([]));
    let send = |order: i64| {
        let source = [bytes(b"public"), bytes(b"t"), bytes(b"c")].concat();
        let event = framed(1, &[long(0), long(1), long(order), source, long(1), bytes(b"7:1"), long(order)]);
        topic.send(order as i32 % 2, None, Some(&event));
        topic.flush();
    };
    let end = [bytes(b"END"), bytes(b"7:9"), long(1), long(1), bytes(b"public.t"), long(2), long(0)];
    log.fill([framed(2, &[bytes(b"BEGIN"), bytes(b"7:1"), long(0)]), framed(2, &end)]);
    send(1);
    db.run(&format!(
        "CREATE STREAM t (id INT PRIMARY KEY)
         WITH ({}, format = 'debezium-avro', schema_registry = '{}', transaction_topic = '{}');
         CREATE MATERIALIZED VIEW v AS FROM t; WAIT",
        topic.options(),
        registry.url("word"),
        log.name
    ));
    assert_eq!(db.number("SELECT count(*) FROM v"), 0);
    send(2);
    db.run("WAIT");
    assert_eq!(db.sorted("FROM v"), ["1", "2"]);
}

#[test]
fn what_cannot_show_whole_transactions_is_refused() {
    let (shop, mut db) = (Shop::new(), Database::new());
    let with = |options: &str| shop.define("STREAM", 0).replace("format =", &format!("{options}, format ="));
    for option in
        ["rate = 5", "ttl = '1h'", "keep_rows = false", "on_error = 'skip'", "start = 'latest'", "stop = 'latest'"]
    {
        db.fails(&with(option), "cannot have a `transaction_topic`");
    }
    db.fails(&shop.define("STREAM", 0).replace("debezium-json", "json"), "cannot have a `transaction_topic`");
    let naming = |log: &Topic| {
        let defined = shop.define("STREAM", 0);
        let defined = defined.replace(&format!("= '{}')", shop.topics[2].name), &format!("= '{}')", log.name));
        format!("{defined}; CREATE MATERIALIZED VIEW o AS FROM orders; WAIT")
    };
    db.fails(&naming(&shop.topics[1]), "has 3 partitions");
    let other = shop.topics[2].sibling("-other", 1);
    other.fill(["{\"id\": 1}"]);
    Database::new().fails(&naming(&other), "is not the BEGIN or the END of a transaction");
}

#[test]
#[ignore = "needs scripts/kafka"]
fn the_transaction_topic_need_not_exist_yet_and_trimmed_events_are_not_awaited() {
    let (mut shop, mut db) = (Shop::new(), Database::new());
    shop.topics[2].delete();
    shop.snapshot(3);
    shop.deliver_all_but(&[]);
    shop.open(&mut db);
    shop.assert_behind_by(0, &mut db);
    shop.topics[2].create();
    for n in 1..=2 {
        shop.commit((0..3).flat_map(|id| [set(0, id, n), set(1, id, n)]).collect());
    }
    shop.deliver_all_but(&[]);
    shop.assert_behind_by(0, &mut db);

    let mut firsts = rdkafka::TopicPartitionList::new();
    firsts.add_partition_offset(&shop.topics[0].name, 1, rdkafka::Offset::Offset(2)).unwrap();
    super::cluster::block_on(shop.topics[0].admin().delete_records(&firsts, &Default::default())).unwrap();
    let mut late = Database::new();
    shop.open(&mut late);
    shop.assert_behind_by(0, &mut late);
}
