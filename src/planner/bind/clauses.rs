//! Carries the streaming clauses through DataFusion, which knows none of them.
//!
//! A clause on a table becomes a CROSS JOIN with a call of [`ON_TABLE`], which has the columns that the clause adds.
//! A clause on a join becomes a call of [`ON_JOIN`] in its ON. A call's first argument names the clause.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion_common::{Result as DfResult, ScalarValue, plan_err};
use datafusion_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, TableSource, Volatility};
use sqlparser::ast::Function;
use sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Join, JoinConstraint, JoinOperator,
    ObjectName, Query, Select, SelectItem, SetExpr, Spanned, TableFactor, TableFunctionArgs, TableVersion,
    TableWithJoins, Value,
};

use super::prepare::{quoted, table_alias};
use crate::error::{Error, Result};
use crate::sql::{self, Name, OptionValue};
use crate::time::is_timestamp;
use crate::types::{TIMESTAMP, schema_of, sql_name, timestamp_with_zone};

pub const ON_TABLE: &str = "$on_table";
pub const ON_JOIN: &str = "$on_join";
pub const TTL: &str = "STATE_TTL";
pub const WITHIN: &str = "WITHIN";
pub const AS_OF: &str = "AS OF";
/// Follows a window function's name if its times have a zone.
const ZONED: &str = " with zone";
const WINDOW_COLUMNS: [&str; 3] = ["window_start", "window_end", "window_id"];

/// A call of [`ON_TABLE`], as DataFusion sees it.
pub struct TableClause {
    pub name: String,
    pub arguments: Vec<datafusion_expr::Expr>,
    schema: SchemaRef,
}

impl TableClause {
    pub fn new(mut arguments: Vec<datafusion_expr::Expr>) -> DfResult<Self> {
        let Some(datafusion_expr::Expr::Literal(ScalarValue::Utf8(Some(name)), _)) = arguments.first().cloned() else {
            return plan_err!("{ON_TABLE} is not for queries to call");
        };
        let (name, time) =
            name.strip_suffix(ZONED).map_or((&name[..], TIMESTAMP), |name| (name, timestamp_with_zone()));
        let typed = |column: &&str| if *column == "window_id" { DataType::Int64 } else { time.clone() };
        let schema = schema_of(added_columns(name).iter().map(|column| (*column, typed(column))));
        Ok(Self { name: name.to_owned(), arguments: arguments.split_off(1), schema })
    }
}

impl TableSource for TableClause {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

fn added_columns(function: &str) -> &'static [&'static str] {
    match function {
        "TUMBLE" | "HOP" => &WINDOW_COLUMNS,
        "TUMBLE_ROWS" | "HOP_ROWS" => &WINDOW_COLUMNS[2..],
        _ => &[],
    }
}

/// The function [`ON_JOIN`].
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct JoinClause;

static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::any(2, Volatility::Immutable));

impl ScalarUDFImpl for JoinClause {
    fn name(&self) -> &str {
        ON_JOIN
    }

    fn signature(&self) -> &Signature {
        &SIGNATURE
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        plan_err!("{ON_JOIN} is not for queries to call")
    }
}

fn text(text: &str) -> Expr {
    Expr::value(Value::SingleQuotedString(text.to_owned()))
}

fn unnamed(arguments: impl IntoIterator<Item = Expr>) -> Vec<FunctionArg> {
    arguments.into_iter().map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))).collect()
}

/// `SELECT * FROM factor`.
pub fn all_of(factor: TableFactor) -> Result<Query> {
    let mut query = *sql::parse_query("SELECT * FROM t")?;
    if let SetExpr::Select(select) = &mut *query.body {
        select.from[0].relation = factor;
    }
    Ok(query)
}

fn table(name: ObjectName, arguments: Option<Vec<Expr>>) -> TableFactor {
    TableFactor::Table {
        name,
        alias: None,
        args: arguments.map(|arguments| TableFunctionArgs { args: unnamed(arguments), settings: None }),
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    }
}

fn aliased(mut factor: TableFactor, name: &str) -> TableFactor {
    if let TableFactor::Table { alias, .. } | TableFactor::Derived { alias, .. } = &mut factor {
        *alias = Some(table_alias(name));
    }
    factor
}

fn with_clause(relation: TableFactor, alias: &str, clause: &str, arguments: Vec<Expr>) -> TableFactor {
    let call = table(vec![quoted(ON_TABLE)].into(), Some([vec![text(clause)], arguments].concat()));
    let join = Join {
        relation: aliased(call, alias),
        global: false,
        join_operator: JoinOperator::CrossJoin(JoinConstraint::None),
    };
    TableFactor::NestedJoin { table_with_joins: Box::new(TableWithJoins { relation, joins: vec![join] }), alias: None }
}

/// The function that a table factor calls, in capitals unless it is ours, and its arguments.
pub fn call_in(factor: &TableFactor) -> Option<(String, &[FunctionArg])> {
    let TableFactor::Table { name, args: Some(arguments), .. } = factor else { return None };
    let name = name.0.first()?.as_ident().filter(|_| name.0.len() == 1)?;
    Some((if name.quote_style.is_some() { name.value.clone() } else { name.value.to_uppercase() }, &arguments.args))
}

/// Flink's named arguments are taken in the order of the positional ones.
fn positional(arguments: &[FunctionArg]) -> Option<Vec<Expr>> {
    const NAMES: [&str; 5] = ["data", "timecol", "slide", "size", "offset"];
    let ranked = |argument: &FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some((None, value.clone())),
        FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
            Some((Some(NAMES.iter().position(|known| name.value.eq_ignore_ascii_case(known))?), value.clone()))
        }
        _ => None,
    };
    let mut ranked: Vec<_> = arguments.iter().map(ranked).collect::<Option<_>>()?;
    ranked.sort_by_key(|(rank, _)| *rank);
    Some(ranked.into_iter().map(|(_, value)| value).collect())
}

/// The table that an argument names, and its name.
fn table_in(argument: Expr) -> Option<(TableFactor, String)> {
    let name = match argument {
        Expr::Identifier(name) => name,
        Expr::Value(ref path) if let Value::SingleQuotedString(text) = &path.value => {
            sqlparser::ast::Ident::with_quote_and_span('\'', path.span, text)
        }
        Expr::Subquery(subquery) => {
            return Some((
                TableFactor::Derived { lateral: false, subquery, alias: None, sample: None },
                "subquery".into(),
            ));
        }
        _ => return None,
    };
    let shown =
        if name.quote_style == Some('\'') { super::prepare::file_alias(&name.value) } else { Name::from(&name).text };
    Some((table(vec![name].into(), None), shown))
}

/// Gives a temporal join's table the form that sqlparser has for it, which DataFusion passes over.
pub fn note_version(factor: &mut TableFactor) {
    let Some::<[Expr; 2]>([name, time]) =
        call_in(factor).filter(|(name, _)| name == sql::AS_OF).and_then(|(_, all)| positional(all)?.try_into().ok())
    else {
        return;
    };
    if let (TableFactor::Table { name, args, version, .. }, Some((TableFactor::Table { name: own, .. }, _))) =
        (factor, table_in(name))
    {
        (*name, *args, *version) = (own, None, Some(TableVersion::ForSystemTimeAsOf(time)));
    }
}

/// Rewrites a call of TUMBLE or one of its kin as a subquery. `ready` readies a table, and gives its columns.
pub fn expand_call(factor: &mut TableFactor, ready: impl Fn(&mut TableFactor) -> Result<Arc<Schema>>) -> Result<()> {
    let Some((function, arguments)) = call_in(factor).filter(|(name, _)| sql::TABLE_FUNCTIONS.contains(&&name[..]))
    else {
        return Ok(());
    };
    let (form, counts) = match &function[..] {
        "TUMBLE" => ("stream, time_column, size [, offset]", 3..=4),
        "HOP" => ("stream, time_column, slide, size [, offset]", 4..=5),
        "TUMBLE_ROWS" => ("stream, size", 2..=2),
        "HOP_ROWS" => ("stream, slide, size", 3..=3),
        _ => ("stream, interval or number of rows", 2..=2),
    };
    let malformed =
        || Error::new(format!("{function} takes other arguments")).help(format!("write {function}({form})"));
    let mut arguments = positional(arguments).filter(|all| counts.contains(&all.len())).ok_or_else(malformed)?;
    let (input, name) = table_in(arguments.remove(0)).ok_or_else(malformed)?;
    let mut input = aliased(input, &name);
    let (schema, added, mut clause) = (ready(&mut input)?, added_columns(&function), function.clone());
    let names = || schema.fields().iter().map(|field| field.name());
    if added == WINDOW_COLUMNS {
        let time = time_column(&arguments[0]).ok_or_else(malformed)?;
        let missing =
            |_| Error::new(format!("`{name}` has no column `{time}`")).at(time.span).suggest(&time.text, names());
        let data_type = schema.field_with_name(&time.text).map_err(missing)?.data_type();
        if !is_timestamp(&crate::types::canonical(data_type)) {
            let error = Error::new(format!("`{time}` is a {}, and {function} needs a TIMESTAMP", sql_name(data_type)));
            return Err(error.at(time.span).help("for windows of rows, use TUMBLE_ROWS or HOP_ROWS"));
        }
        clause += if matches!(data_type, DataType::Timestamp(_, Some(_))) { ZONED } else { "" };
        arguments[0] = text(&time.text);
    }
    let item = |table: &str, column: &str| {
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier(vec![quoted(table), quoted(column)]))
    };
    let own = names().filter(|column| !added.contains(&&column[..])).map(|column| item(&name, column));
    let mut query = all_of(with_clause(input, ON_TABLE, &clause, arguments))?;
    if let SetExpr::Select(select) = &mut *query.body {
        select.projection = own.chain(added.iter().map(|column| item(ON_TABLE, column))).collect();
    }
    let alias = if let TableFactor::Table { alias, .. } = factor { alias.take() } else { None };
    let alias = alias.or_else(|| Some(table_alias(&name)));
    *factor = TableFactor::Derived { lateral: false, subquery: Box::new(query), alias, sample: None };
    Ok(())
}

fn time_column(argument: &Expr) -> Option<Name> {
    match argument {
        Expr::Identifier(name) => Some(Name::from(name)),
        Expr::CompoundIdentifier(parts) => parts.last().map(Name::from),
        Expr::Function(call) if call.name.to_string().eq_ignore_ascii_case("descriptor") => match &call.args {
            FunctionArguments::List(list) => time_column(positional(&list.args).filter(|all| all.len() == 1)?.first()?),
            _ => None,
        },
        _ => None,
    }
}

/// Moves WITHIN and FOR SYSTEM_TIME AS OF into the ON of their joins.
pub fn move_into_conditions(from: &mut TableWithJoins) -> Result<()> {
    for join in &mut from.joins {
        let mut clauses = Vec::new();
        if let TableFactor::NestedJoin { table_with_joins: nested, .. } = &join.relation
            && let Some((name, arguments)) = nested.joins.last().and_then(|last| call_in(&last.relation))
            && name == sql::WITHIN
        {
            clauses.extend(positional(arguments).into_iter().flatten().map(|span| (WITHIN, span)));
            join.relation = nested.relation.clone();
        }
        if let TableFactor::Table { version, .. } = &mut join.relation
            && let Some(TableVersion::ForSystemTimeAsOf(time)) = version.take()
        {
            clauses.push((AS_OF, time));
        }
        for (clause, argument) in clauses {
            let Some(JoinConstraint::On(on)) = super::using::constraint(&mut join.join_operator) else {
                return Err(Error::new(format!("a join with {clause} needs ON or USING")).at(join.relation.span()));
            };
            let mut call = sql::parse_expression(&format!("\"{ON_JOIN}\"()"))?;
            if let Expr::Function(call) = &mut call
                && let FunctionArguments::List(list) = &mut call.args
            {
                list.args = unnamed([text(clause), argument]);
            }
            *on = Expr::BinaryOp { left: Box::new(on.clone()), op: BinaryOperator::And, right: Box::new(call) };
        }
    }
    factors(from).try_for_each(|factor| match factor {
        TableFactor::NestedJoin { table_with_joins, .. } => move_into_conditions(table_with_joins),
        _ => Ok(()),
    })
}

fn factors(from: &mut TableWithJoins) -> impl Iterator<Item = &mut TableFactor> {
    [&mut from.relation].into_iter().chain(from.joins.iter_mut().map(|join| &mut join.relation))
}

/// Puts each hint on the tables that it names.
pub fn apply_hints(select: &mut Select) -> Result<()> {
    for hint in std::mem::take(&mut select.optimizer_hints) {
        let malformed = || {
            Error::unsupported(format!("the hint `{}`", hint.text.trim()))
                .help("the hints are STATE_TTL('name' = '3d', ...), MESH_JOIN(name, ...) and BROADCAST(name, ...)")
        };
        let Ok(Expr::Tuple(calls)) = sql::parse_expression(&format!("(1, {})", hint.text)) else {
            return Err(malformed());
        };
        for call in &calls[1..] {
            let Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) = call else {
                return Err(malformed());
            };
            let (kind, unquoted) =
                (name.to_string().to_uppercase(), |part: &Expr| part.to_string().trim_matches(['\'', '"']).to_owned());
            for entry in positional(&list.args).filter(|entries| !entries.is_empty()).ok_or_else(malformed)? {
                let (name, ttl) = match (&kind[..], &entry) {
                    (TTL, Expr::BinaryOp { left, op: BinaryOperator::Eq, right }) => {
                        let time = OptionValue { text: unquoted(right), span: sqlparser::tokenizer::Span::empty() };
                        (unquoted(left), Some(crate::catalog::span(TTL, &time)?))
                    }
                    (crate::planner::rewrite::mesh::HINT | crate::planner::distribute::division::HINT, name) => {
                        (unquoted(name), None)
                    }
                    _ => return Err(malformed()),
                };
                let mut known = Vec::new();
                let Some(factor) = select.from.iter_mut().find_map(|from| named(from, &name, &mut known)) else {
                    let error = Error::new(format!("{kind} names `{name}`, which this SELECT does not read"));
                    return Err(error.help(format!("it reads {}", known.join(", "))).suggest(&name, &known));
                };
                let micros = ttl.map(|ttl| Expr::value(Value::Number(ttl.to_string(), false)));
                *factor = with_clause(
                    factor.clone(),
                    &format!("{ON_TABLE} {name} {ttl:?}"),
                    &kind,
                    micros.into_iter().collect(),
                );
            }
        }
    }
    Ok(())
}

/// The table that a FROM calls `sought`. The names of those before it are added to `known`.
fn named<'f>(from: &'f mut TableWithJoins, sought: &str, known: &mut Vec<String>) -> Option<&'f mut TableFactor> {
    factors(from).find_map(|factor| {
        let name = match &*factor {
            TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } => {
                Some(&alias.name)
            }
            TableFactor::Table { name, .. } => name.0.last().and_then(|part| part.as_ident()),
            _ => None,
        };
        let name = name.map(|name| Name::from(name).text).filter(|name| !name.starts_with(ON_TABLE));
        known.extend(name.clone());
        match factor {
            TableFactor::NestedJoin { table_with_joins, .. } => named(table_with_joins, sought, known),
            _ => name.is_some_and(|name| name.eq_ignore_ascii_case(sought)).then_some(factor),
        }
    })
}
