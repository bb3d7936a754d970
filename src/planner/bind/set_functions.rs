//! The functions that give rows, such as `unnest`, in FROM and in a select list.

use arrow::datatypes::DataType;
use sqlparser::ast::{self, Spanned, TableAlias, TableFactor};

use super::expr::{CallValues, ExprContext};
use super::groups::find_calls;
use super::scope::Scope;
use super::values::one_row;
use super::{Binder, Bound, Output};
use crate::common::error::{Error, Result, refuse};
use crate::common::sqlstate::SqlState;
use crate::plan::functions::{SET_FUNCTIONS, is_among};
use crate::plan::{Expr, Operator};
use crate::planner::rel::{ColumnId, Op, Rel, Unnest};
use crate::planner::typing::{Generated, Typed, call, column_type, field_of, from_json, generated, named_struct};
use crate::repr::json::is_json;
use crate::repr::object_id::underlying_type;
use crate::sql::{Name, function_name, plain_arguments, plain_values};

/// A function's columns, each with its name if it has one.
type Columns = Vec<(Option<String>, Typed)>;

/// A call of such a function in FROM.
pub(super) struct SetCall<'q> {
    name: String,
    arguments: Option<Vec<&'q ast::Expr>>,
    with_ordinality: bool,
    pub alias: &'q Option<TableAlias>,
}

impl<'q> SetCall<'q> {
    pub fn gives_plain_values(&self) -> bool {
        !self.name.contains("_to_record")
    }

    pub fn of(factor: &'q TableFactor) -> Option<Self> {
        let (name, arguments, with_ordinality, alias) = match factor {
            TableFactor::UNNEST { alias, array_exprs, with_offset: false, with_ordinality, .. } => {
                return Some(Self {
                    name: "unnest".into(),
                    arguments: Some(array_exprs.iter().collect()),
                    with_ordinality: *with_ordinality,
                    alias,
                });
            }
            TableFactor::Table { name, args: Some(arguments), with_ordinality, alias, .. } => {
                (name, &arguments.args, with_ordinality, alias)
            }
            TableFactor::Function { name, args, with_ordinality, alias, .. } => (name, args, with_ordinality, alias),
            _ => return None,
        };
        let name = Name::from(name.0.last()?.as_ident()?).text;
        is_among(SET_FUNCTIONS, &name).then(|| Self {
            name,
            arguments: plain_values(arguments),
            with_ordinality: *with_ordinality,
            alias,
        })
    }
}

/// Outside FROM, `range` gives an array.
pub(super) fn gives_rows(call: &ast::Function) -> bool {
    let name = function_name(call);
    call.over.is_none() && name != "range" && is_among(SET_FUNCTIONS, &name)
}

/// The calls in these clauses that give rows. Where only an array can stand, `generate_series` gives one.
pub(super) fn set_calls<'q>(clauses: impl IntoIterator<Item = &'q ast::Expr>) -> Vec<ast::Function> {
    let takes_array = |call: &ast::Function| {
        let name = function_name(call);
        ["array_", "list_", "cardinality", "unnest"].iter().any(|start| name.starts_with(start)) && name != "array_agg"
    };
    let (mut calls, mut of_arrays) = (Vec::new(), Vec::new());
    for clause in clauses {
        find_calls(clause, gives_rows, &mut calls);
        find_calls(clause, takes_array, &mut of_arrays);
    }
    let is_array = |call: &ast::Function| {
        let is_first = |outer| matches!(plain_arguments(outer).as_deref(), Some([ast::Expr::Function(first), ..]) if first == call);
        function_name(call) == "generate_series" && of_arrays.iter().any(is_first)
    };
    calls.retain(|call| !is_array(call));
    calls
}

impl Binder<'_> {
    /// Gives each row of `rel` once for every place in the longest of the functions' results. Also gives that place.
    fn side_by_side(&mut self, calls: Vec<(String, Vec<Typed>)>, rel: &mut Rel) -> Result<(Vec<Columns>, ColumnId)> {
        let (mut sources, mut results) = (Vec::new(), Vec::new());
        let (number, is_alone) = (self.columns.add("ordinality", DataType::Int64), calls.len() == 1);
        for (function, arguments) in calls {
            let mut columns = Columns::new();
            for (name, column) in generated(&function, arguments)? {
                let (source, value) = match column {
                    Generated::Items(list) => {
                        let list = self.compute_unnamed([list.expr], rel)?[0];
                        let DataType::List(item) = self.columns[list].data_type.clone() else {
                            return Err(Error::internal("a set is made of no list"));
                        };
                        let item = self.columns.add(name.unwrap_or(&function), item.data_type().clone());
                        ((list, Some(item)), self.typed(item))
                    }
                    Generated::Series { length, item } => {
                        let length = self.compute_unnamed([length.expr], rel)?[0];
                        let mut value = item(self.typed(number))?;
                        if !is_alone {
                            value.expr =
                                Expr::case(vec![(number.expr().test(Operator::LtEq, length.expr()), value.expr)], None);
                        }
                        ((length, None), value)
                    }
                };
                sources.push(source);
                columns.push((name.map(str::to_owned), value));
            }
            results.push(columns);
        }
        *rel = rel.take().under(Op::Unnest(Unnest { sources, number, pads: false }));
        Ok((results, number))
    }

    fn set_arguments(
        &mut self,
        name: &str,
        written: Option<&[&ast::Expr]>,
        place: ExprContext,
        rel: &mut Rel,
    ) -> Result<(String, Vec<Typed>)> {
        let written = written.ok_or_else(|| Error::new(format!("{name} takes plain values")))?;
        Ok((name.to_owned(), written.iter().map(|value| self.scalar(value, place, rel)).collect::<Result<_>>()?))
    }

    /// Adds the values of calls in a select list to `values`. One that is inside another's argument is computed first.
    pub(super) fn listed_sets<'q>(
        &mut self,
        calls: &'q [ast::Function],
        values: &mut CallValues<'q>,
        place: ExprContext,
        rel: &mut Rel,
    ) -> Result<()> {
        loop {
            let mut ready: Vec<&ast::Function> = Vec::new();
            for call in calls.iter().filter(|call| !values.contains_key(call)) {
                let mut inner = Vec::new();
                plain_arguments(call)
                    .into_iter()
                    .flatten()
                    .for_each(|argument| find_calls(argument, gives_rows, &mut inner));
                if inner.iter().all(|inner| values.contains_key(inner) || !calls.contains(inner))
                    && !ready.contains(&call)
                {
                    ready.push(call);
                }
            }
            let Some(first) = ready.first() else { return Ok(()) };
            let place = ExprContext { calls: Some(values), ..place };
            let arguments = |call: &&ast::Function| {
                let name = function_name(call);
                refuse(&[(name.contains("_to_record"), &format!("{name} outside FROM"))])?;
                self.set_arguments(&name, plain_arguments(call).as_deref(), place, rel)
            };
            let bound = ready.iter().map(arguments).collect::<Result<_>>()?;
            let (results, _) = self.side_by_side(bound, rel).map_err(|error| error.at(first.name.span()))?;
            for (call, mut columns) in ready.into_iter().zip(results) {
                let field =
                    |(at, (name, value)): (usize, (Option<String>, Typed))| (name.unwrap_or(format!("c{at}")), value);
                let value = match columns.len() {
                    1 => columns.swap_remove(0).1,
                    _ => named_struct(columns.into_iter().enumerate().map(field).collect())?,
                };
                values.insert(call, value);
            }
        }
    }

    /// Its arguments can read the outer scopes. Also gives what the query calls it.
    pub(super) fn set_in_from(&mut self, call_of: &SetCall) -> Result<(Bound, String)> {
        if call_of.name == "pg_get_keywords" && call_of.arguments.as_ref().is_some_and(Vec::is_empty) {
            refuse(&[(call_of.with_ordinality, "WITH ORDINALITY after pg_get_keywords")])?;
            return Ok((self.catalog_table(crate::pg_catalog::KEYWORDS_TABLE)?, call_of.name.clone()));
        }
        let (mut rel, alias) = (one_row()?, call_of.alias.as_ref());
        let bound = self.set_arguments(
            &call_of.name,
            call_of.arguments.as_deref(),
            ExprContext::of(&Scope::default()),
            &mut rel,
        )?;
        let (results, number) = self.side_by_side(vec![bound], &mut rel)?;
        let given = alias.map_or(&[][..], |alias| &alias.columns);
        let mut columns = results.concat();
        if call_of.name.contains("_to_record") {
            columns = record_columns(&columns[0].1, given)?;
        } else if given.len() != columns.len() + usize::from(call_of.with_ordinality) {
            // Unless an alias gives each just one name.
            columns = columns.into_iter().map(with_fields_spread).collect::<Result<Vec<_>>>()?.concat();
        }
        let table = alias.map_or(call_of.name.clone(), |alias| Name::from(&alias.name).text);
        let unnamed = if columns.len() == 1 { &table } else { &call_of.name };
        let mut named: Vec<(Expr, String)> =
            columns.into_iter().map(|(name, value)| (value.expr, name.unwrap_or(unnamed.clone()))).collect();
        named.extend(call_of.with_ordinality.then(|| (number.expr(), "ordinality".to_owned())));
        let ids = self.compute(named.iter().map(|(value, name)| (value.clone(), Some(name.clone()))), &mut rel)?;
        let outputs = ids.into_iter().zip(named).map(|(id, (_, name))| Output { id, name, untyped: None });
        Ok((Bound { rel, outputs: outputs.collect() }, table))
    }
}

/// A struct's fields are columns of their own.
fn with_fields_spread((name, value): (Option<String>, Typed)) -> Result<Columns> {
    match &value.data_type {
        DataType::Struct(fields) if !is_json(&value.data_type) && underlying_type(&value.data_type).is_none() => fields
            .iter()
            .map(|field| Ok((Some(field.name().clone()), field_of(value.clone(), field.name())?)))
            .collect(),
        _ => Ok(vec![(name, value)]),
    }
}

fn record_columns(object: &Typed, given: &[ast::TableAliasColumnDef]) -> Result<Columns> {
    let untyped = || {
        Error::new("this function needs a list of columns with their types")
            .of(SqlState::Syntax)
            .help("write AS r(id INT, name TEXT)")
    };
    let column = |column: &ast::TableAliasColumnDef| {
        let name = Name::from(&column.name).text;
        let member = call("->", vec![object.clone(), Typed::literal(name.as_str())])?;
        Ok((Some(name), from_json(member, &column_type(column.data_type.as_ref().ok_or_else(untyped)?)?)?))
    };
    if given.is_empty() { Err(untyped()) } else { given.iter().map(column).collect() }
}
