//! An expression that is ready to be evaluated on batches.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use datafusion_common::DFSchema;
use datafusion_expr::ColumnarValue;
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion_physical_expr::{PhysicalExpr, create_physical_expr};

use super::{CONFIG, Expr, column_name};
use crate::error::{Explained, Result, through_datafusion};
use crate::plan::functions::{guard_operators, operate};
use crate::types::schema_of;

/// So many take a moment for any batch, unless a function among them says otherwise.
const FEW_OPERATORS: u64 = 8;

#[derive(Clone, Debug)]
pub struct Expression(Arc<Compiled>);

#[derive(Debug)]
struct Compiled {
    expr: Expr,
    /// Where a batch has each column that is read, and their types.
    positions: Vec<usize>,
    types: Vec<DataType>,
    kernel: Arc<dyn PhysicalExpr>,
    /// Its parts that are neither columns nor literals.
    operators: u64,
}

impl Expression {
    /// `locate` gives each column's position in the batches, and its type.
    pub fn new(expr: Expr, locate: impl Fn(usize) -> Result<(usize, DataType)>) -> Result<Self> {
        let mut read = Vec::new();
        let mut seen = BTreeSet::new();
        for part in expr.parts() {
            if let Expr::Column(column) = part
                && seen.insert(*column)
            {
                read.push((locate(*column)?, *column));
            }
        }
        read.sort_by_key(|((position, _), _)| *position);
        let places: HashMap<usize, usize> =
            read.iter().enumerate().map(|(place, (_, column))| (*column, place)).collect();
        let expr = expr.rewrite(&mut |part| match part {
            Expr::Column(column) => Expr::Column(places[&column]),
            other => other,
        });
        Self::compile(expr, read.into_iter().map(|(located, _)| located).collect())
    }

    /// `expr` names its columns by their place in `columns`.
    pub(super) fn compile(expr: Expr, columns: Vec<(usize, DataType)>) -> Result<Self> {
        let (positions, types): (Vec<usize>, Vec<DataType>) = columns.into_iter().unzip();
        let schema = schema_of(types.iter().enumerate().map(|(place, found)| (column_name(place), found.clone())));
        let schema = DFSchema::try_from(schema).explained()?;
        let mut properties = ExecutionProps::new();
        properties.mark_start_execution(CONFIG.clone());
        let context = PhysicalPlanningContext::default();
        let kernel = create_physical_expr(&expr.to_logical()?, &schema, &properties, &context).explained()?;
        let kernel = guard_operators(kernel)?;
        let operators = expr.parts().filter(|part| !matches!(part, Expr::Column(_) | Expr::Literal(_))).count() as u64;
        Ok(Self(Arc::new(Compiled { expr, positions, types, kernel, operators })))
    }

    pub fn column(position: usize, data_type: DataType) -> Self {
        let kernel = Arc::new(datafusion_physical_expr::expressions::Column::new("", 0));
        Self(Arc::new(Compiled {
            expr: Expr::Column(0),
            positions: vec![position],
            types: vec![data_type],
            kernel,
            operators: 0,
        }))
    }

    pub fn expr(&self) -> &Expr {
        &self.0.expr
    }

    pub fn columns(&self) -> impl Iterator<Item = (usize, &DataType)> {
        self.0.positions.iter().copied().zip(&self.0.types)
    }

    /// Where a batch has the column that it is, if it is no more than that.
    pub fn as_column(&self) -> Option<usize> {
        matches!(self.0.expr, Expr::Column(_)).then(|| self.0.positions[0])
    }

    /// As SQL, for batches whose columns have these `names`.
    pub fn describe(&self, names: &arrow::datatypes::Schema) -> String {
        let text = self.0.expr.describe(&|place| names.field(self.0.positions[place]).name().clone());
        crate::text::shorten(&text, 200).into_owned()
    }

    pub fn evaluate(&self, rows: &RecordBatch) -> datafusion_common::Result<ColumnarValue> {
        let Compiled { expr, positions, kernel, operators, .. } = &*self.0;
        if *operators > FEW_OPERATORS {
            operate(operators * rows.num_rows() as u64).map_err(through_datafusion)?;
        }
        match expr {
            Expr::Column(place) => Ok(ColumnarValue::Array(rows.column(positions[*place]).clone())),
            _ if positions.len() == rows.num_columns() => kernel.evaluate(rows),
            _ => kernel.evaluate(&rows.project(positions)?),
        }
    }
}
