//! Ways to drive plait: through the library, and as a process.

pub mod avro;
mod client;
mod cluster;
mod database;
mod process;
mod restarts;
mod shell;
mod statement;

use std::time::{Duration, Instant};

pub use cluster::Cluster;
pub use database::{Database, lines_of};
pub use process::{plait, run};
pub use restarts::{copy_folder, names_in, output_in};
pub use shell::Shell;
pub use statement::Running;

/// Polls until `condition` holds. The deadline only turns a hang into a failure.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
