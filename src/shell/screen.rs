//! Redraws a block of text in place.

use std::io::{Write, stdout};
use std::time::{Duration, Instant};

use super::runner::{Runner, Stop};
use super::table::cut;

#[derive(Default)]
pub(super) struct Screen {
    drawn_lines: usize,
}

impl Screen {
    /// Replaces the last block with `text`, cut to the terminal. Anywhere else, it is just printed.
    pub(super) fn draw(&mut self, text: &str) -> Result<(), Stop> {
        let Some((width, height)) = terminal_size::terminal_size_of(stdout()) else {
            return self.finish(&format!("{text}\n"));
        };
        let (width, room) = (usize::from(width.0), usize::from(height.0).max(3) - 1);
        let mut lines: Vec<String> = text.lines().map(|line| cut(line, width - 1)).collect();
        if lines.len() > room {
            let hidden = lines.len() - room + 1;
            lines.truncate(room - 1);
            lines.push(cut(&format!("… {hidden} more lines; a taller terminal would show them"), width - 1));
        }
        // Each line overwrites the old one, since clearing the block first would flicker.
        let frame: String = lines.iter().map(|line| format!("{line}\x1b[K\n")).collect();
        self.write(&format!("{frame}\x1b[J"))?;
        self.drawn_lines = lines.len();
        Ok(())
    }

    /// Replaces the last block with all of `text`, for good.
    pub(super) fn finish(&mut self, text: &str) -> Result<(), Stop> {
        self.write(&format!("{}{text}", if self.drawn_lines > 0 { "\x1b[J" } else { "" }))
    }

    fn write(&mut self, text: &str) -> Result<(), Stop> {
        let mut out = stdout().lock();
        if self.drawn_lines > 0 {
            write!(out, "\r\x1b[{}A", std::mem::take(&mut self.drawn_lines))?;
        }
        out.write_all(text.as_bytes())?;
        Ok(out.flush()?)
    }
}

impl Runner {
    /// What a statement would print.
    pub(super) fn capture(&mut self, sql: &str) -> Result<String, Stop> {
        let response = self.session.run(sql)?;
        if matches!(&response, crate::session::Response::Rows(rows) if rows.is_continuous()) {
            return Err(Stop::Failed(
                "this query never ends, so it cannot be redrawn\n  help: watch a SELECT from a materialized view of it"
                    .into(),
            ));
        }
        let mut printed = Vec::new();
        self.print(response, &mut printed)?;
        Ok(String::from_utf8_lossy(&printed).into_owned())
    }

    pub(super) fn pause(&self, time: Duration) -> Result<(), Stop> {
        let (started, interrupt) = (Instant::now(), self.session.interrupt_handle());
        while let Some(left) = time.checked_sub(started.elapsed()).filter(|_| !interrupt.is_set()) {
            std::thread::sleep(left.min(Duration::from_millis(40)));
        }
        if interrupt.is_set() { Err(Stop::Interrupted) } else { Ok(()) }
    }
}
