//! Answers the planner's questions about relations and files.

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use chrono::{DateTime, SubsecRound, Utc};

use super::{Session, system};
use crate::catalog::{Cluster, Origin, Relation, SourceOptions};
use crate::common::error::{Result, refuse};
use crate::common::memory::Purpose;
use crate::connector::{self, InferredSchema, TableFiles};
use crate::pg_catalog::{self, Catalog, SessionState};
use crate::plan::Plan;
use crate::planner::Resolver;
use crate::planner::passes::Pass;
use crate::repr::change::REPEATED_BATCH_ROWS;
use crate::sql::{Bindings, Kind, Name, OptionValue, QualifiedName};
use crate::state::net_batches;

/// The share of the memory limit, in sixteenths, from which a table is not stored.
const TOO_LARGE: usize = 8;

pub(super) struct Answering<'a> {
    session: &'a Session,
    now: DateTime<Utc>,
    parameter_types: Option<&'a [DataType]>,
    state: OnceCell<Arc<SessionState>>,
    catalog: OnceCell<Arc<Catalog>>,
    /// What the statement's own names have meant.
    bindings: RefCell<Bindings>,
    /// The view whose query is being planned, if it is not the statement's.
    definition: Option<&'a Relation>,
}

impl<'a> Answering<'a> {
    /// For a plan that takes parameters of these types.
    pub(super) fn for_reuse(self, types: &'a [DataType]) -> Self {
        Self { parameter_types: Some(types), ..self }
    }

    pub(super) fn in_definition_of(self, view: &'a Relation) -> Self {
        Self { definition: Some(view), ..self }
    }

    pub(super) fn into_bindings(self) -> Bindings {
        self.bindings.into_inner()
    }

    fn check_not_kept(&self, what: &str) -> Result<()> {
        refuse(&[(self.parameter_types.is_some(), &format!("{what} in a plan that is kept"))])
    }
}

impl Session {
    pub(super) fn resolver(&self) -> Answering<'_> {
        Answering {
            session: self,
            now: Utc::now().trunc_subsecs(6),
            parameter_types: None,
            state: OnceCell::new(),
            catalog: OnceCell::new(),
            bindings: RefCell::default(),
            definition: None,
        }
    }

    /// The relation of `FROM 'path'`. Its files are looked at unless it is known what they hold.
    pub(super) fn file_relation(&self, path: &Name, inferred: Option<&InferredSchema>) -> Result<Arc<Relation>> {
        let written = OptionValue { text: path.text.clone(), span: path.span };
        self.check_policy(|policy| policy.check_variables([&written]))?;
        let mut options = SourceOptions::for_path(path)?;
        options.rebase(&self.base);
        options.confine(&self.file_access);
        self.check_source(&options)?;
        let schema = match inferred {
            Some(inferred) => inferred.apply(&path.text, &mut options, true),
            None => connector::resolve(&path.text, &mut options, None, &[], &self.new_diagnostics())?,
        };
        let name = path.text.rsplit('/').next().unwrap_or_default();
        let relation = Relation::plain(name, Kind::Stream, schema, Origin::External(Box::new(options)));
        Ok(Arc::new(Relation { path: Some(path.text.clone()), ..relation }))
    }
}

impl Resolver for Answering<'_> {
    fn key_of(&self, name: &QualifiedName) -> Result<String> {
        if let Some(view) = self.definition {
            return Ok(view.bindings.key_of(&name.to_string()).to_owned());
        }
        let key = self.session.key_of(name)?.text;
        self.bindings.borrow_mut().bind(name.to_string(), &key);
        Ok(key)
    }

    fn relation(&self, key: &Name) -> Result<Arc<Relation>> {
        let built_in = system::relation(&key.text).or_else(|| pg_catalog::relation(&key.text));
        built_in.map_or_else(|| Ok(self.session.entry(key)?.relation), Ok)
    }

    fn file(&self, path: &Name) -> Result<Arc<Relation>> {
        self.check_not_kept("a file, whose columns can change,")?;
        self.session.file_relation(path, None)
    }

    fn size_if_too_large(&self, table: &Relation, columns: &[usize]) -> Option<u64> {
        let files = TableFiles::open(table, columns, &Arc::default(), &self.session.base).ok()?;
        files.stored_bytes(self.session.coordinator.memory.share(TOO_LARGE) as u64)
    }

    fn now(&self) -> DateTime<Utc> {
        self.now
    }

    fn parameter_types(&self) -> Option<&[DataType]> {
        self.parameter_types
    }

    fn cluster(&self) -> Option<&Arc<Cluster>> {
        Some(&self.session.coordinator.runtime.network.as_ref()?.cluster)
    }

    fn passes(&self) -> &[Pass] {
        self.session.coordinator.passes
    }

    fn session(&self) -> Result<Arc<SessionState>> {
        self.check_not_kept("a question about the session")?;
        Ok(self.state.get_or_init(|| Arc::new(self.session.state())).clone())
    }

    fn catalog(&self) -> Result<Arc<Catalog>> {
        let state = self.session()?;
        Ok(self.catalog.get_or_init(|| Arc::new(Catalog::new(state, &self.session.definitions()))).clone())
    }

    fn run(&self, plan: Plan) -> Result<Vec<RecordBatch>> {
        self.check_not_kept("WITH RECURSIVE")?;
        let changes = net_batches(&self.session.collect(Purpose::Statement, plan)?)?;
        changes.into_iter().flat_map(|changes| changes.repeated(REPEATED_BATCH_ROWS)).collect()
    }
}
