//! An engine with one session and a folder of its own. `$DIR` in SQL stands for that folder.

use std::path::PathBuf;

use plait::arrow::array::RecordBatch;
use plait::arrow::datatypes::DataType;
use plait::arrow::util::display::{ArrayFormatter, FormatOptions};
use plait::{Engine, Rows, Session};
use tempfile::TempDir;

use super::Cluster;

pub struct Database {
    pub engine: Engine,
    pub session: Session,
    /// If it has one, statements go there instead.
    pub cluster: Option<Cluster>,
    folder: TempDir,
}

/// A line for each row, with `|` between its values.
pub fn lines_of(batch: &RecordBatch) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let columns: Vec<_> =
        batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
    // Arrow shows all 38 places of a NUMERIC.
    let value = |at: usize, row| match (columns[at].value(row).to_string(), batch.column(at).data_type()) {
        (text, DataType::Decimal256(..)) => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
        (text, _) => text,
    };
    let line = |row| (0..columns.len()).map(|at| value(at, row)).collect::<Vec<_>>().join("|");
    (0..batch.num_rows()).map(line).collect()
}

impl Database {
    pub fn new() -> Self {
        Self::with_workers(2)
    }

    pub fn with_workers(workers: usize) -> Self {
        Self::of(Engine::with_workers(workers).unwrap(), TempDir::new().unwrap())
    }

    pub fn with_memory_limit(megabytes: u64) -> Self {
        Self::of(
            Engine::builder().workers(2).memory_limit(megabytes * 1_000_000).open().unwrap(),
            TempDir::new().unwrap(),
        )
    }

    pub(super) fn of(engine: Engine, folder: TempDir) -> Self {
        Self { session: engine.session(), engine, cluster: None, folder }
    }

    /// Each node has these further lines in the cluster file.
    pub fn on_cluster(nodes: &[&str]) -> Self {
        let mut db = Self::with_workers(1);
        db.cluster.insert(Cluster::new(db.folder.path())).start(nodes);
        db
    }

    pub fn nodes(&mut self) -> &mut Cluster {
        self.cluster.as_mut().unwrap()
    }

    fn on_nodes(&mut self, sql: &str) -> Option<Result<Vec<String>, String>> {
        let sql = self.expand(sql);
        Some(self.cluster.as_mut()?.client.as_mut().unwrap().run(&sql))
    }

    fn try_run(&mut self, sql: &str) -> Result<(), String> {
        let here = |db: &mut Self| db.session.execute(&db.expand(sql)).map_err(|error| error.to_string());
        self.on_nodes(sql).map_or_else(|| here(self), |rows| rows.map(drop))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn append(&self, name: &str, text: &str) {
        let mut file = std::fs::File::options().create(true).append(true).open(self.path(name)).unwrap();
        std::io::Write::write_all(&mut file, text.as_bytes()).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        self.shorten(&std::fs::read_to_string(self.path(name)).unwrap())
    }

    /// One with a file, and the stream `s` over it. `options` follow the path.
    #[track_caller]
    pub fn with_stream(name: &str, columns: &str, options: &str, contents: impl AsRef<[u8]>) -> Self {
        let mut db = Self::new();
        db.write(name, contents);
        db.run(&format!("CREATE STREAM s {columns} WITH (path = '$DIR/{name}'{options})"));
        db
    }

    pub fn expand(&self, sql: &str) -> String {
        sql.replace("$DIR", self.folder.path().to_str().unwrap())
    }

    fn shorten(&self, text: &str) -> String {
        text.replace(&self.expand("$DIR/"), "")
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) {
        if let Err(error) = self.try_run(sql) {
            panic!("{sql}\n{error}");
        }
    }

    #[track_caller]
    pub fn start(&mut self, sql: &str) -> Rows {
        match self.session.query(&self.expand(sql)) {
            Ok(rows) => rows,
            Err(error) => panic!("{sql}\n{error}"),
        }
    }

    pub fn try_rows(&mut self, sql: &str) -> plait::Result<Vec<String>> {
        let batches = self.session.query(&self.expand(sql))?.collect::<plait::Result<Vec<_>>>()?;
        Ok(batches.iter().flat_map(lines_of).collect())
    }

    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> Vec<String> {
        match self.on_nodes(sql).unwrap_or_else(|| self.try_rows(sql).map_err(|error| error.to_string())) {
            Ok(rows) => rows,
            Err(error) => panic!("{sql}\n{error}"),
        }
    }

    #[track_caller]
    pub fn sorted(&mut self, sql: &str) -> Vec<String> {
        let mut rows = self.rows(sql);
        rows.sort();
        rows
    }

    #[track_caller]
    pub fn number(&mut self, sql: &str) -> i64 {
        self.rows(sql).concat().parse().unwrap()
    }

    /// The error of statements that must fail, without the folder's path.
    #[track_caller]
    pub fn error(&mut self, sql: &str) -> String {
        let error = self.try_run(sql).expect_err(sql);
        self.shorten(&error)
    }

    #[track_caller]
    pub fn fails(&mut self, sql: &str, expected: &str) {
        let error = self.error(sql);
        assert!(error.contains(expected), "{sql}\nexpected: {expected}\ngot: {error}");
    }

    pub fn notices(&mut self) -> String {
        let notices = self.session.take_notices().join("\n");
        self.shorten(&notices)
    }

    #[track_caller]
    pub fn explain(&mut self, subject: &str) -> String {
        self.rows(&format!("EXPLAIN {subject}")).join("\n")
    }

    /// The nodes that `EXPLAIN` lists, given a `subject` that asks for JSON.
    #[track_caller]
    pub fn operators(&mut self, subject: &str) -> Vec<serde_json::Value> {
        let plan: serde_json::Value = serde_json::from_str(&self.explain(subject)).unwrap();
        plan["operators"].as_array().unwrap().clone()
    }

    /// The MultiJoin nodes in the plan of a query, view or sink.
    #[track_caller]
    pub fn joins(&mut self, subject: &str) -> Vec<serde_json::Value> {
        self.operators(&format!("FORMAT JSON {subject}"))
            .into_iter()
            .filter(|node| node["operator"] == "MultiJoin")
            .collect()
    }
}
