//! Matches the state that format 1 saved with a plan's operators, by order and shape, and gives it today's names.

use std::path::Path;

use arrow::datatypes::{FieldRef, SchemaRef};
use serde::Deserialize;

use crate::common::error::{Error, Result};
use crate::persist::Saved;
use crate::plan::{Node, Operation, Plan, Source};
use crate::repr::types::{describe_columns, sql_name};
use crate::sql::Kind;

/// A sink's writer saved this last, and still calls it so.
const SINK_KEYS: &str = "sink keys";

/// What a piece of state belongs to, and its columns.
struct Shape(String, Option<SchemaRef>);

impl Shape {
    fn text(&self) -> String {
        self.1.as_ref().map_or(self.0.clone(), |schema| format!("{} ({})", self.0, describe_columns(schema)))
    }

    /// A computed column may be labelled otherwise than it was. A label that the saved shape has must be in its place.
    fn fits(&self, saved: &str) -> bool {
        let Some(schema) = self.1.as_ref().filter(|_| saved != self.text()) else { return saved == self.text() };
        let column = |field: &FieldRef| {
            let (name, data_type) = (field.name(), sql_name(field.data_type()));
            let is_known = ["(", ", "].iter().any(|before| saved.contains(&format!("{before}{name} {data_type}")));
            format!("{} {}", if is_known { regex::escape(name) } else { ".*".into() }, regex::escape(&data_type))
        };
        let columns: Vec<String> = schema.fields().iter().map(column).collect();
        let pattern = format!(r"(?s)^{} \({}\)$", regex::escape(&self.0), columns.join(", "));
        regex::Regex::new(&pattern).is_ok_and(|pattern| pattern.is_match(saved))
    }
}

/// Those of a node's pieces of state, in order.
fn shapes_of(node: &Node) -> Vec<Shape> {
    match &node.operation {
        Operation::MultiJoin(join) => {
            let inputs = join.inputs.iter();
            let stores = inputs.map(|it| Shape(format!("MultiJoin input {}", it.name), Some(it.store.schema.clone())));
            stores.chain([Shape("MultiJoin statistics".into(), None)]).collect()
        }
        Operation::MeshJoin(join) => vec![Shape(format!("MeshJoin table {}", join.table.name), None)],
        Operation::Hold(_)
        | Operation::Age(..)
        | Operation::Number(_)
        | Operation::Aggregate(_)
        | Operation::TopN(_)
        | Operation::Limit { .. }
        | Operation::Upsert { .. } => vec![Shape(node.operation.name().into(), Some(node.schema.clone()))],
        _ => Vec::new(),
    }
}

fn check<'a>(saved: impl Iterator<Item = &'a String>, planned: impl Iterator<Item = &'a Shape>) -> Result<()> {
    let (saved, planned): (Vec<_>, Vec<_>) = (saved.collect(), planned.collect());
    let fits = |at: usize| saved.get(at).zip(planned.get(at)).is_some_and(|(saved, planned)| planned.fits(saved));
    let Some(at) = (0..saved.len().max(planned.len())).find(|&at| !fits(at)) else { return Ok(()) };
    let saved = saved.get(at).map_or("nothing", |shape| shape.as_str());
    let planned = planned.get(at).map_or("nothing".into(), |shape| shape.text());
    Err(Error::internal(format!("the checkpoint has {saved} where the plan has {planned}")))
}

/// The note that starts a query's `input_position`.
#[derive(Deserialize)]
struct InputPosition {
    sources: Vec<SourcePosition>,
}

#[derive(Deserialize)]
struct SourcePosition {
    shape: String,
}

fn source_shapes(plan: &Plan) -> Vec<Shape> {
    let shape = |(source, scan): (&Source, usize)| match source.read() {
        Some((relation, _)) => Shape(relation.name.clone(), Some(plan.nodes[scan].schema.clone())),
        None => Shape("VALUES".into(), None),
    };
    plan.sources.iter().zip(plan.scans()).map(shape).collect()
}

pub(super) fn rename_state(saved: &mut Saved, plan: &Plan, folder: &Path) -> Result<()> {
    let checkpoint = &mut saved.checkpoint;
    let missing = || Error::internal("a query has no position in its input");
    let input_position = checkpoint.input_position.as_mut().ok_or_else(missing)?;
    let note: InputPosition = input_position.frames(folder)?.next().ok_or_else(missing)??.read_note()?;
    check(note.sources.iter().map(|source| &source.shape), source_shapes(plan).iter())?;
    input_position.name = plan.state_id().piece("standing");

    // Each with its shape and its name. A shared join's host had the state of the nodes up to the join.
    let mut operators: Vec<(Shape, String)> = Vec::new();
    let hosted = plan.window_join().map_or(0, |(join, _)| join + 1);
    for node in plan.nodes[hosted..].iter().filter(|_| !checkpoint.is_finished) {
        operators
            .extend(shapes_of(node).into_iter().enumerate().map(|(piece, shape)| (shape, node.state_id.piece(piece))));
    }
    for files in &mut checkpoint.shares {
        for (file, (_, name)) in files.iter_mut().zip(&operators) {
            if let Some(file) = file {
                file.name.clone_from(name);
            }
        }
    }
    let rows = (Shape("rows".into(), Some(plan.schema.clone())), plan.state_id().piece("rows"));
    let pieces: Vec<_> =
        (saved.definition.kind == Kind::MaterializedView).then_some(rows).into_iter().chain(operators).collect();
    let files = checkpoint.state.iter().map(|file| &file.name).filter(|shape| *shape != SINK_KEYS);
    check(files, pieces.iter().map(|(shape, _)| shape))?;
    for (file, (_, name)) in checkpoint.state.iter_mut().zip(pieces) {
        file.name = name;
    }
    Ok(())
}
