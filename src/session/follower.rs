//! A follower's life: it does what the centre asks.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use crate::catalog::{Origin, Relation, Settings};
use crate::cluster::shares::Saver;
use crate::cluster::{
    Definition, PathContext, PlanDigest, QueryAssignment, Request, TOKEN_FILE, receive_source_states,
};
use crate::connector::InferredSchema;
use crate::coordinator::StartMode;
use crate::coordinator::checkpointer::restore_state;
use crate::session::inputs::Inquiry;
use crate::session::launch::Start;

use crate::common::error::{Error, Result};
use crate::common::thread::{on_deep_stack, spawn_thread};
use crate::dataflow::{Destination, Network, Query, as_message, from_message};
use crate::plan::Plan;
use crate::planner;
use crate::session::{Engine, Session, system};
use crate::sql::{self, Kind, Statement};

struct Follower {
    engine: Engine,
    network: Arc<Network>,
    /// The data folder, by this machine's path to it.
    folder: PathBuf,
    saver: Saver,
}

impl Engine {
    /// Returns only if a node has fallen silent, or a thread cannot be started.
    pub(crate) fn serve_centre(&self, network: &Arc<Network>, folder: &Path) -> Result<()> {
        let (engine, folder) = (self.clone(), folder.to_owned());
        let follower = Arc::new(Follower { engine, network: network.clone(), folder, saver: Saver::default() });
        network.requests.iter().try_for_each(|(ticket, request)| {
            let follower = follower.clone();
            spawn_thread("request", move || {
                follower.network.reply(ticket, on_deep_stack(|| follower.meet(from_message(request)?)))
            })
            .map(drop)
        })
    }
}

impl Follower {
    fn meet(&self, request: Request) -> Result<Value> {
        let query = |number: u64| {
            self.network.query(number).filter(|query| !query.is_stopping()).ok_or_else(Error::interrupted)
        };
        match request {
            Request::FindToken(token)
                if std::fs::read_to_string(self.folder.join(TOKEN_FILE)).is_ok_and(|found| found == token) =>
            {
                Ok(Value::Null)
            }
            Request::FindToken(_) => {
                Err(Error::new(format!("{} is not the centre's data folder", self.folder.display()))
                    .help("give every node the same shared folder"))
            }
            Request::Inspect(sql, paths) => as_message(&self.inspect(&sql, &paths)?),
            Request::Prepare(number, assignment) => {
                as_message(&PlanDigest::of(&self.prepare(number, *assignment)?.plan, self.network.me))
            }
            Request::Resume(number, readings, files) => {
                let query = query(number)?;
                query.go_on_from(readings);
                restore_state(
                    &self.folder,
                    Some(&query),
                    &query.state_handles(),
                    &files,
                    self.engine.coordinator.workers,
                )
                .map(|()| Value::Null)
            }
            Request::Save(number, saving) => self.saver.save(number, query(number), saving, &self.folder),
        }
    }

    fn session(&self, paths: &PathContext, settings: Settings) -> Session {
        let base = paths.base.resolve(Path::new(""));
        Session { file_access: paths.access.under(&base), base, settings, ..self.engine.session() }
    }

    fn inspect(&self, text: &str, paths: &PathContext) -> Result<(InferredSchema, Vec<String>)> {
        let Statement::Create { name, definition: sql::Definition::Input(input), .. } = sql::parse(text)? else {
            return Err(Error::internal("a source's definition is no CREATE"));
        };
        let session = self.session(paths, Settings::default());
        let relation = session.define_input(&name.name, input, Inquiry::Statement(text))?.relation;
        Ok((InferredSchema::of(&relation.stored_schema(), relation.source()), session.take_own_notices()))
    }

    fn relation(&self, Definition { record, paths, maintained }: &Definition) -> Result<Arc<Relation>> {
        let Some((retracts, grows)) = *maintained else {
            return Ok(self.session(paths, record.settings()?).define_again(record)?.relation);
        };
        let origin = Origin::Maintained { retracts, grows };
        Ok(Arc::new(Relation::plain(&record.name, Kind::MaterializedView, record.inferred.schema.clone(), origin)))
    }

    fn plan(&self, session: &Session, assignment: &QueryAssignment) -> Result<Plan> {
        let mut plan = session.load_plan(&assignment.plan, |name| {
            match assignment.definitions.iter().find(|definition| definition.record.name == name.text) {
                Some(definition) => self.relation(definition),
                None => system::relation(&name.text).ok_or_else(|| Error::dropped(&name.text)),
            }
        })?;
        plan.layout = planner::lay_out(&plan, &self.network.cluster, &session.settings);
        Ok(plan)
    }

    fn prepare(&self, number: u64, assignment: QueryAssignment) -> Result<Arc<Query>> {
        let session = self.session(&assignment.paths, Settings::of_names(&assignment.settings)?);
        let (plan, coordinator) = (self.plan(&session, &assignment)?, &self.engine.coordinator);
        let start_mode = match assignment.source_states {
            Some(source_states) => StartMode::Resumed(receive_source_states(source_states)?),
            None if assignment.is_saved => StartMode::Saved,
            None => StartMode::Unsaved,
        };
        let start = Start {
            destination: Destination::Blackhole,
            writer: None,
            diagnostics: Arc::default(),
            account: coordinator.memory.open_account(),
            start_mode,
        };
        coordinator.runtime.prepare_share(
            number,
            session.open_sources(plan, start, assignment.starts)?,
            &session.settings,
        )
    }
}
