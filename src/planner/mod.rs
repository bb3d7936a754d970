//! A query's syntax tree to a [`Plan`].
//!
//! 1. [`bind`] resolves names, has [`typing`] give expressions their meaning, and gives a tree in which subqueries are joins.
//! 2. The [`passes`] reshape that tree, and fuse its joins.
//! 3. [`physical`] drops unused columns and gives the plan, with each MultiJoin's routes.
//! 4. On a cluster, [`distribute`] says where its parts run.

mod bind;
mod compile;
mod detached;
mod distribute;
mod expr;
mod imports;
mod join;
pub mod passes;
mod physical;
mod rel;
mod rewrite;
mod stream_rows;
mod time;
pub mod typing;
mod unique_key;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use chrono::{DateTime, Utc};

use sqlparser::ast::{self, Query};

use crate::catalog::{Cluster, Relation, Schedule, Settings};
use crate::common::error::{Error, Result};
use crate::common::text::plural;
use crate::pg_catalog::{Catalog, SessionState};
use crate::plan::{Plan, ValuesPlan};
use crate::sql::{Name, QualifiedName};
pub use bind::columns::{check_computed, check_defaults};
pub use bind::functions::{check_function, check_function_name};
pub use bind::parameters::{inserted_parameter_types, parameter_types, parameter_types_over_rows};
use bind::{Binder, Bound, Relations};
use distribute::layout;
pub use distribute::layout::choose as lay_out;
pub use imports::choose_imports;
use passes::{Pass, PassContext};
#[cfg(test)]
pub use rel::{JoinKind, Op, Rel};
pub use stream_rows::read_stream_rows;
pub use time::expr::{gap_as_bound, span_of};
use typing::{Postgres, Semantics};
pub use unique_key::unique_key;

/// How the planner learns of the relations that a query names.
pub trait Resolver {
    /// The [key](crate::sql::key_in) of what a statement's name means.
    fn key_of(&self, name: &QualifiedName) -> Result<String> {
        Ok(name.to_string())
    }

    fn relation(&self, key: &Name) -> Result<Arc<Relation>>;
    /// The relation of `FROM 'path'`.
    fn file(&self, path: &Name) -> Result<Arc<Relation>>;

    /// About how many bytes a join would store of these columns of a table in files, if that is more than it should.
    fn size_if_too_large(&self, table: &Relation, columns: &[usize]) -> Option<u64>;

    fn now(&self) -> DateTime<Utc>;

    /// If the plan is for many executions, the types of its parameters. The present is then one more, after these.
    fn parameter_types(&self) -> Option<&[DataType]> {
        None
    }

    fn cluster(&self) -> Option<&Arc<Cluster>>;

    /// Gives `wanted`, unless the query must get the state that it once had.
    fn shaping(&self, wanted: Shaping) -> Shaping {
        wanted
    }

    fn passes(&self) -> &[Pass];

    fn session(&self) -> Result<Arc<SessionState>> {
        Err(Error::unsupported("asking about the session here"))
    }

    /// It is the same each time.
    fn catalog(&self) -> Result<Arc<Catalog>> {
        Err(Error::unsupported("the catalog here"))
    }

    /// The rows of a plan that reads only VALUES.
    fn run(&self, _: Plan) -> Result<Vec<RecordBatch>> {
        Err(Error::unsupported("WITH RECURSIVE"))
    }

    fn semantics(&self) -> Arc<dyn Semantics> {
        Arc::new(Postgres)
    }
}

/// Choices that decide what a plan's state holds. The first two are made for a cluster's sake, and hold on any other.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Shaping {
    pub splits_joins: bool,
    pub lifts_conditions: bool,
    /// Whether a GROUP BY of an event time forgets its groups even where nothing else makes a row late.
    pub forgets_groups: bool,
    /// Whether a group goes on showing its first row's zero, `-0` or `0`, once that row has been retracted.
    pub keeps_first_zero: bool,
    /// Whether rows are numbered as they come, even by event time, and the result has no event time of its own.
    pub ranks_on_arrival: bool,
    /// Why a window join is to have stores of its own.
    pub keeps_apart: Option<&'static str>,
}

/// Who reads a query's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// A client that gets the final result if there is one, and otherwise the changes.
    Client,
    /// A client that asked for the changes.
    ChangeReader,
    /// A materialized view, or a sink with a key. Each keeps something for every row of the result.
    Background,
    /// Any other sink, which keeps nothing of what it has written.
    ChangeLog,
}

impl Audience {
    fn is_background(self) -> bool {
        matches!(self, Self::Background | Self::ChangeLog)
    }
}

pub fn plan_query(query: &Query, audience: Audience, resolver: &dyn Resolver, settings: &Settings) -> Result<Plan> {
    let settings = settings.clone();
    detached::cancellable(query, resolver, move |query, resolver| plan_here(query, audience, resolver, &settings))
}

/// Plans a SELECT over rows that take the place of its FROM, and are [given](Plan::over_rows) for each run. Those have the columns of
/// a relation once for each of the `names`, side by side.
pub fn plan_over_rows(
    query: &Query,
    relation: &Relation,
    names: &[&str],
    resolver: &dyn Resolver,
    settings: &Settings,
) -> Result<Plan> {
    let relations = Relations::new(resolver);
    let mut binder = Binder::new(&relations);
    let bound = binder.bind_over_rows(query, relation, names)?;
    let plan = finish(binder.columns, (bound, false), (Audience::Client, Shaping::default()), resolver, settings)?;
    Ok(Plan { depends_on: relations.names(), ..plan })
}

fn plan_here(query: &Query, audience: Audience, resolver: &dyn Resolver, settings: &Settings) -> Result<Plan> {
    let relations = Relations::new(resolver);
    let mut binder = Binder::new(&relations);
    let mut bound = binder.bind(query)?;
    if binder.reads_catalog && audience.is_background() {
        let error = Error::unsupported("a materialized view or a sink of the catalog");
        return Err(error.help("it would not follow later definitions; use CREATE VIEW, or CREATE TABLE ... AS"));
    }
    let has_running_clock = binder.reads_clock && is_continuous(&bound, audience);
    let shared = binder.repeated_queries();
    if has_running_clock || !shared.is_empty() {
        binder = Binder::new(&relations).sharing(shared);
        if has_running_clock {
            binder = binder.with_running_clock();
        }
        bound = binder.bind(query)?;
    }
    let is_worth_spreading = audience.is_background() || bound.rel.any_relation(&layout::can_be_read_anywhere);
    let cluster = resolver.cluster().filter(|_| is_worth_spreading);
    let shaping = |cluster: &Arc<Cluster>| Shaping {
        splits_joins: cluster.cores > 1,
        lifts_conditions: cluster.has_faster_centre(),
        ..Shaping::default()
    };
    let keeps_apart = (settings.shared_window_schedule == Schedule::Off).then_some("shared_window_schedule is off");
    let shaping = resolver.shaping(Shaping { keeps_apart, ..cluster.map(shaping).unwrap_or_default() });
    // A view keeps no order, so it need not be given one.
    let needs_order = query.order_by.is_some() && audience != Audience::Background;
    let mut plan = finish(binder.columns, (bound, needs_order), (audience, shaping), resolver, settings)?;
    if audience.is_background() {
        plan.name_state()?;
    }
    let layout = cluster.and_then(|cluster| lay_out(&plan, cluster, settings));
    Ok(Plan { depends_on: relations.names(), layout, ..plan })
}

/// Where an INSERT's rows come from.
pub enum InsertedRows {
    Values(ValuesPlan),
    Query(Box<Plan>),
}

/// Plans the rows that an INSERT gives to these columns.
pub fn plan_rows(
    query: &Query,
    columns: &Schema,
    resolver: &dyn Resolver,
    settings: &Settings,
) -> Result<InsertedRows> {
    let width = columns.fields().len();
    let check_width = |given: usize| {
        let (given_values, columns) = (plural(given as u64, "value"), plural(width as u64, "column"));
        (given == width).then_some(()).ok_or_else(|| {
            Error::new(format!("INSERT has {given_values} for {columns}"))
                .help("name the columns: INSERT INTO t (a, b) ...")
        })
    };
    let Some(values) = bind::plain_rows(query) else {
        let plan = plan_query(query, Audience::Client, resolver, settings)?;
        return check_width(plan.schema.fields().len()).map(|()| InsertedRows::Query(Box::new(plan)));
    };
    values.rows.iter().try_for_each(|row| check_width(row.len()))?;
    let values = Binder::new(&Relations::new(resolver)).inserted_values(values, columns)?;
    crate::common::work::check_cancelled().map(|()| InsertedRows::Values(values))
}

/// The delay of a watermark, in microseconds.
pub fn plan_delay(delay: &ast::Expr, resolver: &dyn Resolver) -> Result<i64> {
    Binder::new(&Relations::new(resolver)).delay(delay)
}

fn is_continuous(bound: &Bound, audience: Audience) -> bool {
    audience != Audience::Client || bound.rel.any_relation(&Relation::is_endless)
}

/// Runs a part of a query that is still being bound.
fn run_now(bound: Bound, columns: rel::Columns, resolver: &dyn Resolver) -> Result<Vec<RecordBatch>> {
    resolver.run(finish(
        columns,
        (bound, false),
        (Audience::Client, Shaping::default()),
        resolver,
        &Settings::default(),
    )?)
}

fn finish(
    columns: rel::Columns,
    (bound, needs_order): (Bound, bool),
    (audience, shaping): (Audience, Shaping),
    resolver: &dyn Resolver,
    settings: &Settings,
) -> Result<Plan> {
    let (continuous, ids) = (is_continuous(&bound, audience), bound.ids());
    let mut query = PassContext { columns, output: &ids, continuous, shaping, settings, resolver };
    let mut rel = passes::run(bound.rel, &mut query)?;
    if continuous && !needs_order {
        physical::drop_sorts(&mut rel);
    }
    let semantics = resolver.semantics();
    let typed = |output: bind::Output| (output.name, semantics.result_type(&query.columns[output.id].data_type));
    let schema = crate::repr::types::schema_of(bound.outputs.into_iter().map(typed));
    let plan = physical::build(rel, (&ids, schema), &query.columns, audience, continuous, shaping)?;
    // Folding constants passes over errors, so the plan of a cancelled statement may be wrong.
    crate::common::work::check_cancelled().map(|()| plan)
}
