//! CREATE.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use sqlparser::ast;

use super::Session;
use super::conforming::conform;
use super::definitions::{Creation, PlannedSink, retire};
use super::inputs::Inquiry;
use super::launch::fail_when_evicted;
use super::schemas::{check_schema_name, schema_entry};
use super::sources::PlannedSource;
use crate::catalog::{Origin, Relation, SavedOnError, SinkOptions, ViewTime};
use crate::common::error::{Error, Result};
use crate::common::memory::Purpose;
use crate::common::sqlstate::SqlState;
use crate::connector;
use crate::connector::Pieces;
use crate::coordinator::locks::{Lock, Mode};
use crate::coordinator::registry::Entry;
use crate::coordinator::{NewRelation, Sink};
use crate::dataflow::Collection;
use crate::persist::{Creator, Record};
use crate::plan::Plan;
use crate::planner::{self, Audience};
use crate::sql::{self, Bindings, Definition, Kind, Name, QualifiedName, schema_key};
use crate::state::net_batches;

impl Session {
    /// `sql` is the whole statement.
    pub(super) fn create(
        &mut self,
        name: &QualifiedName,
        if_not_exists: bool,
        definition: Definition,
        sql: &str,
    ) -> Result<String> {
        let name = &match &definition {
            Definition::Schema => return self.create_schema(name, if_not_exists, sql),
            Definition::Input(input) if input.kind == Kind::Source => name.name.clone(),
            Definition::Index(index) => self.key_of_new_index(name, index)?,
            _ => self.key_to_create(name)?,
        };
        let existing = |session: &Self| session.registry().find(&name.text).map(|entry| entry.relation.kind);
        let defined = match existing(self) {
            Some(Kind::Function) if matches!(&definition, Definition::Function(function) if function.replaces) => self
                .in_some_transaction(|session| {
                    session.drop_relation(Kind::Function, name, true, false)?;
                    session.define(name, definition, sql)
                }),
            Some(kind) => Err(exists_already(kind, name)),
            None if matches!(&definition, Definition::Input(input) if input.kind == Kind::Source) => {
                self.define_source(name, &definition, sql).map(|()| Kind::Source)
            }
            None => self.define(name, definition, sql),
        };
        let (kind, outcome) = match (defined, existing(self)) {
            (Ok(kind), _) => (kind, format!("created {kind} {name}")),
            // Also if another session has taken the name meanwhile.
            (Err(error), Some(kind)) if if_not_exists && error.state() == SqlState::DuplicateRelation => {
                self.warn_if_different(kind, name, sql);
                (kind, format!("{kind} {name} exists already"))
            }
            (Err(error), _) => return Err(error),
        };
        self.sinks.extend((kind == Kind::Sink && self.policy.is_none()).then(|| name.text.clone()));
        Ok(outcome)
    }

    fn warn_if_different(&self, kind: Kind, name: &Name, sql: &str) {
        let digest = self.registry().defined(&name.text).and_then(|defined| defined.digest);
        if digest.is_some_and(|digest| digest != sql::digest(sql)) {
            self.new_diagnostics().warn(format!("{kind} `{name}` exists already, and its definition differs from this one; it was left as it is, so DROP it to change it"));
        }
    }

    pub(super) fn define(&mut self, name: &Name, definition: Definition, sql: &str) -> Result<Kind> {
        let is_own = !self.in_transaction();
        let relation = self.in_some_transaction(|session| {
            let schema = name.text.split_once('.').and_then(|(schema, _)| session.registry().schema(schema).cloned());
            let mut used = Vec::from_iter(schema);
            let mut creation = session.make(name, definition, sql, &mut used)?;
            let relation = creation.made.entry.relation.clone();
            let lock =
                session.lock_for_creating(name, &relation, &used).inspect_err(|_| retire(&creation.made.entry))?;
            // A view that commits at once is saved before it has any state. Any other must run, to be of use.
            if let Some(query) = &creation.made.entry.query {
                query.is_uncommitted.store(true, Relaxed);
            }
            drop(creation.made.pause.take_if(|_| !is_own));
            session.definitions_mut().create(lock, creation, sql::digest(sql));
            Ok(relation)
        })?;
        let entry = self.registry().find(&name.text).cloned();
        if let Some(entry @ Entry { query: Some(query), .. }) = &entry {
            let settled =
                self.watcher.wait(query, |query| query.has_settled_in() || self.coordinator.check_open().is_err());
            settled.map_err(|interrupted| self.take_back(entry, interrupted))?;
        }
        Ok(relation.kind)
    }

    /// Its slot is made only once it has been committed, so that no crash leaves one which plait does not know of.
    fn define_source(&mut self, name: &Name, definition: &Definition, sql: &str) -> Result<()> {
        if self.in_transaction() {
            let error = Error::unsupported("CREATE SOURCE in a transaction");
            return Err(error.help("its tables are copied only once it has been committed; COMMIT or ROLLBACK first"));
        }
        self.check_may_define(definition)?;
        check_schema_name(name, &self.registry())?;
        let token = connector::new_token();
        let PlannedSource { source, tables, subscription } = self.plan_source(name, definition.options(), &token)?;
        self.in_some_transaction(|session| {
            for (entry, sql) in [(source.clone(), Some(sql))].into_iter().chain(tables.into_iter().map(|it| (it, None)))
            {
                let name = Name { text: entry.relation.name.clone(), span: name.span };
                let lock = session.lock_for_creating(&name, &entry.relation, &[])?;
                let record = session.new_record(&entry.relation, sql, token.clone());
                let creation = Creation { record, made: entry.into(), sink: None, settings: session.settings.clone() };
                session.definitions_mut().create(lock, creation, sql.map_or(0, sql::digest));
            }
            Ok(())
        })?;
        self.coordinator.start_source(&source, Ok(subscription))
    }

    fn check_may_define(&self, definition: &Definition) -> Result<()> {
        self.coordinator.check_open()?;
        self.coordinator.checkpointer.iter().try_for_each(|_| refuse_secrets(definition))?;
        self.check_policy(|policy| policy.check_variables(definition.options().iter().map(|(_, value)| value)))
    }

    /// There is none without a data folder.
    fn new_record(&self, relation: &Relation, sql: Option<&str>, token: String) -> Option<Record> {
        let creator = Creator { settings: &self.settings, base: &self.base, file_access: &self.file_access };
        let mut record =
            Record::new(relation, sql, &creator, token, self.coordinator.checkpointer.as_ref()?.folder.path());
        record.digest = sql.map(sql::digest);
        Some(record)
    }

    /// Adds the relations that it is tied to, whatever comes to have their names, to `used`.
    fn make(
        &mut self,
        name: &Name,
        definition: Definition,
        sql: &str,
        used: &mut Vec<Arc<Relation>>,
    ) -> Result<Creation> {
        self.check_may_define(&definition)?;
        let token = connector::new_token();
        let digest = sql::digest(sql);
        let on_error = self.on_error_of(&definition)?;
        let options = definition.options().iter().map(|(key, value)| (key.text.clone(), value.text.clone()));
        let sink_options = if matches!(definition, Definition::Sink { .. }) { options.collect() } else { Vec::new() };
        let sql = Some(sql).filter(|_| !matches!(definition, Definition::TableAs(_)));
        let without_rows = |relation| NewRelation::from(Entry { relation, collection: None, query: None });
        let (mut sink, mut bindings) = (None, None);
        let mut made = match definition {
            Definition::Schema => schema_entry(&name.text).into(),
            Definition::Input(input) => {
                NewRelation::from(self.define_input(name, input, Inquiry::Statement(sql.unwrap_or_default()))?)
            }
            Definition::Index(index) => {
                let indexed = self.entry_named(&index.relation)?;
                self.keep_stream_rows(used.push_mut(indexed.relation.clone()))?;
                self.define_index(&name.text, indexed, &index)?
            }
            Definition::Function(function) => {
                let resolver = self.resolver();
                let checked = planner::check_function(name.text.trim_end_matches("()"), &function, &resolver);
                bindings = Some(resolver.into_bindings());
                let (result, depends_on) = checked.map_err(|error| error.at(name.span))?;
                let schema = Arc::new(Schema::new(vec![result.field("result", true)]));
                without_rows(Arc::new(Relation {
                    depends_on,
                    ..Relation::plain(&name.text, Kind::Function, schema, Origin::Function(function))
                }))
            }
            Definition::TableAs(query) => self.define_table_as(name, &query)?.into(),
            Definition::View(query) => {
                // Its own order holds only where it can, as in any subquery.
                let (plan, found) =
                    self.plan_definition(&*sql::select_all_of(query.clone(), &name.text, &[])?, Audience::Client)?;
                bindings = Some(found);
                without_rows(of_plan(name, Kind::View, &plan, Origin::Inlined(query))?)
            }
            Definition::MaterializedView { ref query, .. } => {
                let (plan, found) = self.plan_for_background(name, query, Audience::Background)?;
                bindings = Some(found);
                self.start_in_background(name, None, plan, self.new_start_mode())?
            }
            Definition::Sink { options, ref query } => {
                let options = SinkOptions::parse(&options, &self.base)?;
                self.check_policy(|policy| policy.check_sink(&options))?;
                let has_key = Sink { options: &options, token: &token, pieces: Pieces::default() }.has_key();
                let (plan, _) = self.plan_for_background(
                    name,
                    query,
                    if has_key { Audience::Background } else { Audience::ChangeLog },
                )?;
                let relation =
                    of_plan(name, Kind::Sink, &plan, Origin::Maintained { retracts: plan.retracts(), grows: false })?;
                sink = Some(PlannedSink {
                    name: name.clone(),
                    options,
                    on_error: on_error.clone(),
                    token: token.clone(),
                    plan,
                });
                without_rows(relation)
            }
        };
        if let Some(query) = &made.entry.query {
            query.set_on_error(on_error.clone());
        }
        let plans = made.entry.query.iter().map(|query| &query.plan as &Plan).chain(sink.iter().map(|sink| &sink.plan));
        let is_defined = |read: &&Arc<Relation>| read.path.is_none() && !matches!(read.origin, Origin::System);
        used.extend(plans.flat_map(Plan::relations).filter(is_defined).cloned());
        let relation = Arc::make_mut(&mut made.entry.relation);
        relation.keep_sql(sql);
        if let Some(bindings) = bindings {
            relation.bindings = bindings;
        }
        let mut record = self.new_record(&made.entry.relation, sql, token);
        if let Some(record) = &mut record {
            (record.digest, record.sink_options) = (Some(digest), sink_options);
            record.on_error = SavedOnError::new(&on_error, &self.base);
        }
        Ok(Creation { record, made, sink, settings: self.settings.clone() })
    }

    fn plan_for_background(&mut self, name: &Name, query: &ast::Query, audience: Audience) -> Result<(Plan, Bindings)> {
        let (mut plan, bindings) = self.plan_definition(query, audience)?;
        if !Relation::is_name_of_rows(&name.text) {
            self.read_stream_rows(&mut plan)?;
        }
        Ok((if self.coordinator.checkpointer.is_some() { self.as_stored(plan)? } else { plan }, bindings))
    }

    /// Another session may have taken the name, or dropped or renamed an input or the schema, since they were looked up.
    fn lock_for_creating(&self, name: &Name, relation: &Relation, used: &[Arc<Relation>]) -> Result<Lock> {
        let inputs = |session: &Self| -> Vec<Option<Arc<Relation>>> {
            let registry = session.registry();
            relation.depends_on.iter().map(|read| Some(registry.find(read)?.relation.clone())).collect()
        };
        let before = inputs(self);
        let mut names = Mode::Shared.on(&relation.depends_on);
        names.extend(name.text.split_once('.').map(|(schema, _)| (schema_key(schema), Mode::Shared)));
        names.extend(relation.as_schema().map(|schema| (schema_key(schema), Mode::Exclusive)));
        names.insert(name.text.clone(), Mode::Exclusive);
        let lock = self.lock_names(names)?;
        if let Some(schema) =
            relation.as_schema().filter(|_| relation.kind == Kind::Schema || self.registry().find(&name.text).is_none())
        {
            check_schema_name(&Name { text: schema.to_owned(), span: name.span }, &self.registry())?;
        }
        if let Some(other) = self.registry().find(&name.text) {
            return Err(exists_already(other.relation.kind, name));
        }
        for ((read, before), after) in relation.depends_on.iter().zip(before).zip(inputs(self)) {
            if !before.zip(after).is_some_and(|(before, after)| before.is(&after)) {
                return Err(Error::dropped(read));
            }
        }
        used.iter().try_for_each(|used| self.entry_of(used).map(drop))?;
        Ok(lock)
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
        let schema = crate::repr::types::schema_of(plan.schema.fields().iter().map(typed));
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
        let collection = Collection::table(name, &schema, &[], &self.coordinator.memory.open_account())?;
        Ok(Entry {
            relation: Arc::new(Relation::plain(name, Kind::Table, schema, Origin::Statements)),
            collection: Some(collection),
            query: None,
        })
    }
}

/// A definition is saved as it was written.
fn refuse_secrets(definition: &Definition) -> Result<()> {
    let options = definition.options();
    let Some((key, _)) =
        options.iter().find(|(key, value)| crate::common::secrets::is_in_the_clear(&key.text, &value.text))
    else {
        return Ok(());
    };
    let error = Error::new(format!("`{key}` holds a secret, which would be saved in the data folder")).at(key.span);
    Err(error.help("put the secret in an environment variable, and write ${NAME} in its place"))
}

pub(super) fn exists_already(kind: Kind, name: &Name) -> Error {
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
        view_time: plan
            .result_time
            .as_ref()
            .map(|own| ViewTime { column: own.time.column, shifted: own.shifted.clone() }),
        derived_key: planner::unique_key(plan).filter(|_| kind == Kind::MaterializedView),
        ..Relation::plain(&name.text, kind, plan.schema.clone(), origin)
    }))
}
