//! A prepared statement, and the choice between its kept plan and planning it with its values.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use datafusion_common::ScalarValue;
use parking_lot::Mutex;
use pgwire::api::Type;

use super::Outcome;
use super::connection::Connection;
use crate::common::error::Result;
use crate::session::{Cached, CatalogVersion, KeptPlan, PlanCache};
use crate::sql::{Literal, Template};

pub(super) struct Prepared {
    pub template: Template,
    /// How many characters came before the statement.
    indent: usize,
    pub parameters: Vec<Type>,
    /// The columns that the client has been told to expect.
    pub promised: OnceLock<SchemaRef>,
    /// If it has no name. Many drivers prepare such a statement anew for each execution.
    pub request: Option<Request>,
    /// Whether it has a name or has been repeated, and so is likely to run again.
    keeps_plans: bool,
    plans: Mutex<PlanCache>,
}

/// All that preparing a statement depends on.
#[derive(PartialEq)]
pub(super) struct Request {
    pub text: String,
    pub oids: Vec<u32>,
    pub version: CatalogVersion,
}

/// A prepared statement with its parameters.
pub(super) struct Bound {
    pub prepared: Arc<Prepared>,
    literals: Vec<Literal>,
    /// The same, unless they cannot go into a kept plan.
    values: Option<Vec<ScalarValue>>,
}

impl Prepared {
    pub(super) fn new(
        template: Template,
        indent: usize,
        parameters: Vec<Type>,
        keeps_plans: bool,
        request: Option<Request>,
    ) -> Self {
        Self { template, indent, parameters, promised: OnceLock::new(), request, keeps_plans, plans: Mutex::default() }
    }

    pub(super) fn repeated(self) -> Self {
        Self { promised: OnceLock::new(), keeps_plans: true, ..self }
    }

    pub(super) fn indent_if_as_sent(&self) -> Option<usize> {
        (self.template.parameters() == 0).then_some(self.indent)
    }
}

impl Bound {
    pub(super) fn new(prepared: Arc<Prepared>, arguments: Vec<(Literal, Option<ScalarValue>)>) -> Self {
        let (literals, values): (Vec<_>, Vec<_>) = arguments.into_iter().unzip();
        let can_keep = prepared.keeps_plans && prepared.template.takes_as_values(&literals);
        let values = if can_keep { values.into_iter().collect() } else { None };
        Self { prepared, literals, values }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.prepared.template.text.is_empty()
    }

    /// The statement with a literal in the place of each parameter.
    pub(super) fn filled(&self) -> Result<String> {
        self.prepared.template.fill(&self.literals)
    }
}

impl Connection {
    /// The plan that a statement runs from, which is made now if need be, and the values for it.
    pub(super) fn kept_plan<'a>(&mut self, bound: &'a Bound) -> Outcome<Option<(Arc<KeptPlan>, &'a [ScalarValue])>> {
        let Some(values) = bound.values.as_deref().filter(|_| self.check_not_failed().is_ok()) else { return Ok(None) };
        let mut plans = bound.prepared.plans.lock();
        let kept = match self.session.cached_plan(&plans, values) {
            Cached::Plan(kept) => Some(kept),
            Cached::Unfit => None,
            Cached::Missing => {
                let sql = &bound.prepared.template.text;
                let kept =
                    self.blocking(|connection| Ok(connection.session.plan_for_reuse(&mut plans, sql, values)?))?;
                self.server.kept_plans.fetch_add(kept.is_some().into(), Relaxed);
                kept
            }
        };
        Ok(kept.map(|kept| (kept, values)))
    }
}
