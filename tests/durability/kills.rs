//! Kills the process at random moments. What its sinks write must be what an unbroken run's do.
//!
//! `scripts/kill-test` makes a long run of it.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::support::{Database, Shell, names_in, output_in};
use crate::time::csv;

const ROWS: i64 = 3000;
const COMMITS: i64 = 120;
const KILLS_IN_A_RUN: usize = 10;

const INPUTS: &str = "
    SET checkpoint_interval = '15ms';
    CREATE STREAM IF NOT EXISTS a (WATERMARK FOR ts AS ts - INTERVAL '3' SECOND) WITH (path = 'a'$RATE);
    CREATE STREAM IF NOT EXISTS b (WATERMARK FOR ts AS ts - INTERVAL '3' SECOND) WITH (path = 'b.parquet'$RATE);
    CREATE STREAM IF NOT EXISTS versions (PRIMARY KEY (k), WATERMARK FOR ts AS ts - INTERVAL '3' SECOND) WITH (path = 'c.csv'$LIVE);
    CREATE STREAM IF NOT EXISTS followed WITH (path = 'a', follow = true$RATE);
    CREATE TABLE IF NOT EXISTS t (n BIGINT PRIMARY KEY, k BIGINT);
    CREATE STREAM IF NOT EXISTS e (n BIGINT);
    CREATE MATERIALIZED VIEW IF NOT EXISTS totals AS SELECT k, count(*) AS n, max(id) AS last FROM followed GROUP BY k;";

const QUERIES: [&str; 7] = [
    "SELECT a.id, b.id AS other FROM a LEFT JOIN b WITHIN 9 SECONDS USING (k)",
    "SELECT a.id, v.id AS version FROM a JOIN versions FOR SYSTEM_TIME AS OF a.ts v USING (k)",
    "SELECT window_id, k % 3 AS k, count(*), sum(id) FROM HOP(a, ts, INTERVAL '10' SECOND, INTERVAL '40' SECOND) GROUP BY 1, 2",
    "SELECT window_id, count(DISTINCT k), min(id) FROM TUMBLE_ROWS(b, 25) GROUP BY 1",
    "SELECT /*+ MESH_JOIN(c) */ f.id, v.id AS latest, c.k FROM followed f JOIN versions v USING (k) LEFT JOIN 'c.csv' c ON c.id = f.id",
    "SELECT t.n, totals.n AS size, last FROM t FULL JOIN totals USING (k)",
    "SELECT n FROM e",
];

/// A few rows of each file are late.
fn write_inputs(db: &mut Database, dice: &mut SmallRng) {
    for (name, ids) in
        [("a/1.csv", 0..ROWS / 2), ("a/2.csv", ROWS / 2..ROWS), ("b.csv", 0..ROWS), ("c.csv", 0..ROWS / 3)]
    {
        let (first, count) = (ids.start, ids.end - ids.start);
        db.write(
            name,
            csv(ids.map(|id| (id, dice.random_range(0..30), (id - first) * 900 / count + dice.random_range(0..6)))),
        );
    }
    db.run("COPY (SELECT * FROM '$DIR/b.csv') TO '$DIR/b.parquet'");
}

fn definitions(rate: &str) -> String {
    let sink = |(number, query)| {
        format!("CREATE SINK IF NOT EXISTS s{number} WITH (path = 'out{number}', format = 'csv') AS {query};")
    };
    // Versions with no rate would be read to their end first, and so none would be behind the watermark.
    let live = if rate.is_empty() { ", rate = 1000000000" } else { rate };
    INPUTS.replace("$RATE", rate).replace("$LIVE", live) + &QUERIES.iter().enumerate().map(sink).collect::<String>()
}

fn commits(numbers: std::ops::Range<i64>) -> String {
    let commit = |n| {
        format!(
            "BEGIN; INSERT INTO t VALUES ({n}, {n} % 40); DELETE FROM t WHERE n * 3 = {n} - 1; INSERT INTO e VALUES ({n}); COMMIT; SELECT {n} AS done;"
        )
    };
    numbers.map(commit).collect()
}

/// How many commits there have been.
fn committed(shell: &mut Shell) -> i64 {
    let count = shell.ask("SELECT coalesce(max(n) + 1, 0) AS n FROM t").concat();
    count.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap()
}

/// Each sink's rows with their counts. Where it retracts, no row's count may ever be below zero.
fn finish(folder: &Path, rate: &str) -> Vec<BTreeMap<String, i64>> {
    let mut shell = Shell::start(folder, 2);
    shell.ask(&definitions(rate));
    let done = committed(&mut shell);
    shell.ask(&format!("{} WAIT", commits(done..COMMITS)));
    assert_eq!(shell.signal("TERM").0, Some(0));
    let of_sink = |number: usize| {
        let (out, mut counts) = (folder.join(format!("out{number}")), BTreeMap::new());
        let names = names_in(&out);
        assert!(names.iter().all(|name| name.starts_with("part")), "{names:?}");
        let retracts = std::fs::read_to_string(out.join(&names[0])).unwrap().starts_with("_diff");
        for line in output_in(&out) {
            let (diff, row) = if retracts { line.split_once(',').unwrap() } else { ("1", &line[..]) };
            let count = counts.entry(row.to_owned()).or_insert(0);
            *count += diff.parse::<i64>().unwrap();
            assert!(*count >= 0, "{row} was retracted and not there, in {}", QUERIES[number]);
        }
        counts.retain(|_, count| *count != 0);
        counts
    };
    (0..QUERIES.len()).map(of_sink).collect()
}

/// Waits for a moment to kill at: any at all, or one at which a manifest is being written. Tells whether it is that.
pub fn await_a_bad_moment(folder: &Path, dice: &mut SmallRng, most: Duration) -> bool {
    let is_in_checkpoint = || folder.join("data/manifest.next").exists();
    std::thread::sleep(most.mul_f64(dice.random()));
    let deadline = Instant::now() + if dice.random_bool(0.4) { most } else { Duration::ZERO };
    while Instant::now() < deadline && !is_in_checkpoint() {}
    is_in_checkpoint()
}

/// Gives how many kills came as a manifest was being written, and how many as a commit was under way.
fn check(seed: u64) -> [usize; 2] {
    let (dice, mut db, rate) = (&mut SmallRng::seed_from_u64(seed), Database::new(), ", rate = 1500");
    write_inputs(&mut db, dice);
    let (copy, broken) = (tempfile::tempdir().unwrap(), db.path(""));
    let unbroken = copy.path();
    crate::support::copy_folder(&broken, unbroken);
    let (mut returned, mut moments) = (0, [0, 0]);
    for _ in 0..KILLS_IN_A_RUN {
        let (mut shell, mut sent) = (Shell::start(&broken, dice.random_range(1..=3)), returned);
        shell.send(&definitions(rate));
        if dice.random_bool(0.8) {
            let found = committed(&mut shell);
            assert!(found >= returned, "commit {found} had returned, and was lost; seed {seed}");
            (returned, sent) = (found, COMMITS.min(found + 30));
            shell.send(&commits(found..sent));
        }
        moments[0] += usize::from(await_a_bad_moment(&broken, dice, Duration::from_millis(200)));
        returned += shell.kill().matches("done").count() as i64;
        moments[1] += usize::from(returned < sent);
    }
    for ((found, expected), query) in finish(&broken, rate).iter().zip(finish(unbroken, "")).zip(QUERIES) {
        let differing = expected.iter().chain(found).find(|(row, _)| found.get(*row) != expected.get(*row));
        assert!(differing.is_none() && expected.len() > 20, "{differing:?} differs, with seed {seed}, in {query}");
    }
    moments
}

#[test]
fn no_row_is_lost_or_repeated() {
    let kills: usize = std::env::var("PLAIT_TEST_KILLS").map_or(2 * KILLS_IN_A_RUN, |text| text.parse().unwrap());
    let moments: Vec<[usize; 2]> = (0..kills.div_ceil(KILLS_IN_A_RUN) as u64).map(check).collect();
    let [in_checkpoint, in_commit] = [0, 1].map(|kind| moments.iter().map(|run| run[kind]).sum::<usize>());
    println!("{kills} kills: {in_checkpoint} as a manifest was being written, and {in_commit} with a commit under way");
}
