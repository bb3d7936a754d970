//! `plait tpcds`: writes the rows that the `tpcds` connector gives to files.

use std::path::PathBuf;

use clap::builder::PossibleValuesParser;

use super::runner::{Runner, Stop, remark};
use crate::connector::TPCDS_TABLES;
use crate::session::Response;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The folder to write to, which is made if it is missing
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The scale factor; 1 is about a gigabyte
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// The tables to write, separated by commas [default: all]
    #[arg(long, value_delimiter = ',', value_name = "A,B", hide_possible_values = true,
          value_parser = PossibleValuesParser::new(TPCDS_TABLES.iter().map(|table| table.name)))]
    tables: Vec<String>,
    /// Write each table in the shuffled order that a stream of it has
    #[arg(long)]
    shuffle: bool,
    /// The format of the files
    #[arg(long, default_value = "csv", value_parser = ["csv", "json", "parquet"])]
    format: String,
}

pub(super) fn run(runner: &mut Runner, arguments: &Arguments) -> Result<(), Stop> {
    let Arguments { out, scale, tables, shuffle, format } = arguments;
    let all = TPCDS_TABLES.iter().map(|table| table.name);
    for table in all.filter(|name| tables.is_empty() || tables.iter().any(|wanted| wanted == name)) {
        runner.run_statement(&format!(
            "CREATE STREAM {table} WITH (connector = 'tpcds', scale = '{scale}', shuffle = {shuffle})"
        ))?;
        std::fs::create_dir_all(out)
            .map_err(|error| Stop::Failed(format!("cannot write {}: {error}", out.display())))?;
        let path = out.join(format!("{table}.{format}")).display().to_string().replace('\'', "''");
        let copied = runner.interruptibly(|runner| Ok(runner.session.run(&format!("COPY {table} TO '{path}'"))?))?;
        if let Response::Done(done) = copied {
            remark(&done.what);
        }
    }
    Ok(())
}
