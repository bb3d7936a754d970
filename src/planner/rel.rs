//! The tree that the planner rewrites.
//!
//! Every column has an id of its own, and an expression names columns by id. So a filter or an
//! expression can move through the tree unchanged, and there are no projections to see through:
//! a node offers all the columns below it, and [`build`](super::build) drops the unused ones.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion_common::Column;
use datafusion_expr::Expr;

use super::join_plan::Role;
use super::plan::{AggregateFunction, OnError};
use crate::catalog::Relation;
use crate::state::Matching;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ColumnId(usize);

pub(super) type ColumnSet = BTreeSet<ColumnId>;

impl ColumnId {
    pub(super) fn name(self) -> String {
        format!("#{}", self.0)
    }

    pub(super) fn expr(self) -> Expr {
        Expr::Column(Column::new_unqualified(self.name()))
    }

    pub(super) fn of(expr: &Expr) -> Option<Self> {
        match expr {
            Expr::Column(column) => column.name.strip_prefix('#')?.parse().ok().map(Self),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct ColumnInfo {
    pub table: Option<String>,
    pub name: String,
    pub data_type: DataType,
}

/// What is known of each column id.
#[derive(Default)]
pub(super) struct Columns(Vec<ColumnInfo>);

impl Columns {
    pub(super) fn add(&mut self, name: impl Into<String>, data_type: DataType) -> ColumnId {
        self.0.push(ColumnInfo { table: None, name: name.into(), data_type });
        ColumnId(self.0.len() - 1)
    }

    /// A new column with another's name and type.
    pub(super) fn copy(&mut self, other: ColumnId) -> ColumnId {
        self.0.push(self[other].clone());
        ColumnId(self.0.len() - 1)
    }

    /// Ids rise, so this one parts the columns made so far from those made later.
    pub(super) fn next_id(&self) -> ColumnId {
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
pub(super) struct Rel {
    pub op: Op,
    pub inputs: Vec<Rel>,
    /// What the query calls it, if anything.
    pub name: Option<String>,
}

#[derive(Clone, Debug)]
pub(super) enum Op {
    /// With an id for each of the relation's columns.
    Scan(Arc<Relation>, Vec<ColumnId>),
    Values(RecordBatch, Vec<ColumnId>),
    Filter(Vec<Expr>, OnError),
    /// Adds columns. None of the expressions reads another's column.
    Map(Vec<(ColumnId, Expr)>),
    Join(JoinKind, Vec<Expr>),
    MultiJoin(Box<JoinGraph>),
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
}

pub(super) type Order = Vec<(ColumnId, SortOptions)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum JoinKind {
    Inner,
    Left,
    Full,
    Semi,
    Anti,
    /// Adds this column, which tells whether the left row has a match.
    Mark(ColumnId),
}

#[derive(Clone, Debug)]
pub(super) struct Call {
    pub output: ColumnId,
    pub function: AggregateFunction,
    pub argument: Option<ColumnId>,
    pub filter: Option<ColumnId>,
    pub distinct: bool,
}

impl Call {
    pub(super) fn plain(output: ColumnId, function: AggregateFunction, argument: Option<ColumnId>) -> Self {
        Self { output, function, argument, filter: None, distinct: false }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct TopN {
    pub partition: Vec<ColumnId>,
    pub order: Order,
    pub skip: u64,
    pub fetch: Option<u64>,
    pub number: Option<ColumnId>,
}

/// A MultiJoin's result is the union of its branches. Only a FULL join has more than one.
#[derive(Clone, Debug)]
pub(super) struct JoinGraph {
    pub branches: Vec<Branch>,
    /// For each input, the column that says whether it has a match.
    pub marks: Vec<Option<ColumnId>>,
    pub split: Option<String>,
}

/// The product of the inner inputs, joined to each other input in turn, and then filtered.
#[derive(Clone, Debug)]
pub(super) struct Branch {
    /// By input: its role and, unless that is inner, its ON.
    pub parts: Vec<(Role, Conditions)>,
    pub filter: Conditions,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Conditions {
    pub equalities: Vec<Equality>,
    pub residual: Vec<Expr>,
}

/// Two columns of different inputs. In an ON, the first is that input's own.
#[derive(Clone, Copy, Debug)]
pub(super) struct Equality(pub ColumnId, pub ColumnId, pub Matching);

impl Rel {
    pub(super) fn new(op: Op, inputs: Vec<Rel>) -> Self {
        Self { op, inputs, name: None }
    }

    pub(super) fn under(self, op: Op) -> Self {
        Self::new(op, vec![self])
    }

    pub(super) fn filter(self, conjuncts: Vec<Expr>) -> Self {
        if conjuncts.is_empty() { self } else { self.under(Op::Filter(conjuncts, OnError::Fail)) }
    }

    pub(super) fn map(self, computed: Vec<(ColumnId, Expr)>) -> Self {
        if computed.is_empty() { self } else { self.under(Op::Map(computed)) }
    }

    pub(super) fn join(self, kind: JoinKind, right: Self, on: Vec<Expr>) -> Self {
        Self::new(Op::Join(kind, on), vec![self, right])
    }

    /// Leaves a placeholder, for changing a tree in place.
    pub(super) fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(Op::Union(Vec::new(), Vec::new()), Vec::new()))
    }

    pub(super) fn is_row_wise(&self) -> bool {
        matches!(self.op, Op::Filter(..) | Op::Map(_))
    }

    /// The first node below any filters and maps.
    pub(super) fn core(&self) -> &Self {
        if self.is_row_wise() { self.inputs[0].core() } else { self }
    }

    pub(super) fn core_mut(&mut self) -> &mut Self {
        if self.is_row_wise() { self.inputs[0].core_mut() } else { self }
    }

    pub(super) fn columns(&self) -> ColumnSet {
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
            Op::Filter(..) | Op::Join(..) | Op::Sort(_) | Op::Limit { .. } | Op::Repeat(_) => {}
        }
    }

    pub(super) fn any_relation(&self, test: &dyn Fn(&Relation) -> bool) -> bool {
        matches!(&self.op, Op::Scan(relation, _) if test(relation))
            || self.inputs.iter().any(|input| input.any_relation(test))
    }

    /// Columns in which no two rows agree, and how they compare.
    pub(super) fn unique_key(&self) -> Option<(Vec<ColumnId>, Matching)> {
        match &self.op {
            Op::Scan(relation, columns) if !relation.primary_key.is_empty() => {
                Some((relation.primary_key.iter().map(|&at| columns[at]).collect(), Matching::Equal))
            }
            Op::Aggregate { keys, .. } => Some((keys.iter().map(|(id, _)| *id).collect(), Matching::NotDistinct)),
            Op::TopN(top) if top.fetch == Some(1) => Some((top.partition.clone(), Matching::NotDistinct)),
            Op::Filter(..) | Op::Map(_) | Op::TopN(_) => self.inputs[0].unique_key(),
            _ => None,
        }
    }
}
