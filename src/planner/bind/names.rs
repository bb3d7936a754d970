//! Names a SELECT's columns as users expect, and distinctly, as DataFusion needs.

use sqlparser::ast::{Expr, Select, SelectItem, SetExpr, TableFactor, TableWithJoins};

use super::prepare::quoted;
use crate::sql::Name;

/// Starts the suffix that makes a repeated column name distinct. Results do not show it.
const REPEAT_MARK: char = '\u{1}';

pub fn shown_name(name: &str) -> String {
    name.split(REPEAT_MARK).next().unwrap_or(name).to_owned()
}

pub fn column_name(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Identifier(name) => Some(Name::from(name).text),
        Expr::CompoundIdentifier(parts) => parts.last().map(|name| Name::from(name).text),
        Expr::Nested(inner) => column_name(inner),
        _ => None,
    }
}

pub fn item_name(item: &SelectItem) -> Option<String> {
    match item {
        SelectItem::UnnamedExpr(expr) => column_name(expr),
        SelectItem::ExprWithAlias { alias, .. } => Some(Name::from(alias).text),
        _ => None,
    }
}

/// Names each computed column of the result as it was written.
pub fn name_results(body: &mut SetExpr) {
    match body {
        SetExpr::Select(select) => {
            for item in &mut select.projection {
                if let SelectItem::UnnamedExpr(expr) = item
                    && column_name(expr).is_none()
                {
                    *item = SelectItem::ExprWithAlias { alias: quoted(&expr.to_string()), expr: expr.clone() };
                }
            }
        }
        SetExpr::Query(query) => name_results(&mut query.body),
        SetExpr::SetOperation { left, .. } => name_results(left),
        _ => {}
    }
}

/// Names `address.city` as `city`, where `address` is not a table.
pub fn name_nested_fields(select: &mut Select) {
    fn has_table(from: &TableWithJoins, sought: &str) -> bool {
        [&from.relation].into_iter().chain(from.joins.iter().map(|join| &join.relation)).any(|factor| match factor {
            TableFactor::NestedJoin { table_with_joins, alias: None } => has_table(table_with_joins, sought),
            TableFactor::Table { name, alias: None, .. } => {
                name.0.last().and_then(|part| part.as_ident()).is_some_and(|name| Name::from(name).text == sought)
            }
            TableFactor::Table { alias, .. }
            | TableFactor::Derived { alias, .. }
            | TableFactor::NestedJoin { alias, .. } => {
                alias.as_ref().is_some_and(|alias| Name::from(&alias.name).text == sought)
            }
            _ => false,
        })
    }
    for item in &mut select.projection {
        if let SelectItem::UnnamedExpr(expr @ Expr::CompoundIdentifier(parts)) = &*item
            && let [first, between @ .., last] = &parts[..]
            && !(between.is_empty() && select.from.iter().any(|from| has_table(from, &Name::from(first).text)))
        {
            *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: quoted(&Name::from(last).text) };
        }
    }
}

/// Two columns may share a name only if they are the same-named columns of different tables.
pub fn mark_repeated_names(select: &mut Select) {
    let has_all_columns = select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_)));
    let mut earlier: Vec<(String, Option<String>)> = Vec::new();
    for (position, item) in select.projection.iter_mut().enumerate() {
        let (expr, qualified) = match &*item {
            SelectItem::UnnamedExpr(expr @ Expr::CompoundIdentifier(_)) => {
                (expr, Some(expr.to_string().to_lowercase()))
            }
            SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => (expr, None),
            _ => continue,
        };
        let name = item_name(item).unwrap_or_else(|| expr.to_string());
        let clashes = |(other, table): &(String, Option<String>)| {
            *other == name && (table.is_none() || qualified.is_none() || *table == qualified)
        };
        let repeats_a_star =
            has_all_columns && matches!(&*item, SelectItem::UnnamedExpr(expr) if column_name(expr).is_some());
        if repeats_a_star || earlier.iter().any(clashes) {
            let alias = quoted(&format!("{}{REPEAT_MARK}{position}", shown_name(&name)));
            *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
        } else {
            earlier.push((name, qualified));
        }
    }
}
