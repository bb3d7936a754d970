//! Runs the sqllogictest files in `tests/sql`. A row is written with `|` between its values.

use std::path::Path;

use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner};

use crate::support::Database;

impl DB for Database {
    type Error = plait::Error;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> plait::Result<DBOutput<DefaultColumnType>> {
        if sql.contains(";\n") {
            return self.session.execute(sql).map(|()| DBOutput::StatementComplete(0));
        }
        let rows = self.try_rows(sql)?.into_iter().map(|line| vec![line]).collect();
        Ok(DBOutput::Rows { types: vec![DefaultColumnType::Any], rows })
    }
}

#[test]
fn every_file_passes() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/sql");
    let files: Vec<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty());
    let mut failures = Vec::new();
    for file in files {
        let mut runner = Runner::new(|| async { Ok(Database::new()) });
        for record in sqllogictest::parse_file(file).unwrap() {
            failures.extend(runner.run(record).err().map(|error| error.display(false).to_string()));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
