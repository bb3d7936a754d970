//! Matches the state that format 1 saved with a plan's operators, by order and shape, and gives it today's names.

use std::path::Path;

use serde::Deserialize;

use crate::engine::durable::manifest::Saved;
use crate::error::{Error, Result};
use crate::plan::{Node, Operation, Plan, Source};
use crate::sql::Kind;
use crate::types::describe_columns;

/// A sink's writer saved this last, and still calls it so.
const SINK_KEYS: &str = "sink keys";

/// Those of a node's pieces of state, in order.
fn shapes_of(node: &Node) -> Vec<String> {
    match &node.operation {
        Operation::MultiJoin(join) => {
            let inputs = join.inputs.iter();
            let stores = inputs
                .map(|input| format!("MultiJoin input {} ({})", input.name, describe_columns(&input.store.schema)));
            stores.chain(["MultiJoin statistics".into()]).collect()
        }
        Operation::MeshJoin(join) => vec![format!("MeshJoin table {}", join.table.name)],
        Operation::Hold(_)
        | Operation::Age(..)
        | Operation::Number(_)
        | Operation::Aggregate(_)
        | Operation::TopN(_)
        | Operation::Limit { .. }
        | Operation::Upsert { .. } => vec![format!("{} ({})", node.operation.name(), describe_columns(&node.schema))],
        _ => Vec::new(),
    }
}

fn check<'a>(saved: impl Iterator<Item = &'a String>, planned: impl Iterator<Item = &'a String>) -> Result<()> {
    let (saved, planned): (Vec<_>, Vec<_>) = (saved.collect(), planned.collect());
    let Some(at) = (0..saved.len().max(planned.len())).find(|&at| saved.get(at) != planned.get(at)) else {
        return Ok(());
    };
    let [saved, planned] = [&saved, &planned].map(|shapes| shapes.get(at).map_or("nothing", |shape| shape.as_str()));
    Err(Error::internal(format!("the checkpoint has {saved} where the plan has {planned}")))
}

/// The note that starts a query's `standing`.
#[derive(Deserialize)]
struct Standing {
    sources: Vec<SourceStanding>,
}

#[derive(Deserialize)]
struct SourceStanding {
    shape: String,
}

fn source_shapes(plan: &Plan) -> Vec<String> {
    let shape = |(source, scan): (&Source, usize)| match source.read() {
        Some((relation, _)) => format!("{} ({})", relation.name, describe_columns(&plan.nodes[scan].schema)),
        None => "VALUES".into(),
    };
    plan.sources.iter().zip(plan.scans()).map(shape).collect()
}

pub(super) fn rename_state(saved: &mut Saved, plan: &Plan, folder: &Path) -> Result<()> {
    let checkpoint = &mut saved.checkpoint;
    let missing = || Error::internal("a query has no standing");
    let standing = checkpoint.standing.as_mut().ok_or_else(missing)?;
    let note: Standing = standing.frames(folder)?.next().ok_or_else(missing)??.read_note()?;
    check(note.sources.iter().map(|source| &source.shape), source_shapes(plan).iter())?;
    standing.name = plan.state_id().piece("standing");

    // Each with its shape and its name. A shared join's host had the state of the nodes up to the join.
    let mut operators: Vec<(String, String)> = Vec::new();
    let hosted = plan.shareable.as_ref().ok().filter(|_| checkpoint.hosted.is_some()).map_or(0, |join| join.node + 1);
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
    let rows = (format!("rows ({})", describe_columns(&plan.schema)), plan.state_id().piece("rows"));
    let pieces: Vec<_> =
        (saved.definition.kind == Kind::MaterializedView).then_some(rows).into_iter().chain(operators).collect();
    let files = checkpoint.state.iter().map(|file| &file.name).filter(|shape| *shape != SINK_KEYS);
    check(files, pieces.iter().map(|(shape, _)| shape))?;
    for (file, (_, name)) in checkpoint.state.iter_mut().zip(pieces) {
        file.name = name;
    }
    Ok(())
}
