//! What a query can ask about its session and the definitions, and `set_config`, by which it changes a setting.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use sqlparser::ast::{self, Expr, Query, SelectItem, SetExpr, Spanned};

use super::Session;
use crate::catalog::{Origin, Relation};
use crate::common::error::{Error, Explained, Result};
use crate::common::memory::Purpose;
use crate::coordinator::registry::{Entry, VisibleRelations};
use crate::pg_catalog::{Definition, SessionState, Size};
use crate::planner::{Audience, typing::column_type};
use crate::repr::types::{batch_of, schema_of};
use crate::sql::{self, Name, OptionValue, function_name, plain_arguments, quoted, split_key};

/// Whom a session serves. Any names do, and they give no rights.
#[derive(Clone)]
pub(crate) struct Login {
    pub user: String,
    pub database: String,
    pub process_id: i32,
}

impl Default for Login {
    fn default() -> Self {
        Self { user: "plait".into(), database: "plait".into(), process_id: std::process::id().cast_signed() }
    }
}

impl Session {
    pub(super) fn state(&self) -> SessionState {
        let Login { user, database, process_id } = self.login.clone();
        let mut settings = self.all_variables();
        settings.extend(self.settings.list());
        SessionState { user, database, process_id, schemas: self.schemas_on_path(&self.registry()), settings }
    }

    pub(super) fn definitions(&self) -> Vec<Definition> {
        let registry = self.registry();
        let listed = registry.entries().map(|entry| {
            let rows = registry.find(&Relation::name_of_rows(&entry.relation.name)).unwrap_or(entry);
            (entry.relation.clone(), rows.clone(), moved_inputs(&entry.relation, &registry))
        });
        let listed: Vec<_> = listed.collect();
        drop(registry);
        listed.into_iter().map(|(relation, rows, moved)| definition_of(relation, &rows, &moved)).collect()
    }
}

/// The schema and the name that each of a view's inputs now has, by its key.
fn moved_inputs(view: &Relation, registry: &VisibleRelations) -> Vec<(String, [String; 2])> {
    let parts = |key: &String| {
        let (schema, name) = split_key(key, |schema| registry.schema(schema).is_some());
        (key.clone(), [schema, name].map(str::to_owned))
    };
    if view.sql.is_none() || view.bindings.is_empty() {
        Vec::new()
    } else {
        view.depends_on.iter().map(parts).collect()
    }
}

fn definition_of(relation: Arc<Relation>, rows: &Entry, inputs: &[(String, [String; 2])]) -> Definition {
    let present_name = |written: &sql::QualifiedName| {
        let text = written.to_string();
        let (_, [schema, name]) = inputs.iter().find(|(key, _)| key == relation.bindings.key_of(&text))?;
        let is_same = *name == written.name.text && written.schema.as_ref().is_none_or(|own| own == schema);
        (!is_same).then(|| format!("{}.{}", quoted(schema), quoted(name)))
    };
    let query =
        relation.sql.as_deref().and_then(|sql| sql::query_text(sql, (!inputs.is_empty()).then_some(&present_name)));
    let parameters = match &relation.origin {
        Origin::Function(function) => function.parameters.iter().filter_map(|(_, own)| column_type(own).ok()).collect(),
        _ => Vec::new(),
    };
    let version = rows.collection.as_ref().and_then(|collection| Some(collection.store()?.head()));
    let size = version.map(|version| Size { rows: version.rows(), bytes: version.bytes() });
    Definition { oid: relation.identity.oid(), relation, query, parameters, size }
}

fn set_config_in(item: &SelectItem) -> Option<[&Expr; 3]> {
    let (SelectItem::UnnamedExpr(Expr::Function(call)) | SelectItem::ExprWithAlias { expr: Expr::Function(call), .. }) =
        item
    else {
        return None;
    };
    plain_arguments(call).filter(|_| function_name(call) == "set_config")?.try_into().ok()
}

/// The columns of a SELECT that has nothing else, if any is a call of `set_config`.
pub(super) fn configuring_items(query: &Query) -> Option<&[SelectItem]> {
    let SetExpr::Select(select) = &*query.body else { return None };
    let items = Some(&select.projection[..]).filter(|items| items.iter().any(|item| set_config_in(item).is_some()))?;
    (bare_select(items.to_vec()).ok()?.to_string() == query.to_string()).then_some(items)
}

fn bare_select(items: Vec<SelectItem>) -> Result<Box<Query>> {
    let mut query = sql::parse_query("SELECT 1")?;
    if let SetExpr::Select(select) = &mut *query.body {
        select.projection = items;
    }
    Ok(query)
}

fn column_name(item: &SelectItem) -> String {
    if let SelectItem::ExprWithAlias { alias, .. } = item { Name::from(alias).text } else { "set_config".into() }
}

/// A query with the same columns as those items, that changes nothing.
pub(super) fn without_effects(items: &[SelectItem]) -> Result<Box<Query>> {
    let text = sql::parse_expression("NULL::TEXT")?;
    let harmless = |item: &SelectItem| match set_config_in(item) {
        Some(_) => {
            SelectItem::ExprWithAlias { expr: text.clone(), alias: ast::Ident::with_quote('"', column_name(item)) }
        }
        None => item.clone(),
    };
    bare_select(items.iter().map(harmless).collect())
}

impl Session {
    /// Computes the items from the left, so that each sees what those before it have set.
    pub(super) fn configure_by(&mut self, items: &[SelectItem]) -> Result<RecordBatch> {
        let mut passing = Vec::new();
        let column = |item: &SelectItem| -> Result<(String, ArrayRef)> {
            let Some(arguments) = set_config_in(item) else { return self.only_value(item.clone()) };
            Ok((column_name(item), Arc::new(StringArray::from(vec![self.set_config(arguments, &mut passing)?]))))
        };
        let columns = items.iter().map(column).collect::<Result<Vec<_>>>();
        passing.iter().rev().try_for_each(|(name, earlier)| self.set(name, earlier, false).map(drop))?;
        let columns = columns?;
        let schema = schema_of(columns.iter().map(|(name, value)| (name, value.data_type().clone())));
        batch_of(&schema, columns.into_iter().map(|(_, value)| value).collect(), 1)
    }

    fn only_value(&self, item: SelectItem) -> Result<(String, ArrayRef)> {
        let plan = self.plan(&*bare_select(vec![item])?, Audience::Client)?;
        let schema = plan.schema.clone();
        let batches = self.collect(Purpose::Statement, plan)?;
        let rows = arrow::compute::concat_batches(&schema, batches.iter().map(|changes| &changes.rows)).explained()?;
        match rows.columns() {
            [only] if only.len() == 1 => Ok((schema.field(0).name().clone(), only.clone())),
            _ => Err(Error::unsupported("set_config beside a function that gives rows")),
        }
    }

    /// Gives the new value. NULL stands for the default. Outside a block, a local value lasts for the statement, and the
    /// earlier one is added to `passing`.
    fn set_config(
        &mut self,
        [name, value, is_local]: [&Expr; 3],
        passing: &mut Vec<(Name, OptionValue)>,
    ) -> Result<String> {
        let span = name.span();
        let argument = |written: &Expr, data_type: &DataType| {
            crate::repr::cast(&self.only_value(SelectItem::UnnamedExpr(written.clone()))?.1, data_type)
        };
        let text = |written| -> Result<Option<String>> {
            Ok(argument(written, &DataType::Utf8)?.as_string::<i32>().iter().flatten().next().map(str::to_owned))
        };
        let name = Name { text: text(name)?.unwrap_or_default().to_lowercase(), span };
        let value = OptionValue { text: text(value)?.unwrap_or("default".into()), span };
        let is_local = argument(is_local, &DataType::Boolean)?.as_boolean().true_count() == 1;
        let (earlier, is_in_block) = (OptionValue { text: self.setting(&name)?, span }, self.block.is_some());
        self.set(&name, &value, is_local && is_in_block)?;
        passing.extend((is_local && !is_in_block).then(|| (name.clone(), earlier)));
        self.setting(&name)
    }
}
