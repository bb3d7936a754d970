//! A window join that queries can share, as plain data: what one query asks of it, and the plan that serves several.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use serde::{Deserialize, Serialize};

use super::dataflow::{Node, NodeId, Operation, Plan, Predicate, Source};
use super::expr::{Expr, Expression};
use super::join::JoinPlan;
use super::lateness::{Cutoffs, Lateness};
use super::marks::{Mark, MarkId, Track};
use crate::catalog::Relation;
use crate::error::{Explained, Result};
use crate::serial;
use crate::state::{Expiry, Matching, StoreSpec, TimeSpec};
use crate::types::{nullable, schema_of};

/// Each member of a shared join is one bit of a word.
pub const MAX_MEMBERS: usize = 64;

/// A query's window join, or why it has none that could be shared.
pub type Shareable = Result<Arc<WindowJoin>, String>;

pub(super) mod shareable {
    use serde::{Deserializer, Serializer};

    use super::*;

    pub fn serialize<S: Serializer>(join: &Shareable, serializer: S) -> Result<S::Ok, S::Error> {
        join.as_deref().serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Shareable, D::Error> {
        Ok(Result::<WindowJoin, String>::deserialize(deserializer)?.map(Arc::new))
    }
}

/// What a stored column holds, in terms of its stream's columns. It means the same in every query.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meaning(pub Expr);

/// A column of a shared join's store.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredColumn(pub Meaning, #[serde(with = "serial::data_type")] pub DataType);

/// The streams and keys of a join. Only joins with equal ones are shared.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    /// Each input's stream, and its time and keys.
    pub inputs: Vec<(String, Vec<Meaning>)>,
    /// Keys that are all equal, by input and column.
    pub classes: Vec<(Matching, Vec<(usize, usize)>)>,
}

/// How a query makes an input's stored rows from other rows.
#[derive(Debug, Serialize, Deserialize)]
pub struct Derivation {
    pub filter: Predicate,
    pub values: Vec<Expression>,
}

/// The inputs and sources are in an order that does not depend on how the query is written.
#[derive(Debug, Serialize, Deserialize)]
pub struct WindowJoin {
    /// The query's own MultiJoin. It and all the nodes before it are idle while the join is shared.
    pub node: NodeId,
    pub signature: Signature,
    /// The query's number for each source.
    pub sources: Vec<usize>,
    pub inputs: Vec<WindowInput>,
    /// In `[a][b]`, the most that the time of input `b` can exceed that of `a` by, if the join says.
    pub ahead: Vec<Vec<Option<i64>>>,
    /// Routes over the time and the keys alone, with which every input's columns start.
    #[serde(with = "serial::shared")]
    pub routes: Arc<JoinPlan>,
    /// The input and column of each value that the query is given. Those of its join's result come first.
    pub given: Vec<(usize, usize)>,
    #[serde(with = "serial::schema")]
    pub given_schema: SchemaRef,
    /// The conditions that are neither keys nor windows, over those.
    pub residual: Predicate,
    /// Whether an operator after the join goes by the watermarks.
    pub needs_time: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WindowInput {
    pub source: usize,
    /// Under RECENT, how far behind the latest time a row may be.
    pub recent: Option<i64>,
    pub columns: Vec<StoredColumn>,
    pub from_source: Derivation,
    /// The node that has the input's rows while the query runs apart, and which piece of its state they are.
    pub holder: (NodeId, usize),
    pub from_holder: Derivation,
}

impl WindowJoin {
    /// RECENT does not go by the watermark.
    pub fn drops_late_rows(&self) -> bool {
        self.inputs.iter().any(|input| input.recent.is_none())
    }

    /// The furthest that a row looks into another input.
    pub fn window(&self) -> i64 {
        let recent = self.inputs.iter().filter_map(|input| Some(input.recent? + 1));
        self.ahead.iter().flatten().flatten().map(|most| most.abs()).chain(recent).max().unwrap_or(0)
    }

    /// The stream of each source, and the columns that `plan`, which is the query's, reads of it.
    pub fn reads<'p>(&self, plan: &'p Plan) -> Vec<(&'p Arc<Relation>, &'p [usize])> {
        self.sources.iter().filter_map(|&source| plan.sources[source].read()).collect()
    }
}

#[derive(Debug)]
pub struct SharedPlan {
    pub members: Vec<MemberPlan>,
    /// By input. The last column of each has a bit for every member that the row counts for.
    pub stores: Vec<StoreSpec>,
    /// By input and stored column, one member that has it, and where.
    pub makers: Vec<Vec<(usize, usize)>>,
    /// By source, the marks of its watermark and of its latest time.
    pub marks: Vec<[MarkId; 2]>,
    pub commits: MarkId,
    /// By source, how many columns are read.
    pub widths: Vec<usize>,
    /// By source, the columns of its stream that are read and that not all members read.
    pub disputed: Vec<Vec<usize>>,
}

#[derive(Debug)]
pub struct MemberPlan {
    pub join: Arc<WindowJoin>,
    /// By source, where the columns that it reads are among those that are read.
    pub read: Vec<Vec<usize>>,
    /// By input, where its columns are stored.
    pub stored: Vec<Vec<usize>>,
}

impl SharedPlan {
    /// What all members agree on is read from this one.
    pub fn first(&self) -> &WindowJoin {
        &self.members[0].join
    }
}

/// By source, the columns that a join for `members` must read. Of a stream that INSERT feeds, that is all, so that any
/// other such join can take over its commits.
pub fn columns_to_read(members: &[(&Plan, Arc<WindowJoin>)]) -> Vec<Vec<usize>> {
    let mut read = vec![BTreeSet::new(); members[0].1.sources.len()];
    for (all, (relation, own)) in members.iter().flat_map(|(plan, join)| join.reads(plan).into_iter().enumerate()) {
        match relation.source() {
            Some(_) => read[all].extend(own),
            None => read[all].extend(0..relation.schema.fields().len()),
        }
    }
    read.into_iter().map(Vec::from_iter).collect()
}

/// The plan that reads these columns of each source, and joins them for all `members`, of which there must be some.
pub fn plan_shared(members: &[(&Plan, Arc<WindowJoin>)], read: &[Vec<usize>]) -> Result<Plan> {
    let (first_plan, first) = &members[0];
    let mut columns: Vec<Vec<&StoredColumn>> = vec![Vec::new(); first.inputs.len()];
    let (mut makers, mut planned) = (vec![Vec::new(); first.inputs.len()], Vec::new());
    for (member, (plan, join)) in members.iter().enumerate() {
        let mut stored = vec![Vec::new(); join.inputs.len()];
        for (input, own) in join.inputs.iter().enumerate() {
            for (at, column) in own.columns.iter().enumerate() {
                // The routes have the time and the keys by position, even where two of those mean the same.
                let known = match at < join.signature.inputs[input].1.len() {
                    true => (member > 0).then_some(at),
                    false => columns[input].iter().position(|known| *known == column),
                };
                stored[input].push(known.unwrap_or_else(|| {
                    makers[input].push((member, at));
                    columns[input].push(column);
                    columns[input].len() - 1
                }));
            }
        }
        let places = |((_, own), all): ((_, &[usize]), &Vec<usize>)| {
            own.iter().filter_map(|column| all.iter().position(|other| other == column)).collect()
        };
        planned.push(MemberPlan {
            join: join.clone(),
            read: join.reads(plan).into_iter().zip(read).map(places).collect(),
            stored,
        });
    }
    let store = |(columns, input): (&Vec<&StoredColumn>, &super::JoinInput)| {
        let types =
            columns.iter().map(|StoredColumn(_, data_type)| data_type.clone()).chain([audience_type(members.len())]);
        let time =
            TimeSpec { columns: vec![0], order: Some(0), expiry: Some((0, Expiry::Lazy)), ..TimeSpec::default() };
        StoreSpec {
            indexes: input.store.indexes.clone(),
            time,
            ..StoreSpec::append_only(schema_of(types.map(|own| ("", own))))
        }
    };
    let stores = columns.iter().zip(&first.routes.inputs).map(store).collect();

    let node = |operation, inputs, schema| Node { endless: true, ..Node::new(operation, inputs, schema) };
    let cutoffs = |join: &WindowJoin| if join.drops_late_rows() { Cutoffs::exact() } else { Cutoffs::default() };
    let (mut nodes, mut sources, mut marks) = (Vec::new(), Vec::new(), Vec::new());
    for (source, ((relation, _), columns)) in first.reads(first_plan).into_iter().zip(read).enumerate() {
        nodes.push(node(Operation::Scan(source), Vec::new(), nullable(&relation.schema.project(columns).explained()?)));
        sources.push(Source::Relation {
            relation: relation.clone(),
            columns: columns.clone(),
            sought: Vec::new(),
            pace: None,
            lateness: Lateness::of_readers(members.iter().map(|(_, join)| cutoffs(join))),
        });
        marks.extend([Mark::Watermark, Mark::Latest].map(|mark| mark(Track::Source(source))));
    }
    let disputed = |(source, columns): (usize, &Vec<usize>)| {
        // INSERT gives no bad values.
        let is_decoded = first.reads(first_plan)[source].0.source().is_some();
        let is_disputed = |at: &usize| is_decoded && planned.iter().any(|member| !member.read[source].contains(at));
        (0..columns.len()).filter(is_disputed).map(|at| columns[at]).collect()
    };
    let shared = SharedPlan {
        disputed: read.iter().enumerate().map(disputed).collect(),
        members: planned,
        stores,
        makers,
        marks: (0..sources.len()).map(|source| [MarkId(2 * source), MarkId(2 * source + 1)]).collect(),
        commits: MarkId(marks.len()),
        widths: read.iter().map(Vec::len).collect(),
    };
    marks.push(Mark::Latest(Track::Commits));
    let schema = first.routes.schema.clone();
    nodes.push(node(Operation::SharedJoin(Arc::new(shared)), (0..sources.len()).collect(), schema.clone()));
    Ok(Plan {
        nodes,
        sources,
        marks,
        schema,
        row_limit: None,
        continuous: true,
        depends_on: Vec::new(),
        imported: Vec::new(),
        shareable: Err("it is a shared join".into()),
        layout: None,
    })
}

fn audience_type(members: usize) -> DataType {
    match members {
        ..=8 => DataType::UInt8,
        9..=16 => DataType::UInt16,
        17..=32 => DataType::UInt32,
        _ => DataType::UInt64,
    }
}
