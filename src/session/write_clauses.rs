//! Reads the clauses of INSERT, UPDATE and DELETE: their table, their columns and their values.

use sqlparser::ast::{self, AssignmentTarget, Expr, FromTable, ObjectName, SelectItem, SetExpr, Spanned, TableFactor};

use super::columns::{spell_out_default, stored_items};
use super::inputs::column_positions;
use crate::catalog::Relation;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::planner;
use crate::sql::{Name, parse_query};

fn last_part(name: &ObjectName) -> ast::Ident {
    name.0.last().and_then(|part| part.as_ident()).cloned().unwrap_or_else(|| ast::Ident::new(""))
}

/// The table, and what the statement calls it.
pub(super) fn insert_target(insert: &ast::Insert) -> Result<(&ObjectName, ast::Ident)> {
    let ast::TableObject::TableName(name) = &insert.table else {
        return Err(Error::unsupported("INSERT into anything but a table"));
    };
    Ok((name, insert.table_alias.as_ref().map_or_else(|| last_part(name), |alias| alias.alias.clone())))
}

/// The same, of an UPDATE or a DELETE.
pub(super) fn only_table<'q>(table: &'q ast::TableWithJoins, verb: &str) -> Result<(&'q ObjectName, ast::Ident)> {
    match &table.relation {
        TableFactor::Table { name, alias, .. } if table.joins.is_empty() => {
            Ok((name, alias.as_ref().map_or_else(|| last_part(name), |alias| alias.name.clone())))
        }
        _ => Err(Error::unsupported(format!("{verb} of anything but one table"))),
    }
}

pub(super) fn deleted_table(delete: &ast::Delete) -> Result<&ast::TableWithJoins> {
    let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
    if let [only] = &from[..] { Ok(only) } else { Err(Error::unsupported("this form of DELETE")) }
}

pub(super) fn new_values(values: Vec<Expr>) -> impl Iterator<Item = SelectItem> {
    let item =
        |(at, expr)| SelectItem::ExprWithAlias { expr, alias: ast::Ident::with_quote('"', format!("new value {at}")) };
    values.into_iter().enumerate().map(item)
}

/// The rows of `table` that meet `condition`, each followed by `values`. They have only the `stored` columns, if that
/// says which those are.
pub(super) fn matching_query(
    table: ast::TableWithJoins,
    condition: Option<Expr>,
    values: Vec<Expr>,
    stored: Option<(&Relation, &ast::Ident)>,
) -> Result<Box<ast::Query>> {
    let mut query = parse_query("SELECT * FROM t")?;
    if let SetExpr::Select(select) = &mut *query.body {
        if let Some((relation, alias)) = stored.filter(|(relation, _)| !relation.computed.is_empty()) {
            select.projection = stored_items(relation, alias);
        }
        select.projection.extend(new_values(values));
        (select.from, select.selection) = (vec![table], condition);
    }
    Ok(query)
}

/// All of them, unless the INSERT lists some.
pub(super) fn inserted_columns(listed: &[ObjectName], relation: &Relation) -> Result<Vec<usize>> {
    if listed.is_empty() { Ok(relation.stored_columns()) } else { positions(listed, relation) }
}

/// The columns that an UPDATE sets, and their values.
pub(super) fn assignments(written: Vec<ast::Assignment>, relation: &Relation) -> Result<(Vec<usize>, Vec<Expr>)> {
    let (mut names, mut values) = (Vec::new(), Vec::new());
    for assignment in written {
        match (assignment.target, assignment.value) {
            (AssignmentTarget::ColumnName(name), value) => {
                names.push(name);
                values.push(value);
            }
            (AssignmentTarget::Tuple(listed), row) => {
                let fields = planner::typing::row_fields(&row).filter(|fields| fields.len() == listed.len());
                values.extend(
                    fields
                        .ok_or_else(|| Error::unsupported("SET (a, b) with anything but a row of as many values"))?
                        .into_iter()
                        .cloned(),
                );
                names.extend(listed);
            }
        }
    }
    let columns = positions(&names, relation)?;
    values.iter_mut().zip(&columns).for_each(|(value, &column)| spell_out_default(value, relation, column));
    Ok((columns, values))
}

pub(super) fn simple_name(name: &ObjectName) -> Name {
    let parts: Vec<String> =
        name.0.iter().filter_map(|part| part.as_ident()).map(|ident| Name::from(ident).text).collect();
    Name { text: parts.join("."), span: name.span() }
}

pub(super) fn positions(columns: &[ObjectName], relation: &Relation) -> Result<Vec<usize>> {
    let names: Vec<Name> = columns.iter().map(simple_name).collect();
    if let Some(name) =
        names.iter().find(|name| relation.computed.iter().any(|column| *column.field.name() == name.text))
    {
        return Err(Error::new(format!("`{name}` is computed, so it cannot be given a value"))
            .of(SqlState::WrongKind)
            .at(name.span));
    }
    column_positions(&names, &relation.schema)
}
