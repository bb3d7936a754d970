//! Starts materialized views and sinks.

use std::collections::HashSet;
use std::sync::Arc;

use super::Session;
use super::launch::Start;
use crate::catalog::{Origin, Relation, SinkTarget};
use crate::common::error::{Error, Result};
use crate::common::memory::Account;
use crate::connector::{self, Diagnostics, Staging, Writing};
use crate::coordinator::checkpointer::Outbox;
use crate::coordinator::registry::Entry;
use crate::coordinator::{NewRelation, Sink, StartMode};
use crate::dataflow::{Collection, Destination, Owner};
use crate::plan::{Operation, Plan};
use crate::sql::{Kind, Name};

impl Session {
    /// Whether its result has changes that a restored backup would not make again. Those of files and topics are read
    /// again, but what statements did after the backup is gone.
    fn retracts_for_statements(&self, plan: &Plan) -> bool {
        let registry = self.registry();
        let mut unvisited: Vec<&Relation> = plan.reads().map(|(read, _)| &**read).collect();
        let mut visited = HashSet::new();
        while let Some(relation) = unvisited.pop() {
            if matches!(relation.origin, Origin::Statements) {
                return plan.retracts();
            }
            let names = relation.depends_on.iter().filter(|name| visited.insert(*name));
            unvisited.extend(names.filter_map(|name| Some(&*registry.find(name)?.relation)));
        }
        false
    }

    fn outbox(
        &self,
        sink: &Sink,
        plan: &Plan,
        diagnostics: &Arc<Diagnostics>,
        account: &Account,
    ) -> Result<Option<Outbox>> {
        let staging = match (&self.coordinator.checkpointer, sink.options.is_exactly_once) {
            (None, Some(true)) if !matches!(sink.options.target, SinkTarget::Blackhole) => {
                return Err(Error::new("a sink is written exactly once only with a data folder")
                    .help("start plait with --data-dir"));
            }
            (None, _) => return Ok(None),
            // A topic's id is saved under either guarantee.
            (_, Some(false)) if !matches!(sink.options.target, SinkTarget::Kafka { .. }) => return Ok(None),
            (Some(checkpointer), is_exactly_once) => Staging::new(
                sink.token,
                checkpointer.folder.path(),
                sink.pieces.clone(),
                is_exactly_once != Some(false),
            ),
        };
        let can_rewind = !self.retracts_for_statements(plan);
        let (options, access) = (sink.options, &self.file_access);
        let publisher =
            connector::create_publisher(options, &plan.schema, access, &staging, can_rewind, diagnostics, account)?;
        Ok(publisher.map(|publisher| Outbox::new(staging, publisher)))
    }

    /// Only what INSERT gives a stream is new each time. Files and topics are read again, the log is replayed, and an
    /// operator with state may give again what it was holding.
    fn can_repeat(&self, sink: &Sink, plan: &Plan) -> Result<bool> {
        let has_state = plan.has(|operation| {
            !matches!(
                operation,
                Operation::Scan(_)
                    | Operation::Filter(_)
                    | Operation::Project(_)
                    | Operation::Union
                    | Operation::InOrder
            )
        });
        if has_state || plan.retracts() || plan.reads().any(|(read, _)| !matches!(read.origin, Origin::Statements)) {
            return Ok(true);
        }
        self.coordinator.checkpointer.as_ref().map_or(Ok(false), |checkpointer| checkpointer.will_replay_to(sink.token))
    }

    /// A sink, if it is given one, and otherwise a materialized view.
    pub(super) fn start_in_background(
        &self,
        name: &Name,
        sink: Option<&Sink>,
        plan: Plan,
        start_mode: StartMode,
    ) -> Result<NewRelation> {
        let (kind, diagnostics) =
            (if sink.is_some() { Kind::Sink } else { Kind::MaterializedView }, Arc::<Diagnostics>::default());
        if Relation::is_name_of_rows(&name.text) {
            diagnostics.start_relay();
        }
        let (account, retracts) = (self.coordinator.memory.open_account(), plan.retracts());
        let origin = Origin::Maintained { retracts, grows: plan.nodes.last().is_some_and(|root| root.grows) };
        let relation = super::define::of_plan(name, kind, &plan, origin)?;
        let key = super::indexes::indexed_key(&relation);
        let collection =
            sink.is_none().then(|| Collection::view(&name.text, &plan.schema, retracts, key, &account)).transpose()?;
        let outbox = sink.map_or(Ok(None), |sink| self.outbox(sink, &plan, &diagnostics, &account))?;
        let is_resumed = matches!(start_mode, StartMode::Resumed(_));
        let staging = outbox.as_ref().map(|outbox| &outbox.staging);

        let writer = match sink.filter(|_| !matches!(start_mode, StartMode::Over)) {
            Some(sink) => connector::create_writer(
                sink.options,
                &Writing {
                    schema: &plan.schema,
                    retracts,
                    account: &account,
                    diagnostics: &diagnostics,
                    token: sink.token,
                    staging,
                    is_resumed,
                    can_repeat: &|| self.can_repeat(sink, &plan),
                    access: &self.file_access,
                },
            )?,
            None => None,
        };
        let keys = writer.as_ref().and_then(|writer| writer.unique_keys());
        let destination = collection.clone().map_or(Destination::Blackhole, Destination::View);
        let (query, pause) = self.start(plan, Start { destination, writer, diagnostics, account, start_mode })?;
        query.maintain(Owner { kind, name: name.text.clone() }, keys);
        Ok(NewRelation {
            entry: Entry { relation, collection, query: Some(query) },
            pause: Some(pause),
            index: None,
            outbox,
        })
    }
}
