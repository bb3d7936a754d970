//! A select list, with its stars written out and its columns named.

use sqlparser::ast::{
    self, ExcludeSelectItem, RenameSelectItem, Select, SelectFlavor, SelectItem, SelectItemQualifiedWildcardKind,
    Spanned, WildcardAdditionalOptions,
};

use super::scope::{Scope, ScopeColumn, name_parts};
use crate::common::error::{Error, Result, refuse};
use crate::common::sqlstate::SqlState;
use crate::plan::functions::is_catalog_function;
use crate::sql::{Name, QualifiedName, function_name, unbracketed};

pub(super) struct Item<'q> {
    pub name: String,
    pub source: Source<'q>,
    /// Whether AS gave it its name.
    pub is_aliased: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Source<'q> {
    Written(&'q ast::Expr),
    /// One that a star stands for.
    Column(&'q ScopeColumn),
}

impl<'q> Item<'q> {
    pub fn written(&self) -> Option<&'q ast::Expr> {
        if let Source::Written(written) = self.source { Some(written) } else { None }
    }

    pub fn column(&self) -> Option<&'q ScopeColumn> {
        if let Source::Column(column) = self.source { Some(column) } else { None }
    }

    pub fn is_same(&self, other: &Self, scope: &Scope) -> bool {
        let value = |item: &Self| {
            let named = || scope.column_of(name_parts(item.written()?)?).filter(|it| !it.value().data_type.is_nested());
            item.column().or_else(named).map(|column| column.value().expr)
        };
        self.written().is_some() && self.written() == other.written()
            || value(self).is_some() && value(self) == value(other)
    }
}

/// A column keeps its name, and anything else is named as it was written.
fn name_of(written: &ast::Expr) -> String {
    // Clients read these by the names that PostgreSQL gives them.
    if let ast::Expr::Function(call) = written
        && let name = function_name(call)
        && (is_catalog_function(&name) || ["format_type", "version"].contains(&name.as_str()))
    {
        return name;
    }
    name_parts(unbracketed(written))
        .and_then(<[_]>::last)
        .map_or_else(|| written.to_string(), |last| Name::from(last).text)
}

/// In GROUP BY, `(a, b)` is `a, b`.
pub(super) fn tuple_fields(written: &ast::Expr) -> &[ast::Expr] {
    if let ast::Expr::Tuple(fields) = written { fields } else { std::slice::from_ref(written) }
}

pub(super) fn expand<'q>(select: &'q Select, scope: &'q Scope) -> Result<Vec<Item<'q>>> {
    let item =
        |column: &'q ScopeColumn| Item { name: column.name.clone(), source: Source::Column(column), is_aliased: false };
    let all = || scope.columns.iter().filter(|column| !column.is_joined).map(item).collect::<Vec<_>>();
    if select.flavor == SelectFlavor::FromFirstNoSelect {
        return Ok(all());
    }
    let mut items = Vec::new();
    for listed in &select.projection {
        match listed {
            SelectItem::UnnamedExpr(written) => {
                items.push(Item { name: name_of(written), source: Source::Written(written), is_aliased: false });
            }
            SelectItem::ExprWithAlias { expr, alias } => {
                items.push(Item { name: Name::from(alias).text, source: Source::Written(expr), is_aliased: true });
            }
            SelectItem::Wildcard(_) if select.from.is_empty() => {
                return Err(Error::new("SELECT * needs a FROM").of(SqlState::Syntax));
            }
            SelectItem::Wildcard(options) => items.extend(with_options(all(), options, scope)?),
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                let QualifiedName { schema, name: table } = QualifiedName::of_object(name)?;
                let is_own = |column: &&ScopeColumn| {
                    column.table.as_ref() == Some(&table.text) && (schema.is_none() || column.schema == schema)
                };
                let own: Vec<Item> = scope.columns.iter().filter(is_own).map(item).collect();
                if !scope
                    .columns
                    .iter()
                    .filter(is_own)
                    .map(|column| &column.schema)
                    .is_sorted_by(|one, next| one == next)
                {
                    return Err(Error::new(format!("`{name}` names two tables"))
                        .of(SqlState::DuplicateRelation)
                        .at(name.span())
                        .help("name its schema too"));
                }
                if own.is_empty() {
                    let error = Error::new(format!("FROM has no table `{name}`")).of(SqlState::UnknownRelation);
                    let tables = scope.columns.iter().flat_map(|column| &column.table);
                    return Err(error.suggest(&table.text, tables).at(name.span()));
                }
                items.extend(with_options(own, options, scope)?);
            }
            other => return Err(Error::unsupported(format!("`{other}` in a select list"))),
        }
    }
    Ok(items)
}

/// EXCLUDE, EXCEPT, REPLACE and RENAME after a star.
fn with_options<'q>(
    mut items: Vec<Item<'q>>,
    options: &'q WildcardAdditionalOptions,
    scope: &Scope,
) -> Result<Vec<Item<'q>>> {
    refuse(&[(options.opt_ilike.is_some(), "`*` with ILIKE"), (options.opt_alias.is_some(), "an alias for `*`")])?;
    let place = |items: &[Item], name: &ast::Ident| {
        let name = Name::from(name);
        let found = items.iter().position(|item| item.name == name.text);
        found.ok_or_else(|| scope.no_column(std::slice::from_ref(&name.text)).at(name.span))
    };
    let excluded = match &options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => &[],
    };
    refuse(&[(excluded.iter().any(|name| name.0.len() > 1), "a table's name in EXCLUDE")])?;
    let excluded = excluded.iter().filter_map(|name| name.0.last()?.as_ident());
    let excepted =
        options.opt_except.iter().flat_map(|it| [&it.first_element].into_iter().chain(&it.additional_elements));
    for name in excluded.chain(excepted) {
        items.remove(place(&items, name)?);
    }
    for replacement in options.opt_replace.iter().flat_map(|replace| &replace.items) {
        let at = place(&items, &replacement.column_name)?;
        items[at].source = Source::Written(&replacement.expr);
    }
    let renamed = match &options.opt_rename {
        Some(RenameSelectItem::Single(one)) => std::slice::from_ref(one),
        Some(RenameSelectItem::Multiple(several)) => several,
        None => &[],
    };
    for rename in renamed {
        let at = place(&items, &rename.ident)?;
        items[at].name = Name::from(&rename.alias).text;
    }
    Ok(items)
}
