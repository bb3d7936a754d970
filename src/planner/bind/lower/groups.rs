//! GROUP BY and aggregate calls.

use arrow::datatypes::DataType;
use datafusion_expr::expr::AggregateFunction as DfCall;
use datafusion_expr::{self as df, Expr};

use super::{Lowered, Lowering, Scope};
use crate::error::{Error, Result};
use crate::plan::AggregateFunction;

use crate::planner::rel::{Call, ColumnId, Op, Rel};
use crate::types::storable;

impl Lowering {
    pub(in crate::planner) fn group(&mut self, rel: Rel, keys: &[ColumnId], calls: Vec<Call>) -> Lowered {
        let keys: Vec<(ColumnId, ColumnId)> = keys.iter().map(|&key| (self.columns.copy(key), key)).collect();
        let columns = keys.iter().map(|(id, _)| *id).chain(calls.iter().map(|call| call.output)).collect();
        Lowered { rel: rel.under(Op::Aggregate { keys, calls }), columns }
    }

    pub(super) fn aggregate(&mut self, aggregate: &df::Aggregate) -> Result<Lowered> {
        let (mut rel, scope) = self.input(&aggregate.input)?;
        let keys = self.compute(&aggregate.group_expr, &scope, &mut rel)?;
        let mut calls = Vec::new();
        for (written, field) in aggregate.aggr_expr.iter().zip(&aggregate.schema.fields()[keys.len()..]) {
            let Expr::AggregateFunction(call) = written.clone().unalias_nested().data else {
                return Err(Error::unsupported(format!("the aggregate {written}")));
            };
            calls.push(self.call(&call, field.data_type(), &scope, &mut rel)?);
        }
        Ok(self.group(rel, &keys, calls))
    }

    fn call(&mut self, call: &DfCall, data_type: &DataType, scope: &Scope, rel: &mut Rel) -> Result<Call> {
        let (name, params) = (call.func.name(), &call.params);
        let function = aggregate_function(name)?;
        let [argument] = &params.args[..] else {
            return Err(Error::unsupported(format!("{name} with several arguments")));
        };
        let filter = self.compute(params.filter.as_deref(), scope, rel)?.pop();
        let counts_all =
            name == "count" && !params.distinct && matches!(argument, Expr::Literal(value, _) if !value.is_null());
        let argument = match &params.filter {
            _ if counts_all => None,
            // A row that the filter leaves out must raise no error.
            Some(filter) if !matches!(argument, Expr::Column(_)) => {
                Some(Expr::Case(df::Case::new(None, vec![(filter.clone(), Box::new(argument.clone()))], None)))
            }
            _ => Some(argument.clone()),
        };
        let argument = self.compute(&argument, scope, rel)?.pop();
        let shown = argument.map_or("*", |id| &self.columns[id].name);
        let shown = format!("{name}({}{shown})", if params.distinct { "DISTINCT " } else { "" });
        let is_extreme = matches!(function, AggregateFunction::Min | AggregateFunction::Max);
        let data_type =
            argument.filter(|_| is_extreme).map_or(storable(data_type), |id| self.columns[id].data_type.clone());
        Ok(Call {
            output: self.columns.add(shown, data_type),
            function,
            argument,
            filter,
            distinct: params.distinct && !is_extreme,
        })
    }
}

fn aggregate_function(name: &str) -> Result<AggregateFunction> {
    Ok(match name {
        "count" => AggregateFunction::Count,
        "sum" => AggregateFunction::Sum,
        "avg" => AggregateFunction::Avg,
        "min" | "bool_and" => AggregateFunction::Min,
        "max" | "bool_or" => AggregateFunction::Max,
        "var" | "var_pop" => AggregateFunction::Variance { sample: name == "var" },
        "stddev" | "stddev_pop" => AggregateFunction::StandardDeviation { sample: name == "stddev" },
        _ => {
            let help = "the aggregates are count, sum, avg, min, max, stddev, variance, bool_and and bool_or";
            return Err(Error::unsupported(format!("the aggregate {name}")).help(help));
        }
    })
}
