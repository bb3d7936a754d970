//! A plan: its sources, and the operators between them and its result.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use super::aggregate::AggregatePlan;
use super::expr::Expression;
use super::join::JoinPlan;
use super::lateness::{DropLatePlan, Lateness};
use super::layout::Layout;
use super::lookup::Sought;
use super::marks::{Bound, Mark, MarkId, Numbering, Threshold, WindowPace};
use super::mesh::MeshPlan;
use super::over::OverPlan;
use super::replace::ReplacePlan;
use super::state_id::StateId;
use super::window_join::WindowJoin;
use crate::catalog::Relation;
use crate::repr::serial;

pub type NodeId = usize;

#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    /// Each node comes after its inputs, and the last gives the result.
    pub nodes: Vec<Node>,
    pub sources: Vec<Source>,
    pub marks: Vec<Mark>,
    /// The result's columns, under the names that the query gives them.
    #[serde(with = "serial::schema")]
    pub schema: SchemaRef,
    /// The rows after which the result is complete, whatever input is left.
    pub row_limit: Option<u64>,
    /// Whether results are given as they arise, rather than once at the end.
    pub continuous: bool,
    /// Whether a row's error is data beside the result, as in a view or a sink. Otherwise it ends the query.
    #[serde(default)]
    pub keeps_errors: bool,
    /// The streams, tables and views that the query names, at any depth.
    pub depends_on: Vec<String>,
    /// Why a view's or a sink's join shares no stores with other queries.
    pub apart: Option<String>,
    /// The sources that its joins [import](super::Import).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub imported: Vec<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result_time: Option<ResultTime>,
    /// If it runs on several nodes of a cluster. It is chosen at each start, since a cluster can change.
    #[serde(skip)]
    pub layout: Option<Layout>,
}

impl Plan {
    /// One that gives no rows. It stands in for a plan that cannot be restored.
    pub fn empty(schema: SchemaRef, depends_on: Vec<String>) -> Self {
        Self {
            nodes: vec![Node::new(Operation::Scan(0), Vec::new(), schema.clone())],
            sources: vec![Source::Values(RecordBatch::new_empty(schema.clone()))],
            marks: Vec::new(),
            schema,
            row_limit: None,
            continuous: true,
            keeps_errors: false,
            depends_on,
            apart: None,
            imported: Vec::new(),
            result_time: None,
            layout: None,
        }
    }

    /// The relations among its sources, each with the columns that are read.
    pub fn reads(&self) -> impl Iterator<Item = (&Arc<Relation>, &[usize])> {
        self.sources.iter().filter_map(Source::read)
    }

    /// By source.
    pub fn scans(&self) -> impl Iterator<Item = NodeId> {
        (0..self.nodes.len()).filter(|&node| matches!(self.nodes[node].operation, Operation::Scan(_)))
    }

    /// Its join whose stores are shared, if it has one.
    pub fn window_join(&self) -> Option<(NodeId, &Arc<WindowJoin>)> {
        self.nodes.iter().enumerate().find_map(|(id, node)| match &node.operation {
            Operation::MultiJoin(join) => Some((id, join.window.as_ref()?)),
            _ => None,
        })
    }

    pub fn has(&self, test: fn(&Operation) -> bool) -> bool {
        self.nodes.iter().any(|node| test(&node.operation))
    }

    /// Whether its result changes as the clock runs.
    pub fn follows_clock(&self) -> bool {
        self.nodes.iter().any(|node| match node.operation {
            Operation::Hold(threshold) | Operation::Age(threshold, _) => threshold.clock_lag.is_some(),
            _ => false,
        })
    }

    pub fn retracts(&self) -> bool {
        self.nodes.last().is_some_and(|root| root.retracts)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Source {
    /// Some columns of a relation, each relation being read once however often it is named.
    Relation {
        #[serde(with = "super::linking")]
        relation: Arc<Relation>,
        columns: Vec<usize>,
        /// What the rows that can matter have in some columns. Only a query of a table or a view as it now stands has
        /// any, and that is never stored. Other nodes do not read the table.
        #[serde(skip)]
        sought: Vec<Sought>,
        pace: Option<WindowPace>,
        lateness: Lateness,
        /// If it is a materialized view whose watermark the query is told, the position of its event time.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        view_time: Option<usize>,
    },
    Values(#[serde(with = "serial::rows")] RecordBatch),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Node {
    pub operation: Operation,
    pub inputs: Vec<NodeId>,
    #[serde(with = "serial::schema")]
    pub schema: SchemaRef,
    pub retracts: bool,
    /// Whether an input that never ends leads here.
    pub endless: bool,
    /// Whether the rows that it has given and not retracted can pile up without limit.
    pub grows: bool,
    /// If it has state.
    #[serde(rename = "label_bound")]
    pub bound: Option<Bound>,
    /// What EXPLAIN says after the operation's name.
    #[serde(rename = "label_detail")]
    pub detail: String,
    pub state_id: StateId,
}

impl Node {
    /// One that only inserts, whose input ends, and whose state has yet to be named.
    pub fn new(operation: Operation, inputs: Vec<NodeId>, schema: SchemaRef) -> Self {
        Self {
            operation,
            inputs,
            schema,
            retracts: false,
            endless: false,
            grows: false,
            bound: None,
            detail: String::new(),
            state_id: StateId::default(),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Operation {
    Scan(usize),
    Filter(Predicate),
    Project(Vec<Expression>),
    /// Multiplies each row's count by its last column, which it drops.
    Repeat,
    Union,
    MultiJoin(#[serde(with = "serial::shared")] Arc<JoinPlan>),
    MeshJoin(#[serde(with = "serial::shared")] Arc<MeshPlan>),
    Aggregate(AggregatePlan),
    TopN(TopNPlan),
    Over(OverPlan),
    Sessions(SessionsPlan),
    Unnest(UnnestPlan),
    /// Orders an append-only input once it has ended.
    Sort(Vec<SortKey>),
    Limit {
        skip: u64,
        fetch: Option<u64>,
    },
    /// Restores the order in which a source gave its rows.
    InOrder,
    /// Turns a source's upserts and deletes into exact changes. With no key, whole rows match.
    Upsert {
        key: Vec<usize>,
        emit: Emit,
        /// Whether Debezium's placeholder stands for the value that the key had.
        fills_unavailable: bool,
        /// Rows below it are forgotten. If it goes by the clock, its column is one that the operator adds.
        expiry: Option<Threshold>,
    },
    /// Turns a source's upserts and deletes into insertions, with a last column that is true for a delete.
    Versions,
    /// Gives each change once it has passed.
    Hold(Threshold),
    /// Takes each change back once it has passed.
    Age(Threshold, Emit),
    /// Adds a clock's time as a last column.
    Stamp {
        clock: MarkId,
        renews: bool,
        /// Whether operators wait for that time to pass, which it must then do without input.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        ticks: bool,
    },
    Number(Numbering),
    DropLate(DropLatePlan),
    Replace(ReplacePlan),
    /// Gives each row once for every id between its last two columns, which one column replaces.
    Spread,
    /// To a person reading changes, an update is the old row and then the new.
    Net {
        retractions_first: bool,
    },
}

impl Operation {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Scan(_) => "Scan",
            Self::Filter(_) => "Filter",
            Self::Project(_) => "Project",
            Self::Repeat => "Repeat",
            Self::Union => "Union",
            Self::MultiJoin(_) => "MultiJoin",
            Self::MeshJoin(_) => "MeshJoin",
            Self::Aggregate(_) => "Aggregate",
            Self::TopN(_) => "TopN",
            Self::Over(_) => "Over",
            Self::Sessions(_) => "Sessions",
            Self::Unnest(_) => "Unnest",
            Self::Sort(_) => "Sort",
            Self::Limit { .. } => "Limit",
            Self::InOrder => "InOrder",
            Self::Upsert { .. } => "Upsert",
            Self::Net { .. } => "Net",
            Self::Versions => "Versions",
            Self::Hold(_) => "Hold",
            Self::Age(..) => "Age",
            Self::Stamp { .. } => "Stamp",
            Self::Number(_) => "Number",
            Self::DropLate(_) => "DropLate",
            Self::Replace(_) => "Replace",
            Self::Spread => "Spread",
        }
    }
}

/// When a stateful operator gives its output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Emit {
    EachEpoch,
    /// Only the final result, which therefore never retracts.
    AtEnd,
    /// Only the final result of each window, when that closes.
    OnClose,
}

/// A conjunction. A row that any conjunct rejects raises no error in another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Predicate {
    /// Those that can raise an error come last.
    pub conjuncts: Vec<Conjunct>,
    pub on_error: OnError,
}

impl Predicate {
    pub fn is_fallible(&self) -> bool {
        self.conjuncts.iter().any(|conjunct| conjunct.is_fallible)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Conjunct {
    /// It reads a batch that has only `columns`.
    pub expression: Expression,
    pub columns: Vec<usize>,
    pub is_fallible: bool,
    /// Whether one row could take any time or memory. Such conjuncts come last, and meet only the rows that are left.
    pub is_unbounded: bool,
    #[serde(rename = "label_text")]
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnError {
    Fail,
    /// For an early copy of a test that is made again later.
    Keep,
    Reject,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SortKey {
    pub column: usize,
    #[serde(with = "StoredSortOptions")]
    pub options: SortOptions,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SortOptions")]
struct StoredSortOptions {
    descending: bool,
    nulls_first: bool,
}

/// Keeps the rows of each partition whose place in the order is past `skip` and within `fetch`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopNPlan {
    pub partition: Vec<usize>,
    pub order: Vec<SortKey>,
    pub skip: u64,
    pub fetch: Option<u64>,
    /// Whether each row's place is added as a last column.
    pub numbered: bool,
    pub emit: Emit,
}

/// Adds the start and the end of each row's session, once that has closed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SessionsPlan {
    pub keys: Vec<usize>,
    pub time: Threshold,
    /// A longer pause begins another session.
    pub gap: i64,
}

/// Gives each row once for every item of its longest list. The output has the passed columns, an item of each list,
/// and the item's number.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct UnnestPlan {
    /// The input's other columns are lists, or else lengths, which have no items.
    pub passed: usize,
    /// Whether a row without items is given once, with NULLs.
    pub pads: bool,
}

/// The columns of a result that have an event time, for the queries that read it as a materialized view.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResultTime {
    pub time: Threshold,
    /// Other columns, each with by how much it exceeds that one.
    pub shifted: Vec<(usize, i64)>,
}

impl Source {
    pub fn read(&self) -> Option<(&Arc<Relation>, &[usize])> {
        match self {
            Self::Relation { relation, columns, .. } => Some((relation, columns)),
            Self::Values(_) => None,
        }
    }

    /// The position in its relation of the event time that it goes by.
    pub fn time_column(&self) -> Option<usize> {
        let Self::Relation { relation, view_time, .. } = self else { return None };
        view_time.or(relation.timing.event_time.map(|time| time.column))
    }

    pub fn view_time(&self) -> Option<usize> {
        if let Self::Relation { view_time, .. } = self { *view_time } else { None }
    }

    pub fn sought(&self) -> &[Sought] {
        match self {
            Self::Relation { sought, .. } => sought,
            Self::Values(_) => &[],
        }
    }
}
