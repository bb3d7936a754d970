//! The backslash commands.

use std::io::{Write, stdout};
use std::path::Path;
use std::time::Duration;

use super::listings;
use super::runner::{Runner, Stop, remark};
use super::screen::Screen;
use crate::common::error::Error;

pub(super) const COMMANDS: [&str; 14] = [
    "\\help", "\\timing", "\\x", "\\i", "\\watch", "\\d", "\\dt", "\\dv", "\\dm", "\\di", "\\df", "\\dn", "\\l", "\\q",
];

const HELP: &str = r"Statements end with a semicolon. Tab completes names. Ctrl-C stops a statement.

  SELECT * FROM 'orders.csv' o JOIN 'users.parquet' u ON u.id = o.user_id;
  CREATE STREAM name [(columns)] [WITH (path = 'file')];    also TABLE; without WITH, fed by INSERT
  CREATE STREAM name WITH (brokers = 'localhost:9092', topic = 'orders', format = 'json');
  CREATE STREAM store_sales WITH (connector = 'tpcds', scale = 1, rate = 10000);
  CREATE [MATERIALIZED] VIEW name AS SELECT ...;
  CREATE SINK name WITH (path = 'folder', format = 'csv') AS SELECT ...;    or brokers and topic
  COPY (SELECT ...) TO 'result.parquet';
  SELECT ... EMIT CHANGES [LIMIT n];                        print changes as they come
  INSERT, UPDATE, DELETE, BEGIN, COMMIT, ROLLBACK
  WAIT;                                                     until all queries have caught up
  EXPLAIN [ANALYZE] [FORMAT JSON] query | name;             probe orders and their costs
  SHOW STREAMS | TABLES | VIEWS | SINKS | QUERIES | ALL;  DESCRIBE name;  DROP ...;  SET name = value;

  \watch [seconds] [statement]   redraw a statement, or the last one, until Ctrl-C
  \timing [on|off]               show how long each statement takes
  \x [on|off]                    one line for each value
  \i file                        run a file
  \d name                        describe a stream, table or view
  \d [pattern]                   list them; * and ? are wildcards, as in shop.*
  \dt \dv \dm \di [pattern]      list streams and tables, views, materialized views, or indexes
  \df \dn \l [pattern]           list functions, schemas, or the database
  \q                             quit, as Ctrl-D does
";

impl Runner {
    pub(super) fn run_command(&mut self, line: &str) -> Result<(), Stop> {
        let (command, argument) = split_word(line.trim_end_matches(';'));
        match command {
            "\\help" | "\\h" | "\\?" => Ok(stdout().write_all(HELP.as_bytes())?),
            "\\q" | "\\quit" => Err(Stop::Quit),
            "\\timing" => switch(&mut self.shows_timing, "timing", argument, self.is_interactive),
            "\\x" => switch(&mut self.layout.expanded, "expanded display", argument, self.is_interactive),
            "\\i" if argument.is_empty() => Err(Error::new(format!("{command} needs a name after it")).into()),
            "\\i" => self.run_file(Path::new(argument.trim_matches('\''))),
            "\\d" if !argument.is_empty() && !is_pattern(argument) => {
                self.run_statement(&format!("DESCRIBE {argument}"))
            }
            _ if let Some(query) = listings::query_of(command, argument) => self.run_statement(&query?),
            "\\watch" => self.watch(argument),
            _ => Err(Error::new(format!("there is no command {command}"))
                .help("\\help lists them")
                .suggest(command, COMMANDS)
                .into()),
        }
    }

    fn watch(&mut self, argument: &str) -> Result<(), Stop> {
        let (first, rest) = split_word(argument);
        let (seconds, statement) = first.parse::<f64>().map_or((1.0, argument), |seconds| (seconds, rest));
        let interval = Duration::try_from_secs_f64(seconds).ok().filter(|interval| !interval.is_zero());
        let interval = interval.ok_or_else(|| Error::new("the time between redraws must be above 0 seconds"))?;
        let statement =
            Some(statement.to_owned()).filter(|given| !given.is_empty()).or_else(|| self.last_statement.clone());
        let statement =
            statement.ok_or_else(|| Error::new("there is no query to watch").help("try \\watch 1 SHOW QUERIES"))?;
        let mut screen = Screen::default();
        self.interruptibly(|runner| {
            runner.progress.hide();
            loop {
                let time = chrono::Local::now().format("%H:%M:%S");
                screen.draw(&format!("{time}, every {seconds} s; Ctrl-C stops\n{}", runner.capture(&statement)?))?;
                runner.pause(interval)?;
            }
        })
    }
}

/// A path in single quotes has wildcards of its own.
fn is_pattern(argument: &str) -> bool {
    !argument.starts_with('\'') && argument.split('"').step_by(2).any(|unquoted| unquoted.contains(['*', '?']))
}

fn split_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim()))
}

fn switch(setting: &mut bool, name: &str, argument: &str, confirms: bool) -> Result<(), Stop> {
    *setting = match argument {
        "" => !*setting,
        "on" => true,
        "off" => false,
        _ => return Err(Error::new(format!("{name} can be on or off")).into()),
    };
    if confirms {
        remark(&format!("{name} is {}", if *setting { "on" } else { "off" }));
    }
    Ok(())
}
