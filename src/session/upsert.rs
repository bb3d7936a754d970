//! INSERT ... ON CONFLICT.

use std::collections::BTreeSet;

use arrow::array::{ArrayRef, RecordBatch};
use datafusion_common::ScalarValue;
use sqlparser::ast::{self, ConflictTarget, OnConflictAction, OnInsert};

use super::Session;
use super::columns::stored_items;
use super::inputs::column_positions;
use super::modify::Updates;
use super::returning::select_of;
use super::write_clauses::{assignments, new_values};
use crate::catalog::Relation;
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::coordinator::registry::Entry;
use crate::plan::{Matching, Plan};
use crate::planner::{self, Resolver};
use crate::repr::change::{ChangeBatch, coalesce};
use crate::repr::types::{batch_of, schema_of};
use crate::sql::{Kind, Name};
use crate::state::{KeyEncoder, KeyTable};

pub(super) enum OnConflict {
    Skip,
    /// Its plan is over each row that is there, beside the one that was to be inserted.
    Update(Box<Updates>),
}

impl OnConflict {
    pub(super) fn plan(&self) -> Option<&Plan> {
        if let Self::Update(updates) = self { Some(&updates.plan) } else { None }
    }

    pub(super) fn bind(&self, parameters: &[ScalarValue]) -> Result<Self> {
        Ok(if let Self::Update(updates) = self {
            Self::Update(Box::new(updates.bind(parameters)?))
        } else {
            Self::Skip
        })
    }
}

/// The query of a DO UPDATE, and the columns that it sets.
pub(super) fn update_query(
    update: &ast::DoUpdate,
    relation: &Relation,
    table: &ast::Ident,
) -> Result<(Box<ast::Query>, Vec<usize>)> {
    let (assigned, values) = assignments(update.assignments.clone(), relation)?;
    let items = stored_items(relation, table).into_iter().chain(new_values(values)).collect();
    Ok((select_of(items, update.selection.clone())?, assigned))
}

fn check_target(target: Option<&ConflictTarget>, relation: &Relation) -> Result<()> {
    let is_key = match target {
        None => return Ok(()),
        Some(ConflictTarget::OnConstraint(name)) => {
            let is_named = |table: &str| super::write_clauses::simple_name(name).text == format!("{table}_pkey");
            is_named(&relation.name) || relation.name.split_once('.').is_some_and(|(_, bare)| is_named(bare))
        }
        Some(ConflictTarget::Columns(names)) => {
            let named = column_positions(&names.iter().map(Name::from).collect::<Vec<_>>(), &relation.schema)?;
            BTreeSet::from_iter(&named) == BTreeSet::from_iter(&relation.primary_key)
        }
    };
    match is_key && !relation.primary_key.is_empty() {
        true => Ok(()),
        false => Err(Error::new(format!("ON CONFLICT must name the PRIMARY KEY of `{}`", relation.name))
            .of(SqlState::UnknownColumn)),
    }
}

impl Session {
    /// There is none if no row can conflict.
    pub(super) fn plan_conflicts(
        &self,
        written: &OnInsert,
        relation: &Relation,
        table: &ast::Ident,
        resolver: &dyn Resolver,
    ) -> Result<Option<OnConflict>> {
        let OnInsert::OnConflict(ast::OnConflict { conflict_target, action }) = written else {
            return Err(
                Error::unsupported("ON DUPLICATE KEY").help("write ON CONFLICT (key) DO UPDATE SET a = excluded.a")
            );
        };
        if relation.kind != Kind::Table {
            let error = Error::new(format!("`{}` is a stream, which keeps no rows to conflict with", relation.name));
            return Err(error
                .of(SqlState::WrongKind)
                .help("with a PRIMARY KEY, a plain INSERT replaces the row of that key"));
        }
        check_target(conflict_target.as_ref(), relation)?;
        let OnConflictAction::DoUpdate(update) = action else {
            return Ok((!relation.primary_key.is_empty()).then_some(OnConflict::Skip));
        };
        if conflict_target.is_none() {
            return Err(Error::new("DO UPDATE needs the key, as in ON CONFLICT (id)").of(SqlState::Syntax));
        }
        let (query, assigned) = update_query(update, relation, table)?;
        let plan = planner::plan_over_rows(
            &query,
            relation,
            &[&Name::from(table).text, "excluded"],
            resolver,
            &self.settings,
        )?;
        Ok(Some(OnConflict::Update(Box::new(Updates::new(plan, &assigned, relation)))))
    }

    /// The changes that the `proposed` rows make. The table must be locked.
    pub(super) fn settle_conflicts(
        &self,
        target: &Entry,
        proposed: Vec<ChangeBatch>,
        on_conflict: &OnConflict,
    ) -> Result<Vec<ChangeBatch>> {
        let (relation, mut numbers) = (&target.relation, KeyTable::default());
        let key_of = |rows: &RecordBatch| {
            relation.primary_key.iter().map(|&at| rows.column(at).clone()).collect::<Vec<ArrayRef>>()
        };
        let encoder = KeyEncoder::new(
            relation.primary_key.iter().map(|&at| (relation.schema.field(at).data_type(), Matching::Equal)),
        )?;
        let (mut inserted, mut pairs, mut known) = (Vec::new(), Vec::new(), 0);
        for batch in coalesce(proposed, self.settings.batch_rows)? {
            // Each key's first row. Keys are numbered in the order in which they come.
            let (first_number, mut firsts) = (known, Vec::new());
            for (row, number) in
                numbers.number(&encoder.encode(&key_of(&batch.rows), batch.len())?).into_iter().enumerate()
            {
                if (number < known || batch.diff(row) > 1) && on_conflict.plan().is_some() {
                    let error =
                        Error::new("ON CONFLICT DO UPDATE cannot change a row twice").of(SqlState::MoreThanOneRow);
                    return Err(error.help("give each key just once"));
                }
                if number == known {
                    firsts.push(row as u32);
                    known += 1;
                }
            }
            let batch = ChangeBatch::inserts(batch.take(&firsts)?.rows);
            let mut is_new = vec![true; batch.len()];
            for present in self.rows_with_keys(target, key_of(&batch.rows))? {
                let keys = encoder.encode(&key_of(&present.rows), present.len())?;
                let rows: Vec<u32> =
                    (0..present.len()).map(|at| numbers.get(&keys, at) as u32 - 1 - first_number).collect();
                rows.iter().for_each(|&row| is_new[row as usize] = false);
                let columns = [present.rows.columns(), batch.take(&rows)?.rows.columns()].concat();
                pairs.push(batch_of(
                    &schema_of(columns.iter().map(|column| ("", column.data_type().clone()))),
                    columns,
                    rows.len(),
                )?);
            }
            inserted.push(batch.filter(&is_new.into())?);
        }
        let OnConflict::Update(updates) = on_conflict else { return Ok(inserted) };
        let updated = self.run_over_rows(&updates.plan, &pairs)?;
        Ok(updates.changes(&updated, relation)?.into_iter().chain(inserted).collect())
    }
}
