//! An outpost's life: it does what the centre asks.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use super::{Briefing, Definition, PathContext, Request, TOKEN_FILE, Understanding, receive_places};
use crate::catalog::{Origin, Relation, Settings};
use crate::connector::Findings;
use crate::engine::durable::{Saver, restore_state};
use crate::engine::inputs::Inquiry;
use crate::engine::launch::{Course, Start};

use crate::engine::session::on_deep_stack;
use crate::engine::{Engine, Session, system};
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::planner;
use crate::runtime::{Destination, Network, Query, as_message, from_message};
use crate::sql::{self, Kind, Statement};
use crate::thread::spawn_thread;

struct Outpost {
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
        let outpost = Arc::new(Outpost { engine, network: network.clone(), folder, saver: Saver::default() });
        network.requests.iter().try_for_each(|(ticket, request)| {
            let outpost = outpost.clone();
            spawn_thread("request", move || {
                outpost.network.reply(ticket, on_deep_stack(|| outpost.meet(from_message(request)?)))
            })
            .map(drop)
        })
    }
}

impl Outpost {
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
            Request::Prepare(number, briefing) => {
                as_message(&Understanding::of(&self.prepare(number, *briefing)?.plan, self.network.me))
            }
            Request::Resume(number, readings, files) => {
                let query = query(number)?;
                query.go_on_from(readings);
                restore_state(&self.folder, Some(&query), &query.kept(), &files, self.engine.shared.workers)
                    .map(|()| Value::Null)
            }
            Request::Save(number, saving) => self.saver.save(number, query(number), saving, &self.folder),
        }
    }

    fn session(&self, paths: &PathContext, settings: Settings) -> Session {
        let base = paths.base.resolve(Path::new(""));
        Session { file_access: paths.access.under(&base), base, settings, ..self.engine.session() }
    }

    fn inspect(&self, text: &str, paths: &PathContext) -> Result<(Findings, Vec<String>)> {
        let Statement::Create { name, definition: sql::Definition::Input(input), .. } = sql::parse(text)? else {
            return Err(Error::internal("a source's definition is no CREATE"));
        };
        let session = self.session(paths, Settings::default());
        let relation = session.define_input(&name, input, Inquiry::Statement(text))?.relation;
        Ok((Findings::of(&relation.schema, relation.source()), session.take_own_notices()))
    }

    fn relation(&self, Definition { record, paths, maintained }: &Definition) -> Result<Arc<Relation>> {
        let Some((retracts, grows)) = *maintained else {
            return Ok(self.session(paths, record.settings()?).define_again(record)?.relation);
        };
        let origin = Origin::Maintained { retracts, grows };
        Ok(Arc::new(Relation::plain(&record.name, Kind::MaterializedView, record.findings.schema.clone(), origin)))
    }

    fn plan(&self, session: &Session, briefing: &Briefing) -> Result<Plan> {
        let mut plan = session.load_plan(&briefing.plan, |name| {
            match briefing.definitions.iter().find(|definition| definition.record.name == name.text) {
                Some(definition) => self.relation(definition),
                None => system::relation(&name.text).ok_or_else(|| Error::dropped(&name.text)),
            }
        })?;
        plan.layout = planner::lay_out(&plan, &self.network.cluster, &session.settings);
        Ok(plan)
    }

    fn prepare(&self, number: u64, briefing: Briefing) -> Result<Arc<Query>> {
        let session = self.session(&briefing.paths, Settings::of_names(&briefing.settings)?);
        let (plan, shared) = (self.plan(&session, &briefing)?, &self.engine.shared);
        let course = match briefing.places {
            Some(places) => Course::Resumed(receive_places(places)?),
            None if briefing.is_saved => Course::Saved,
            None => Course::Unsaved,
        };
        let start = Start {
            destination: Destination::Blackhole,
            writer: None,
            journal: Arc::default(),
            account: shared.memory.open_account(),
            course,
        };
        shared.runtime.prepare_share(number, session.open_sources(plan, start, briefing.starts)?, &session.settings)
    }
}
