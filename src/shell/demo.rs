//! `plait demo`: a four-way join on generated streams, with its EXPLAIN ANALYZE redrawn as it runs.

use std::io::{IsTerminal, stdout};
use std::time::Duration;

use super::runner::{Runner, Stop, remark};
use super::screen::Screen;

const SCRIPT: &str = include_str!("../../queries/demo.sql");
const FRAME_TIME: Duration = Duration::from_millis(200);
const CLOSING: &str = "
Each `reordered` line is dpPick changing the order in which one input's rows probe the others.
To run it yourself, start plait, and type:  \\i queries/demo.sql
                               and then:  \\watch EXPLAIN ANALYZE returns
";

pub(super) fn run(runner: &mut Runner) -> Result<(), Stop> {
    let mut screen = Screen::default();
    screen.finish(&format!("{}\n", &SCRIPT[SCRIPT.find("CREATE STREAM").unwrap_or(0)..]))?;
    runner.layout.format = super::Format::Table;
    runner.run_script(SCRIPT.as_bytes(), None)?;
    if !stdout().is_terminal() {
        remark("running for about twelve seconds");
    }
    runner.interruptibly(|runner| {
        runner.progress.hide();
        while stdout().is_terminal() && is_running(runner)? {
            screen.draw(&fitted(&runner.capture("EXPLAIN ANALYZE returns")?))?;
            runner.pause(FRAME_TIME)?;
        }
        runner.session.run("WAIT")?;
        screen.finish(&(runner.capture("EXPLAIN ANALYZE returns")? + CLOSING))
    })
}

fn is_running(runner: &mut Runner) -> Result<bool, Stop> {
    Ok(runner.session.run("SELECT 1 FROM plait.queries WHERE status = 'running'")?.into_rows()?.next().is_some())
}

/// In a short terminal, the lines for single steps give way to the reorders below them.
fn fitted(plan: &str) -> String {
    let height = terminal_size::terminal_size_of(stdout()).map_or(usize::MAX, |(_, height)| height.0.into());
    let fits = plan.lines().count() < height;
    plan.lines().filter(|line| fits || !line.contains("   match ")).flat_map(|line| [line, "\n"]).collect()
}
