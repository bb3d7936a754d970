//! `plait tpcds`: writes the rows that the `tpcds` connector gives to files.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use clap::builder::PossibleValuesParser;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::runner::{Runner, Stop, remark};
use crate::connector::{CsvWriter, TPCDS_TABLES};
use crate::engine::Rows;
use crate::text::plural;

const ROW_GROUP_ROWS: usize = 131_072;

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
    #[arg(long, default_value = "csv", value_parser = ["csv", "parquet"])]
    format: String,
}

pub(super) fn run(runner: &mut Runner, arguments: &Arguments) -> Result<(), Stop> {
    let Arguments { out, scale, tables, shuffle, format } = arguments;
    let all = TPCDS_TABLES.iter().map(|table| table.name);
    for table in all.filter(|name| tables.is_empty() || tables.iter().any(|wanted| wanted == name)) {
        runner.run_statement(&format!(
            "CREATE STREAM {table} WITH (connector = 'tpcds', scale = '{scale}', shuffle = {shuffle})"
        ))?;
        std::fs::create_dir_all(out).map_err(|error| cannot_write(out, error))?;
        // A file has its own name only once it is whole.
        let (path, unfinished) = (out.join(format!("{table}.{format}")), out.join(format!(".{table}.{format}")));
        let written = runner.interruptibly(|runner| {
            let rows = runner.session.run(&format!("SELECT * FROM {table}"))?.into_rows()?;
            let file = File::create(&unfinished).map_err(|error| cannot_write(&path, error))?;
            if format == "csv" { write_csv(rows, file, &path) } else { write_parquet(rows, file, &path) }
        });
        let rows = written.inspect_err(|_| _ = std::fs::remove_file(&unfinished))?;
        std::fs::rename(&unfinished, &path).map_err(|error| cannot_write(&path, error))?;
        remark(&format!("{}: {}", path.display(), plural(rows, "row")));
    }
    Ok(())
}

fn cannot_write(path: &Path, error: impl std::fmt::Display) -> Stop {
    Stop::Failed(format!("cannot write {}: {error}", path.display()))
}

fn write_csv(rows: Rows, file: File, path: &Path) -> Result<u64, Stop> {
    let (csv, mut file, mut count) = (CsvWriter::default(), BufWriter::new(file), 0);
    let failed = |error| cannot_write(path, error);
    file.write_all(csv.header(&rows.schema()).as_bytes()).map_err(failed)?;
    for batch in rows {
        let batch = batch?;
        file.write_all(csv.rows(&batch)?.as_bytes()).map_err(failed)?;
        count += batch.num_rows() as u64;
    }
    file.flush().map(|()| count).map_err(failed)
}

fn write_parquet(rows: Rows, file: File, path: &Path) -> Result<u64, Stop> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some(ROW_GROUP_ROWS));
    let failed = |error| cannot_write(path, error);
    let mut writer = ArrowWriter::try_new(file, rows.schema(), Some(properties.build())).map_err(failed)?;
    for batch in rows {
        writer.write(&batch?).map_err(failed)?;
    }
    Ok(writer.close().map_err(failed)?.file_metadata().num_rows().unsigned_abs())
}
