//! A query's syntax tree to a [`Plan`].
//!
//! 1. [`bind`] resolves names and types, and gives a tree in which subqueries are joins.
//! 2. The [`passes`] reshape that tree, and fuse its joins.
//! 3. [`physical`] drops unused columns and gives the plan, with each MultiJoin's routes.
//! 4. On a cluster, [`distribute`] says where its parts run.

mod bind;
mod compile;
mod detached;
mod distribute;
mod expr;
mod join;
pub mod passes;
mod physical;
mod rel;
mod rewrite;
mod time;

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use chrono::{DateTime, Utc};

use sqlparser::ast::{self, Query};

use crate::catalog::{Cluster, Relation, Settings};
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::sql::Name;
use crate::text::plural;
use bind::context::Context;
pub use bind::functions::function_names;
use bind::lower::{Lowered, Lowering};
use bind::names;
pub use bind::parameters::parameter_types;
use distribute::layout;
pub use distribute::layout::choose as lay_out;
use passes::{Pass, PassContext};
#[cfg(test)]
pub use rel::{JoinKind, Op, Rel};

/// How the planner learns of the relations that a query names.
pub trait Resolver {
    fn relation(&self, name: &Name) -> Result<Arc<Relation>>;
    /// The relation of `FROM 'path'`.
    fn file(&self, path: &Name) -> Result<Arc<Relation>>;

    /// About how many bytes a join would store of these columns of a table in files, if that is more than it should.
    fn size_if_too_large(&self, table: &Relation, columns: &[usize]) -> Option<u64>;

    fn now(&self) -> DateTime<Utc>;

    fn cluster(&self) -> Option<&Arc<Cluster>>;

    /// Gives `wanted`, unless the query must get the state that it once had.
    fn shaping(&self, wanted: Shaping) -> Shaping {
        wanted
    }

    fn passes(&self) -> &[Pass];
}

/// Choices that decide what a plan's state holds. The first two are made for a cluster's sake, and hold on any other.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Shaping {
    pub splits_joins: bool,
    pub lifts_conditions: bool,
    /// Whether a GROUP BY of an event time forgets its groups even where nothing else makes a row late.
    pub forgets_groups: bool,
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

fn plan_here(query: &Query, audience: Audience, resolver: &dyn Resolver, settings: &Settings) -> Result<Plan> {
    let (context, mut lowering) = (Context::new(resolver), Lowering::at(resolver.now()));
    let logical = context.plan_query(query)?;
    let names = logical.schema().fields().iter().map(|field| names::shown_name(field.name())).collect();
    let mut lowered = lowering.plan(&logical)?;
    if lowering.reads_clock && is_continuous(&lowered, audience) {
        lowering = Lowering::with_running_clock(resolver.now());
        lowered = lowering.plan(&logical)?;
    }
    let is_worth_spreading = audience.is_background() || lowered.rel.any_relation(&layout::can_be_read_anywhere);
    let cluster = resolver.cluster().filter(|_| is_worth_spreading);
    let shaping = |cluster: &Arc<Cluster>| Shaping {
        splits_joins: cluster.cores > 1,
        lifts_conditions: cluster.has_faster_centre(),
        forgets_groups: false,
    };
    let shaping = resolver.shaping(cluster.map(shaping).unwrap_or_default());
    let mut plan = finish(lowering, lowered, names, (audience, shaping), resolver, settings)?;
    if audience.is_background() {
        plan.name_state()?;
    }
    let layout = cluster.and_then(|cluster| lay_out(&plan, cluster, settings));
    Ok(Plan { depends_on: context.named_relations(), layout, ..plan })
}

/// Plans the rows that an INSERT gives to these columns.
pub fn plan_rows(query: &Query, columns: &Schema, resolver: &dyn Resolver, settings: &Settings) -> Result<Plan> {
    let width = columns.fields().len();
    let check_width = |given: usize| {
        let (given_values, columns) = (plural(given as u64, "value"), plural(width as u64, "column"));
        (given == width).then_some(()).ok_or_else(|| {
            Error::new(format!("INSERT has {given_values} for {columns}"))
                .help("name the columns: INSERT INTO t (a, b) ...")
        })
    };
    let Some(rows) = Context::new(resolver).bind_values(query)? else {
        let plan = plan_query(query, Audience::Client, resolver, settings)?;
        return check_width(plan.schema.fields().len()).map(|()| plan);
    };
    rows.iter().try_for_each(|row| check_width(row.len()))?;
    let mut lowering = Lowering::default();
    let lowered = lowering.values(&rows, columns)?;
    finish(lowering, lowered, vec![String::new(); width], (Audience::Client, Shaping::default()), resolver, settings)
}

pub fn plan_type(data_type: &ast::DataType, resolver: &dyn Resolver) -> Result<DataType> {
    Context::new(resolver).plan_type(data_type)
}

/// The delay of a watermark, in microseconds.
pub fn plan_delay(delay: &ast::Expr, resolver: &dyn Resolver) -> Result<i64> {
    Lowering::default().span(&Context::new(resolver).bind_constant(delay)?, "a watermark's delay", 0)
}

fn is_continuous(lowered: &Lowered, audience: Audience) -> bool {
    audience != Audience::Client || lowered.rel.any_relation(&Relation::is_endless)
}

fn finish(
    lowering: Lowering,
    lowered: Lowered,
    names: Vec<String>,
    (audience, shaping): (Audience, Shaping),
    resolver: &dyn Resolver,
    settings: &Settings,
) -> Result<Plan> {
    let continuous = is_continuous(&lowered, audience);
    let output = &lowered.columns;
    let mut query = PassContext { columns: lowering.columns, output, continuous, shaping, settings, resolver };
    let rel = passes::run(lowered.rel, &mut query)?;
    let output: Vec<_> = names.into_iter().zip(output.iter().copied()).collect();
    let plan = physical::build(rel, &output, &query.columns, audience, continuous, shaping)?;
    // DataFusion passes over some errors, so the plan of a cancelled statement may be wrong.
    crate::state::check_cancelled().map(|()| plan)
}
