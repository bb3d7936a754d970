//! A query's syntax tree to a [`Rel`], in which names are column ids and subqueries are joins.
//!
//! It follows SQL's order of evaluation: [`from`] and [`joins`], then [`select`] with its [`groups`], then the [`sets`]
//! and the [`query`] around them. What an expression means is left to [`typing`](super::typing).

mod aggregates;
mod asof;
pub mod columns;
mod decorrelate;
mod expr;
mod frames;
mod from;
pub mod functions;
mod grouped_windows;
mod grouping_sets;
mod groups;
mod hints;
mod items;
mod joins;
mod lateral;
mod limit;
mod outer_aggregates;
mod outer_on;
mod over;
pub mod parameters;
mod query;
mod recursion;
mod relations;
mod scope;
mod select;
mod set_functions;
mod sets;
mod sharing;
pub mod size;
mod subquery;
mod timed;
mod values;
mod windows;

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;

use arrow::datatypes::DataType;
use sqlparser::ast::{self, Query};

use super::Resolver;
use super::rel::{ColumnId, Columns, Op, Rel};
use super::typing::{Semantics, Typed};
use crate::catalog::Relation;
use crate::common::error::{Explained, Result};
use crate::plan::Expr;
use crate::repr::types::TIMESTAMP;
use crate::sql::Name;
use query::CommonTable;
pub use relations::Relations;
use scope::Scope;
pub use values::plain_rows;

/// A tree, and the columns of the result that it gives.
#[derive(Clone)]
pub struct Bound {
    pub rel: Rel,
    pub outputs: Vec<Output>,
}

#[derive(Clone)]
pub struct Output {
    pub id: ColumnId,
    pub name: String,
    /// If it is a quoted literal, a NULL or a parameter, which a UNION can still give a type.
    untyped: Option<Typed>,
}

impl Bound {
    pub fn ids(&self) -> Vec<ColumnId> {
        self.outputs.iter().map(|output| output.id).collect()
    }
}

pub struct Binder<'a> {
    relations: &'a Relations<'a>,
    semantics: Arc<dyn Semantics>,
    pub columns: Columns,
    /// The scopes around the subquery that is being bound, outermost first.
    outer: Vec<Scope>,
    common_tables: Vec<Rc<CommonTable>>,
    /// In microseconds since 1970.
    now: i64,
    pub reads_clock: bool,
    /// Stands for `now()` in a query that goes on. In any other, that is a constant.
    clock: Option<ColumnId>,
    /// The types that parameters have taken, if it is only those that are wanted.
    parameters: Option<HashMap<usize, Rc<OnceCell<DataType>>>>,
    /// The view or function whose text is being bound, if any.
    owner: String,
    /// The same, unless it is only now being defined.
    definition: Option<Arc<Relation>>,
    /// Whether it has asked about the session or the catalog.
    reads_session: bool,
    /// Whether it has put the rows of one of the catalog's tables in the plan.
    pub(super) reads_catalog: bool,
    /// Whether no row reaches the subquery that is being bound.
    is_unreached: bool,
    sharing: sharing::Sharing,
    outer_aggregates: outer_aggregates::OuterAggregates,
    /// The names that stand alone somewhere, and so may mean a table's whole row.
    bare_names: HashSet<String>,
    /// The fields of structs that are event times, and the columns in which their scans give them.
    nested_times: Vec<(Expr, ColumnId)>,
    /// A subquery that is now met is needed only for the rows that meet these.
    guards: Vec<Expr>,
    /// What the bodies of SQL functions have added.
    expanded_terms: usize,
}

impl<'a> Binder<'a> {
    pub fn new(relations: &'a Relations<'a>) -> Self {
        let resolver: &dyn Resolver = relations.resolver;
        Self {
            relations,
            semantics: resolver.semantics(),
            columns: Columns::default(),
            outer: Vec::new(),
            common_tables: Vec::new(),
            now: resolver.now().timestamp_micros(),
            reads_clock: false,
            clock: None,
            parameters: None,
            owner: String::new(),
            definition: None,
            reads_session: false,
            reads_catalog: false,
            is_unreached: false,
            sharing: sharing::Sharing::default(),
            outer_aggregates: outer_aggregates::OuterAggregates::default(),
            bare_names: HashSet::new(),
            nested_times: Vec::new(),
            guards: Vec::new(),
            expanded_terms: 0,
        }
    }

    pub fn with_running_clock(mut self) -> Self {
        self.clock = Some(self.columns.add("now()", TIMESTAMP));
        self
    }

    /// A whole statement's query.
    pub fn bind(&mut self, query: &Query) -> Result<Bound> {
        self.relations.measure(query)?;
        self.note_bare_names(query);
        self.query(query)
    }

    fn note_bare_names(&mut self, part: &impl ast::Visit) {
        let _ = ast::visit_expressions(part, |part| {
            if let ast::Expr::Identifier(name) = part {
                self.bare_names.insert(Name::from(name).text);
            }
            ControlFlow::<()>::Continue(())
        });
    }

    /// Binds the text of a view, a function or a column, which sees no names of the query that uses it.
    fn apart<T>(
        &mut self,
        owner: &str,
        definition: Option<&Arc<Relation>>,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let around = (
            std::mem::take(&mut self.common_tables),
            std::mem::take(&mut self.outer),
            std::mem::replace(&mut self.owner, owner.to_owned()),
            std::mem::replace(&mut self.definition, definition.cloned()),
        );
        let bound = bind(self);
        (self.common_tables, self.outer, self.owner, self.definition) = around;
        bound
    }

    fn null_like(&self, id: ColumnId) -> Result<Expr> {
        datafusion_common::ScalarValue::try_new_null(&self.columns[id].data_type).explained().map(Expr::Literal)
    }

    /// The delay of a watermark, in microseconds.
    pub fn delay(&mut self, written: &ast::Expr) -> Result<i64> {
        self.relations.measure(written)?;
        self.span(written, "a watermark's delay", 0)
    }

    fn typed(&self, id: ColumnId) -> Typed {
        Typed::new(id.expr(), self.columns[id].data_type.clone())
    }

    /// Says what the query calls a tree, for EXPLAIN and for hints.
    fn name(&mut self, rel: &mut Rel, name: &str) {
        rel.core_mut().name = Some(name.to_owned());
        if !matches!(rel.core().op, Op::Join(..)) {
            rel.columns().into_iter().for_each(|id| self.columns[id].table = Some(name.to_owned()));
        }
    }
}
