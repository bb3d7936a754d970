//! The names that an expression can use, and what each stands for.

use std::ops::ControlFlow;

use sqlparser::ast::{self, Ident, Visit, visit_expressions};

use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::{Expr, Function};
use crate::planner::expr::columns_in;
use crate::planner::rel::ColumnSet;
use crate::planner::typing::{Typed, split_access};
use crate::sql::{self, Name};

#[derive(Clone, Default)]
pub(super) struct Scope {
    /// In the order of `SELECT *`.
    pub columns: Vec<ScopeColumn>,
    /// Above a GROUP BY, those that its subqueries have asked for.
    pub aggregates: Vec<(ast::Function, Typed)>,
    /// Whether its columns are a function's arguments, which count as constants.
    pub is_of_arguments: bool,
}

#[derive(Clone)]
pub(super) struct ScopeColumn {
    /// That of its table, unless the query has given that an alias.
    pub schema: Option<String>,
    pub table: Option<String>,
    pub name: String,
    /// Its value is the first of these that is not NULL. Only what a FULL join is USING has several.
    pub sources: Vec<Typed>,
    /// Whether USING has joined it with another, so that only its table's name reaches it.
    pub is_joined: bool,
    /// Whether it belongs to the rows of a group, and so has no one value for a subquery to read.
    pub is_ungrouped: bool,
    /// Whether an earlier column of its table has its name, and is the one that the name means.
    pub is_shadowed: bool,
    /// Whether it is the whole row of the table that it is named after. It then counts as joined.
    pub is_row: bool,
}

impl ScopeColumn {
    pub fn new(table: Option<&str>, name: &str, value: Typed) -> Self {
        let (table, name) = (table.map(str::to_owned), name.to_owned());
        Self {
            schema: None,
            table,
            name,
            sources: vec![value],
            is_joined: false,
            is_ungrouped: false,
            is_shadowed: false,
            is_row: false,
        }
    }

    pub fn value(&self) -> Typed {
        let (last, earlier) = self.sources.split_last().expect("a column has a source");
        if earlier.is_empty() {
            return last.clone();
        }
        let branch = |source: &Typed| (source.expr.clone().is(Function::IsNotNull), source.expr.clone());
        Typed::new(Expr::case(earlier.iter().map(branch).collect(), Some(last.expr.clone())), last.data_type.clone())
    }

    pub fn full_name(&self) -> String {
        self.table.as_ref().map_or_else(|| self.name.clone(), |table| format!("{table}.{}", self.name))
    }

    pub fn not_grouped(&self) -> Error {
        Error::new(format!("`{}` is neither grouped nor inside an aggregate", self.full_name()))
            .of(SqlState::NotGrouped)
            .help("add it to GROUP BY, or use an aggregate such as min")
    }
}

/// The names in an expression that is nothing more: `a`, `t.a` or `t.a.field`.
pub(super) fn name_parts(written: &ast::Expr) -> Option<&[Ident]> {
    match written {
        ast::Expr::Identifier(name) => Some(std::slice::from_ref(name)),
        ast::Expr::CompoundIdentifier(parts) => Some(parts),
        _ => None,
    }
}

/// How many names and parameters an expression has.
pub(super) fn count_names(written: &ast::Expr) -> usize {
    let mut count = 0;
    let _ = visit_expressions(written, |part| {
        count += usize::from(name_parts(part).is_some() || sql::parameter_in(part).is_some());
        ControlFlow::<()>::Continue(())
    });
    count
}

/// Whether PostgreSQL would call a computed column `sought`. It is named here as it was written, such as `count(*)`.
pub(super) fn is_implicitly_named(column: &str, sought: &str) -> bool {
    let is_possible = column.len() > sought.len() && column.to_lowercase().contains(sought);
    is_possible && sql::parse_expression(column).is_ok_and(|written| implicit_name(&written).as_deref() == Some(sought))
}

/// What PostgreSQL would call a column that is named here as it was written.
pub(super) fn implicit_or_own(column: &str) -> String {
    let written = column.contains(['(', ':']).then(|| sql::parse_expression(column).ok()).flatten();
    written.as_ref().and_then(implicit_name).unwrap_or_else(|| column.to_owned())
}

fn implicit_name(mut written: &ast::Expr) -> Option<String> {
    while let ast::Expr::Nested(inner) | ast::Expr::Cast { expr: inner, .. } = written {
        written = inner;
    }
    match written {
        ast::Expr::Function(call) => Some(sql::function_name(call)),
        ast::Expr::Case { else_result, .. } => implicit_name(else_result.as_deref()?),
        ast::Expr::Extract { .. } => Some("extract".into()),
        ast::Expr::Floor { .. } => Some("floor".into()),
        ast::Expr::Ceil { .. } => Some("ceil".into()),
        ast::Expr::Substring { shorthand, .. } => Some(if *shorthand { "substr" } else { "substring" }.into()),
        other => name_parts(other)?.last().map(|last| Name::from(last).text),
    }
}

impl Scope {
    pub fn of(columns: impl IntoIterator<Item = ScopeColumn>) -> Self {
        Self { columns: columns.into_iter().collect(), ..Self::default() }
    }

    pub fn implicitly_named(&self, table: Option<&str>, name: &str) -> Result<Option<&ScopeColumn>> {
        let is_in_table = |column: &ScopeColumn| table.is_none() || column.table.as_deref() == table;
        self.only(name, |column| is_in_table(column) && is_implicitly_named(&column.name, name))
    }

    pub fn in_schema(mut self, schema: Option<String>) -> Self {
        for column in &mut self.columns {
            column.schema.clone_from(&schema);
        }
        self
    }

    /// The column that a name such as `schema.table.column` starts with, and how many of its parts that takes.
    pub fn with_schema(&self, names: &[String]) -> Result<Option<(&ScopeColumn, usize)>> {
        // There can be a database before the schema.
        for (parts, taken) in names.windows(3).zip(3..=4) {
            let is_it = |column: &ScopeColumn| {
                [column.schema.as_ref(), column.table.as_ref(), Some(&column.name)]
                    .into_iter()
                    .eq(parts.iter().map(Some))
            };
            if let Some(column) = self.only(&parts.join("."), is_it)? {
                return Ok(Some((column, taken)));
            }
        }
        Ok(None)
    }

    pub fn has_table(&self, table: &str) -> bool {
        self.columns.iter().any(|column| column.table.as_deref() == Some(table))
    }

    fn only(&self, shown: &str, test: impl Fn(&ScopeColumn) -> bool) -> Result<Option<&ScopeColumn>> {
        let mut found = self.columns.iter().filter(|column| !column.is_shadowed && test(column));
        let Some(first) = found.next() else { return Ok(None) };
        let Some(other) = found.find(|other| other.value().expr != first.value().expr) else { return Ok(Some(first)) };
        let error = Error::new(format!("the column `{shown}` is ambiguous")).of(SqlState::AmbiguousColumn);
        Err(match first.table == other.table {
            true if first.schema != other.schema => error.help("name its schema too, or give each table an alias"),
            true => error.help("give each its own alias"),
            false => error.help(format!("name its table, as in `{}`", first.full_name())),
        })
    }

    pub fn in_table(&self, table: &str, name: &str) -> Result<Option<&ScopeColumn>> {
        self.only(&format!("{table}.{name}"), |column| column.name == name && column.table.as_deref() == Some(table))
    }

    pub fn named(&self, name: &str) -> Result<Option<&ScopeColumn>> {
        self.only(name, |column| column.name == name && !column.is_joined)
    }

    pub fn whole_row(&self, table: &str) -> Option<&ScopeColumn> {
        self.columns.iter().find(|column| column.is_row && column.name == table)
    }

    /// The column that a name starts with here, if any.
    pub fn column_of(&self, parts: &[Ident]) -> Option<&ScopeColumn> {
        let names: Vec<String> = parts.iter().map(|part| Name::from(part).text).collect();
        let qualified = if let [table, name, ..] = &names[..] { self.in_table(table, name).ok()? } else { None };
        qualified
            .or_else(|| Some(self.with_schema(&names).ok()??.0))
            .or_else(|| self.named(&names[0]).ok()?)
            .or_else(|| self.whole_row(&names[0]).filter(|_| names.len() == 1))
    }

    /// The columns here that a clause seems to name, also from its subqueries.
    pub fn named_in(&self, clause: &impl Visit) -> ColumnSet {
        let mut named = ColumnSet::new();
        let _ = visit_expressions(clause, |part| {
            let root = match part {
                ast::Expr::CompoundFieldAccess { root, access_chain } => Some(split_access(root, access_chain).0),
                _ => None,
            };
            let column = name_parts(root.as_ref().unwrap_or(part)).and_then(|parts| self.column_of(parts));
            named.extend(columns_in(column.iter().flat_map(|column| &column.sources).map(|source| &source.expr)));
            ControlFlow::<()>::Continue(())
        });
        named
    }

    pub fn ids(&self) -> ColumnSet {
        columns_in(self.columns.iter().flat_map(|column| &column.sources).map(|source| &source.expr))
    }

    pub fn no_column(&self, names: &[String]) -> Error {
        let wrong = names.join(".");
        let shown = |column: &ScopeColumn| if names.len() > 1 { column.full_name() } else { column.name.clone() };
        let known: Vec<String> = self.columns.iter().filter(|column| !column.is_row).map(shown).collect();
        let error = Error::new(format!("there is no column `{wrong}`")).of(SqlState::UnknownColumn);
        if names == ["default"] {
            return Error::new("DEFAULT can only be a whole value of an INSERT or an UPDATE").of(SqlState::Syntax);
        }
        let listed = crate::common::text::shorten(&known.join(", "), 160).into_owned();
        let error = if known.is_empty() { error } else { error.help(format!("the columns here are {listed}")) };
        error.suggest(&wrong, &known)
    }
}
