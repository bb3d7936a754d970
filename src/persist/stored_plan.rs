//! A plan as a data folder keeps it, in a file that is written once, and as a cluster's other nodes are sent it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sqlparser::tokenizer::Span;

use super::{Capture, StateFile};
use crate::catalog::Relation;
use crate::common::error::{Error, Result};
use crate::connector::InferredSchema;
use crate::plan::Plan;
use crate::sql::Name;
use crate::state::{Frame, frames_of};

/// Gives the relation of a path in a FROM, without looking at its files if it is told what they held.
pub type FileResolver<'a> = &'a dyn Fn(&Name, Option<&InferredSchema>) -> Result<Arc<Relation>>;

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredPlan {
    plan: Box<RawValue>,
    /// What each path in a FROM held, which the plan was made for.
    files: BTreeMap<String, InferredSchema>,
}

impl StoredPlan {
    pub fn of(plan: &Plan) -> Result<Self> {
        let inferred =
            |file: &Arc<Relation>| Some((file.path.clone()?, InferredSchema::of(&file.schema, file.source())));
        let files = plan.relations().filter_map(inferred).collect();
        let plan = serde_json::value::to_raw_value(plan);
        Ok(Self { plan: plan.map_err(|error| Error::new(format!("the plan cannot be stored: {error}")))?, files })
    }

    /// `find` gives the relation that has a name. It needs a deep stack.
    pub fn load(&self, file: FileResolver, find: impl Fn(&Name) -> Result<Arc<Relation>>) -> Result<Plan> {
        let unreadable = |error| Error::new(format!("its plan cannot be read: {error}"));
        let mut plan: Plan = serde_json::from_str(self.plan.get()).map_err(unreadable)?;
        let name = |text: &str| Name { text: text.to_owned(), span: Span::empty() };
        plan.link(|reference| match &reference.path {
            Some(path) => file(&name(path), self.files.get(path)),
            None => find(&name(&reference.name)),
        })?;
        Ok(plan)
    }

    pub fn capture(&self) -> Result<Capture> {
        Ok(Capture::whole("plan".into(), frames_of(vec![Frame::note(self)?]), false))
    }

    pub fn read(file: &StateFile, folder: &Path) -> Result<Self> {
        file.frames(folder)?.next().ok_or_else(|| Error::internal("a plan's file is empty"))??.read_note()
    }
}
