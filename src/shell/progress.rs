//! One line on standard error while a statement waits: a progress bar, or why it has nothing to print.

use std::io::{IsTerminal, stderr, stdout};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use crate::common::text::{count, escape_controls};
use crate::coordinator::watcher::Activity;

/// Work shorter than this shows nothing.
const DELAY: Duration = Duration::from_millis(400);
/// Away from a terminal, the reason for a silence is given once, after this long.
const LOGGED_DELAY: Duration = Duration::from_secs(5);
/// A flood of bad records gives one notice in this time.
const NOTICE_INTERVAL: Duration = Duration::from_secs(2);
const STEPS: u64 = 1000;

#[derive(Default)]
pub(super) struct Progress {
    state: Mutex<State>,
    /// When a waiting statement may next print notices.
    notices_due: Mutex<Option<Instant>>,
}

#[derive(Default)]
struct State {
    /// Since when nothing has been printed. `None` while nothing is to be shown.
    quiet_since: Option<Instant>,
    bar: Option<ProgressBar>,
}

impl Progress {
    pub(super) fn restart(&self) {
        self.hide();
        self.state.lock().quiet_since = Some(Instant::now());
    }

    pub(super) fn hide(&self) {
        std::mem::take(&mut *self.state.lock()).bar.iter().for_each(ProgressBar::finish_and_clear);
    }

    /// Clears the line if results are about to be printed on the same screen.
    pub(super) fn make_way(&self) {
        if stdout().is_terminal() && self.state.lock().quiet_since.is_some() {
            self.restart();
        }
    }

    /// A statement that ends soon has its notices printed after it.
    pub(super) fn begin_statement(&self) {
        self.restart();
        *self.notices_due.lock() = Some(Instant::now() + NOTICE_INTERVAL);
    }

    fn print_notices(&self, activity: &Activity) {
        let mut due = self.notices_due.lock();
        let notices = if due.is_some_and(|due| due <= Instant::now()) { activity.take_notices() } else { return };
        for notice in &notices {
            let print = || super::runner::report("warning", notice);
            self.state.lock().bar.as_ref().map_or_else(print, |bar| bar.suspend(print));
            *due = Some(Instant::now() + NOTICE_INTERVAL);
        }
    }

    pub(super) fn observe(&self, activity: &Activity) {
        self.print_notices(activity);
        let state = &mut *self.state.lock();
        let Some(quiet) = state.quiet_since.map(|since| since.elapsed()).filter(|&quiet| quiet >= DELAY) else {
            return;
        };
        if !stderr().is_terminal() {
            if let Some(reason) = (quiet >= LOGGED_DELAY).then(|| activity.why_silent()).flatten() {
                super::runner::report("waiting", &escape_controls(&reason));
                state.quiet_since = None;
            }
            return;
        }
        let share = activity.progress().filter(|&share| share < 1.0);
        let message = activity.why_silent().unwrap_or_else(|| format!("{} rows read", count(activity.input_rows())));
        let template =
            if share.is_some() { "{bar:30} {percent:>3}%  {elapsed}  {wide_msg}" } else { "{elapsed}  {wide_msg}" };
        let bar = state.bar.get_or_insert_with(|| ProgressBar::new(STEPS).with_elapsed(quiet));
        ProgressStyle::with_template(template).into_iter().for_each(|style| bar.set_style(style));
        bar.set_position((share.unwrap_or(0.0) * STEPS as f64) as u64);
        bar.set_message(format!("{}; Ctrl-C stops", escape_controls(&message)));
    }
}
