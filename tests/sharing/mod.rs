//! Window joins that several queries share.

mod lifetime;
mod properties;
mod rules;

use crate::support::{Database, eventually};

const COLUMNS: &str = "(k BIGINT, x BIGINT, y BIGINT, ts TIMESTAMP, WATERMARK FOR ts AS ts - INTERVAL '2' SECOND)";

/// A row's key, two values, and time in seconds.
type Row<'a> = (i64, &'a str, &'a str, i64);

fn time(seconds: i64) -> String {
    format!("2020-01-01 {:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// A stream that follows a file if it has `options`, and that INSERT feeds otherwise.
fn define(db: &mut Database, stream: &str, options: Option<&str>) {
    let source = options.map_or(String::new(), |options| {
        db.write(&format!("{stream}.csv"), "k,x,y,ts\n");
        format!("WITH (path = '$DIR/{stream}.csv', follow = true{options})")
    });
    db.run(&format!("CREATE STREAM {stream} {COLUMNS} {source}"));
}

fn add(db: &mut Database, stream: &str, rows: &[Row]) {
    let file = format!("{stream}.csv");
    if db.path(&file).exists() {
        db.append(&file, &rows.iter().map(|(k, x, y, at)| format!("{k},{x},{y},{}\n", time(*at))).collect::<String>());
    } else {
        let values: Vec<String> =
            rows.iter().map(|(k, x, y, at)| format!("({k}, {x}, {y}, '{}')", time(*at))).collect();
        db.run(&format!("INSERT INTO {stream} VALUES {}", values.join(", ")));
    }
}

fn with_streams(mut db: Database, options: Option<&str>) -> Database {
    ["a", "b"].into_iter().for_each(|stream| define(&mut db, stream, options));
    db
}

fn within(columns: &str, seconds: i64) -> String {
    let span = format!("INTERVAL '{seconds}' SECOND");
    format!("SELECT {columns} FROM a JOIN b ON a.k = b.k AND b.ts BETWEEN a.ts - {span} AND a.ts + {span}")
}

fn view(db: &mut Database, name: &str, query: &str) {
    db.run(&format!("CREATE MATERIALIZED VIEW {name} AS {query}"));
}

/// Each MultiJoin, as its oldest query and how many it serves.
fn joins(db: &mut Database) -> Vec<String> {
    db.sorted("SELECT query, queries FROM plait.operators WHERE operator = 'MultiJoin'")
}

#[track_caller]
fn await_joins(db: &mut Database, expected: &[&str]) {
    eventually(&format!("the joins were {expected:?}"), || joins(db) == expected);
}
