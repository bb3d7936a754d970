//! The tree that the planner rewrites.
//!
//! Every column has an id of its own, and an expression names columns by id. So a filter or an
//! expression can move through the tree unchanged, and there are no projections to see through:
//! a node offers all the columns below it, and [`physical`](super::physical) drops the unused ones.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;

use crate::catalog::Relation;
use crate::plan::{AggregateFunction, Expr, Matching, OnError, OverCall, Role};
use crate::repr::time::Scale;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ColumnId(usize);

pub type ColumnSet = BTreeSet<ColumnId>;

impl ColumnId {
    /// The id in an [`Expr::Column`].
    pub fn numbered(number: usize) -> Self {
        Self(number)
    }

    /// What DataFusion calls it.
    pub fn name(self) -> String {
        crate::plan::column_name(self.0)
    }

    pub fn expr(self) -> Expr {
        Expr::Column(self.0)
    }

    pub fn of(expr: &Expr) -> Option<Self> {
        if let Expr::Column(number) = expr { Some(Self(*number)) } else { None }
    }
}

#[derive(Clone, Debug)]
pub struct ColumnInfo {
    pub table: Option<String>,
    pub name: String,
    pub data_type: DataType,
    /// Whether it is a window's id, start or end.
    pub is_window: bool,
    /// Columns of the same row whose values, under these scales, it is never below.
    pub follows: Vec<(ColumnId, Scale)>,
    /// If it is the first of a row's overlapping windows.
    pub hop: Option<Hop>,
    /// If it is a processing time, which many rows share, the column that has their order of arrival.
    pub arrival: Option<ColumnId>,
}

/// What goes with the first of a row's overlapping windows.
#[derive(Clone, Copy, Debug)]
pub struct Hop {
    pub time: ColumnId,
    pub to_first: Scale,
    pub last: ColumnId,
    /// By how much a window is longer than its slide.
    pub overlap: i64,
    /// A column that a scan can add, of the first window that had not closed when the row came.
    pub first_open: ColumnId,
}

/// What is known of each column id.
#[derive(Clone, Default)]
pub struct Columns(Vec<ColumnInfo>);

impl Columns {
    pub fn add(&mut self, name: impl Into<String>, data_type: DataType) -> ColumnId {
        self.0.push(ColumnInfo {
            table: None,
            name: name.into(),
            data_type,
            is_window: false,
            follows: Vec::new(),
            hop: None,
            arrival: None,
        });
        ColumnId(self.0.len() - 1)
    }

    /// The type of an [`Expr::Column`].
    pub fn type_of(&self, column: usize) -> DataType {
        self.0[column].data_type.clone()
    }

    /// A new column with another's name and type.
    pub fn copy(&mut self, other: ColumnId) -> ColumnId {
        self.0.push(ColumnInfo { follows: Vec::new(), hop: None, arrival: None, ..self[other].clone() });
        ColumnId(self.0.len() - 1)
    }

    /// A column, and then all that it follows, each with the scales that lead from there to it.
    pub fn floors(&self, id: ColumnId) -> Vec<(ColumnId, Vec<Scale>)> {
        let (mut floors, mut at) = (vec![(id, Vec::new())], 0);
        while let Some((above, scales)) = floors.get(at).cloned() {
            for &(below, scale) in &self[above].follows {
                if floors.iter().all(|(known, _)| *known != below) {
                    floors.push((below, [&[scale], &scales[..]].concat()));
                }
            }
            at += 1;
        }
        floors
    }

    /// Forgets this id and all later ones.
    pub fn truncate(&mut self, first: ColumnId) {
        self.0.truncate(first.0);
    }

    /// Ids rise, so this one parts the columns made so far from those made later.
    pub fn next_id(&self) -> ColumnId {
        ColumnId(self.0.len())
    }
}

impl std::ops::Index<ColumnId> for Columns {
    type Output = ColumnInfo;

    fn index(&self, id: ColumnId) -> &ColumnInfo {
        &self.0[id.0]
    }
}

impl std::ops::IndexMut<ColumnId> for Columns {
    fn index_mut(&mut self, id: ColumnId) -> &mut ColumnInfo {
        &mut self.0[id.0]
    }
}

#[derive(Clone, Debug)]
pub struct Rel {
    pub op: Op,
    pub inputs: Vec<Rel>,
    /// What the query calls it, if anything.
    pub name: Option<String>,
    /// From a hint, which overrides a stream's own.
    pub ttl: Option<i64>,
    /// Whether a hint asks for it to be a mesh join's table, and it is not one yet.
    pub is_meshed: bool,
    /// Whether a hint asks for it to be copied to every node of a cluster.
    pub is_copied: bool,
    /// Whether it is a map whose values are too large to be written in the place of their columns.
    pub is_opaque: bool,
    /// If it is a scan of a materialized view that has an event time.
    pub view_time: Option<ColumnId>,
}

#[derive(Clone, Debug)]
pub enum Op {
    /// With an id for each of the relation's columns.
    Scan(Arc<Relation>, Vec<ColumnId>),
    Values(RecordBatch, Vec<ColumnId>),
    Filter(Vec<Expr>, OnError),
    /// Adds columns. None of the expressions reads another's column.
    Map(Vec<(ColumnId, Expr)>),
    Join(JoinKind, Vec<Expr>),
    MultiJoin(Box<JoinGraph>),
    /// Of a stream, and then a table.
    MeshJoin(MeshJoin),
    /// Its columns, and the matching columns of each input.
    Union(Vec<ColumnId>, Vec<Vec<ColumnId>>),
    /// Each key is a new column and the input's column that it comes from.
    Aggregate {
        keys: Vec<(ColumnId, ColumnId)>,
        calls: Vec<Call>,
    },
    TopN(TopN),
    Sort(Order),
    Limit {
        skip: u64,
        fetch: Option<u64>,
    },
    /// Gives each row as many times as this column says.
    Repeat(ColumnId),
    /// Every row that a keyed relation has had. The last column is true for a delete.
    Versions(Arc<Relation>, Vec<ColumnId>, ColumnId),
    /// Adds this column, of row numbers.
    Number(ColumnId, Numbered),
    /// Adds this column, of when each row came.
    Stamp(ColumnId),
    /// Keeps the rows whose value in this column is at most so much below the latest.
    Age(ColumnId, i64),
    Spread(Spread),
    Over(Over),
    Sessions(Sessions),
    Unnest(Unnest),
    /// Adds each row's processing time, and its number in the order of arrival.
    Arrival {
        time: ColumnId,
        number: ColumnId,
    },
    /// The side of a join that is read as it stands when a row of the other comes.
    LookedUp,
    /// All that have the same number are one query, with the same column ids, and it is computed once.
    Shared(usize),
}

/// Adds a column for each call of a window function.
#[derive(Clone, Debug, Default)]
pub struct Over {
    pub partition: Vec<ColumnId>,
    pub order: Order,
    pub calls: Vec<(ColumnId, OverCall<ColumnId>)>,
    /// A rank, and the last value of it that passes a filter above.
    pub limit: Option<(ColumnId, i64)>,
}

/// Adds the `start` and the `end` of each row's session.
#[derive(Clone, Debug)]
pub struct Sessions {
    pub keys: Vec<ColumnId>,
    pub time: ColumnId,
    pub gap: i64,
    pub start: ColumnId,
    pub end: ColumnId,
    /// For rows that can change: the times before and after each, and then the start and the end that it sets, if any.
    pub neighbours: [ColumnId; 2],
    pub edges: [ColumnId; 2],
}

/// Gives each row once for every `number` from 1 to the greatest of its lengths.
#[derive(Clone, Debug)]
pub struct Unnest {
    /// Each is a list and the column of its item, or a length alone.
    pub sources: Vec<(ColumnId, Option<ColumnId>)>,
    pub number: ColumnId,
    /// Whether a row with no length stays, with NULLs.
    pub pads: bool,
}

impl Unnest {
    pub fn added(&self) -> impl Iterator<Item = ColumnId> {
        self.sources.iter().filter_map(|(_, item)| *item).chain([self.number])
    }
}

#[derive(Clone, Debug)]
pub struct MeshJoin {
    /// The stream's column comes first.
    pub keys: Vec<Equality>,
    pub residual: Vec<Expr>,
    pub pads: bool,
    /// Why it was chosen.
    pub reason: String,
}

#[derive(Clone, Copy, Debug)]
pub enum Numbered {
    OnArrival,
    InPartition,
    ByTime(ColumnId),
}

/// Gives each row once for every `id` from its `first` to its `last`.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    pub first: ColumnId,
    pub last: ColumnId,
    pub id: ColumnId,
    /// The most that those two differ by.
    pub widest: i64,
}

/// `low` exceeds `high` by at most `excess`.
#[derive(Clone, Copy, Debug)]
pub struct Edge {
    pub low: ColumnId,
    pub high: ColumnId,
    pub excess: i64,
    /// Whether it is from a condition that no key covers.
    pub is_range: bool,
}

impl Edge {
    pub fn fact(low: ColumnId, high: ColumnId, excess: i64) -> Self {
        Self { low, high, excess, is_range: false }
    }
}

/// A row matches none that comes more than `ttl` after its `time`.
#[derive(Clone, Copy, Debug)]
pub struct Lifetime {
    pub time: ColumnId,
    pub ttl: i64,
}

/// What time means to one input of a MultiJoin.
#[derive(Clone, Debug, Default)]
pub struct InputTiming {
    pub event_time: Option<ColumnId>,
    /// A column that the join adds, of when each row came.
    pub stamp: Option<ColumnId>,
    pub lifetime: Option<Lifetime>,
    /// In a temporal join, the time whose version is wanted, and the columns that hold the key.
    pub as_of: Option<(ColumnId, Vec<ColumnId>)>,
    /// Whether it is joined as of processing time, so that its changes alter no result.
    pub is_looked_up: bool,
}

impl InputTiming {
    /// Its time of the kind that another input's lifetime goes by.
    pub fn time_like(&self, other: &Self) -> Option<ColumnId> {
        if other.event_time.is_some() { self.event_time } else { self.stamp }
    }
}

pub type Order = Vec<(ColumnId, SortOptions)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Full,
    Semi,
    Anti,
    /// Adds this column, which tells whether the left row has a match.
    Mark(ColumnId),
}

#[derive(Clone, Debug)]
pub struct Call {
    pub output: ColumnId,
    pub function: AggregateFunction,
    pub argument: Option<ColumnId>,
    pub filter: Option<ColumnId>,
    pub distinct: bool,
}

impl Call {
    pub fn plain(output: ColumnId, function: AggregateFunction, argument: Option<ColumnId>) -> Self {
        Self { output, function, argument, filter: None, distinct: false }
    }
}

#[derive(Clone, Debug, Default)]
pub struct TopN {
    pub partition: Vec<ColumnId>,
    pub order: Order,
    pub skip: u64,
    pub fetch: Option<u64>,
    pub number: Option<ColumnId>,
}

/// A MultiJoin's result is the union of its branches. Only a FULL join has more than one.
#[derive(Clone, Debug)]
pub struct JoinGraph {
    pub branches: Vec<Branch>,
    /// For each input, the column that says whether it has a match.
    pub marks: Vec<Option<ColumnId>>,
    pub split: Option<String>,
    /// By input.
    pub timing: Vec<InputTiming>,
    /// Bounds that hold within each row of an input.
    pub facts: Vec<Edge>,
    /// Columns that will be computed from the result, and rise with its times.
    pub computed_above: Vec<ColumnId>,
}

impl JoinGraph {
    /// Then its first input drives it, and all the others are looked up.
    pub fn has_lookups(&self) -> bool {
        self.timing.iter().any(|input| input.is_looked_up)
    }
}

/// The product of the inner inputs, joined to each other input in turn, and then filtered.
#[derive(Clone, Debug)]
pub struct Branch {
    /// By input: its role and, unless that is inner, its ON.
    pub parts: Vec<(Role, Conditions)>,
    pub filter: Conditions,
}

#[derive(Clone, Debug, Default)]
pub struct Conditions {
    pub equalities: Vec<Equality>,
    pub residual: Vec<Expr>,
    /// How many of those, at the end, the query did not write, but come from a ttl.
    pub from_ttl: usize,
}

/// Two columns of different inputs. In an ON, the first is that input's own.
#[derive(Clone, Copy, Debug)]
pub struct Equality(pub ColumnId, pub ColumnId, pub Matching);

impl Rel {
    pub fn new(op: Op, inputs: Vec<Rel>) -> Self {
        Self {
            op,
            inputs,
            name: None,
            ttl: None,
            is_meshed: false,
            is_copied: false,
            is_opaque: false,
            view_time: None,
        }
    }

    pub fn under(self, op: Op) -> Self {
        Self::new(op, vec![self])
    }

    pub fn filter(self, conjuncts: Vec<Expr>) -> Self {
        if conjuncts.is_empty() { self } else { self.under(Op::Filter(conjuncts, OnError::Fail)) }
    }

    pub fn map(self, computed: Vec<(ColumnId, Expr)>) -> Self {
        if computed.is_empty() { self } else { self.under(Op::Map(computed)) }
    }

    pub fn join(self, kind: JoinKind, right: Self, on: Vec<Expr>) -> Self {
        Self::new(Op::Join(kind, on), vec![self, right])
    }

    /// Leaves a placeholder, for changing a tree in place.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(Op::Union(Vec::new(), Vec::new()), Vec::new()))
    }

    pub fn is_row_wise(&self) -> bool {
        matches!(self.op, Op::Filter(..) | Op::Map(_))
    }

    /// The first node below any filters and maps.
    pub fn core(&self) -> &Self {
        if self.is_row_wise() { self.inputs[0].core() } else { self }
    }

    pub fn core_mut(&mut self) -> &mut Self {
        if self.is_row_wise() { self.inputs[0].core_mut() } else { self }
    }

    pub fn columns(&self) -> ColumnSet {
        let mut columns = ColumnSet::new();
        self.add_columns(&mut columns);
        columns
    }

    fn add_columns(&self, columns: &mut ColumnSet) {
        let passed_on = match &self.op {
            Op::Union(..) | Op::Aggregate { .. } => 0,
            Op::Join(JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_), _) => 1,
            _ => self.inputs.len(),
        };
        self.inputs[..passed_on].iter().for_each(|input| input.add_columns(columns));
        match &self.op {
            Op::Scan(_, own) | Op::Values(_, own) | Op::Union(own, _) => columns.extend(own),
            Op::Map(computed) => columns.extend(computed.iter().map(|(id, _)| id)),
            Op::Join(JoinKind::Mark(mark), _) => columns.extend([mark]),
            Op::MultiJoin(graph) => columns.extend(graph.marks.iter().flatten()),
            Op::Aggregate { keys, calls } => {
                columns.extend(keys.iter().map(|(id, _)| id).chain(calls.iter().map(|call| &call.output)));
            }
            Op::TopN(top) => columns.extend(top.number),
            Op::Versions(_, own, is_deleted) => columns.extend(own.iter().chain([is_deleted])),
            Op::Number(id, _) | Op::Stamp(id) | Op::Spread(Spread { id, .. }) => columns.extend([id]),
            Op::Over(over) => columns.extend(over.calls.iter().map(|(id, _)| id)),
            Op::Sessions(sessions) => columns.extend([sessions.start, sessions.end]),
            Op::Unnest(unnest) => columns.extend(unnest.added()),
            Op::Arrival { time, number } => columns.extend([time, number]),
            Op::Age(..) | Op::MeshJoin(_) | Op::LookedUp | Op::Shared(_) => {}
            Op::Filter(..) | Op::Join(..) | Op::Sort(_) | Op::Limit { .. } | Op::Repeat(_) => {}
        }
    }

    pub fn any_op(&self, test: &dyn Fn(&Op) -> bool) -> bool {
        test(&self.op) || self.inputs.iter().any(|input| input.any_op(test))
    }

    /// The order that a subquery's ORDER BY has left its rows in.
    pub fn order(&self) -> Option<&Order> {
        if let Op::Sort(order) = &self.core().op { Some(order) } else { None }
    }

    pub fn any_relation(&self, test: &dyn Fn(&Relation) -> bool) -> bool {
        matches!(&self.op, Op::Scan(relation, _) | Op::Versions(relation, ..) if test(relation))
            || self.inputs.iter().any(|input| input.any_relation(test))
    }

    /// The column that holds each row's event time. Of a join's, it is that of the first input that has one.
    pub fn event_time(&self) -> Option<ColumnId> {
        match &self.op {
            _ if self.view_time.is_some() => self.view_time,
            Op::Scan(relation, ids) | Op::Versions(relation, ids, _) => Some(ids[relation.timing.event_time?.column]),
            Op::Union(own, sources) => {
                let place = |(input, source): (&Rel, &Vec<ColumnId>)| {
                    source.iter().position(|&id| Some(id) == input.event_time())
                };
                let mut places = self.inputs.iter().zip(sources).map(place);
                let first = places.next()??;
                places.all(|place| place == Some(first)).then(|| own[first])
            }
            Op::Join(JoinKind::Inner, _) => self.inputs.iter().find_map(Self::event_time),
            Op::MultiJoin(graph) if let [branch] = &graph.branches[..] => {
                let inner = self.inputs.iter().zip(&branch.parts).filter(|(_, (role, _))| *role == Role::Inner);
                inner.filter_map(|(input, _)| input.event_time()).next()
            }
            Op::Join(JoinKind::Full, _) | Op::MultiJoin(_) | Op::Aggregate { .. } | Op::TopN(_) | Op::Limit { .. } => {
                None
            }
            _ => self.inputs.first()?.event_time(),
        }
    }

    /// How long a join that reads it keeps a row.
    pub fn ttl(&self) -> Option<i64> {
        self.ttl.or_else(|| match &self.op {
            Op::Scan(relation, _) => relation.timing.ttl,
            Op::MeshJoin(_) => self.inputs[0].ttl(),
            Op::Join(..)
            | Op::MultiJoin(_)
            | Op::Aggregate { .. }
            | Op::TopN(_)
            | Op::Limit { .. }
            | Op::Over(_)
            | Op::Sessions(_) => None,
            _ => self.inputs.iter().map(Self::ttl).collect::<Option<Vec<i64>>>()?.into_iter().max(),
        })
    }

    /// A join's goes to its inputs, since it may be fused with the one that reads it.
    pub fn set_ttl(&mut self, ttl: i64) {
        let core = self.core_mut();
        match core.op {
            Op::Join(..) => core.inputs.iter_mut().for_each(|input| input.set_ttl(ttl)),
            _ => core.ttl = Some(ttl),
        }
    }

    /// Columns in which no two rows agree, and how they compare.
    pub fn unique_key(&self) -> Option<(Vec<ColumnId>, Matching)> {
        match &self.op {
            Op::Scan(relation, columns) if !relation.primary_key.is_empty() => {
                Some((relation.primary_key.iter().map(|&at| columns[at]).collect(), Matching::Equal))
            }
            Op::Aggregate { keys, .. } => Some((keys.iter().map(|(id, _)| *id).collect(), Matching::NotDistinct)),
            Op::TopN(top) if top.fetch == Some(1) => Some((top.partition.clone(), Matching::NotDistinct)),
            Op::Filter(..) | Op::Map(_) | Op::TopN(_) | Op::Age(..) | Op::Over(_) | Op::LookedUp | Op::Shared(_) => {
                self.inputs[0].unique_key()
            }
            Op::Union(own, sources) if let [Self { op: Op::Shared(_), .. }] = self.inputs[..] => {
                let (key, matching) = self.inputs[0].unique_key()?;
                let renamed = key.iter().map(|id| Some(own[sources[0].iter().position(|other| other == id)?]));
                Some((renamed.collect::<Option<_>>()?, matching))
            }
            _ => None,
        }
    }
}
