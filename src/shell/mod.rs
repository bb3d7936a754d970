//! The command line: the shell, scripts, the server, the demo and the TPC-DS writer.

mod commands;
mod demo;
mod editor;
mod export;
mod listings;
mod node;
mod output;
mod progress;
mod repl;
mod runner;
mod screen;
mod serve;
mod signals;
mod table;

use std::io::{IsTerminal, stdin};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::session::{Engine, EngineBuilder, MAX_WORKERS, MIN_MEMORY_LIMIT};
use output::Format;
use runner::{Runner, Stop};

/// A streaming SQL engine that fuses a query's joins into one and reorders it while it runs.
///
/// With no command it opens a shell, or runs the SQL on standard input if that is not a terminal.
#[derive(Parser)]
#[command(name = "plait", version)]
struct Arguments {
    #[command(flatten)]
    scripts: Scripts,
    /// How results are printed
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
    /// Threads that decode and compute [default: all cores]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MAX_WORKERS as i64))]
    workers: Option<u16>,
    /// Move stored rows to disk to keep state within this, such as 2GB [default: 80% of memory]
    #[arg(long, global = true, value_name = "SIZE", value_parser = parse_size)]
    memory_limit: Option<u64>,
    #[command(subcommand)]
    tool: Option<Tool>,
}

#[derive(clap::Args)]
struct Scripts {
    /// Run this SQL and exit; may be repeated, and mixed with -f
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true)]
    command: Vec<String>,
    /// Run this file of SQL and exit
    #[arg(short, long, value_name = "FILE")]
    file: Vec<PathBuf>,
    /// Keep definitions, rows and state in this folder, and resume from it
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl Scripts {
    fn is_empty(&self) -> bool {
        self.command.is_empty() && self.file.is_empty()
    }

    /// In the order in which they were given.
    fn run(&self, runner: &mut Runner, matches: &ArgMatches) -> Result<(), Stop> {
        let places = |name: &str| matches.indices_of(name).into_iter().flatten();
        let mut scripts: Vec<(usize, Result<&String, &PathBuf>)> =
            places("command").zip(self.command.iter().map(Ok)).collect();
        scripts.extend(places("file").zip(self.file.iter().map(Err)));
        scripts.sort_by_key(|(place, _)| *place);
        scripts.into_iter().try_for_each(|(_, script)| match script {
            Ok(sql) => runner.run_script(sql.as_bytes(), None),
            Err(path) => runner.run_file(path),
        })
    }
}

#[derive(Subcommand)]
enum Tool {
    /// Serve psql and other PostgreSQL clients
    Serve(Box<serve::Arguments>),
    /// Watch a four-way TPC-DS stream join run and reorder its probes
    Demo,
    /// Write TPC-DS tables to CSV, JSON Lines or Parquet files
    Tpcds(export::Arguments),
}

/// In bytes, or in decimal or binary units.
fn parse_size(text: &str) -> Result<u64, String> {
    let size = text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    size.filter(|&size| size >= MIN_MEMORY_LIMIT).ok_or_else(|| {
        format!("write a size such as 512MB or 2GB, of at least {}", crate::common::text::bytes(MIN_MEMORY_LIMIT))
    })
}

impl Arguments {
    fn is_interactive(&self) -> bool {
        self.scripts.is_empty() && self.tool.is_none() && stdin().is_terminal()
    }

    fn data_dir(&self) -> Option<&Path> {
        let given = self.scripts.data_dir.as_deref();
        match &self.tool {
            Some(Tool::Serve(serve)) => serve.data_dir(given),
            _ => given,
        }
    }

    /// It has no data folder.
    fn builder(&self) -> EngineBuilder {
        let mut builder = Engine::builder();
        if let Some(workers) = self.workers {
            builder = builder.workers(workers.into());
        }
        if let Some(limit) = self.memory_limit {
            builder = builder.memory_limit(limit);
        }
        builder
    }

    /// It is never dropped: exiting spares the wait for running queries to free their state.
    fn open_engine(&self) -> Result<ManuallyDrop<Engine>, Stop> {
        Ok(ManuallyDrop::new(self.data_dir().into_iter().fold(self.builder(), EngineBuilder::data_dir).open()?))
    }
}

/// Runs the command line, and exits.
pub fn main() -> ! {
    // A panic is reported as the error of the statement or the query that it happened in.
    std::panic::set_hook(Box::new(|_| {}));
    let matches = Arguments::command().get_matches();
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    if matches!(arguments.tool, Some(Tool::Demo | Tool::Tpcds(_)))
        && (!arguments.scripts.is_empty() || arguments.data_dir().is_some())
    {
        Arguments::command()
            .error(clap::error::ErrorKind::ArgumentConflict, "-c, -f and --data-dir cannot be used with this command")
            .exit();
    }
    if matches!(&arguments.tool, Some(Tool::Serve(serve)) if serve.in_memory) && arguments.data_dir().is_some() {
        Arguments::command()
            .error(clap::error::ErrorKind::ArgumentConflict, "--in-memory cannot be used with --data-dir")
            .exit();
    }
    let outcome = run(&arguments, &matches);
    signals::give_way();
    std::process::exit(match outcome {
        Ok(()) | Err(Stop::PipeClosed | Stop::Quit) => 0,
        Err(Stop::Interrupted) => 130,
        Err(Stop::Failed(message)) => {
            runner::report("error", &message);
            1
        }
    })
}

fn run(arguments: &Arguments, matches: &ArgMatches) -> Result<(), Stop> {
    let is_durable = arguments.data_dir().is_some();
    if let (Some(Tool::Serve(own)), Some((_, own_matches))) = (&arguments.tool, matches.subcommand()) {
        return serve::run(own, arguments, |runner| {
            arguments.scripts.run(runner, matches).and_then(|()| own.scripts.run(runner, own_matches))
        });
    }
    let caught = is_durable.then(|| signals::catch(arguments.is_interactive())).transpose()?;
    let engine = arguments.open_engine()?;
    let mut runner = Runner::new(engine.session(), arguments.format);
    caught.map_or(Ok(()), |caught| signals::serve(caught, &engine, runner.session.interrupt_handle()))?;
    if !is_durable || arguments.is_interactive() {
        runner.catch(SIGINT)?;
    }
    runner.session.take_notices().iter().for_each(|notice| runner::report("warning", notice));
    let outcome = run_command(&mut runner, arguments, matches);
    signals::give_way();
    close(&mut runner, &engine, is_durable, outcome)
}

/// Saves or writes out what is left, whatever the `outcome` has been.
fn close(runner: &mut Runner, engine: &Engine, is_durable: bool, outcome: Result<(), Stop>) -> Result<(), Stop> {
    let closed = runner.interruptibly(|runner| {
        let flushed = if is_durable { Ok(()) } else { runner.session.close_sinks() };
        Ok(flushed.and(engine.close())?)
    });
    match (closed, outcome) {
        (Err(Stop::Failed(lost)), Err(Stop::Failed(first))) => Err(Stop::Failed(format!("{first}\nerror: {lost}"))),
        (closed, outcome) => closed.and(outcome),
    }
}

fn run_command(runner: &mut Runner, arguments: &Arguments, matches: &ArgMatches) -> Result<(), Stop> {
    match &arguments.tool {
        Some(Tool::Demo) => return demo::run(runner),
        Some(Tool::Tpcds(export)) => return export::run(runner, export),
        Some(Tool::Serve(_)) | None => {}
    }
    if arguments.scripts.is_empty() {
        crate::connector::reserve_standard_input();
        if arguments.is_interactive() {
            return repl::run(runner);
        }
        runner.run_script(stdin().lock(), Some("standard input"))?;
    }
    arguments.scripts.run(runner, matches)?;
    if arguments.data_dir().is_none() {
        runner.catch(SIGTERM)?;
    }
    runner.finish()
}
