//! The `plait` binary on a data folder, driven through a pipe.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command};

/// It is killed when dropped.
pub struct Shell {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Shell {
    /// In `folder`, with the data folder `data`.
    pub fn command(folder: &Path, workers: usize) -> Command {
        let mut command = super::plait(&["--data-dir", "data", "--format", "json", "--workers", &workers.to_string()]);
        command.current_dir(folder);
        command
    }

    pub fn start(folder: &Path, workers: usize) -> Self {
        Self::of(&mut Self::command(folder, workers))
    }

    pub fn of(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// It does not wait for the statements to run.
    pub fn send(&mut self, sql: &str) {
        // If it has failed, its next answer says why.
        let _ = writeln!(self.child.stdin.as_mut().unwrap(), "{sql};");
    }

    /// Runs statements, and gives the rows that they print, sorted.
    #[track_caller]
    pub fn ask(&mut self, sql: &str) -> Vec<String> {
        self.send(&format!("{sql}; SELECT true AS the_end"));
        let mut rows = Vec::new();
        for line in (&mut self.output).lines().map(Result::unwrap) {
            if line.contains("the_end") {
                rows.sort();
                return rows;
            }
            rows.push(line);
        }
        panic!("{sql}\n{:?}", self.end());
    }

    /// Gives what it had printed and not been asked for. It must not have ended by itself.
    #[track_caller]
    pub fn kill(mut self) -> String {
        self.child.kill().unwrap();
        let mut unread = String::new();
        self.output.read_to_string(&mut unread).unwrap();
        let (status, errors) = self.end();
        assert!(status.is_none() && !errors.contains("fail") && !errors.contains("error:"), "{status:?}: {errors}");
        unread
    }

    pub fn signal(mut self, name: &str) -> (Option<i32>, String) {
        assert!(
            Command::new("sh").arg("-c").arg(format!("kill -{name} {}", self.child.id())).status().unwrap().success()
        );
        let _input = self.child.stdin.take();
        self.end()
    }

    /// Closes its input, and gives its exit status and its errors.
    pub fn end(&mut self) -> (Option<i32>, String) {
        self.child.stdin = None;
        let mut errors = String::new();
        self.child.stderr.take().unwrap().read_to_string(&mut errors).unwrap();
        (self.child.wait().unwrap().code(), errors)
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
