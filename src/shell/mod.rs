//! The command line: the shell, scripts, the demo and the TPC-DS writer.

mod commands;
mod demo;
mod editor;
mod export;
mod output;
mod progress;
mod repl;
mod runner;
mod screen;
mod table;

use std::io::{IsTerminal, stdin};
use std::path::PathBuf;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::engine::{Engine, MAX_WORKERS};
use output::Format;
use runner::{Runner, Stop};

/// A streaming SQL engine that fuses a query's joins into one and reorders it while it runs.
///
/// With no command it opens a shell, or runs the SQL on standard input if that is not a terminal.
#[derive(Parser)]
#[command(name = "plait", version)]
struct Arguments {
    /// Run this SQL and exit; may be repeated, and mixed with -f
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true)]
    command: Vec<String>,
    /// Run this file of SQL and exit
    #[arg(short, long, value_name = "FILE")]
    file: Vec<PathBuf>,
    /// How results are printed
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    /// Threads that decode and compute [default: all cores]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MAX_WORKERS as i64))]
    workers: Option<u16>,
    #[command(subcommand)]
    tool: Option<Tool>,
}

#[derive(Subcommand)]
enum Tool {
    /// Watch a four-way TPC-DS stream join run and reorder its probes
    Demo,
    /// Write TPC-DS tables to CSV, JSON Lines or Parquet files
    Tpcds(export::Arguments),
}

/// Runs the command line, and exits.
pub fn main() -> ! {
    // A panic is reported as the error of the statement or the query that it happened in.
    std::panic::set_hook(Box::new(|_| {}));
    let matches = Arguments::command().get_matches();
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if arguments.tool.is_some() && arguments.command.len() + arguments.file.len() > 0 {
        Arguments::command()
            .error(clap::error::ErrorKind::ArgumentConflict, "-c and -f cannot be used with a command")
            .exit();
    }
    let engine = arguments.workers.map_or_else(Engine::new, |workers| Engine::with_workers(workers.into()));
    let outcome =
        engine.as_ref().map_err(|error| Stop::from(error.clone())).and_then(|engine| run(engine, &arguments, &matches));
    // Exiting spares the wait for running queries to free their state.
    std::process::exit(match outcome {
        Ok(()) | Err(Stop::PipeClosed | Stop::Quit) => 0,
        Err(Stop::Interrupted) => 130,
        Err(Stop::Failed(message)) => {
            runner::report("error", &message);
            1
        }
    })
}

fn run(engine: &Engine, arguments: &Arguments, matches: &ArgMatches) -> Result<(), Stop> {
    let mut runner = Runner::new(engine.session(), arguments.format)?;
    let outcome = run_command(&mut runner, arguments, matches);
    match (runner.interruptibly(|runner| Ok(runner.session.close_sinks()?)), outcome) {
        (Err(Stop::Failed(lost)), Err(Stop::Failed(first))) => Err(Stop::Failed(format!("{first}\nerror: {lost}"))),
        (closed, outcome) => closed.and(outcome),
    }
}

fn run_command(runner: &mut Runner, arguments: &Arguments, matches: &ArgMatches) -> Result<(), Stop> {
    match &arguments.tool {
        Some(Tool::Demo) => return demo::run(runner),
        Some(Tool::Tpcds(export)) => return export::run(runner, export),
        None => {}
    }
    let places = |name: &str| matches.indices_of(name).into_iter().flatten();
    let mut scripts: Vec<(usize, Result<&String, &PathBuf>)> =
        places("command").zip(arguments.command.iter().map(Ok)).collect();
    scripts.extend(places("file").zip(arguments.file.iter().map(Err)));
    scripts.sort_by_key(|(place, _)| *place);
    if scripts.is_empty() {
        crate::connector::reserve_standard_input();
    }
    if scripts.is_empty() && stdin().is_terminal() {
        return repl::run(runner);
    }
    if scripts.is_empty() {
        runner.run_script(stdin().lock(), Some("standard input"))?;
    }
    for (_, script) in scripts {
        match script {
            Ok(sql) => runner.run_script(sql.as_bytes(), None)?,
            Err(path) => runner.run_file(path)?,
        }
    }
    runner.finish()
}
