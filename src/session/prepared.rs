//! Keeps the plans of a prepared statement, so that an execution only binds its values.
//!
//! A plan holds for one version of the definitions and of the settings, and for one type of each parameter. Only a
//! decimal's type varies, with its digits.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::datatypes::DataType;
use chrono::Utc;
use datafusion_common::ScalarValue;

use super::modify::Modification;
use super::peek::is_peek;
use super::{Response, Rows, Session};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::thread::{catching_panics, on_deep_stack};
use crate::common::work::Work;
use crate::plan::{Plan, ValuesPlan};
use crate::planner::{self, Audience};
use crate::sql::{self, Statement};

const MAX_PLANS_OF_STATEMENT: usize = 16;
/// What a session's kept plans may take. Any further statement is planned for each execution.
const MAX_KEPT_BYTES: usize = 16 << 20;
/// A plan is taken to need this much, and so much more for each byte of its text or column of its nodes.
const PLAN_BYTES: usize = 4 << 10;
const TEXT_BYTES: usize = 40;
const COLUMN_BYTES: usize = 400;
/// Of its text and its parameters.
const SMALL_WRITE_BYTES: usize = 8 << 10;

/// Of the definitions, and of a session's settings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct CatalogVersion(u64, u64);

/// One statement's plans, the oldest first.
#[derive(Default)]
pub(crate) struct PlanCache {
    version: Option<CatalogVersion>,
    /// Each with its parameters' types. A statement whose values decide its plan has none, which is noted too.
    plans: Vec<(Vec<DataType>, Option<Arc<KeptPlan>>)>,
}

pub(crate) enum Cached {
    Plan(Arc<KeptPlan>),
    /// The statement must be planned with its values.
    Unfit,
    Missing,
}

pub(crate) struct KeptPlan {
    action: Action,
    sql: String,
    bytes: usize,
    /// Of all its session's plans.
    total_bytes: Arc<AtomicUsize>,
}

enum Action {
    Select(Box<Plan>),
    Modify(Box<Modification>),
}

impl Action {
    fn plan(&self) -> Option<&Plan> {
        match self {
            Self::Select(plan) => Some(plan),
            Self::Modify(modification) => modification.plan(),
        }
    }

    fn values(&self) -> Option<&ValuesPlan> {
        match self {
            Self::Select(_) => None,
            Self::Modify(modification) => modification.values(),
        }
    }
}

impl KeptPlan {
    /// `INSERT`, `UPDATE` or `DELETE`, unless it is a query's.
    pub(crate) fn write_command(&self) -> Option<&'static str> {
        match &self.action {
            Action::Select(_) => None,
            Action::Modify(modification) => Some(modification.command()),
        }
    }

    /// Those of a write's RETURNING.
    pub(crate) fn returned_columns(&self) -> Option<arrow::datatypes::SchemaRef> {
        let Action::Modify(modification) = &self.action else { return None };
        modification.returning.as_ref().map(super::rows::result_schema)
    }

    /// Whether it is a write that may be over in a moment.
    pub(crate) fn is_small_write(&self, values: &[ScalarValue]) -> bool {
        let bytes = self.sql.len() + values.iter().map(ScalarValue::size).sum::<usize>();
        self.write_command().is_some() && self.is_shallow() && bytes <= SMALL_WRITE_BYTES
    }

    fn takes_any_types(&self) -> bool {
        let has_plans = matches!(&self.action, Action::Modify(write) if write.further_plans().next().is_some());
        !has_plans && self.action.values().is_some_and(|values| !values.depends_on_types())
    }

    /// Whether running it needs no deep stack.
    fn is_shallow(&self) -> bool {
        !matches!(&self.action, Action::Modify(write) if write.further_plans().next().is_some())
            && self.action.plan().is_none_or(is_peek)
            && self.action.values().is_none_or(ValuesPlan::is_shallow)
    }
}

impl Drop for KeptPlan {
    fn drop(&mut self) {
        self.total_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

/// A plan takes the present as one more parameter.
fn with_present(values: &[ScalarValue]) -> Vec<ScalarValue> {
    let now = ScalarValue::TimestampMicrosecond(Some(Utc::now().timestamp_micros()), None);
    values.iter().cloned().chain([now]).collect()
}

/// Planning refuses a LIKE pattern that ends with its escape character, if it sees the pattern.
fn could_end_pattern_badly(value: &ScalarValue) -> bool {
    value.try_as_str().flatten().is_some_and(|text| text.ends_with('\\'))
}

impl Session {
    /// There is none while its transaction has definitions of its own.
    pub(crate) fn catalog_version(&self) -> Option<CatalogVersion> {
        Some(CatalogVersion(self.registry().version()?, self.settings_version))
    }

    /// It never waits.
    pub(crate) fn cached_plan(&self, cache: &PlanCache, values: &[ScalarValue]) -> Cached {
        let version = self.catalog_version();
        if version.is_none() || values.iter().any(could_end_pattern_badly) {
            return Cached::Unfit;
        }
        let fits = |(types, plan): &&(Vec<DataType>, Option<Arc<KeptPlan>>)| {
            types.iter().zip(values).all(|(planned, value)| *planned == value.data_type())
                || plan.as_deref().is_some_and(KeptPlan::takes_any_types)
        };
        match cache.plans.iter().find(fits).filter(|_| cache.version == version) {
            Some((_, Some(plan))) => Cached::Plan(plan.clone()),
            Some((_, None)) => Cached::Unfit,
            None => Cached::Missing,
        }
    }

    /// Plans a statement for all values of these types, if one plan can serve them. It needs a deep stack.
    ///
    /// Whatever is wrong with the statement is said when it is planned with its values.
    pub(crate) fn plan_for_reuse(
        &self,
        cache: &mut PlanCache,
        sql: &str,
        values: &[ScalarValue],
    ) -> Result<Option<Arc<KeptPlan>>> {
        let version = self.catalog_version();
        if std::mem::replace(&mut cache.version, version) != version {
            cache.plans.clear();
        }
        if cache.plans.len() == MAX_PLANS_OF_STATEMENT {
            cache.plans.remove(0);
        }
        let types: Vec<DataType> = values.iter().map(ScalarValue::data_type).collect();
        let has_room = self.kept_plan_bytes.load(Relaxed) + PLAN_BYTES + TEXT_BYTES * sql.len() <= MAX_KEPT_BYTES;
        let action = has_room.then(|| self.reusable_action(sql::parse(sql)?, &types));
        self.watcher.check()?;
        let plan = action.and_then(|action| self.keep(action.ok()??, sql));
        cache.plans.push((types, plan.clone()));
        Ok(plan)
    }

    fn reusable_action(&self, statement: Statement, types: &[DataType]) -> Result<Option<Action>> {
        let resolver = self.resolver().for_reuse(types);
        let modification = match statement {
            Statement::Select(select) if !select.emit_changes => {
                let plan = planner::plan_query(&select.query, Audience::Client, &resolver, &self.settings)?;
                return Ok(plan.is_reusable().then(|| Action::Select(plan.into())));
            }
            Statement::Insert(insert) => self.plan_insert(&insert, &resolver)?,
            Statement::Update(update) => self.plan_update(*update, &resolver)?,
            Statement::Delete(delete) => self.plan_delete(*delete, &resolver)?,
            _ => return Ok(None),
        };
        let is_reusable = modification.plan().into_iter().chain(modification.further_plans()).all(Plan::is_reusable);
        Ok(is_reusable.then(|| Action::Modify(modification.into())))
    }

    fn keep(&self, action: Action, sql: &str) -> Option<Arc<KeptPlan>> {
        let plan = action.plan();
        let columns: usize = plan.iter().flat_map(|plan| &plan.nodes).map(|node| node.schema.fields().len()).sum();
        // Large constants, and the expressions of views, were counted as they were planned.
        let counted = Work::current().map_or(0, |work| work.account().used());
        let bytes = PLAN_BYTES + counted.max(TEXT_BYTES * sql.len() + COLUMN_BYTES * columns);
        let total = self.kept_plan_bytes.fetch_add(bytes, Relaxed) + bytes;
        let kept = KeptPlan { action, sql: sql.to_owned(), bytes, total_bytes: self.kept_plan_bytes.clone() };
        (total <= MAX_KEPT_BYTES).then(|| Arc::new(kept))
    }

    /// A query's whole result, if that takes no waiting and only a moment. Otherwise nothing has been done.
    pub(crate) fn run_kept_at_once(&mut self, kept: &KeptPlan, values: &[ScalarValue]) -> Option<Rows> {
        match &kept.action {
            Action::Select(plan) if is_peek(plan) && !self.awaits_snapshot() => {
                self.begin_query().ok()?;
                let plan = plan.bind(&with_present(values)).ok()?;
                Some(Rows::of_batches(&plan, self.peek_at_once(&plan)?))
            }
            _ => None,
        }
    }

    pub(crate) fn run_kept(&mut self, kept: &KeptPlan, values: &[ScalarValue]) -> Result<Response> {
        self.watcher.check()?;
        self.begin_query()?;
        let all_values = with_present(values);
        let run = || match &kept.action {
            Action::Select(plan) => match self.rows_of(plan.bind(&all_values)?) {
                Err(stale) if stale.state() == SqlState::UnknownRelation => self.select_afresh(kept, values, &stale),
                rows => rows,
            }
            .map(Response::Rows),
            Action::Modify(modification) => self.modify(modification.bind(&all_values)?),
        };
        // Mapping a deep stack would take longer than most of these do.
        if kept.is_shallow() { catching_panics(run) } else { on_deep_stack(run) }
    }

    /// For a query whose plan went `stale` between being found and being started.
    fn select_afresh(&self, kept: &KeptPlan, values: &[ScalarValue], stale: &Error) -> Result<Rows> {
        let types: Vec<DataType> = values.iter().map(ScalarValue::data_type).collect();
        let attempt = || match self.reusable_action(sql::parse(&kept.sql)?, &types)? {
            Some(Action::Select(plan)) => self.rows_of(plan.bind(&with_present(values))?),
            _ => Err(stale.clone()),
        };
        on_deep_stack(|| self.outlasting_replacements(attempt))
    }
}
