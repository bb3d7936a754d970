//! An outpost's life: it does what the centre asks.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use sqlparser::tokenizer::Span;

use super::{Briefing, Definition, Request, TOKEN_FILE, Understanding, receive_places};
use crate::catalog::{Origin, Relation, Settings};
use crate::connector::{Findings, SavedPath};
use crate::engine::durable::{Saver, restore_state};
use crate::engine::inputs::Inquiry;
use crate::engine::launch::{Course, Start};
use crate::engine::registry::Entry;
use crate::engine::session::on_deep_stack;
use crate::engine::{Engine, Session};
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::planner;
use crate::runtime::{Destination, Network, Query, as_message, from_message};
use crate::sql::{self, Kind, Name, Statement};
use crate::thread::spawn_thread;

struct Outpost {
    engine: Engine,
    network: Arc<Network>,
    /// The data folder, by this machine's path to it.
    folder: PathBuf,
    saver: Saver,
    /// Held while the engine has the definitions that one query is planned with.
    planning: Mutex<()>,
}

impl Engine {
    /// Returns only if a node has fallen silent, or a thread cannot be started.
    pub(crate) fn serve_centre(&self, network: &Arc<Network>, folder: &Path) -> Result<()> {
        let (engine, folder) = (self.clone(), folder.to_owned());
        let outpost = Arc::new(Outpost {
            engine,
            network: network.clone(),
            folder,
            saver: Saver::default(),
            planning: Mutex::default(),
        });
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
            Request::Inspect(sql, base) => as_message(&self.inspect(&sql, &base)?),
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

    fn session(&self, base: &SavedPath, settings: Settings) -> Session {
        Session { base: base.resolve(Path::new("")), settings, ..self.engine.session() }
    }

    fn inspect(&self, text: &str, base: &SavedPath) -> Result<(Findings, Vec<String>)> {
        let Statement::Create { name, definition: sql::Definition::Input(input), .. } = sql::parse(text)? else {
            return Err(Error::internal("a source's definition is no CREATE"));
        };
        let session = self.session(base, Settings::default());
        let relation = session.define_input(&name, input, Inquiry::Statement(text))?.relation;
        Ok((Findings::of(&relation.schema, relation.source()), session.take_own_notices()))
    }

    fn entry(&self, Definition { record, base, maintained }: &Definition) -> Result<Entry> {
        let Some(&(retracts, grows)) = maintained.as_ref() else {
            let name = Name { text: record.name.clone(), span: Span::empty() };
            return self.session(base, record.settings()?).define_again(&name, record, record.definition()?);
        };
        let view = Relation::plain(
            &record.name,
            Kind::MaterializedView,
            record.findings.schema.clone(),
            Origin::Maintained { retracts, grows },
        );
        Ok(Entry { relation: Arc::new(view), feed: None, query: None })
    }

    fn plan(&self, session: &Session, Briefing { recipe, definitions, .. }: &Briefing) -> Result<Plan> {
        let (entries, _planning) =
            (definitions.iter().map(|definition| self.entry(definition)).collect::<Result<_>>()?, self.planning.lock());
        self.engine.shared.registry.lock().entries = entries;
        let mut resolver = session.resolver_repeating(from_message(recipe.answers.clone())?);
        resolver.now = chrono::DateTime::from_timestamp_micros(recipe.now).unwrap_or_default();
        planner::plan_query(&*sql::parse_query(&recipe.sql)?, recipe.audience, &resolver, &session.settings)
    }

    fn prepare(&self, number: u64, briefing: Briefing) -> Result<Arc<Query>> {
        let session = self.session(&briefing.base, Settings::of_names(&briefing.settings)?);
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
        shared.runtime.prepare_share(number, session.open_sources(plan, start, briefing.starts)?.0, &session.settings)
    }
}
