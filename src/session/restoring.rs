//! Defines again what a data folder has saved.

use std::sync::Arc;

use sqlparser::tokenizer::Span;

use super::Session;
use super::inputs::Inquiry;
use crate::catalog::{Origin, Relation, Settings};
use crate::common::error::{Error, Result};
use crate::coordinator::checkpointer::Definer;
use crate::coordinator::registry::Entry;
use crate::coordinator::{Coordinator, NewRelation, Sink, StartMode};
use crate::persist::{Contents, Folder, Record, Saved, StoredPlan, format1};
use crate::plan::Plan;
use crate::planner::{self, Resolver};
use crate::sql::{Bindings, Definition, Kind, Name};

impl Definer for Session {
    fn as_creator_of(record: &Record, folder: &Folder, coordinator: &Arc<Coordinator>) -> Result<Self> {
        let mut session = Self::new(coordinator.clone());
        session.settings = record.settings()?;
        session.base = record.base(folder.path());
        session.file_access = record.file_access(folder.path());
        Ok(session)
    }

    fn coordinator(&self) -> &Coordinator {
        &self.coordinator
    }

    fn settings(&self) -> &Settings {
        &self.settings
    }

    fn redefine(&self, record: &Record) -> Result<NewRelation> {
        match record.kind {
            Kind::Index => self.index_again(record),
            Kind::Schema => Ok(super::schemas::schema_entry(&record.name).into()),
            _ => self.define_again(record).map(NewRelation::from),
        }
    }

    fn link(&self, stored: &StoredPlan, renamed: &Bindings) -> Result<Plan> {
        let resolver = self.resolver();
        let find = |stored: &Name| {
            let name = &Name { text: renamed.key_of(&stored.text).to_owned(), span: stored.span };
            let kept_rows = self.registry().find(&name.text).map(|entry| entry.relation.clone());
            kept_rows.filter(|_| Relation::is_name_of_rows(&name.text)).map_or_else(|| resolver.relation(name), Ok)
        };
        let mut plan = self.load_plan(stored, find)?;
        plan.depends_on = plan.depends_on.iter().map(|stored| renamed.key_of(stored).to_owned()).collect();
        plan.layout = resolver.cluster().and_then(|cluster| planner::lay_out(&plan, cluster, &self.settings));
        Ok(plan)
    }

    fn migrate(&self, saved: &Saved, all: &Contents, folder: &Folder) -> Result<Option<format1::Migrated>> {
        let environment = format1::Environment {
            resolver: &self.resolver(),
            file: &|path, inferred| self.file_relation(path, inferred),
            settings: &self.settings,
            base: &self.base,
        };
        format1::migrate(saved, all, folder, &environment)
    }

    fn start_query(&self, name: &str, sink: Option<&Sink>, plan: Plan, mode: StartMode) -> Result<NewRelation> {
        self.start_in_background(&Name { text: name.to_owned(), span: Span::empty() }, sink, plan, mode)
    }
}

impl Session {
    /// The plan as a restart will find it. So one that could not be read back is refused while that loses nothing.
    pub(super) fn as_stored(&self, plan: Plan) -> Result<Plan> {
        let find = |name: &Name| {
            let found = plan.relations().find(|read| read.path.is_none() && read.name == name.text);
            found.cloned().ok_or_else(|| Error::dropped(&name.text))
        };
        let stored = self.load_plan(&StoredPlan::of(&plan)?, find)?;
        Ok(Plan { layout: plan.layout, ..stored })
    }

    /// As [`StoredPlan::load`], with paths taken as this session takes them.
    pub(super) fn load_plan(&self, stored: &StoredPlan, find: impl Fn(&Name) -> Result<Arc<Relation>>) -> Result<Plan> {
        stored.load(&|path, inferred| self.file_relation(path, inferred), find)
    }

    fn index_again(&self, record: &Record) -> Result<NewRelation> {
        match record.definition()? {
            Some(Definition::Index(index)) => {
                let indexed = self.entry(&Name { text: record.reads.concat(), span: Span::empty() })?;
                self.define_index(&record.name, indexed, &index)
            }
            _ => Err(Error::internal("an index has another definition")),
        }
    }

    /// Anything but what has a query of its own.
    pub(super) fn define_again(&self, record: &Record) -> Result<Entry> {
        let name = Name { text: record.name.clone(), span: Span::empty() };
        let schema = record.inferred.schema.clone();
        if schema.fields().is_empty() {
            return Err(Error::new("its columns cannot be read"));
        }
        match record.definition()? {
            _ if record.kind == Kind::Source => self.source_entry(&record.name),
            _ if let Some(upstream) = &record.upstream => {
                self.replicated_table(&record.reads.concat(), schema, upstream.clone())
            }
            Some(Definition::Input(input)) => {
                self.define_input(&name, input, Inquiry::Answered(&record.inferred, &record.reads))
            }
            Some(Definition::Function(function)) => {
                let function = Relation::plain(&record.name, Kind::Function, schema, Origin::Function(function));
                Ok(Entry {
                    relation: Arc::new(Relation { depends_on: record.reads.clone(), ..function }),
                    collection: None,
                    query: None,
                })
            }
            Some(Definition::View(query)) => {
                let view = Relation::plain(&record.name, Kind::View, schema, Origin::Inlined(query));
                let relation = Arc::new(Relation { depends_on: record.reads.clone(), ..view });
                Ok(Entry { relation, collection: None, query: None })
            }
            _ => self.empty_table(&record.name, schema),
        }
    }
}
