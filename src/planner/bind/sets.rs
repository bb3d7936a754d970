//! UNION, INTERSECT and EXCEPT.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use sqlparser::ast::{SetExpr, SetOperator, SetQuantifier};

use super::{Binder, Bound, Output};
use crate::common::error::{Error, Result};
use crate::common::sqlstate::SqlState;
use crate::plan::{AggregateFunction, Expr, Function, Operator};
use crate::planner::expr::define;
use crate::planner::rel::{Call, ColumnId, Op, Rel};
use crate::planner::typing::Typed;
use crate::repr::types::storable;

impl Binder<'_> {
    /// A chain of them leans left, and can be thousands long, so it is bound in a loop.
    pub(super) fn set_operations(&mut self, mut body: &SetExpr) -> Result<Bound> {
        let mut steps = Vec::new();
        while let SetExpr::SetOperation { left, op, set_quantifier, right } = body {
            let keeps_repeats = matches!(set_quantifier, SetQuantifier::All | SetQuantifier::AllByName);
            let is_by_name =
                !matches!(set_quantifier, SetQuantifier::All | SetQuantifier::None | SetQuantifier::Distinct);
            if is_by_name && *op != SetOperator::Union {
                return Err(Error::unsupported(format!("{op} BY NAME")));
            }
            steps.push((*op, keeps_repeats, is_by_name, right));
            body = left;
        }
        // The branches of the UNION ALL that the chain has come to.
        let mut branches = vec![self.body(body)?];
        for (operator, keeps_repeats, is_by_name, right) in steps.into_iter().rev() {
            if operator == SetOperator::Union {
                if is_by_name {
                    let sides = [self.union_all(branches)?, self.body(right)?];
                    branches = self.with_same_names(sides)?;
                } else {
                    branches.push(self.body(right)?);
                }
                if !keeps_repeats {
                    let all = self.union_all(branches)?;
                    branches = vec![self.distinct(all)?];
                }
                continue;
            }
            let mut left = self.union_all(branches)?;
            if !keeps_repeats {
                left = self.distinct(left)?;
            }
            let right = self.body(right)?;
            branches = vec![self.by_counts(operator, [left, right])?];
        }
        self.union_all(branches)
    }

    pub(super) fn distinct(&mut self, bound: Bound) -> Result<Bound> {
        let keys = bound.ids();
        let (rel, ids) = self.group(bound.rel, &keys, Vec::new())?;
        let outputs = ids.into_iter().zip(bound.outputs).map(|(id, output)| Output { id, untyped: None, ..output });
        Ok(Bound { rel, outputs: outputs.collect() })
    }

    /// Gives each side the columns of both, in one order. Those that it lacks are NULL.
    fn with_same_names(&mut self, sides: [Bound; 2]) -> Result<Vec<Bound>> {
        let mut seen = HashSet::new();
        let outputs = sides.iter().flat_map(|side| &side.outputs);
        let names: Vec<String> =
            outputs.map(|output| output.name.clone()).filter(|name| seen.insert(name.clone())).collect();
        let mut matched = Vec::new();
        for Bound { mut rel, outputs } in sides {
            let mut own: HashMap<&String, &Output> = HashMap::new();
            if let Some(twice) = outputs.iter().find_map(|output| own.insert(&output.name, output)) {
                return Err(Error::new(format!("UNION BY NAME is given two columns `{}`", twice.name)));
            }
            let value = |name| own.get(name).map_or(Expr::Literal(ScalarValue::Null), |output| output.id.expr());
            let ids = self.compute(names.iter().map(|name| (value(name), Some(name.clone()))), &mut rel)?;
            let output = |(id, name): (ColumnId, &String)| Output {
                id,
                name: name.clone(),
                untyped: own.get(name).and_then(|output| output.untyped.clone()),
            };
            matched.push(Bound { rel, outputs: ids.into_iter().zip(&names).map(output).collect() });
        }
        Ok(matched)
    }

    /// Gives the inputs' columns the same types.
    fn align(&mut self, inputs: &mut [Bound], place: &str) -> Result<()> {
        let width = inputs[0].outputs.len();
        if let Some(other) = inputs.iter().find(|input| input.outputs.len() != width) {
            let message = format!("the queries of {place} have {width} and {} columns", other.outputs.len());
            return Err(Error::new(message).of(SqlState::Syntax));
        }
        let value = |output: &Output| output.untyped.clone().unwrap_or_else(|| self.typed(output.id));
        let values: Vec<Vec<Typed>> = inputs.iter().map(|input| input.outputs.iter().map(value).collect()).collect();
        let common =
            |at| self.semantics.common_type(&values.iter().map(|row: &Vec<Typed>| &row[at]).collect::<Vec<_>>(), place);
        let types: Vec<DataType> = (0..width).map(common).collect::<Result<_>>()?;
        for (input, values) in inputs.iter_mut().zip(values) {
            let mut converted = Vec::new();
            for ((output, value), wanted) in input.outputs.iter().zip(values).zip(&types) {
                let is_right = self.columns[output.id].data_type == storable(wanted);
                let value = self.semantics.coerce(value, wanted, place)?;
                converted.push((if is_right { output.id.expr() } else { value }, Some(output.name.clone())));
            }
            let ids = self.compute(converted, &mut input.rel)?;
            input.outputs.iter_mut().zip(ids).for_each(|(output, id)| output.id = id);
        }
        Ok(())
    }

    pub(super) fn union_all(&mut self, mut inputs: Vec<Bound>) -> Result<Bound> {
        if inputs.len() == 1 {
            return Ok(inputs.remove(0));
        }
        self.align(&mut inputs, "UNION")?;
        let names: Vec<String> = inputs[0].outputs.iter().map(|output| output.name.clone()).collect();
        let (rel, ids) = self.union(inputs.into_iter().map(|input| (input.ids(), input.rel)).collect());
        Ok(Bound {
            rel,
            outputs: ids.into_iter().zip(names).map(|(id, name)| Output { id, name, untyped: None }).collect(),
        })
    }

    fn union(&mut self, inputs: Vec<(Vec<ColumnId>, Rel)>) -> (Rel, Vec<ColumnId>) {
        let (sources, rels): (Vec<Vec<ColumnId>>, Vec<Rel>) = inputs.into_iter().unzip();
        let mut ids = Vec::new();
        for (at, &first) in sources[0].iter().enumerate() {
            let id = self.columns.add(self.columns[first].name.clone(), self.columns[first].data_type.clone());
            self.columns[id].is_window = sources.iter().all(|source| self.columns[source[at]].is_window);
            ids.push(id);
        }
        (Rel::new(Op::Union(ids.clone(), sources), rels), ids)
    }

    /// INTERSECT and EXCEPT count each row on both sides, and repeat it as often as those counts say.
    fn by_counts(&mut self, operator: SetOperator, mut sides: [Bound; 2]) -> Result<Bound> {
        self.align(&mut sides, &operator.to_string())?;
        let names: Vec<String> = sides[0].outputs.iter().map(|output| output.name.clone()).collect();
        let mut tagged = Vec::new();
        for (side, mut input) in sides.into_iter().enumerate() {
            let tags = self.compute_unnamed([0, 1].map(|tag| Expr::literal(i64::from(side == tag))), &mut input.rel)?;
            tagged.push(([input.ids(), tags].concat(), input.rel));
        }
        let (both, ids) = self.union(tagged);
        let (keys, tags) = ids.split_at(names.len());
        let counts = ["left rows", "right rows"].map(|name| self.columns.add(name, DataType::Int64));
        let sums = counts.iter().zip(tags).map(|(&count, &tag)| Call::plain(count, AggregateFunction::Sum, Some(tag)));
        let (grouped, ids) = self.group(both, keys, sums.collect())?;
        let [left, right] = counts.map(ColumnId::expr);
        let times = if operator == SetOperator::Intersect {
            Expr::case(vec![(left.clone().test(Operator::Lt, right.clone()), left)], Some(right))
        } else {
            let is_more = left.clone().test(Operator::Gt, right.clone());
            let excess = Expr::call(Function::Binary(Operator::Minus), vec![left, right], DataType::Int64);
            Expr::case(vec![(is_more, excess)], Some(Expr::literal(0_i64)))
        };
        let mut computed = Vec::new();
        let times = define(&mut self.columns, Some("times".into()), times, &mut computed);
        Ok(Bound {
            rel: grouped.map(computed).under(Op::Repeat(times)),
            outputs: ids.into_iter().zip(names).map(|(id, name)| Output { id, name, untyped: None }).collect(),
        })
    }
}
