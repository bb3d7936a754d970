//! Functions that are written in SQL. A call is replaced by the function's body.

use std::sync::Arc;

use datafusion_common::ScalarValue;
use sqlparser::ast::{self, Spanned};

use super::expr::ExprContext;
use super::relations::TableName;
use super::scope::{Scope, ScopeColumn};
use super::values::one_row;
use super::{Binder, Relations};
use crate::catalog::{Origin, Relation};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::common::text::plural;
use crate::plan::{Expr, Function, functions};
use crate::planner::Resolver;
use crate::planner::rel::Rel;
use crate::planner::typing::{Typed, column_type, is_aggregate, written_cast};
use crate::repr::ColumnType;
use crate::sql::{QualifiedName, SqlFunction, function_key, function_name, plain_arguments};

/// Of all the calls in a statement, once they are written out. Calls of calls can double them at each level.
const MAX_EXPANDED_TERMS: usize = 300_000;

fn is_built_in(name: &str) -> bool {
    !functions::overloads(name).is_empty()
        || functions::is_catalog_function(name)
        || is_aggregate(name)
        || functions::names().any(|known| known == name)
}

/// `name` has its schema before it, unless that is `public`.
pub fn check_function_name(name: &str) -> Result<()> {
    if is_built_in(name) {
        return Err(Error::new(format!("{name} is a built-in function"))
            .of(SqlState::DuplicateRelation)
            .help("choose another name"));
    }
    Ok(())
}

/// Checks a definition. Gives the type of its result, and the names of what it reads and calls.
pub fn check_function(
    name: &str,
    function: &SqlFunction,
    resolver: &dyn Resolver,
) -> Result<(ColumnType, Vec<String>)> {
    check_function_name(name)?;
    let relations = Relations::new(resolver);
    let mut binder = Binder::new(&relations);
    let mut arguments = Vec::new();
    for (_, data_type) in &function.parameters {
        let id = binder.columns.add("argument", crate::repr::types::storable(&column_type(data_type)?.data_type));
        arguments.push(binder.typed(id));
    }
    binder.body_of(name, (function, None), arguments, &mut one_row()?)?;
    Ok((column_type(&function.returns)?, relations.names()))
}

impl Binder<'_> {
    pub(super) fn sql_function(&self, call: &ast::Function) -> Option<Arc<Relation>> {
        if !self.semantics.has_postgres_names() || is_built_in(&function_name(call)) {
            return None;
        }
        let name = TableName::Declared(QualifiedName::of_object(&call.name).ok()?.of_function());
        Some(self.relations.find(&name, self.definition.as_deref()).ok()?.0)
    }

    pub(super) fn expand_call(
        &mut self,
        call: &ast::Function,
        defined: &Arc<Relation>,
        place: ExprContext,
        rel: &mut Rel,
    ) -> Result<Typed> {
        let name = function_name(call);
        let Origin::Function(function) = &defined.origin else {
            return Err(
                Error::new(format!("the function {name} could not be restored")).help("DROP it, and create it again")
            );
        };
        let written =
            plain_arguments(call).filter(|all| all.len() == function.parameters.len() && call.filter.is_none());
        let written = written.ok_or_else(|| {
            Error::new(format!("{name} takes {}", plural(function.parameters.len() as u64, "argument")))
                .of(SqlState::UnknownFunction)
                .at(call.name.span())
        })?;
        let mut arguments = Vec::new();
        for (argument, (_, data_type)) in written.into_iter().zip(&function.parameters) {
            // A subquery of the body joins the groups, if there are any, and so must read their columns.
            let value = match super::subquery::has_subquery(&function.body) {
                true => self.scalar(argument, place, rel)?,
                false => self.unrebased(argument, place, rel)?,
            };
            let wanted = column_type(data_type)?.data_type;
            let mut value = Typed::new(self.semantics.coerce(value, &wanted, &name)?, wanted);
            // The body may name it twice.
            if value.expr.is_volatile() && place.grouping.is_none() {
                value.expr = self.compute_unnamed([value.expr], rel)?[0].expr();
            }
            arguments.push(value);
        }
        self.body_of(&name, (function, Some(defined)), arguments, rel)
            .map_err(|error| error.context(format!("in function {name}")).at(call.name.span()))
    }

    fn body_of(
        &mut self,
        name: &str,
        (function, definition): (&SqlFunction, Option<&Arc<Relation>>),
        arguments: Vec<Typed>,
        rel: &mut Rel,
    ) -> Result<Typed> {
        let own_terms = self.relations.measure_in(&function.body, definition.map(|own| &**own))?.terms();
        let argument_terms = arguments.iter().map(|value| value.expr.parts().count()).max().unwrap_or(0);
        let uses = super::scope::count_names(&function.body);
        self.expanded_terms += own_terms + uses * argument_terms;
        if self.expanded_terms > MAX_EXPANDED_TERMS {
            return Err(Error::new(format!(
                "with its functions written out, the query has more than {MAX_EXPANDED_TERMS} terms"
            ))
            .of(SqlState::OverLimit));
        }
        let named = |(at, value): (usize, &Typed)| {
            let own = function.parameters[at].0.iter().map(|own| own.text.clone());
            own.chain([format!("${}", at + 1)])
                .map(|own| ScopeColumn::new(name.rsplit('.').next(), &own, value.clone()))
                .collect::<Vec<_>>()
        };
        let scope = Scope { is_of_arguments: true, ..Scope::of(arguments.iter().enumerate().flat_map(named)) };
        let value =
            self.apart(&definition.map_or(function_key(name), |own| own.name.clone()), definition, |binder| {
                binder.note_bare_names(&function.body);
                binder.scalar(&function.body, ExprContext::of(&scope), rel)
            })?;
        let returns = column_type(&function.returns)?;
        let is_text = |value: &Typed| value.data_type.is_string() && !value.is_untyped;
        if is_text(&value) && !returns.data_type.is_string() {
            let shown = crate::repr::types::sql_name(&returns.data_type);
            return Err(Error::new(format!("the body gives text, and the function returns {shown}"))
                .of(SqlState::WrongType)
                .help("cast it"));
        }
        let mut value = written_cast(value, &returns, true)?;
        let has_null = arguments.into_iter().map(|argument| argument.expr.is(Function::IsNull)).reduce(Expr::or);
        if let Some(has_null) = has_null.filter(|_| function.is_strict) {
            let null = Expr::Literal(ScalarValue::Null).cast(value.data_type.clone());
            value.expr = Expr::case(vec![(has_null, null)], Some(value.expr));
        }
        Ok(Typed::new(value.expr, value.data_type))
    }
}
