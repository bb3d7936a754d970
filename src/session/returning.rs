//! RETURNING, and the other parts of a write that are queries of its own rows.

use arrow::array::RecordBatch;
use sqlparser::ast::{self, SelectItem, SetExpr, Spanned};

use super::{Rows, Session};
use crate::catalog::Relation;
use crate::common::error::{Error, Result};
use crate::common::memory::Purpose;
use crate::plan::{Operation, Plan};
use crate::planner::{self, Resolver};
use crate::repr::change::ChangeBatch;
use crate::sql::{Name, parse_query};

/// A SELECT without FROM.
pub(super) fn select_of(items: Vec<SelectItem>, condition: Option<ast::Expr>) -> Result<Box<ast::Query>> {
    let mut query = parse_query("SELECT * FROM t")?;
    if let SetExpr::Select(select) = &mut *query.body {
        // The table only lets `*` stand for something.
        (select.projection, select.selection) = (items, condition);
    }
    Ok(query)
}

impl Session {
    pub(super) fn plan_returning(
        &self,
        items: Option<&[SelectItem]>,
        relation: &Relation,
        table: &ast::Ident,
        resolver: &dyn Resolver,
    ) -> Result<Option<Plan>> {
        let Some(items) = items else { return Ok(None) };
        let plan = planner::plan_over_rows(
            &*select_of(items.to_vec(), None)?,
            relation,
            &[&Name::from(table).text],
            resolver,
            &self.settings,
        )?;
        if plan.reads().next().is_none()
            && plan
                .has(|operation| matches!(operation, Operation::Aggregate(_) | Operation::Over(_) | Operation::TopN(_)))
        {
            return Err(Error::new("RETURNING can have no aggregate or window function").at(items[0].span()));
        }
        Ok(Some(plan))
    }

    /// Runs a plan [over rows](planner::plan_over_rows).
    pub(super) fn run_over_rows(&self, plan: &Plan, batches: &[RecordBatch]) -> Result<Vec<ChangeBatch>> {
        let mut results = Vec::new();
        for rows in batches.iter().filter(|rows| rows.num_rows() > 0) {
            results.extend(self.collect(Purpose::Statement, plan.over_rows(rows)?)?);
        }
        Ok(results)
    }

    /// Of the rows that a write inserts or, if it is a DELETE, of those that it deletes.
    pub(super) fn returned(&self, plan: &Plan, command: &'static str, changes: &[ChangeBatch]) -> Result<Rows> {
        let sign = if command == "DELETE" { -1 } else { 1 };
        let mut written = Vec::new();
        for changes in changes {
            let own = changes.recounted(changes.all_diffs().iter().map(|diff| (diff * sign).max(0)).collect())?;
            for batch in own.repeated(usize::MAX) {
                written.push(batch?);
            }
        }
        Ok(Rows::of_batches(plan, self.run_over_rows(plan, &written)?).of_command(command))
    }
}
