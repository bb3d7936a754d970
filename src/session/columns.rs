//! Defaults and computed columns: their definitions, and their part in a write.

use std::collections::HashSet;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Field, Schema};
use sqlparser::ast::{self, Expr, Query, SetExpr};

use super::Session;
use crate::catalog::{ComputedColumn, Relation};
use crate::common::error::{Error, Explained, Result};
use crate::common::sqlstate::SqlState;
use crate::planner::{self, typing::column_type};
use crate::sql::{self, ComputedDefinition, Watermark};

impl Session {
    /// Those that are declared, and then the field that a watermark is for, if it is for one.
    pub(super) fn computed_columns(
        &self,
        stored: &Schema,
        declared: Vec<ComputedDefinition>,
        is_inferred: bool,
        watermark: Option<&Watermark>,
    ) -> Result<Vec<ComputedColumn>> {
        let mut names: HashSet<&str> = stored.fields().iter().map(|field| field.name().as_str()).collect();
        let mut written = Vec::new();
        for (at, ComputedDefinition { name, place, data_type, value }) in declared.iter().enumerate() {
            if !names.insert(&name.text) {
                return Err(Error::new(format!("the column `{name}` is declared twice"))
                    .of(SqlState::DuplicateColumn)
                    .at(name.span));
            }
            let place = if is_inferred { stored.fields().len() + at } else { *place };
            written.push((Some(place), (name.text.as_str(), value, data_type.as_ref().map(column_type).transpose()?)));
        }
        written.extend(watermark.and_then(|own| Some((None, (own.column.text.as_str(), own.field.as_ref()?, None)))));
        let (places, written): (Vec<_>, Vec<_>) = written.into_iter().unzip();
        let checked = planner::check_computed(stored, &written, &self.resolver())?;
        let column = |((place, (name, value, _)), (data_type, function)): (
            (_, (&str, &Expr, _)),
            (crate::repr::ColumnType, _),
        )| ComputedColumn {
            place,
            field: data_type.field(name, true),
            value: value.clone(),
            function,
            is_event_time: watermark.is_some_and(|own| own.column.text == name),
        };
        Ok(places.into_iter().zip(written).zip(checked).map(column).collect())
    }
}

/// Refuses rows for which a computed column fails. Gives their event time, if that is one of those.
pub(super) fn compute_columns(stored: &RecordBatch, relation: &Relation) -> Result<Option<ArrayRef>> {
    let mut time = None;
    for column in &relation.computed {
        let Some(function) = &column.function else { continue };
        let values = (function.evaluate)(&stored.project(&function.inputs).explained()?);
        let values = values
            .map_err(|error| error.context(format!("column `{}` of `{}`", column.field.name(), relation.name)))?;
        time = time.or(column.is_event_time.then_some(values));
    }
    Ok(time)
}

fn is_default(value: &Expr) -> bool {
    matches!(value, Expr::Identifier(name) if name.quote_style.is_none() && name.value.eq_ignore_ascii_case("default"))
}

pub(super) fn default_of(relation: &Relation, column: usize) -> Option<&Expr> {
    relation.defaults.iter().find(|(own, _)| *own == column).map(|(_, value)| value)
}

/// Puts a column's default in the place of the word DEFAULT.
pub(super) fn spell_out_default(value: &mut Expr, relation: &Relation, column: usize) {
    if is_default(value) {
        let default = relation.bound_defaults().find(|(own, _)| *own == column);
        *value = default.map_or(Expr::value(ast::Value::Null), |(_, default)| default);
    }
}

/// An INSERT's rows with their defaults written out, if it needs any. It adds those columns to the `listed`.
pub(super) fn with_defaults(
    source: Option<&Query>,
    listed: &mut Vec<usize>,
    relation: &Relation,
) -> Result<Option<Box<Query>>> {
    let Some(source) = source else {
        let mut row = sql::parse_query(&format!("VALUES ({})", vec!["DEFAULT"; listed.len()].join(", ")))?;
        row = with_defaults(Some(&row), listed, relation)?.unwrap_or(row);
        return Ok(Some(row));
    };
    let (omitted, defaults): (Vec<usize>, Vec<Expr>) =
        relation.bound_defaults().filter(|(column, _)| !listed.contains(column)).unzip();
    let rows = if let SetExpr::Values(values) = &*source.body { &values.rows[..] } else { &[] };
    // A wrong number of values is refused as it was written.
    if rows.iter().any(|row| row.len() != listed.len())
        || omitted.is_empty() && !rows.iter().any(|row| row.iter().any(is_default))
    {
        return Ok(None);
    }
    let mut query = if rows.is_empty() {
        sql::select_all_of(Box::new(source.clone()), "inserted", &[])?
    } else {
        Box::new(source.clone())
    };
    match &mut *query.body {
        SetExpr::Values(values) => {
            for row in &mut values.rows {
                row.iter_mut().zip(&*listed).for_each(|(value, &column)| spell_out_default(value, relation, column));
                row.extend(defaults.iter().cloned());
            }
        }
        SetExpr::Select(select) => select.projection.extend(defaults.into_iter().map(ast::SelectItem::UnnamedExpr)),
        _ => {}
    }
    listed.extend(omitted);
    Ok(Some(query))
}

/// A select list of the columns that a relation stores, of the table with this name.
pub(super) fn stored_items(relation: &Relation, table: &ast::Ident) -> Vec<ast::SelectItem> {
    let item = |field: &Field| Expr::CompoundIdentifier(vec![table.clone(), ast::Ident::with_quote('"', field.name())]);
    relation
        .stored_columns()
        .into_iter()
        .map(|at| ast::SelectItem::UnnamedExpr(item(relation.schema.field(at))))
        .collect()
}
