//! The interactive shell.

use std::path::PathBuf;

use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};

use super::editor::SqlHelper;
use super::runner::{Runner, Stop, has_colour, remark, report};

const HISTORY_ENTRIES: usize = 5000;

fn history_path() -> Option<PathBuf> {
    let chosen = std::env::var_os("PLAIT_HISTORY").map(PathBuf::from);
    chosen.or_else(|| Some(std::env::home_dir()?.join(".plait_history"))).filter(|path| !path.as_os_str().is_empty())
}

pub(super) fn run(runner: &mut Runner) -> Result<(), Stop> {
    let failed = |error: ReadlineError| Stop::Failed(format!("cannot use the terminal: {error}"));
    let config =
        Config::builder().completion_type(CompletionType::List).max_history_size(HISTORY_ENTRIES).map_err(failed)?;
    let mut editor: Editor<SqlHelper, FileHistory> = Editor::with_config(config.build()).map_err(failed)?;
    // The shell works as well without a history file.
    let history = history_path();
    history.iter().for_each(|path| _ = editor.load_history(path));
    runner.is_interactive = true;
    remark(&format!("plait {}. Type \\help for help, and \\q to quit.", env!("CARGO_PKG_VERSION")));
    loop {
        editor.set_helper(Some(SqlHelper {
            relations: runner.session.names(),
            has_colour: has_colour(&std::io::stdout()),
        }));
        let entry = match editor.readline(if runner.session.in_transaction() { "plait*> " } else { "plait> " }) {
            Ok(entry) => entry,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(ReadlineError::Io(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
                report("error", "the terminal sent text that is not UTF-8");
                continue;
            }
            Err(error) => return Err(failed(error)),
        };
        if !entry.trim().is_empty() && editor.add_history_entry(crate::common::secrets::masked(&entry)).is_ok() {
            history.iter().for_each(|path| _ = editor.append_history(path));
        }
        match runner.run_script(super::editor::as_command(&entry).unwrap_or(&entry).as_bytes(), None) {
            Ok(()) => {}
            Err(Stop::Failed(message)) => report("error", &message),
            Err(Stop::Interrupted) => remark("\rstopped"),
            Err(stop) => return Err(stop),
        }
    }
}
