//! CREATE and DROP.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use sqlparser::ast;

use super::Session;
use super::background::{Made, Sink};
use super::durable::{Keeper, Record, Removal};
use super::inputs::Inquiry;
use super::launch::{Course, fail_when_evicted};
use super::locks::{Lock, Mode};
use super::modify::conform;
use super::registry::{Defined, Entry};
use crate::catalog::{Origin, Relation, SinkOptions};
use crate::connector;
use crate::connector::Pieces;
use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::planner::{self, Audience};
use crate::runtime::{Collection, Status};
use crate::sql::{self, Definition, Kind, Name};
use crate::sqlstate::SqlState;
use crate::state::{Purpose, net_batches};

impl Session {
    /// `sql` is the whole statement.
    pub(super) fn create(
        &mut self,
        name: &Name,
        if_not_exists: bool,
        definition: Definition,
        sql: &str,
    ) -> Result<String> {
        if name.text.is_empty() || name.text.starts_with("plait.") {
            return Err(Error::new(format!("`{name}` cannot be a name")).at(name.span));
        }
        let name = &match &definition {
            Definition::Index(index) if !index.is_named => self.free_index_name(name),
            _ => name.clone(),
        };
        let existing = self.shared.registry.lock().find(&name.text).map(|entry| entry.relation.kind);
        let (kind, outcome) = match existing {
            Some(kind) if if_not_exists => {
                self.warn_if_different(kind, name, sql);
                (kind, format!("{kind} {name} exists already"))
            }
            Some(kind) => return Err(exists_already(kind, name)),
            None => self.define(name, definition, sql).map(|kind| (kind, format!("created {kind} {name}")))?,
        };
        self.sinks.extend((kind == Kind::Sink && self.reach.is_none()).then(|| name.text.clone()));
        Ok(outcome)
    }

    fn warn_if_different(&self, kind: Kind, name: &Name, sql: &str) {
        let digest = self.registry().defined(&name.text).and_then(|defined| defined.digest);
        if digest.is_some_and(|digest| digest != sql::digest(sql)) {
            self.new_journal().warn(format!("{kind} `{name}` exists already, and its definition differs from this one; it was left as it is, so DROP it to change it"));
        }
    }

    pub(super) fn define(&self, name: &Name, definition: Definition, sql: &str) -> Result<Kind> {
        self.shared.keeper.iter().try_for_each(|_| refuse_secrets(&definition))?;
        self.check_reach(|reach| reach.check_variables(definition.options().iter().map(|(_, value)| value)))?;
        let (resolver, token) = (self.resolver(), connector::new_token());
        let in_background = |sink: Option<&Sink>, query| {
            let audience = if sink.is_none_or(Sink::has_key) { Audience::Background } else { Audience::ChangeLog };
            let mut plan = planner::plan_query(query, audience, &resolver, &self.settings)?;
            if !Relation::is_name_of_rows(&name.text) {
                self.read_stream_rows(&mut plan)?;
            }
            match self.shared.keeper {
                Some(_) => self.start_in_background(name, sink, self.as_stored(plan)?, Course::Saved),
                None => self.start_in_background(name, sink, plan, Course::Unsaved),
            }
        };
        let digest = sql::digest(sql);
        let options = definition.options().iter().map(|(key, value)| (key.text.clone(), value.text.clone()));
        let sink_options = if matches!(definition, Definition::Sink { .. }) { options.collect() } else { Vec::new() };
        let sql = Some(sql).filter(|_| !matches!(definition, Definition::TableAs(_)));
        let made = match definition {
            Definition::Input(input) => {
                Made::from(self.define_input(name, input, Inquiry::Statement(sql.unwrap_or_default()))?)
            }
            Definition::Index(index) => self.define_index(&name.text, &index)?,
            Definition::TableAs(query) => self.define_table_as(name, &query)?.into(),
            Definition::View(query) => {
                let plan = self.plan(&query, Audience::Client)?;
                Entry {
                    relation: of_plan(name, Kind::View, &plan, Origin::Inlined(query))?,
                    collection: None,
                    query: None,
                }
                .into()
            }
            Definition::MaterializedView(ref query) => in_background(None, query)?,
            Definition::Sink { options, ref query } => {
                let options = SinkOptions::parse(&options, &self.base)?;
                self.check_reach(|reach| reach.check_sink(&options))?;
                in_background(Some(&Sink { options: &options, token: &token, pieces: Pieces::default() }), query)?
            }
        };
        let entry = made.entry.clone();
        let record = |keeper: &Keeper| {
            let mut record = Record::new(&entry.relation, sql, self, token, keeper.folder.path());
            (record.digest, record.sink_options) = (Some(digest), sink_options);
            record
        };
        self.register(name, digest, made, record)?;
        self.offer_to_share(&entry);
        if let Some(query) = &entry.query {
            let settled = self.watcher.wait(query, |query| query.has_settled_in() || self.shared.check_open().is_err());
            settled.map_err(|interrupted| self.take_back(&entry, interrupted))?;
            self.shared.sharing.settle_fed();
        }
        Ok(entry.relation.kind)
    }

    /// Drops the view of a CREATE that was interrupted, or its tables' writers would go on waiting for it. A sink may
    /// have written rows already, which a second one would repeat.
    fn take_back(&self, entry: &Entry, interrupted: Error) -> Error {
        let Relation { name, kind, .. } = &*entry.relation;
        if *kind == Kind::MaterializedView
            && let Ok((lock, dependents)) = self.lock_for_dropping(name, &[])
            && dependents.is_empty()
            && self.remove(lock, &|other| Arc::ptr_eq(&other.relation, &entry.relation)).is_ok()
        {
            return interrupted;
        }
        interrupted.help(format!("{kind} `{name}` has been created, and goes on"))
    }

    /// Another session may have taken the name, or dropped an input, since they were looked up.
    fn register(&self, name: &Name, digest: u64, mut made: Made, record: impl FnOnce(&Keeper) -> Record) -> Result<()> {
        let (entry, _pause) = (made.entry.clone(), made.pause.take());
        let index = made.index.take();
        let register = || {
            let mut names = Mode::Shared.on(&entry.relation.depends_on);
            names.insert(name.text.clone(), Mode::Exclusive);
            let _defining = self.shared.defining.lock(self.id, names, &self.watcher)?;
            let registry = self.shared.registry.lock();
            if let Some(other) = registry.find(&name.text) {
                return Err(exists_already(other.relation.kind, name));
            }
            if let Some(gone) = entry.relation.depends_on.iter().find(|read| registry.find(read).is_none()) {
                return Err(Error::dropped(gone));
            }
            drop(registry);
            if let Some(keeper) = &self.shared.keeper {
                keeper.add(record(keeper), made, &self.settings, &|| self.watcher.interrupt.is_set())?;
            }
            self.shared.registry.lock().add(Defined { entry: entry.clone(), digest: Some(digest), index });
            Ok(())
        };
        register().inspect_err(|_| retire(&entry))
    }

    fn define_table_as(&self, name: &Name, query: &ast::Query) -> Result<Entry> {
        let plan = self.plan(query, Audience::Client)?;
        check_names(&plan.schema)?;
        let typed = |field: &Arc<Field>| {
            (
                field.name().clone(),
                Some(field.data_type().clone()).filter(|found| !found.is_null()).unwrap_or(DataType::Utf8),
            )
        };
        let schema = crate::types::schema_of(plan.schema.fields().iter().map(typed));
        let entry = self.empty_table(&name.text, schema)?;
        let kept = entry.collection.as_ref().and_then(|collection| Some((collection, collection.store()?)));
        let (collection, store) = kept.ok_or_else(|| Error::internal("a table has no rows"))?;
        let running = self.start_finite(Purpose::Statement, plan)?;
        // Until it has its name, a table is worth no more than any other statement's rows.
        fail_when_evicted(store.account(), &running.query);
        running.for_each(|changes| {
            collection.load(&net_batches(&conform(&[changes], &entry.relation)?)?)?;
            store.account().check()
        })?;
        store.account().exempt_from_eviction();
        store.account().check_not_evicted()?;
        Ok(entry)
    }

    pub(super) fn empty_table(&self, name: &str, schema: SchemaRef) -> Result<Entry> {
        let collection = Collection::table(name, &schema, &[], &self.shared.memory.open_account())?;
        Ok(Entry {
            relation: Arc::new(Relation::plain(name, Kind::Table, schema, Origin::Statements)),
            collection: Some(collection),
            query: None,
        })
    }

    pub(super) fn drop_relation(&mut self, kind: Kind, name: &Name, if_exists: bool, cascade: bool) -> Result<String> {
        let (lock, dependents) = self.lock_with_dependents(&name.text)?;
        let registry = self.registry();
        if if_exists && registry.find(&name.text).is_none() {
            return Ok(format!("there is no {kind} {name}"));
        }
        if kind == Kind::Index && registry.find(&name.text).is_none() {
            let error = Error::new(format!("there is no index `{name}`")).of(SqlState::UnknownRelation);
            return Err(error.at(name.span).help("SHOW INDEXES lists them"));
        }
        let is_index = |name: &String| registry.find(name).is_some_and(|entry| entry.relation.kind == Kind::Index);
        let readers: Vec<String> = dependents.iter().filter(|name| !is_index(name)).cloned().collect();
        let found = registry.get(name)?.relation.kind;
        if found != kind && (kind, found) != (Kind::View, Kind::MaterializedView) {
            let error = Error::new(format!("`{name}` is {}, not {}", found.with_article(), kind.with_article()))
                .of(SqlState::WrongKind)
                .at(name.span);
            return Err(error.help(format!("use DROP {}", found.to_string().to_uppercase())));
        }
        if !readers.is_empty() && !cascade {
            let error = Error::new(format!("`{name}` is read by {}", readers.join(", ")))
                .of(SqlState::HasDependents)
                .at(name.span);
            return Err(error.help("drop those first, or add CASCADE"));
        }
        drop(registry);
        let own = [name.text.clone(), Relation::name_of_rows(&name.text)];
        let is_dropped =
            |entry: &Entry| own.contains(&entry.relation.name) || dependents.contains(&entry.relation.name);
        let (dropped, removal) = self.remove(lock, &is_dropped)?;
        self.transaction.iter_mut().for_each(|open| open.forget(&dropped));
        for Entry { relation, query, .. } in &dropped {
            query.iter().try_for_each(|query| self.await_closing(&relation.name, query))?;
        }
        removal.map_or(Ok(()), Removal::finish)?;
        let others = if readers.is_empty() { String::new() } else { format!(", and {}", readers.join(", ")) };
        Ok(format!("dropped {found} {name}{others}"))
    }

    /// Locks `name` and `others`, and gives what then reads `name`.
    fn lock_for_dropping(&self, name: &String, others: &[String]) -> Result<(Lock, Vec<String>)> {
        let lock =
            self.shared.defining.lock(self.id, Mode::Exclusive.on(others.iter().chain([name])), &self.watcher)?;
        Ok((lock, self.registry().dependents(name)))
    }

    /// Locks `name` and all that reads it, and gives those. One that is not locked yet can gain a reader meanwhile.
    fn lock_with_dependents(&self, name: &String) -> Result<(Lock, Vec<String>)> {
        let mut expected = self.registry().dependents(name);
        loop {
            let (lock, dependents) = self.lock_for_dropping(name, &expected)?;
            if dependents.iter().all(|dependent| lock.covers(dependent)) {
                return Ok((lock, dependents));
            }
            expected = dependents;
        }
    }

    /// Takes away the names of relations that `lock` covers, and stops their queries.
    fn remove(&self, lock: Lock, is_dropped: &dyn Fn(&Entry) -> bool) -> Result<(Vec<Entry>, Option<Removal>)> {
        let gives_up = || self.watcher.interrupt.is_set();
        let removal = self.shared.keeper.as_ref().map(|keeper| keeper.remove(is_dropped, &gives_up)).transpose()?;
        let mut registry = self.shared.registry.lock();
        let dropped: Vec<Entry> = registry.entries().filter(|entry| is_dropped(entry)).cloned().collect();
        for entry in &dropped {
            registry.remove(&entry.relation.name);
        }
        drop(registry);
        drop(lock);
        dropped.iter().rev().for_each(retire);
        Ok((dropped, removal))
    }
}

/// A definition is saved as it was written.
fn refuse_secrets(definition: &Definition) -> Result<()> {
    let options = definition.options();
    let Some((key, _)) = options.iter().find(|(key, value)| crate::secrets::is_in_the_clear(&key.text, &value.text))
    else {
        return Ok(());
    };
    let error = Error::new(format!("`{key}` holds a secret, which would be saved in the data folder")).at(key.span);
    Err(error.help("put the secret in an environment variable, and write ${NAME} in its place"))
}

fn retire(entry: &Entry) {
    entry.query.iter().for_each(|query| query.cancel());
    entry.collection.iter().for_each(|collection| collection.close(&Status::Cancelled));
}

fn exists_already(kind: Kind, name: &Name) -> Error {
    Error::new(format!("there is already {} `{name}`", kind.with_article()))
        .of(SqlState::DuplicateRelation)
        .at(name.span)
        .help("DROP it first, or add IF NOT EXISTS")
}

fn check_names(schema: &Schema) -> Result<()> {
    let names: Vec<&String> = schema.fields().iter().map(|field| field.name()).collect();
    match names.iter().enumerate().find(|(at, name)| names[..*at].contains(name)) {
        Some((_, name)) => Err(Error::new(format!("two columns are called `{name}`"))
            .of(SqlState::DuplicateColumn)
            .help("rename one with AS")),
        None => Ok(()),
    }
}

pub(super) fn of_plan(name: &Name, kind: Kind, plan: &Plan, origin: Origin) -> Result<Arc<Relation>> {
    if kind != Kind::Sink {
        check_names(&plan.schema)?;
    }
    Ok(Arc::new(Relation {
        depends_on: plan.depends_on.clone(),
        derived_key: planner::unique_key(plan).filter(|_| kind == Kind::MaterializedView),
        ..Relation::plain(&name.text, kind, plan.schema.clone(), origin)
    }))
}
