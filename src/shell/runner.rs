//! Runs scripts and single statements, and prints what they give.

use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use super::output::{Format, OutputStyle};
use super::progress::Progress;
use super::signals;
use crate::common::error::Error;
use crate::common::text::escape_controls;
use crate::session::{Response, Session};
use crate::sql::split_statements;

const MAX_INCLUDE_DEPTH: usize = 16;

/// Why a script or a statement did not run to its end.
pub(super) enum Stop {
    Failed(String),
    Interrupted,
    PipeClosed,
    Quit,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        if error.is_interrupted() { Self::Interrupted } else { Self::Failed(error.to_string()) }
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::PipeClosed,
            _ => Self::Failed(format!("cannot write the output: {error}")),
        }
    }
}

pub(super) fn has_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal()
        && std::env::var_os("NO_COLOR").is_none()
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Writes an error or a notice to standard error.
pub(super) fn report(label: &str, message: &str) {
    let colour = if label == "error" { 31 } else { 33 };
    match has_colour(&io::stderr()) {
        true => remark(&format!("\x1b[1;{colour}m{label}:\x1b[0m {message}")),
        false => remark(&format!("{label}: {message}")),
    }
}

pub(super) fn remark(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

pub(super) struct Runner {
    pub session: Session,
    pub layout: OutputStyle,
    pub shows_timing: bool,
    pub is_interactive: bool,
    /// If it gave rows. One that changed something must not be repeated by accident.
    pub last_statement: Option<String>,
    pub progress: Arc<Progress>,
    /// While this is set, a signal has its usual effect instead of interrupting a statement.
    is_idle: Arc<AtomicBool>,
    include_depth: usize,
}

impl Runner {
    pub(super) fn new(mut session: Session, format: Format) -> Self {
        let (progress, is_idle) = (Arc::new(Progress::default()), Arc::new(AtomicBool::new(true)));
        let observed = progress.clone();
        session.observe(move |activity| observed.observe(activity));
        Self {
            session,
            layout: OutputStyle { format, expanded: false },
            shows_timing: false,
            is_interactive: false,
            last_statement: None,
            progress,
            is_idle,
            include_depth: 0,
        }
    }

    /// Makes a signal interrupt the running statement. A second one, if that hangs, ends the process.
    pub(super) fn catch(&self, signal: i32) -> Result<(), Stop> {
        let interrupted = self.session.interrupt_handle().0;
        signal_hook::flag::register_conditional_default(signal, self.is_idle.clone())?;
        signal_hook::flag::register_conditional_default(signal, interrupted.clone())?;
        signal_hook::flag::register(signal, interrupted)?;
        Ok(())
    }

    /// Does work that Ctrl-C stops, and then reports any notices.
    pub(super) fn interruptibly<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Stop>) -> Result<T, Stop> {
        self.is_idle.store(false, SeqCst);
        self.session.interrupt_handle().reset();
        self.progress.begin_statement();
        let outcome = work(self);
        self.progress.hide();
        self.session.interrupt_handle().reset();
        self.is_idle.store(!self.is_interactive, SeqCst);
        self.session.take_notices().iter().for_each(|notice| report("warning", notice));
        outcome
    }

    pub(super) fn run_file(&mut self, path: &Path) -> Result<(), Stop> {
        if self.include_depth == MAX_INCLUDE_DEPTH {
            return Err(Stop::Failed(format!("files include each other more than {MAX_INCLUDE_DEPTH} deep")));
        }
        let name = path.display().to_string();
        let file = std::fs::File::open(path).map_err(|error| Stop::Failed(format!("cannot read {name}: {error}")))?;
        self.include_depth += 1;
        let outcome = self.run_script(BufReader::new(file), Some(&name));
        self.include_depth -= 1;
        outcome
    }

    /// Runs each statement as soon as it is complete, so that a program can drive the shell by a pipe.
    pub(super) fn run_script(&mut self, mut input: impl BufRead, name: Option<&str>) -> Result<(), Stop> {
        let (mut pending, mut first_line, mut lines_read) = (String::new(), 1, 0);
        loop {
            let mut line = String::new();
            let unreadable = |error| Stop::Failed(format!("cannot read {}: {error}", name.unwrap_or("the script")));
            let at_end = input.read_line(&mut line).map_err(unreadable)? == 0;
            let line = line.trim_start_matches('\u{feff}');
            lines_read += 1;
            if line.trim_start().starts_with('\\') && split_statements(&pending).1.is_empty() {
                self.run_command(line.trim())?;
                (pending, first_line) = (String::new(), lines_read + 1);
                continue;
            }
            pending.push_str(line);
            if !at_end && !line.contains(';') {
                continue;
            }
            let (mut statements, rest) = split_statements(&pending);
            statements.extend((at_end && !rest.is_empty()).then(|| rest.clone()));
            let line_at = |offset: usize| first_line + pending[..offset].matches('\n').count();
            for range in statements {
                self.run_statement(&pending[range.clone()]).map_err(|stop| match (stop, name) {
                    (Stop::Failed(message), Some(name)) => Stop::Failed(format!(
                        "{message}\n  in the statement at line {} of {name}",
                        line_at(range.start)
                    )),
                    (other, _) => other,
                })?;
            }
            if at_end {
                return Ok(());
            }
            first_line = line_at(rest.start);
            pending.drain(..rest.start);
        }
    }

    pub(super) fn run_statement(&mut self, sql: &str) -> Result<(), Stop> {
        let started = Instant::now();
        signals::give_way();
        signals::IS_IN_STATEMENT.store(true, SeqCst);
        let outcome = self.interruptibly(|runner| {
            let response = runner.session.run(sql)?;
            runner.last_statement = (!matches!(response, Response::Done(_))).then(|| sql.to_owned());
            match response {
                Response::Done(done) if runner.is_interactive => remark(&escape_controls(&done.what)),
                response => runner.print(response, &mut io::stdout().lock())?,
            }
            Ok(())
        });
        signals::IS_IN_STATEMENT.store(false, SeqCst);
        outcome?;
        if self.shows_timing {
            remark(&format!("Time: {:.3} s", started.elapsed().as_secs_f64()));
        }
        Ok(())
    }

    pub(super) fn print(&self, response: Response, out: &mut dyn Write) -> Result<(), Stop> {
        let mut write = |text: &str| -> Result<(), Stop> {
            if !text.is_empty() {
                self.progress.make_way();
                out.write_all(text.as_bytes())?;
            }
            Ok(out.flush()?)
        };
        match response {
            Response::Done(_) => Ok(()),
            Response::Text(lines) if self.layout.format == Format::Table => write(&(lines.join("\n") + "\n")),
            other => self.layout.print(other.into_rows()?, &mut write),
        }
    }

    /// Ends a script: waits for its sinks, until their input ends or a signal arrives.
    pub(super) fn finish(&mut self) -> Result<(), Stop> {
        if self.session.in_transaction() {
            report("warning", "the script ended inside a transaction, which was not committed");
        }

        match self.interruptibly(|runner| Ok(runner.session.wait_for_sinks()?)) {
            Err(Stop::Interrupted) => Ok(()),
            outcome => outcome,
        }
    }
}
