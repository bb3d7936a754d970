//! Tells a cluster's followers what a session's statement means.

use super::Session;
use crate::catalog::{Origin, SourceOptions};
use crate::cluster::{Definition, PathContext, QueryAssignment, Request, send_source_states};
use crate::common::error::{Error, Result};
use crate::connector::{InferredSchema, SourceOffset};
use crate::coordinator::StartMode;
use crate::persist::{Record, StoredPlan};
use crate::plan::Plan;

impl Session {
    fn path_context(&self) -> PathContext {
        PathContext::new(&self.base, self.file_access.clone())
    }

    /// There is one if the plan runs on several nodes.
    pub(super) fn assignment(
        &self,
        plan: &Plan,
        start_mode: &StartMode,
        starts: &[Option<SourceOffset>],
    ) -> Result<Option<QueryAssignment>> {
        let (Some(_), Some(checkpointer)) = (&plan.layout, &self.coordinator.checkpointer) else { return Ok(None) };
        let definition = |(record, relation): (Record, std::sync::Arc<crate::catalog::Relation>)| Definition {
            paths: PathContext::new(
                &record.base(checkpointer.folder.path()),
                record.file_access(checkpointer.folder.path()),
            ),
            maintained: if let Origin::Maintained { retracts, grows } = relation.origin {
                Some((retracts, grows))
            } else {
                None
            },
            record,
        };
        Ok(Some(QueryAssignment {
            plan: StoredPlan::of(plan)?,
            settings: self.settings.by_name(),
            paths: self.path_context(),
            definitions: self.records_read_by(plan)?.into_iter().map(definition).collect(),
            is_saved: !matches!(start_mode, StartMode::Unsaved),
            source_states: if let StartMode::Resumed(source_states) = start_mode {
                Some(send_source_states(source_states)?)
            } else {
                None
            },
            starts: starts.to_vec(),
        }))
    }

    /// What the node that a new source is pinned to finds of it, unless that is this one.
    pub(super) fn inspect_elsewhere(&self, source: &SourceOptions, sql: &str) -> Result<Option<InferredSchema>> {
        let Some(name) = &source.node else { return Ok(None) };
        let alone = || Error::new("`node` names a node of a cluster, and this plait runs alone").at(name.span);
        let network = self.coordinator.runtime.network.as_ref().ok_or_else(alone)?;
        let node = network.cluster.find(&name.text).map_err(|error| error.at(name.span))?;
        let request = (node != network.me).then(|| (node, Request::Inspect(sql.to_owned(), self.path_context())));
        let Some((inferred, notices)) = network.ask::<(InferredSchema, Vec<String>)>(request)?.pop() else {
            return Ok(None);
        };
        let diagnostics = self.new_diagnostics();
        notices.into_iter().for_each(|notice| diagnostics.warn(notice));
        Ok(Some(inferred))
    }
}
