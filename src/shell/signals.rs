//! With a data folder, SIGINT and SIGTERM take a last checkpoint and end the process.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::runner::{Stop, report};
use crate::common::thread::spawn_thread;
use crate::session::{Engine, Interrupt};

static IS_STOPPING: AtomicBool = AtomicBool::new(false);

pub(super) static IS_IN_STATEMENT: AtomicBool = AtomicBool::new(false);
/// How long a statement is given to clear up after itself.
const PATIENCE: Duration = Duration::from_secs(1);

/// Signals that come before [`serve`] wait for it. In the shell, Ctrl-C only stops a statement.
pub(super) fn catch(is_interactive: bool) -> Result<Signals, Stop> {
    Ok(Signals::new([SIGTERM].into_iter().chain((!is_interactive).then_some(SIGINT)))?)
}

/// A second signal ends the process at once, which loses no more than a crash does.
pub(super) fn serve(mut signals: Signals, engine: &Engine, interrupt: Interrupt) -> Result<(), Stop> {
    let engine = engine.clone();
    spawn_thread("signals", move || {
        for signal in &mut signals {
            let (engine, interrupt) = (engine.clone(), interrupt.clone());
            if IS_STOPPING.swap(true, SeqCst) || spawn_thread("closer", move || stop(&engine, &interrupt)).is_err() {
                let _ = signal_hook::low_level::emulate_default_handler(signal);
            }
        }
    })?;
    Ok(())
}

fn stop(engine: &Engine, interrupt: &Interrupt) {
    let deadline = Instant::now() + PATIENCE;
    if IS_IN_STATEMENT.load(SeqCst) {
        report("warning", "a signal came while a statement was running, which may not have taken effect");
    }
    while IS_IN_STATEMENT.load(SeqCst) && Instant::now() < deadline {
        interrupt.interrupt();
        std::thread::sleep(PATIENCE / 100);
    }
    let outcome = engine.close();
    engine.session().take_notices().iter().for_each(|notice| report("warning", notice));
    std::process::exit(i32::from(outcome.inspect_err(|error| report("error", &error.to_string())).is_err()));
}

/// Once a signal has come, its thread decides how the process ends.
pub(super) fn give_way() {
    while IS_STOPPING.load(SeqCst) {
        std::thread::park();
    }
}
