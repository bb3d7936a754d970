//! plait's side of `benches/sharing.py`: many window joins of two followed files, which then grow in bursts.
//!
//! Its arguments are the schedule, and then each query's window in seconds. It prints its figures as JSON.

use std::error::Error;
use std::fmt::Write as _;
use std::fs::File;
use std::io::Write as _;
use std::path::Path;
use std::time::{Duration, Instant};

use plait::arrow::array::{AsArray, RecordBatch};
use plait::arrow::datatypes::Int64Type;
use plait::{Engine, Rows, Session};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde_json::json;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const STREAMS: [&str; 2] = ["a", "b"];
const KEYS: usize = 10_000;
/// Each stream has a row for every millisecond of event time, and these fill the largest window.
const HISTORY_ROWS: u64 = 600_000;
const BURSTS: usize = 200;
const MEAN_GAP: Duration = Duration::from_millis(100);
/// A burst is a Pareto number of batches, each with this many rows of each stream.
const BATCH_ROWS: u64 = 100;
const MEAN_BATCHES: f64 = 15.0;
const PARETO_SHAPE: f64 = 1.5;

struct Streams {
    files: Vec<File>,
    rows: u64,
    dice: SmallRng,
    /// By stream and key, the times of its rows.
    times: [Vec<Vec<u64>>; 2],
    /// By how many seconds their times are apart, rounded up, the pairs of rows that have the same key.
    pairs: Vec<i64>,
}

/// Rows that come together.
struct Burst {
    /// Its time after the start.
    due: Duration,
    /// By stream.
    texts: [String; 2],
    /// By window in seconds, how many pairs there are once it has come.
    pairs: Vec<i64>,
}

impl Streams {
    fn create(session: &mut Session, folder: &Path) -> Result<Self> {
        let mut files = Vec::new();
        for name in STREAMS {
            let path = folder.join(format!("{name}.csv"));
            files.push_mut(File::create(&path)?).write_all(b"k,value,ts\n")?;
            session.execute(&format!(
                "CREATE STREAM {name} (k BIGINT, value BIGINT, ts TIMESTAMP, WATERMARK FOR ts AS ts)
                 WITH (path = '{}', follow = true, timestamp_unit = 'ms')",
                path.display()
            ))?;
        }
        let (times, pairs) = (STREAMS.map(|_| vec![Vec::new(); KEYS]), vec![0; HISTORY_ROWS as usize / 1000 + 1]);
        Ok(Self { files, rows: 0, dice: SmallRng::seed_from_u64(1), times, pairs })
    }

    fn next(&mut self, due: Duration, rows: u64) -> Burst {
        let mut texts = [String::new(), String::new()];
        for (time, stream) in (self.rows..self.rows + rows).flat_map(|time| [(time, 0), (time, 1)]) {
            let (key, value) = (self.dice.random_range(0..KEYS), self.dice.random_range(0..1_000_000));
            let _ = writeln!(texts[stream], "{key},{value},{}", 1_700_000_000_000 + time);
            let distances = self.times[1 - stream][key].iter().rev().map(|other| time - other);
            distances
                .take_while(|&apart| apart <= HISTORY_ROWS)
                .for_each(|apart| self.pairs[apart.div_ceil(1000) as usize] += 1);
            self.times[stream][key].push(time);
        }
        self.rows += rows;
        Burst { due, texts, pairs: (0..self.pairs.len()).map(|window| self.pairs[..=window].iter().sum()).collect() }
    }

    fn append(&mut self, texts: &[String; 2]) -> Result<()> {
        Ok(self.files.iter_mut().zip(texts).try_for_each(|(file, text)| file.write_all(text.as_bytes()))?)
    }

    /// The sizes are the distribution's quantiles, in a random order.
    fn bursts(&mut self) -> Vec<Burst> {
        let mut sizes: Vec<f64> =
            (0..BURSTS).map(|at| ((at as f64 + 0.5) / BURSTS as f64).powf(-1.0 / PARETO_SHAPE)).collect();
        rand::seq::SliceRandom::shuffle(&mut sizes[..], &mut self.dice);
        let (scale, mut due) = (MEAN_BATCHES * BURSTS as f64 / sizes.iter().sum::<f64>(), Duration::ZERO);
        let burst = |size: f64| {
            due += MEAN_GAP.mul_f64(-(1.0 - self.dice.random::<f64>()).ln());
            self.next(due, (size * scale).round() as u64 * BATCH_ROWS)
        };
        sizes.into_iter().map(burst).collect()
    }
}

fn cpu_seconds() -> Result<f64> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let ticks = stat.rsplit(')').next().unwrap_or_default().split(' ').skip(12).take(2);
    Ok(ticks.map(str::parse::<f64>).sum::<std::result::Result<f64, _>>()? / 100.0)
}

fn number(session: &mut Session, query: &str) -> Result<i64> {
    Ok(session.query(query)?.next().ok_or("no rows")??.column(0).as_primitive::<Int64Type>().value(0))
}

/// Each count that a view has had, and when that was seen. It reads until the view is dropped.
fn counts_seen(changes: Rows) -> Vec<(i64, Instant)> {
    let highest = |batch: RecordBatch| batch.column(1).as_primitive::<Int64Type>().iter().flatten().max().unwrap_or(0);
    changes.map_while(std::result::Result::ok).map(|batch| (highest(batch), Instant::now())).collect()
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [schedule, windows @ ..] = &arguments[..] else { return Err("run `python -m benches.sharing`".into()) };
    let (engine, folder) = (Engine::new()?, tempfile::tempdir()?);
    let session = &mut engine.session();
    let mut streams = Streams::create(session, folder.path())?;
    let (history, bursts) = (streams.next(Duration::ZERO, HISTORY_ROWS), streams.bursts());
    session.execute(&format!("SET shared_window_schedule = '{schedule}'"))?;
    for window in windows {
        session.execute(&format!(
            "CREATE MATERIALIZED VIEW v{window} AS SELECT count(*) AS pairs, max(a.value) AS a, max(b.value) AS b
             FROM a JOIN b WITHIN {window} SECONDS ON a.k = b.k; WAIT"
        ))?;
    }
    let before = cpu_seconds()?;
    streams.append(&history.texts)?;
    session.execute("WAIT")?;
    let backlog_cpu = cpu_seconds()? - before;

    let mut readers = Vec::new();
    for window in windows {
        let changes = engine.session().query(&format!("SELECT pairs FROM v{window} EMIT CHANGES"))?;
        readers.push(std::thread::spawn(move || counts_seen(changes)));
    }
    let (start, before, mut most_state, mut most_memory) = (Instant::now(), cpu_seconds()?, 0, 0);
    for Burst { due, texts, .. } in &bursts {
        std::thread::sleep(due.saturating_sub(start.elapsed()));
        streams.append(texts)?;
        most_state =
            number(session, "SELECT sum(state_bytes)::BIGINT FROM plait.operators WHERE operator = 'MultiJoin'")?
                .max(most_state);
        most_memory = number(session, "SELECT sum(memory_bytes)::BIGINT FROM plait.queries")?.max(most_memory);
    }
    session.execute("WAIT")?;
    let bursts_cpu = cpu_seconds()? - before;

    let joins = number(session, "SELECT count(*) FROM plait.operators WHERE operator = 'MultiJoin'")?;
    let mut responses = Vec::new();
    for (window, reader) in windows.iter().zip(readers) {
        let seconds: usize = window.parse()?;
        if number(session, &format!("SELECT pairs FROM v{window}"))? != bursts[BURSTS - 1].pairs[seconds] {
            return Err(format!("the count for {window} seconds is wrong").into());
        }
        session.execute(&format!("DROP VIEW v{window}"))?;
        let seen = reader.join().map_err(|_| "a reader panicked")?;
        let response = |burst: &Burst| {
            let (_, time) = seen.iter().find(|(count, _)| *count >= burst.pairs[seconds])?;
            Some((*time - (start + burst.due)).as_secs_f64() * 1000.0)
        };
        responses.push(bursts.iter().map(response).collect::<Option<Vec<_>>>().ok_or("a count was never seen")?);
    }
    let figures = json!({
        "joins": joins, "state": most_state, "memory": most_memory,
        "backlog_cpu": backlog_cpu, "bursts_cpu": bursts_cpu, "responses": responses,
    });
    println!("{figures}");
    Ok(())
}
