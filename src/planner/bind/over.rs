//! Window functions: the calls that have an OVER.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use sqlparser::ast::{
    self, FunctionArgumentClause, FunctionArguments, NamedWindowExpr, NullTreatment, Select, Spanned, WindowType,
};

use super::Binder;
use super::aggregates::Accumulators;
use super::expr::{CallValues, ExprContext};
use super::query::sort_options;
use crate::common::error::{Error, Result, refuse};
use crate::common::sqlstate::SqlState;
use crate::plan::functions::{WINDOW_FUNCTIONS, is_among};
use crate::plan::{Expr, FrameEdge, Function, OverCall, OverFunction, WindowFrame};
use crate::planner::rel::{ColumnId, Op, Order, Over, Rel, TopN};
use crate::planner::typing::{SortValue, Typed, coalesce, is_aggregate};
use crate::sql::{Name, function_name, plain_arguments};

type Calls = Vec<(ColumnId, OverCall<ColumnId>)>;

/// An OVER, with what it takes from the windows that it names.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Window<'q> {
    partition: &'q [ast::Expr],
    order: &'q [ast::OrderByExpr],
    frame: Option<&'q ast::WindowFrame>,
}

fn window_of<'q>(over: &'q WindowType, select: &'q Select) -> Result<Window<'q>> {
    let mut window = Window::default();
    let mut earlier = &select.named_window[..];
    let (mut spec, mut name) = match over {
        WindowType::WindowSpec(spec) => (Some(spec), None),
        WindowType::NamedWindow(name) => (None, Some(name)),
    };
    loop {
        if let Some(spec) = spec.take() {
            window.partition = if window.partition.is_empty() { &spec.partition_by } else { window.partition };
            window.order = if window.order.is_empty() { &spec.order_by } else { window.order };
            window.frame = window.frame.or(spec.window_frame.as_ref());
            name = spec.window_name.as_ref();
        }
        let Some(sought) = name.take().map(Name::from) else { return Ok(window) };
        let at = earlier.iter().position(|window| Name::from(&window.0).text == sought.text);
        let at = at.ok_or_else(|| Error::new(format!("there is no window `{sought}`")).at(sought.span))?;
        match &earlier[at].1 {
            NamedWindowExpr::NamedWindow(other) => name = Some(other),
            NamedWindowExpr::WindowSpec(own) => spec = Some(own),
        }
        earlier = &earlier[..at];
    }
}

/// A window whose parts are columns.
#[derive(Clone)]
struct BoundWindow {
    partition: Vec<ColumnId>,
    order: Order,
    frame: WindowFrame<ColumnId>,
}

pub(super) fn check_takes_over(call: &ast::Function) -> Result<()> {
    let name = function_name(call);
    if is_aggregate(&name) || is_among(WINDOW_FUNCTIONS, &name) {
        return Ok(());
    }
    let error = Error::new(format!("{name} is neither a window function nor an aggregate, so it takes no OVER"));
    Err(error.of(SqlState::WrongKind).help("SHOW FUNCTIONS lists those that there are").at(call.name.span()))
}

fn ignores_nulls(call: &ast::Function) -> Result<bool> {
    let mut treatment = call.null_treatment;
    if let FunctionArguments::List(list) = &call.args {
        for clause in &list.clauses {
            let &FunctionArgumentClause::IgnoreOrRespectNulls(own) = clause else {
                return Err(Error::unsupported(format!("{clause} in a window function")));
            };
            treatment = Some(own);
        }
        refuse(&[(list.duplicate_treatment.is_some(), "DISTINCT in a window function that is no aggregate")])?;
    }
    let is_plain = call.filter.is_none() && call.within_group.is_empty();
    refuse(&[(!is_plain, "FILTER or WITHIN GROUP in a window function that is no aggregate")])?;
    Ok(treatment == Some(NullTreatment::IgnoreNulls))
}

impl Binder<'_> {
    /// Adds the calls' columns to `rel`, and gives their values.
    pub(super) fn window_functions<'q>(
        &mut self,
        calls: &'q [ast::Function],
        select: &Select,
        place: ExprContext,
        rel: &mut Rel,
    ) -> Result<CallValues<'q>> {
        let only_numbers = calls.iter().all(|call| function_name(call) == "row_number");
        let (mut values, mut windows, mut overs) = (CallValues::new(), HashMap::new(), Vec::<Over>::new());
        let mut computed = HashMap::new();
        for (call, over) in calls.iter().filter_map(|call| Some((call, call.over.as_ref()?))) {
            if values.contains_key(call) {
                continue;
            }
            let at_call = |error: Error| if error.span().is_none() { error.at(call.name.span()) } else { error };
            let written = window_of(over, select)?;
            let window: &BoundWindow = match windows.entry(written) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(self.window(written, &mut computed, place, rel).map_err(at_call)?),
            };
            let mut added = Calls::new();
            values.insert(call, self.window_call(call, window, &mut added, place, rel).map_err(at_call)?);
            let (partition, order) = (window.partition.clone(), window.order.clone());
            if only_numbers {
                *rel =
                    rel.take().under(Op::TopN(TopN { partition, order, number: Some(added[0].0), ..TopN::default() }));
            } else if let Some(same) = overs.iter_mut().find(|over| over.partition == partition && over.order == order)
            {
                same.calls.extend(added);
            } else {
                overs.push(Over { partition, order, calls: added, limit: None });
            }
        }
        // Those that can give each row once come first, since that takes an input that only inserts.
        overs.sort_by_key(|over| {
            over.calls.iter().any(|(_, call)| call.looks_to_end() || call.frame.rows_around()[1] > 0)
        });
        *rel = overs.into_iter().fold(rel.take(), |rel, over| rel.under(Op::Over(over)));
        Ok(values)
    }

    /// `computed` has the keys of earlier windows, so that those which differ only in their frames share their rows.
    fn window(
        &mut self,
        written: Window,
        computed: &mut HashMap<Expr, ColumnId>,
        place: ExprContext,
        rel: &mut Rel,
    ) -> Result<BoundWindow> {
        let keys = written.partition.iter().chain(written.order.iter().map(|key| &key.expr));
        let mut keys: Vec<Typed> = keys.map(|key| self.scalar(key, place, rel)).collect::<Result<_>>()?;
        let options =
            written.order.iter().map(|key| sort_options(&key.options)).collect::<Result<Vec<SortOptions>>>()?;
        let mut sorted: Vec<SortValue> =
            keys.split_off(written.partition.len()).into_iter().zip(options.clone()).collect();
        let frame = self.frame(written.frame, &mut sorted, rel)?;
        keys.extend(sorted.into_iter().map(|(key, _)| key));
        let known = keys.iter().map(|key| computed.get(&key.expr).map_or(key.clone(), |&id| self.typed(id))).collect();
        let mut partition = self.sort_keys(known, rel)?;
        computed.extend(keys.into_iter().map(|key| key.expr).zip(partition.iter().copied()));
        // Rows of one processing time are in their order of arrival.
        let has_range = frame.edges().iter().any(|edge| matches!(edge, FrameEdge::Range { .. }));
        let by_arrival = |id: ColumnId| self.columns[id].arrival.filter(|_| !has_range).unwrap_or(id);
        let order = partition.split_off(written.partition.len()).into_iter().map(by_arrival).zip(options).collect();
        Ok(BoundWindow { partition, order, frame })
    }

    fn window_call(
        &mut self,
        call: &ast::Function,
        window: &BoundWindow,
        added: &mut Calls,
        place: ExprContext,
        rel: &mut Rel,
    ) -> Result<Typed> {
        let name = function_name(call);
        if !is_among(WINDOW_FUNCTIONS, &name) {
            return self.windowed_aggregate(call, window, added, place, rel);
        }
        let skips_nulls = ignores_nulls(call)?;
        let malformed = || {
            let form = WINDOW_FUNCTIONS.iter().find(|(form, _)| form.starts_with(&format!("{name}(")));
            Error::new(format!("{name} takes other arguments"))
                .of(SqlState::UnknownFunction)
                .help(format!("write {}", form.map_or("", |(form, _)| form)))
        };
        let arguments = plain_arguments(call).ok_or_else(malformed)?;
        let (function, frame, result_type) = match (name.as_str(), &arguments[..]) {
            ("row_number", []) => (OverFunction::RowNumber, WindowFrame::UP_TO_ROW, DataType::Int64),
            ("rank", []) => (OverFunction::Rank, WindowFrame::UP_TO_PEERS, DataType::Int64),
            ("dense_rank", []) => (OverFunction::DenseRank, WindowFrame::UP_TO_PEERS, DataType::Int64),
            ("percent_rank", []) => (OverFunction::PercentRank, WindowFrame::UP_TO_PEERS, DataType::Float64),
            ("cume_dist", []) => (OverFunction::CumeDist, WindowFrame::UP_TO_PEERS, DataType::Float64),
            ("ntile", [parts]) => match self.positive(parts, &name)? {
                Some(parts) => (OverFunction::Ntile(parts), WindowFrame::UP_TO_ROW, DataType::Int32),
                None => return Ok(Typed::literal(None::<i32>)),
            },
            ("first_value" | "last_value", [value]) | ("nth_value", [value, _]) => {
                let value = self.value_column(value, place, rel)?;
                let function = match arguments.get(1).map(|nth| self.positive(nth, &name)).transpose()? {
                    Some(Some(nth)) => OverFunction::NthValue(nth),
                    Some(None) => return Ok(Typed { expr: self.null_like(value)?, ..self.typed(value) }),
                    None if name == "first_value" => OverFunction::FirstValue,
                    None => OverFunction::LastValue,
                };
                return self.picked(&name, (function, window.frame), (value, skips_nulls), added, rel);
            }
            ("lag" | "lead", [_, ..]) if arguments.len() <= 3 => {
                return self.neighbour(&name, &arguments, skips_nulls, added, place, rel);
            }
            _ => return Err(malformed()),
        };
        let id = self.columns.add(name, result_type.clone());
        added.push((id, OverCall { function, argument: None, filter: None, frame, result_type }));
        Ok(self.typed(id))
    }

    fn windowed_aggregate(
        &mut self,
        call: &ast::Function,
        window: &BoundWindow,
        added: &mut Calls,
        place: ExprContext,
        rel: &mut Rel,
    ) -> Result<Typed> {
        let mut bound = self.aggregate_call(call, place, rel)?;
        // A frame's rows are at hand, so the count may as well be exact.
        if bound.call.name.starts_with("approx_") {
            (bound.call.name, bound.call.is_distinct) = ("count".into(), true);
        }
        bound.call.given_order = window.order.iter().map(|&(id, options)| (self.typed(id), options)).collect();
        bound.call.arbitrary_order = self.arbitrary_order([&bound].into_iter(), rel);
        let mut accumulators = Accumulators::default();
        let value = self.accumulate(bound, &mut accumulators, rel)?;
        added.extend(accumulators.calls.into_iter().map(|call| {
            let function = OverFunction::Aggregate { function: call.function, is_distinct: call.distinct };
            let result_type = self.columns[call.output].data_type.clone();
            (
                call.output,
                OverCall { function, argument: call.argument, filter: call.filter, frame: window.frame, result_type },
            )
        }));
        Ok(value)
    }

    fn value_column(&mut self, written: &ast::Expr, place: ExprContext, rel: &mut Rel) -> Result<ColumnId> {
        let value = self.scalar(written, place, rel)?;
        Ok(self.compute_unnamed([value.expr], rel)?[0])
    }

    /// The value of one row of a frame.
    fn picked(
        &mut self,
        name: &str,
        (function, frame): (OverFunction, WindowFrame<ColumnId>),
        (value, skips_nulls): (ColumnId, bool),
        added: &mut Calls,
        rel: &mut Rel,
    ) -> Result<Typed> {
        let filter = self.compute_unnamed(skips_nulls.then(|| value.expr().is(Function::IsNotNull)), rel)?.pop();
        let result_type = self.columns[value].data_type.clone();
        let id = self.columns.add(format!("{name}({})", self.columns[value].name), result_type.clone());
        added.push((id, OverCall { function, argument: Some(value), filter, frame, result_type }));
        Ok(self.typed(id))
    }

    /// `lag` or `lead`.
    fn neighbour(
        &mut self,
        name: &str,
        arguments: &[&ast::Expr],
        skips_nulls: bool,
        added: &mut Calls,
        place: ExprContext,
        rel: &mut Rel,
    ) -> Result<Typed> {
        let value = self.value_column(arguments[0], place, rel)?;
        let Some(offset) = arguments.get(1).map_or(Ok(Some(1)), |offset| self.whole_number(offset, name))? else {
            return Ok(Typed { expr: self.null_like(value)?, ..self.typed(value) });
        };
        let offset = if name == "lag" { -offset } else { offset };
        let picking = match offset {
            _ if !skips_nulls || offset == 0 => (OverFunction::LastValue, WindowFrame::one_row(offset)),
            -1 => (OverFunction::LastValue, WindowFrame { start: FrameEdge::Unbounded, end: FrameEdge::Rows(-1) }),
            1 => (OverFunction::FirstValue, WindowFrame { start: FrameEdge::Rows(1), end: FrameEdge::Unbounded }),
            2.. => {
                (OverFunction::NthValue(offset), WindowFrame { start: FrameEdge::Rows(1), end: FrameEdge::Unbounded })
            }
            _ => {
                return Err(Error::unsupported("IGNORE NULLS with an offset of more than 1 back")
                    .help("use lead, in the opposite order"));
            }
        };
        let found = self.picked(name, picking.clone(), (value, skips_nulls), added, rel)?;
        let Some(default) = arguments.get(2) else { return Ok(found) };
        let default = self.scalar(default, place, rel)?;
        if skips_nulls && offset != 0 {
            return coalesce(vec![found, default]);
        }
        // The default stands for a row that is not there, and not for a NULL in one that is.
        let is_row = self.compute([(Expr::literal(true), Some("is a row".into()))], rel)?[0];
        let is_there = self.picked(name, picking, (is_row, false), added, rel)?;
        let common = self.semantics.common_type(&[&found, &default], name)?;
        let [found, default] = [found, default].map(|value| self.semantics.coerce(value, &common, name));
        Ok(Typed::new(Expr::case(vec![(is_there.expr, found?)], Some(default?)), common))
    }

    /// A constant. No partition has as many rows as it is cut down to, so sums of it cannot overflow.
    pub(super) fn whole_number(&mut self, written: &ast::Expr, owner: &str) -> Result<Option<i64>> {
        const FARTHEST: i64 = 1 << 48;
        if super::scope::name_parts(written).is_some() {
            return Err(Error::unsupported(format!("a column where {owner} takes a constant")));
        }
        let value = self.constant(written)?;
        Ok(match self.value_as(value, &DataType::Int64, owner)? {
            ScalarValue::Int64(number) => number.map(|number| number.clamp(-FARTHEST, FARTHEST)),
            _ => None,
        })
    }

    fn positive(&mut self, written: &ast::Expr, owner: &str) -> Result<Option<i64>> {
        match self.whole_number(written, owner)? {
            Some(..=0) => Err(Error::new(format!("{owner} takes a number above zero")).of(SqlState::BadSetting)),
            number => Ok(number),
        }
    }
}
