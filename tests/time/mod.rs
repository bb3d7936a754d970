//! Event time, and all that goes by it.

mod clock;
mod future;
mod in_order;
mod intervals;
mod lateness;
mod model;
mod properties;
mod temporal;
mod ttl;
mod watermarks;
mod windows;

use crate::support::Database;

/// The time that many seconds after 2024 began, as SQL writes it and as plait prints it.
pub fn time(seconds: i64) -> String {
    let at = chrono::DateTime::from_timestamp(1_704_067_200 + seconds, 0).unwrap();
    at.format("%Y-%m-%dT%H:%M:%S").to_string()
}

impl Database {
    /// Streams that INSERT feeds, with the columns `id`, `k` and the event time `ts`.
    pub fn timed_streams(&mut self, names: &str, delay: i64, options: &str) {
        for name in names.split(' ') {
            let watermark = format!("WATERMARK FOR ts AS ts - INTERVAL '{delay}' SECOND");
            self.run(&format!("CREATE STREAM {name} (id BIGINT, k BIGINT, ts TIMESTAMP, {watermark}) {options}"));
        }
    }

    #[track_caller]
    pub fn insert(&mut self, name: &str, rows: &[(i64, i64, i64)]) {
        let rows: Vec<String> =
            rows.iter().map(|&(id, k, seconds)| format!("({id}, {k}, '{}')", time(seconds))).collect();
        self.run(&format!("INSERT INTO {name} VALUES {}", rows.join(", ")));
    }

    pub fn view(&mut self) -> Vec<String> {
        self.sorted("SELECT * FROM v")
    }

    /// Summed over the operators of this kind.
    pub fn figure(&mut self, figure: &str, operator: &str) -> i64 {
        self.number(&format!("SELECT sum({figure}) FROM plait.operators WHERE operator = '{operator}'"))
    }

    /// Whether the view `v` can take a row back.
    pub fn view_retracts(&mut self) -> bool {
        self.operators("FORMAT JSON v").last().unwrap()["retracts"] == true
    }
}

pub fn csv(rows: impl IntoIterator<Item = (i64, i64, i64)>) -> String {
    let lines = rows.into_iter().map(|(id, k, seconds)| format!("{id},{k},{}\n", time(seconds)));
    "id,k,ts\n".to_owned() + &lines.collect::<String>()
}
