//! A statement that runs in a session and a thread of its own.

use std::thread::JoinHandle;

use plait::Interrupt;

use super::{Database, eventually};

pub struct Running {
    interrupt: Interrupt,
    thread: JoinHandle<plait::Result<()>>,
}

impl Running {
    pub fn start(db: &Database, sql: &str) -> Self {
        let mut session = db.engine.session();
        let sql = db.expand(sql);
        Self { interrupt: session.interrupt_handle(), thread: std::thread::spawn(move || session.execute(&sql)) }
    }

    /// It must end by being interrupted.
    #[track_caller]
    pub fn cancel(self) {
        // An interrupt that comes before the statement has begun is not for it.
        eventually("it stopped", || {
            self.interrupt.interrupt();
            self.thread.is_finished()
        });
        let error = self.thread.join().unwrap().unwrap_err();
        assert!(error.is_interrupted(), "{error}");
    }
}
