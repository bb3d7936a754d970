//! A plan as a data folder keeps it, and as a cluster's other nodes are sent it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sqlparser::tokenizer::Span;

use super::Session;
use crate::catalog::Relation;
use crate::connector::Findings;
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::sql::Name;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StoredPlan {
    plan: Box<RawValue>,
    /// What each path in a FROM held, which the plan was made for.
    files: BTreeMap<String, Findings>,
}

impl Session {
    /// The plan as a restart will find it. So one that could not be read back is refused while that loses nothing.
    pub(super) fn as_stored(&self, plan: Plan) -> Result<Plan> {
        let find = |name: &Name| {
            let found = plan.relations().find(|read| read.path.is_none() && read.name == name.text);
            found.cloned().ok_or_else(|| Error::dropped(&name.text))
        };
        let stored = StoredPlan::of(&plan)?.load(self, find)?;
        Ok(Plan { layout: plan.layout, ..stored })
    }
}

impl StoredPlan {
    pub(super) fn of(plan: &Plan) -> Result<Self> {
        let findings = |file: &Arc<Relation>| Some((file.path.clone()?, Findings::of(&file.schema, file.source())));
        let files = plan.relations().filter_map(findings).collect();
        let plan = serde_json::value::to_raw_value(plan);
        Ok(Self { plan: plan.map_err(|error| Error::new(format!("the plan cannot be stored: {error}")))?, files })
    }

    /// `find` gives the relation that has a name. Paths are taken as `session` takes them. It needs a deep stack.
    pub(super) fn load(&self, session: &Session, find: impl Fn(&Name) -> Result<Arc<Relation>>) -> Result<Plan> {
        let unreadable = |error| Error::new(format!("its plan cannot be read: {error}"));
        let mut plan: Plan = serde_json::from_str(self.plan.get()).map_err(unreadable)?;
        let name = |text: &str| Name { text: text.to_owned(), span: Span::empty() };
        plan.link(|reference| match &reference.path {
            Some(path) => session.file_relation(&name(path), self.files.get(path)),
            None => find(&name(&reference.name)),
        })?;
        Ok(plan)
    }
}
