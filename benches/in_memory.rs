//! plait's side of `benches/native.py`: a join of rows that are in memory, an epoch to each transaction.
//!
//! Its arguments are the number of workers, the query, and then each input's name, columns and file.

#[path = "differential/measure.rs"]
mod measure;

use std::error::Error;

use plait::arrow::array::{AsArray, RecordBatch};
use plait::arrow::compute::concat_batches;
use plait::arrow::datatypes::Int64Type;
use plait::{Engine, Session};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [workers, query, inputs @ ..] = &arguments[..] else { return Err("run `python -m benches.native`".into()) };
    let engine = Engine::with_workers(workers.parse()?)?;
    let (mut session, mut tables) = (engine.session(), Vec::new());
    for [name, columns, path] in inputs.as_chunks().0 {
        session.execute(&format!("CREATE STREAM {name} ({columns})"))?;
        session.execute(&format!("CREATE STREAM {name}_file ({columns}) WITH (path = '{path}')"))?;
        tables.push((name.as_str(), collect(&mut session, &format!("FROM {name}_file"))?));
    }
    measure::report(|| join(&mut session, query, &tables).expect("the join runs"));
    Ok(())
}

fn collect(session: &mut Session, query: &str) -> Result<RecordBatch> {
    let batches = session.query(query)?.collect::<plait::Result<Vec<_>>>()?;
    Ok(concat_batches(&batches.first().ok_or("no rows")?.schema(), &batches)?)
}

fn join(session: &mut Session, query: &str, tables: &[(&str, RecordBatch)]) -> Result<i64> {
    session.execute(&format!("CREATE SINK result WITH (connector = 'blackhole') AS {query}"))?;
    let epochs = measure::epochs(tables.iter().map(|(_, rows)| rows.num_rows()).sum());
    for epoch in 0..epochs {
        session.execute("BEGIN")?;
        for (name, rows) in tables {
            let part = measure::part(0..rows.num_rows(), epoch, epochs);
            session.insert_batch(name, &rows.slice(part.start, part.len()))?;
        }
        session.execute("COMMIT")?;
    }
    Ok(collect(session, "SELECT result_rows FROM plait.queries")?.column(0).as_primitive::<Int64Type>().value(0))
}
