//! Answers the planner's questions about relations and files.

use std::sync::Arc;

use arrow::datatypes::DataType;
use chrono::{DateTime, SubsecRound, Utc};

use super::{Session, system};
use crate::catalog::{Cluster, Origin, Relation, SourceOptions};
use crate::common::error::{Error, Result};
use crate::connector::{self, InferredSchema, TableFiles};
use crate::planner::Resolver;
use crate::planner::passes::Pass;
use crate::sql::{Kind, Name, OptionValue};

/// The share of the memory limit, in sixteenths, from which a table is not stored.
const TOO_LARGE: usize = 8;

pub(super) struct Answering<'a> {
    session: &'a Session,
    now: DateTime<Utc>,
    parameter_types: Option<&'a [DataType]>,
}

impl<'a> Answering<'a> {
    /// For a plan that takes parameters of these types.
    pub(super) fn for_reuse(self, types: &'a [DataType]) -> Self {
        Self { parameter_types: Some(types), ..self }
    }
}

impl Session {
    pub(super) fn resolver(&self) -> Answering<'_> {
        Answering { session: self, now: Utc::now().trunc_subsecs(6), parameter_types: None }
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
    fn relation(&self, name: &Name) -> Result<Arc<Relation>> {
        system::relation(&name.text).map_or_else(|| Ok(self.session.entry(name)?.relation), Ok)
    }

    fn file(&self, path: &Name) -> Result<Arc<Relation>> {
        if self.parameter_types.is_some() {
            return Err(Error::unsupported("a file, whose columns can change, in a plan that is kept"));
        }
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
}
