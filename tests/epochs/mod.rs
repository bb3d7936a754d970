//! Writers, readers, and views that come, go, lag and meet bad rows, all at once and through crashes. Every read must equal
//! the reference at one epoch, which is not before any that its session has seen, or any commit that had returned.

mod reference;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use plait::Session;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::support::{Database, eventually, lines_of};
use reference::{INPUTS, KEYS, Reference, Steps, TABLES, VIEWS};

const CRASHES: usize = 3;
const STEPS_BETWEEN_CRASHES: usize = 12;
const BAD_ROW: &str = "division by zero";

/// What one branch of a query reads.
struct Part {
    from: String,
    /// The relation of the reference that has the same rows.
    like: &'static str,
    only_key: Option<i64>,
}

impl Part {
    fn whole(from: &str, like: &'static str) -> Self {
        Self { from: from.into(), like, only_key: None }
    }

    /// A table, a view, a copy of a view that may not be there, or a view's query run once.
    fn random(dice: &mut SmallRng) -> Self {
        let (view, query) = *VIEWS[1..].choose(dice).unwrap();
        let only_key = dice.random_bool(0.3).then(|| dice.random_range(0..KEYS));
        match dice.random_range(0..10) {
            0 | 1 => TABLES.choose(dice).map(|&table| Self { only_key, ..Self::whole(table, table) }).unwrap(),
            2 => Self::whole(&format!("({query}) q"), view),
            3 => Self::whole(&format!("copy_of_{view}"), view),
            4 => Self::whole("counted", "counted"),
            _ => Self { only_key, ..Self::whole(view, view) },
        }
    }
}

/// One run of the engine, from a start to a crash.
struct Run<'a> {
    seed: u64,
    reference: &'a Reference,
    started: [AtomicUsize; 2],
    returned: [AtomicUsize; 2],
    is_over: AtomicBool,
    /// The states that reads have shown beyond doubt.
    shown: Mutex<BTreeSet<Steps>>,
}

fn load(counters: &[AtomicUsize; 2]) -> Steps {
    counters.each_ref().map(|counter| counter.load(SeqCst))
}

fn rows(session: &mut Session, sql: &str) -> plait::Result<Vec<String>> {
    let batches = session.query(sql)?.collect::<plait::Result<Vec<_>>>()?;
    let mut lines: Vec<String> = batches.iter().flat_map(lines_of).collect();
    lines.sort();
    Ok(lines)
}

impl Run<'_> {
    fn expected(&self, parts: &[Part], steps: Steps) -> Option<Vec<String>> {
        let mut lines = Vec::new();
        for (at, Part { like, only_key, .. }) in parts.iter().enumerate() {
            let rows = self.reference.rows(like, steps)?.into_iter().filter(|row| only_key.is_none_or(|k| k == row.0));
            lines.extend(rows.map(|(k, n)| format!("{at}|{k}|{n}")));
        }
        lines.sort();
        Some(lines)
    }

    /// `seen` is the least that the session is known to have seen.
    fn check_read(&self, session: &mut Session, seen: &mut Steps, parts: &[Part]) {
        let branch = |(at, part): (usize, &Part)| {
            let filter = part.only_key.map_or(String::new(), |k| format!(" WHERE k = {k}"));
            format!("SELECT {at} AS part, k, n FROM {}{filter}", part.from)
        };
        let sql = parts.iter().enumerate().map(branch).collect::<Vec<_>>().join(" UNION ALL ");
        let returned = load(&self.returned);
        let least = [0, 1].map(|writer| returned[writer].max(seen[writer]));
        let outcome = rows(session, &sql);
        let found = match &outcome {
            Ok(lines) => Some(lines.clone()),
            Err(error) if error.message().contains(BAD_ROW) => None,
            Err(error) if error.message().contains("`copy_of_") && !error.message().contains("fail") => return,
            Err(error) => panic!("seed {}: {sql}\n{error}", self.seed),
        };
        let most = load(&self.started);
        let possible = (least[0]..=most[0]).flat_map(|first| (least[1]..=most[1]).map(move |second| [first, second]));
        let fitting: Vec<Steps> = possible.filter(|&steps| self.expected(parts, steps) == found).collect();
        let expected = self.expected(parts, least);
        assert!(
            !fitting.is_empty(),
            "seed {}: {sql}\ngave {outcome:?}\nfrom {least:?}, with {expected:?}\nto {most:?}",
            self.seed
        );
        *seen = [0, 1].map(|writer| fitting.iter().map(|steps| steps[writer]).min().unwrap());
        if let [only] = fitting[..] {
            self.shown.lock().unwrap().insert(only);
        }
    }

    fn write(&self, mut session: Session, writer: usize) {
        for step in load(&self.returned)[writer]..self.reference.scripts[writer].len() {
            if self.is_over.load(SeqCst) {
                return;
            }
            self.started[writer].store(step + 1, SeqCst);
            session.execute(&self.reference.scripts[writer][step]).unwrap();
            self.returned[writer].store(step + 1, SeqCst);
        }
    }

    fn read(&self, mut session: Session, mut dice: SmallRng) {
        let mut seen = [0, 0];
        while !self.is_over.load(SeqCst) {
            let parts: Vec<Part> = (0..dice.random_range(1..=3)).map(|_| Part::random(&mut dice)).collect();
            self.check_read(&mut session, &mut seen, &parts);
        }
    }

    /// Creates and drops copies of views, indexes, and a view that lags while it reads a slow table.
    fn define(&self, mut session: Session, mut dice: SmallRng) {
        let mut seen = [0, 0];
        session.execute("SET checkpoint_interval = '40ms'").unwrap();
        while !self.is_over.load(SeqCst) {
            let (view, query) = *VIEWS[1..].choose(&mut dice).unwrap();
            let copy = format!("copy_of_{view}");
            let replace = format!("DROP VIEW IF EXISTS {copy}; CREATE MATERIALIZED VIEW {copy} AS {query}");
            let table = TABLES.choose(&mut dice).unwrap();
            match dice.random_range(0..6) {
                0 => session.execute(&format!("DROP INDEX IF EXISTS i; CREATE INDEX i ON {table} (k)")).unwrap(),
                1 => {
                    session.execute("DROP VIEW IF EXISTS lagging; CREATE MATERIALIZED VIEW lagging AS SELECT k, n FROM totals JOIN slow USING (k)").unwrap();
                    self.check_lagging(&mut session, &mut seen);
                }
                2 => {
                    session.execute(&replace).unwrap();
                    self.check_read(&mut session, &mut seen, &[Part::whole(&copy, view)]);
                }
                _ => {
                    session.execute(&format!("BEGIN; {replace}; CREATE INDEX ON {copy} (k)")).unwrap();
                    self.check_read(&mut session, &mut seen, &[Part::whole(&copy, view), Part::whole(table, table)]);
                    session.execute(["COMMIT", "COMMIT", "ROLLBACK"].choose(&mut dice).unwrap()).unwrap();
                }
            }
        }
    }

    /// A table with a rate counts as live, so the view can be read before it has any rows.
    fn check_lagging(&self, session: &mut Session, seen: &mut Steps) {
        eventually("it had read its table", || !rows(session, "SELECT * FROM lagging").unwrap().is_empty());
        self.check_read(session, seen, &[Part::whole("lagging", "totals"), Part::whole("rates", "rates")]);
    }

    fn check_all(&self, db: &mut Database) {
        let mut seen = [0, 0];
        for name in db.rows("SELECT name FROM plait.queries WHERE kind <> 'sink'") {
            match VIEWS.iter().find(|(view, _)| name.ends_with(view)) {
                Some((view, _)) => self.check_read(&mut db.session, &mut seen, &[Part::whole(&name, view)]),
                None => {
                    eventually("it had caught up", || {
                        db.sorted("SELECT * FROM lagging") == db.sorted("SELECT * FROM totals")
                    });
                }
            }
        }
        self.check_read(&mut db.session, &mut seen, &TABLES.map(|table| Part::whole(table, table)));
    }

    /// Gives the least and the most that the crash may have kept.
    fn work_and_crash(&self, db: &mut Database, dice: &mut SmallRng) -> [Steps; 2] {
        let goal = load(&self.returned).map(|steps| steps + dice.random_range(1..=STEPS_BETWEEN_CRASHES));
        let (copies, kept) = std::thread::scope(|scope| {
            let mut threads = Vec::new();
            for role in 0..5 {
                let (session, dice) = (db.engine.session(), SmallRng::from_rng(dice));
                threads.push(scope.spawn(move || match role {
                    0 | 1 => self.write(session, role),
                    2 => self.define(session, dice),
                    _ => self.read(session, dice),
                }));
            }
            while (0..2)
                .any(|writer| load(&self.returned)[writer] < goal[writer].min(self.reference.scripts[writer].len()))
                && !threads[2..].iter().any(|thread| thread.is_finished())
                && !threads[..2].iter().all(|thread| thread.is_finished())
            {
                std::thread::sleep(Duration::from_millis(1));
            }
            let least = load(&self.returned);
            let copies = db.copy_as_at_a_crash();
            let most = load(&self.started);
            self.is_over.store(true, SeqCst);
            (copies, [least, most])
        });
        let shown = self.shown.lock().unwrap();
        assert!(shown.iter().map(|steps| steps[1]).is_sorted(), "seed {}: no one order has {shown:?}", self.seed);
        db.go_back_to(&copies);
        kept
    }
}

fn check(seed: u64) {
    let dice = &mut SmallRng::seed_from_u64(seed);
    let reference = Reference::new(dice, (4 * CRASHES * STEPS_BETWEEN_CRASHES) as i64);
    let mut db = Database::durable(2);
    db.write("slow.csv", format!("k\n{}", (0..100).map(|k| format!("{k}\n")).collect::<String>()));
    db.run(&format!("SET checkpoint_interval = '{}ms'; {INPUTS}", [30, 100, 5000].choose(dice).unwrap()));
    db.run("CREATE TABLE slow WITH (path = '$DIR/slow.csv', rate = 1000)");
    // So large a manifest is amended, and not written whole.
    db.run(&format!("CREATE VIEW long AS SELECT '{}' AS text", "x".repeat(seed as usize % 2 * 40_000)));
    for (view, query) in VIEWS {
        db.run(&format!("CREATE MATERIALIZED VIEW {view} AS {query}"));
    }
    db.run("CREATE SINK out WITH (path = '$DIR/out', format = 'csv') AS SELECT * FROM diamond");
    let mut steps = [0, 0];
    for crash in 0..=CRASHES {
        let [started, returned] = [steps; 2].map(|steps| steps.map(AtomicUsize::new));
        let run =
            Run { seed, reference: &reference, started, returned, is_over: false.into(), shown: Mutex::default() };
        run.check_all(&mut db);
        if crash < CRASHES {
            let [least, most] = run.work_and_crash(&mut db, dice);
            db.start_again(dice.random_range(1..=3));
            steps = ["SELECT n FROM orders WHERE id = 0", "SELECT n FROM rates WHERE k = -1"]
                .map(|sql| db.number(sql) as usize);
            let is_kept = (0..2).all(|writer| (least[writer]..=most[writer]).contains(&steps[writer]));
            assert!(is_kept, "seed {seed}: {steps:?} is not from {least:?} to {most:?}");
        }
    }
    db.run("DROP VIEW ratios CASCADE; DROP VIEW IF EXISTS copy_of_ratios; WAIT");
    let mut counts: BTreeMap<String, i64> = BTreeMap::new();
    for line in db.output("out") {
        let (diff, row) = line.split_once(',').unwrap();
        *counts.entry(row.into()).or_default() += diff.parse::<i64>().unwrap();
    }
    for (k, n) in reference.rows("diamond", steps).unwrap() {
        *counts.entry(format!("{k},{n}")).or_default() -= 1;
    }
    counts.retain(|_, count| *count != 0);
    assert!(counts.is_empty(), "seed {seed}: the sink is off by {counts:?}");
}

#[test]
fn every_read_is_of_one_epoch_and_no_session_goes_back() {
    let seeds = std::env::var("PLAIT_TEST_SEEDS").map_or(2, |text| text.parse().unwrap());
    (0..seeds).for_each(check);
}
