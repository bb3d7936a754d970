//! Plans a large query [on another thread](crate::common::detached), since not every step of that can be stopped.

use std::cell::RefCell;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use chrono::{DateTime, Utc};
use sqlparser::ast::Query;

use super::bind::size;
use super::passes::Pass;
use super::typing::Semantics;
use super::{Resolver, Shaping};
use crate::catalog::{Cluster, Relation};
use crate::common::detached::run_detached;
use crate::common::error::{Error, Result};
use crate::common::work::Work;
use crate::pg_catalog::{Catalog, SessionState};
use crate::plan::Plan;
use crate::sql::{Name, QualifiedName};

type Request = Box<dyn FnOnce(&dyn Resolver) + Send>;

/// Runs `plan` on `query`, so that the statement can be cancelled meanwhile.
pub(super) fn cancellable<T: Send + 'static>(
    query: &Query,
    resolver: &dyn Resolver,
    plan: impl FnOnce(&Query, &dyn Resolver) -> Result<T> + Send + 'static,
) -> Result<T> {
    let work = match Work::current() {
        Some(work) if !size::is_small(query, resolver)? => work,
        _ => return plan(query, resolver),
    };
    let query = query.clone();
    let now = resolver.now();
    let parameter_types = resolver.parameter_types().map(<[_]>::to_vec);
    let cluster = resolver.cluster().cloned();
    let passes = resolver.passes().to_vec();
    let semantics = resolver.semantics();
    let task = move |send: &dyn Fn(Request)| {
        plan(&query, &Proxy { send, now, parameter_types, cluster, passes, semantics, found: RefCell::default() })
    };
    run_detached("planner", work, task, |request| request(resolver))
}

/// Has the statement's own thread answer for its resolver.
struct Proxy<'a> {
    send: &'a dyn Fn(Request),
    now: DateTime<Utc>,
    parameter_types: Option<Vec<DataType>>,
    cluster: Option<Arc<Cluster>>,
    passes: Vec<Pass>,
    semantics: Arc<dyn Semantics>,
    found: RefCell<Vec<Arc<Relation>>>,
}

impl Proxy<'_> {
    fn ask<T: Send + 'static>(&self, question: impl FnOnce(&dyn Resolver) -> T + Send + 'static) -> Result<T> {
        let (sender, answer) = flume::bounded(1);
        (self.send)(Box::new(move |resolver| drop(sender.send(question(resolver)))));
        answer.recv().map_err(|_| Error::interrupted())
    }

    fn noted(&self, relation: Arc<Relation>) -> Arc<Relation> {
        self.found.borrow_mut().push(relation.clone());
        relation
    }
}

impl Resolver for Proxy<'_> {
    fn key_of(&self, name: &QualifiedName) -> Result<String> {
        let name = name.clone();
        self.ask(move |resolver| resolver.key_of(&name))?
    }

    fn relation(&self, name: &Name) -> Result<Arc<Relation>> {
        let name = name.clone();
        Ok(self.noted(self.ask(move |resolver| resolver.relation(&name))??))
    }

    fn file(&self, path: &Name) -> Result<Arc<Relation>> {
        let path = path.clone();
        Ok(self.noted(self.ask(move |resolver| resolver.file(&path))??))
    }

    fn size_if_too_large(&self, table: &Relation, columns: &[usize]) -> Option<u64> {
        let table = self.found.borrow().iter().find(|found| std::ptr::eq(&***found, table))?.clone();
        let columns = columns.to_vec();
        self.ask(move |resolver| resolver.size_if_too_large(&table, &columns)).ok()?
    }

    fn now(&self) -> DateTime<Utc> {
        self.now
    }

    fn parameter_types(&self) -> Option<&[DataType]> {
        self.parameter_types.as_deref()
    }

    fn cluster(&self) -> Option<&Arc<Cluster>> {
        self.cluster.as_ref()
    }

    fn shaping(&self, wanted: Shaping) -> Shaping {
        self.ask(move |resolver| resolver.shaping(wanted)).unwrap_or(wanted)
    }

    fn passes(&self) -> &[Pass] {
        &self.passes
    }

    fn session(&self) -> Result<Arc<SessionState>> {
        self.ask(|resolver| resolver.session())?
    }

    fn catalog(&self) -> Result<Arc<Catalog>> {
        self.ask(|resolver| resolver.catalog())?
    }

    fn run(&self, plan: Plan) -> Result<Vec<RecordBatch>> {
        self.ask(move |resolver| resolver.run(plan))?
    }

    fn semantics(&self) -> Arc<dyn Semantics> {
        self.semantics.clone()
    }
}
