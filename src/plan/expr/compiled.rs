//! An expression that is ready to be evaluated on batches.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::ColumnarValue;
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion_physical_expr::{PhysicalExpr, create_physical_expr};

use super::parameters::{self, Binding};
use super::{CONFIG, Expr, column_name};
use crate::common::error::{Error, Explained, Result, through_datafusion};
use crate::plan::functions::{guard_operators, operate};
use crate::repr::types::{batch_of, schema_of};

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
    /// If it has parameters, without whose values it cannot be evaluated.
    binding: Option<Binding>,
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
        if let Expr::Literal(value) = &expr {
            let kernel = parameters::literal_kernel(value)?;
            return Ok(Self(Arc::new(Compiled { expr, positions, types, kernel, operators: 0, binding: None })));
        }
        let binding = Binding::of(&expr)?;
        let columns = types.iter().enumerate().map(|(place, found)| (column_name(place), found.clone()));
        let schema = DFSchema::try_from(schema_of(columns.chain(parameters::as_columns(&expr)))).explained()?;
        let mut properties = ExecutionProps::new();
        properties.mark_start_execution(CONFIG.clone());
        let context = PhysicalPlanningContext::default();
        let kernel = create_physical_expr(&expr.to_logical()?, &schema, &properties, &context).explained()?;
        let kernel = guard_operators(kernel)?;
        let operators = expr.parts().filter(|part| !matches!(part, Expr::Column(_) | Expr::Literal(_))).count() as u64;
        Ok(Self(Arc::new(Compiled { expr, positions, types, kernel, operators, binding })))
    }

    /// The same expression with these values for its parameters, which must have the types that it was planned for.
    pub fn bind(&self, values: &[ScalarValue]) -> Result<Self> {
        let Compiled { expr, positions, types, kernel, operators, binding } = &*self.0;
        let Some(binding) = binding else { return Ok(self.clone()) };
        let expr = parameters::substitute(expr.clone(), values);
        match binding {
            Binding::InPlace => Ok(Self(Arc::new(Compiled {
                expr,
                positions: positions.clone(),
                types: types.clone(),
                kernel: parameters::bind_kernel(kernel, values)?,
                operators: *operators,
                binding: None,
            }))),
            Binding::Recompile => {
                let columns = positions.iter().copied().zip(types.iter().cloned()).collect();
                Self::compile(parameters::with_constant_lists(expr), columns)
            }
        }
    }

    /// Whether an ordinary thread's stack is enough to bind and evaluate it.
    pub fn is_shallow(&self) -> bool {
        self.0.operators < parameters::MAX_DEPTH as u64
            || !parameters::is_deeper_than(self.expr(), parameters::MAX_DEPTH)
    }

    /// The one value of an expression that reads no column.
    pub fn value(&self) -> Result<ArrayRef> {
        if let Expr::Literal(value) = &self.0.expr {
            return value.to_array().explained();
        }
        let one_row = batch_of(&Arc::new(Schema::empty()), Vec::new(), 1)?;
        self.evaluate(&one_row).and_then(|value| value.into_array(1)).explained()
    }

    pub fn column(position: usize, data_type: DataType) -> Self {
        let kernel = Arc::new(datafusion_physical_expr::expressions::Column::new("", 0));
        Self(Arc::new(Compiled {
            expr: Expr::Column(0),
            positions: vec![position],
            types: vec![data_type],
            kernel,
            operators: 0,
            binding: None,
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
        crate::common::text::shorten(&text, 200).into_owned()
    }

    pub fn evaluate(&self, rows: &RecordBatch) -> datafusion_common::Result<ColumnarValue> {
        let Compiled { expr, positions, kernel, operators, binding, .. } = &*self.0;
        if binding.is_some() {
            return Err(through_datafusion(Error::internal("a parameter has no value")));
        }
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
