//! The tables of a FROM: relations, files, views, WITH queries and subqueries.

use std::rc::Rc;
use std::sync::Arc;

use sqlparser::ast::{self, Ident, Spanned, TableAlias, TableFactor};

use super::hints::Hints;
use super::query::CommonTable;
use super::relations::{TableName, in_view};
use super::scope::{Scope, ScopeColumn, implicit_or_own, name_parts};
use super::set_functions::SetCall;
use super::values::one_row;
use super::{Binder, Bound, Output};
use crate::catalog::Origin;
use crate::common::error::{Error, Result, refuse};
use crate::common::sqlstate::SqlState;
use crate::common::text::plural;
use crate::common::work::check_cancelled;
use crate::pg_catalog;
use crate::planner::rel::Rel;
use crate::planner::typing::named_struct;
use crate::sql::{self, Name, PUBLIC, QualifiedName};

/// What a FROM, or a part of one, reads.
pub(super) struct Input {
    pub rel: Rel,
    pub scope: Scope,
}

/// The function that a table factor calls, in capitals unless it is ours, and its arguments.
pub(super) fn call_in(factor: &TableFactor) -> Option<(String, &[ast::FunctionArg])> {
    let TableFactor::Table { name, args: Some(arguments), .. } = factor else { return None };
    let name = name.0.first()?.as_ident().filter(|_| name.0.len() == 1)?;
    Some((if name.quote_style.is_some() { name.value.clone() } else { name.value.to_uppercase() }, &arguments.args))
}

/// What a query calls a table unless it says otherwise.
pub(super) fn own_name(last: &Ident) -> String {
    if last.quote_style != Some('\'') {
        return Name::from(last).text;
    }
    last.value.rsplit('/').next().unwrap_or_default().split('.').next().unwrap_or_default().to_lowercase()
}

/// An alias may name the first columns, or all.
pub(super) fn renamed(mut bound: Bound, alias: &TableAlias) -> Result<Bound> {
    if alias.columns.len() > bound.outputs.len() {
        let (name, has) = (Name::from(&alias.name), plural(bound.outputs.len() as u64, "column"));
        return Err(Error::new(format!("`{name}` has {has}, and is given {} names", alias.columns.len())).at(name.span));
    }
    for (output, column) in bound.outputs.iter_mut().zip(&alias.columns) {
        output.name = Name::from(&column.name).text;
    }
    Ok(bound)
}

/// The schema in a relation's key, if the query calls that relation by its own name.
pub(super) fn schema_of_table(key: &str, name: &str) -> Option<String> {
    let before = key.strip_suffix(name)?;
    if before.is_empty() { Some(PUBLIC) } else { before.strip_suffix('.') }.map(str::to_owned)
}

/// Refuses a name that two tables have, unless their schemas tell them apart.
pub(super) fn side_by_side(mut left: Scope, right: Scope) -> Result<Scope> {
    let mut tables: Vec<_> = right.columns.iter().filter_map(|it| Some((&it.schema, it.table.as_ref()?))).collect();
    tables.dedup();
    let is_taken = |(schema, table): &(&Option<String>, &String)| {
        let is_elsewhere = |other: &ScopeColumn| schema.is_some() && other.schema.is_some() && other.schema != **schema;
        left.columns.iter().any(|other| other.table.as_ref() == Some(table) && !is_elsewhere(other))
    };
    if let Some((_, table)) = tables.into_iter().find(is_taken) {
        let error = Error::new(format!("`{table}` names two tables")).of(SqlState::DuplicateRelation);
        return Err(error.help("give each its own alias"));
    }
    left.columns.extend(right.columns);
    Ok(left)
}

impl Binder<'_> {
    pub(super) fn from(&mut self, select: &ast::Select) -> Result<Input> {
        let mut hints = Hints::of(select)?;
        let mut all: Option<Input> = None;
        self.sharing.is_ruled_out |= !select.optimizer_hints.is_empty();
        for tables in &select.from {
            all = Some(match all {
                None => self.joins(tables, &mut hints)?,
                Some(earlier) => self.after_comma(earlier, tables, &mut hints)?,
            });
        }
        hints.check_used()?;
        all.map_or_else(|| Ok(Input { rel: one_row()?, scope: Scope::default() }), Ok)
    }

    pub(super) fn factor(&mut self, factor: &TableFactor, hints: &mut Hints) -> Result<Input> {
        check_cancelled()?;
        let mut schema = None;
        let (bound, name, alias) = match factor {
            _ if let Some(call) = SetCall::of(factor) => {
                let (bound, own) = self.set_in_from(&call)?;
                (bound, Some(own), call.alias)
            }
            TableFactor::Table { name, alias, with_hints, version, with_ordinality, partitions, sample, .. } => {
                refuse(&[
                    (!with_hints.is_empty(), "a table hint"),
                    (version.is_some(), "a table version"),
                    (*with_ordinality, "WITH ORDINALITY after a table"),
                    (!partitions.is_empty(), "PARTITION"),
                    (sample.is_some(), "TABLESAMPLE"),
                ])?;
                let table = match call_in(factor) {
                    Some((function, arguments)) => self.table_function(&function, arguments, name),
                    None if matches!(factor, TableFactor::Table { args: Some(_), .. }) => Err(no_table_function(name)),
                    None => self.named_table(&name.0.iter().filter_map(|part| part.as_ident()).collect::<Vec<_>>()),
                };
                let (bound, own) = table.map_err(|error| error.at(name.span()))?;
                if alias.is_none() && call_in(factor).is_none() {
                    schema = self.schema_of(name);
                }
                (bound, Some(own), alias)
            }
            TableFactor::Derived { subquery, alias, sample, .. } => {
                refuse(&[(sample.is_some(), "TABLESAMPLE")])?;
                (self.query(subquery)?, None, alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let mut input = stacker::maybe_grow(256 << 10, 4 << 20, || self.joins(table_with_joins, hints))?;
                if alias.is_none() {
                    return Ok(input);
                }
                input.scope.columns.retain(|column| !column.is_joined);
                let values = input.scope.columns.iter().map(|column| (column.value().expr, Some(column.name.clone())));
                let ids = self.compute(values, &mut input.rel)?.into_iter();
                let outputs =
                    ids.zip(input.scope.columns).map(|(id, column)| Output { id, name: column.name, untyped: None });
                (Bound { rel: input.rel, outputs: outputs.collect() }, None, alias)
            }
            TableFactor::Function { name, .. } => return Err(no_table_function(name)),
            TableFactor::UNNEST { .. } => {
                return Err(Error::unsupported("WITH OFFSET").help("use WITH ORDINALITY, which counts from 1"));
            }
            _ => return Err(Error::unsupported("this kind of table expression")),
        };
        let mut bound = match alias {
            Some(alias) => renamed(bound, alias)?,
            None => bound,
        };
        let name = alias.as_ref().map(|alias| Name::from(&alias.name).text).or(name);
        let Some(name) = name else { return Ok(Input { scope: self.scope_of(&bound, None), rel: bound.rel }) };
        self.name(&mut bound.rel, &name);
        hints.apply(&name, &mut bound.rel);
        let mut scope = self.scope_with_row(&mut bound, &name)?.in_schema(schema);
        // The whole row of a function that gives plain values is that value.
        if let ([only, row], Some(_)) =
            (&mut scope.columns[..], SetCall::of(factor).filter(SetCall::gives_plain_values))
            && row.is_row
        {
            row.sources = only.sources.clone();
        }
        Ok(Input { scope, rel: bound.rel })
    }

    /// A table's whole row is computed below any join, so that it is NULL where the table is padding.
    pub(super) fn scope_with_row(&mut self, bound: &mut Bound, table: &str) -> Result<Scope> {
        let mut scope = self.scope_of(bound, Some(table));
        if self.bare_names.contains(table)
            && self.semantics.has_postgres_names()
            && bound.outputs.iter().all(|output| output.name != table)
        {
            let fields = bound.outputs.iter().map(|output| (implicit_or_own(&output.name), self.typed(output.id)));
            // The name may well mean something else, and must then not fail for a row that cannot be a struct.
            if let Ok(row) = named_struct(fields.collect()) {
                let row = self.compute([(row.expr, Some(table.to_owned()))], &mut bound.rel)?[0];
                scope.columns.push(ScopeColumn {
                    is_row: true,
                    is_joined: true,
                    ..ScopeColumn::new(None, table, self.typed(row))
                });
            }
        }
        Ok(scope)
    }

    /// Also gives what the query calls it.
    pub(super) fn named_table(&mut self, parts: &[&Ident]) -> Result<(Bound, String)> {
        let own = parts.last().map(|last| own_name(last)).unwrap_or_default();
        let name = TableName::of(parts)?;
        if let Some(table) = self.common_table_named(&name) {
            return Ok((self.common_table(&table)?, own));
        }
        let (relation, _) = self.relations.find(&name, self.definition.as_deref())?;
        if pg_catalog::relation(&relation.name).is_some_and(|known| Arc::ptr_eq(&known, &relation)) {
            return Ok((self.catalog_table(&relation.name)?, own));
        }
        let Origin::Inlined(query) = &relation.origin else { return Ok((self.scan(&relation)?, own)) };
        self.note_bare_names(&**query);
        let bound = self.named_query(relation.name.clone(), |binder| {
            binder.apart(&relation.name, Some(&relation), |binder| binder.query(query))
        });
        Ok((bound.map_err(|error| in_view(error, &relation))?, own))
    }

    fn common_table_named(&self, name: &TableName) -> Option<Rc<CommonTable>> {
        self.common_tables.iter().rfind(|table| name.bare() == Some(&table.name)).cloned()
    }

    pub(super) fn catalog_table(&mut self, key: &str) -> Result<Bound> {
        self.reads_catalog = true;
        self.table_of_batch(&self.relations.resolver.catalog()?.rows(key)?)
    }

    /// By which a column of this table can be named.
    fn schema_of(&self, name: &ast::ObjectName) -> Option<String> {
        let parts: Vec<&Ident> = name.0.iter().filter_map(|part| part.as_ident()).collect();
        let name = TableName::of(&parts).ok().filter(|name| self.common_table_named(name).is_none())?;
        let TableName::Declared(QualifiedName { schema, name: own }) = &name else { return None };
        let found = || self.relations.find(&name, self.definition.as_deref()).ok();
        schema.clone().or_else(|| schema_of_table(&found()?.0.name, &own.text))
    }

    fn table_function(
        &mut self,
        function: &str,
        arguments: &[ast::FunctionArg],
        name: &ast::ObjectName,
    ) -> Result<(Bound, String)> {
        match sql::plain_values(arguments).as_deref() {
            _ if sql::TABLE_FUNCTIONS.contains(&function) => self.window_function(function, arguments),
            // Its join takes the time.
            Some([table, _]) if function == sql::AS_OF => {
                self.table_argument(table).unwrap_or(Err(no_table_function(name)))
            }
            _ => Err(no_table_function(name)),
        }
    }

    /// The table that an argument names, and what the query calls it.
    pub(super) fn table_argument(&mut self, argument: &ast::Expr) -> Option<Result<(Bound, String)>> {
        Some(match argument {
            _ if let Some(parts) = name_parts(argument) => self.named_table(&parts.iter().collect::<Vec<_>>()),
            ast::Expr::Value(path) if let ast::Value::SingleQuotedString(text) = &path.value => {
                self.named_table(&[&Ident::with_quote_and_span('\'', path.span, text)])
            }
            ast::Expr::Subquery(query) => self.query(query).map(|bound| (bound, "subquery".into())),
            _ => return None,
        })
    }
}

fn no_table_function(name: &ast::ObjectName) -> Error {
    Error::unsupported(format!("the table function {name}"))
        .suggest(&name.to_string(), sql::TABLE_FUNCTIONS)
        .at(name.span())
}
