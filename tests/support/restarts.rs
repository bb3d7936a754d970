//! A database with a data folder, `$DIR/data`, and ways to stop and start it.

use std::path::{Path, PathBuf};

use plait::{Engine, EngineBuilder};
use rand::Rng;
use rand::rngs::SmallRng;
use tempfile::TempDir;

use super::Database;

pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten();
    let mut names: Vec<String> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// A file that goes meanwhile is left out.
pub fn copy_folder(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for name in names_in(from) {
        match from.join(&name).is_dir() {
            true => copy_folder(&from.join(&name), &to.join(&name)),
            false => drop(std::fs::copy(from.join(&name), to.join(&name))),
        }
    }
}

/// The rows that a reader of a sink's CSV files sees, in order.
pub fn output_in(folder: &Path) -> Vec<String> {
    let visible = names_in(folder).into_iter().filter(|name| !name.starts_with('.'));
    let rows = |name| {
        std::fs::read_to_string(folder.join(name)).unwrap().lines().skip(1).map(str::to_owned).collect::<Vec<_>>()
    };
    visible.flat_map(rows).collect()
}

impl Database {
    pub fn durable(workers: usize) -> Self {
        let folder = TempDir::new().unwrap();
        Self::of(Engine::builder().workers(workers).data_dir(folder.path().join("data")).open().unwrap(), folder)
    }

    /// Takes a last checkpoint, and lets go of the folder.
    pub fn stop(&mut self) {
        self.engine.close().unwrap();
        self.engine = Engine::with_workers(1).unwrap();
        self.session = self.engine.session();
    }

    pub fn open(&mut self, builder: EngineBuilder) -> plait::Result<()> {
        self.engine = builder.data_dir(self.path("data")).open()?;
        self.session = self.engine.session();
        Ok(())
    }

    pub fn start_again(&mut self, workers: usize) {
        self.open(Engine::builder().workers(workers)).unwrap();
    }

    pub fn restart(&mut self, workers: usize) {
        self.stop();
        self.start_again(workers);
    }

    /// Stops, and leaves the data folder and a sink's folder `out` as they would be had the process been killed.
    pub fn crash(&mut self) {
        let copies = self.copy_as_at_a_crash();
        self.go_back_to(&copies);
    }

    /// Gives the folder that the copies are in.
    pub fn copy_as_at_a_crash(&self) -> PathBuf {
        let copies = self.path("at the crash");
        let folders: Vec<&str> = ["data", "out"].into_iter().filter(|name| self.path(name).is_dir()).collect();
        let state = || {
            let names: Vec<_> = folders.iter().map(|name| names_in(&self.path(name))).collect();
            let amendments = names[0].iter().filter(|name| name.ends_with(".amendments"));
            let lengths: Vec<_> =
                amendments.map(|name| self.path("data").join(name).metadata().ok().map(|it| it.len())).collect();
            (std::fs::read(self.path("data/manifest")).unwrap(), lengths, names)
        };
        loop {
            let before = state();
            folders.iter().for_each(|name| copy_folder(&self.path(name), &copies.join(name)));
            if before == state() {
                return copies;
            }
            std::fs::remove_dir_all(&copies).unwrap();
        }
    }

    /// Stops, and puts the copies in the place of the folders.
    pub fn go_back_to(&mut self, copies: &Path) {
        self.stop();
        for name in ["data", "out"].into_iter().filter(|name| self.path(name).is_dir()) {
            std::fs::remove_dir_all(self.path(name)).unwrap();
            if copies.join(name).is_dir() {
                std::fs::rename(copies.join(name), self.path(name)).unwrap();
            }
        }
    }

    /// If it has a data folder, now and then stops or crashes, and starts again on some number of workers. A cluster
    /// does so on some number of nodes.
    pub fn maybe_restart(&mut self, dice: &mut SmallRng, chance: f64) {
        if let Some(cluster) = self.cluster.as_mut().filter(|_| dice.random_bool(chance)) {
            if dice.random_bool(0.3) {
                cluster.kill_all()
            } else {
                cluster.stop()
            }
            cluster.start(&["", "", ""][..dice.random_range(1..=3)]);
        } else if self.path("data").exists() && dice.random_bool(chance) {
            if dice.random_bool(0.3) {
                self.crash()
            } else {
                self.stop()
            }
            self.start_again(dice.random_range(1..=3));
        }
    }

    pub fn output(&self, folder: &str) -> Vec<String> {
        output_in(&self.path(folder))
    }
}
