//! Joins windows without spreading their rows first.
//!
//! An input keeps each row once, with the range of windows that it is in. Rows match where their ranges overlap, and
//! the result is spread over what the ranges share.

use std::collections::HashMap;

use arrow::datatypes::DataType;

use crate::planner::time::expr::{as_scaled, scaled};

use crate::plan::{Expr, Function, Matching, OnError, Role};
use crate::planner::expr::{as_equality, columns_in, define, is_fallible, substitute};
use crate::planner::join::keys::Flat;
use crate::planner::rel::{ColumnId, ColumnSet, Columns, Edge, Op, Rel, Spread};
use crate::repr::time::Scale;

/// A tree whose top is a [`Spread`], taken apart into what comes before that and what depends on it.
pub struct Unspread {
    pub rel: Rel,
    pub spread: Spread,
    /// In terms of the window's id and the columns of `rel`.
    pub computed: HashMap<ColumnId, Expr>,
    pub filters: Vec<Expr>,
}

impl Unspread {
    pub fn of(rel: &Rel, columns: &Columns) -> Option<Self> {
        if let Op::Spread(spread) = rel.op {
            let mut below = rel.inputs[0].clone();
            below.core_mut().name = rel.name.clone().or(below.core().name.clone());
            below.core_mut().ttl = rel.ttl.or(below.core().ttl);
            return Some(Self { rel: below, spread, computed: HashMap::new(), filters: Vec::new() });
        }
        let mut parts = Self::of(rel.inputs.first().filter(|_| rel.is_row_wise() && !rel.is_opaque)?, columns)?;
        let mut op = rel.op.clone();
        let windowed = parts.window_columns();
        let is_windowed = |expr: &Expr| !columns_in([expr]).is_disjoint(&windowed);
        match &mut op {
            Op::Map(values) => {
                for (id, value) in values.extract_if(.., |(_, value)| is_windowed(value)) {
                    parts.computed.insert(id, substitute(value, &parts.computed));
                }
            }
            Op::Filter(tests, on_error) => {
                let lifted: Vec<Expr> = tests.extract_if(.., |test| is_windowed(test)).collect();
                let lifted = lifted.into_iter().filter(|_| *on_error == OnError::Fail);
                parts.filters.extend(lifted.map(|test| substitute(test, &parts.computed)));
            }
            _ => return None,
        }
        // What stays below would be computed for rows that a lifted filter drops.
        let can_fail = match &op {
            Op::Map(values) => values.iter().any(|(_, value)| is_fallible(value, columns)),
            Op::Filter(tests, OnError::Fail) => tests.iter().any(|test| is_fallible(test, columns)),
            _ => false,
        };
        (!can_fail || parts.filters.is_empty()).then(|| Self { rel: parts.rel.under(op), ..parts })
    }

    pub fn window_columns(&self) -> ColumnSet {
        self.computed.keys().copied().chain([self.spread.id]).collect()
    }

    /// If a value is `origin + id * slide`, and so tells one window from every other.
    pub fn as_line(&self, value: &Expr, columns: &Columns) -> Option<Line> {
        let (id, scales) = as_scaled(&substitute(value.clone(), &self.computed), columns)?;
        let extend = |Line { origin, slide }: Line, scale: &Scale| match *scale {
            Scale::ToWindow { .. } | Scale::AtLeast(_) => None,
            Scale::Shift(_) => Some(Line { origin: scale.apply(origin), slide }),
            Scale::FromWindow { slide: by, .. } => {
                Some(Line { origin: scale.apply(origin), slide: slide.checked_mul(by)? })
            }
        };
        scales.iter().try_fold(Line::IDS, extend).filter(|_| id == self.spread.id)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Line {
    origin: i64,
    slide: i64,
}

impl Line {
    const IDS: Self = Self { origin: 0, slide: 1 };

    fn value_of(self, id: ColumnId) -> Expr {
        let Self { origin, slide } = self;
        if self == Self::IDS {
            id.expr()
        } else {
            scaled(id.expr(), Scale::FromWindow { origin, slide }, &DataType::Int64)
        }
    }

    fn id_at(self, value: Expr) -> Expr {
        scaled(value, Scale::ToWindow { origin: self.origin, slide: self.slide }, &DataType::Int64)
    }

    /// How much higher its ids are than those that `other` gives the same values, if they meet at every one.
    fn ahead_of(self, other: Self) -> Option<i64> {
        let gap = other.origin.checked_sub(self.origin)?;
        (self.slide == other.slide && gap % self.slide == 0).then(|| gap / self.slide)
    }
}

/// An input whose windows are equated with the others', and the value that they are equated by.
struct WindowedInput {
    input: usize,
    parts: Unspread,
    line: Line,
}

/// What is left to do above a join whose windows were taken out of it.
pub struct SharedWindows {
    members: Vec<WindowedInput>,
    /// By member, the least and the greatest value that a row has.
    ranges: Vec<[ColumnId; 2]>,
    filters: Vec<Expr>,
}

/// The inner inputs that equalities of their windows connect, starting from one whose windows overlap.
fn members(flat: &Flat, columns: &Columns) -> Option<Vec<WindowedInput>> {
    let [branch] = &flat.branches[..] else { return None };
    let parts =
        |(input, (role, _)): (&Rel, &(Role, _))| (*role == Role::Inner).then(|| Unspread::of(input, columns))?;
    let mut parts: Vec<Option<Unspread>> = flat.inputs.iter().zip(&branch.parts).map(parts).collect();
    let term = |value: &Expr| {
        parts.iter().enumerate().find_map(|(input, parts)| Some((input, parts.as_ref()?.as_line(value, columns)?)))
    };
    let pair = |test| {
        as_equality(test).filter(|(.., how)| *how == Matching::Equal).and_then(|(a, b, _)| Some([term(a)?, term(b)?]))
    };
    let pairs: Vec<_> = branch.filter.iter().filter_map(pair).filter(|[a, b]| a.0 != b.0).collect();
    let hops = |(input, _): &&(usize, Line)| {
        parts[*input].as_ref().is_some_and(|parts| parts.spread.first != parts.spread.last)
    };
    let mut found = vec![*pairs.iter().flatten().find(hops)?];
    let joins = |found: &[(usize, Line)], a, b: (usize, Line)| {
        (found.contains(&a) && found.iter().all(|(input, _)| *input != b.0)).then_some(b)
    };
    while let Some(next) = pairs.iter().find_map(|&[a, b]| joins(&found, a, b).or(joins(&found, b, a))) {
        found.push(next);
    }
    let members: Vec<WindowedInput> = found
        .into_iter()
        .filter_map(|(input, line)| Some(WindowedInput { input, parts: parts[input].take()?, line }))
        .collect();
    let windowed: ColumnSet = members.iter().flat_map(|member| member.parts.window_columns()).collect();
    // Whether an optional input has a match may differ from window to window.
    branch.parts.iter().all(|(_, on)| columns_in(on).is_disjoint(&windowed)).then_some(members)
}

impl SharedWindows {
    /// Takes the windows out of a join, if it equates any that overlap.
    pub fn take_from(flat: &mut Flat, columns: &mut Columns) -> Option<Self> {
        let members = members(flat, columns)?;
        let windowed: ColumnSet = members.iter().flat_map(|member| member.parts.window_columns()).collect();
        let filter = &mut flat.branches[0].filter;
        let mut filters: Vec<Expr> =
            filter.extract_if(.., |test| !columns_in([&*test]).is_disjoint(&windowed)).collect();
        filters.retain(|test| !is_implied(test, &members, columns));
        let mut ranges = Vec::new();
        for WindowedInput { input, parts, line } in &members {
            let (Spread { first, last, widest, .. }, mut computed) = (parts.spread, Vec::new());
            let mut edge = |id: ColumnId| {
                let edge = define(columns, Some(columns[id].name.clone()), line.value_of(id), &mut computed);
                columns[edge].table = columns[parts.spread.id].table.clone();
                edge
            };
            let [least, greatest] = [edge(first), edge(last)];
            flat.facts.extend([
                Edge::fact(greatest, least, widest.saturating_mul(line.slide)),
                Edge::fact(least, greatest, 0),
            ]);
            flat.inputs[*input] = parts.rel.clone().map(computed);
            filters.extend(parts.filters.iter().cloned());
            ranges.push([least, greatest]);
        }
        for (one, [least, _]) in ranges.iter().enumerate() {
            let others = ranges.iter().enumerate().filter(|(other, _)| *other != one);
            filter.extend(others.map(|(_, [_, greatest])| least.expr().lt_eq(greatest.expr())));
        }
        Some(Self { members, ranges, filters })
    }

    /// Spreads the join's result. `last` are conditions that can fail, and so must come after all others.
    pub fn spread(self, mut join: Rel, last: Vec<Expr>, columns: &mut Columns) -> Rel {
        let Self { members, ranges, filters } = self;
        let (lead, id, mut shared, mut range) = (members[0].line, members[0].parts.spread.id, Vec::new(), Vec::new());
        let of_side = |function: &str, at: usize| {
            let values = ranges.iter().map(|range| range[at].expr()).collect();
            Expr::call(Function::Named(function.into()), values, DataType::Int64)
        };
        let mut column = |name: &str, value, computed: &mut _| define(columns, Some(name.to_owned()), value, computed);
        let least = column("first shared", of_side("greatest", 0), &mut shared);
        let greatest = column("last shared", of_side("least", 1), &mut shared);
        let rounding_up = Line { origin: lead.origin - (lead.slide - 1), ..lead };
        let first = column("first window", rounding_up.id_at(least.expr()), &mut range);
        let last_window = column("last window", lead.id_at(greatest.expr()), &mut range);
        columns[least].follows = ranges.iter().map(|[own, _]| (*own, Scale::Shift(0))).collect();
        if let Op::MultiJoin(graph) = &mut join.op {
            graph.computed_above.push(least);
        }
        let own_id = |member: &WindowedInput| match member.line.ahead_of(lead) {
            Some(ahead) => scaled(id.expr(), Scale::Shift(ahead), &DataType::Int64),
            None => member.line.id_at(lead.value_of(id)),
        };
        let ids = members[1..].iter().map(|member| (member.parts.spread.id, own_id(member))).collect();
        let spread = Spread { first, last: last_window, ..members[0].parts.spread };
        let mut computed: Vec<(ColumnId, Expr)> =
            members.into_iter().flat_map(|member| member.parts.computed).collect();
        computed.sort_by_key(|(id, _)| *id);
        join.map(shared).map(range).under(Op::Spread(spread)).map(ids).map(computed).filter([filters, last].concat())
    }
}

/// Whether an equality holds for every window that the members share.
fn is_implied(test: &Expr, members: &[WindowedInput], columns: &Columns) -> bool {
    let in_lead_ids = |value: &Expr| {
        members.iter().find_map(|member| {
            let (line, ahead) = (member.parts.as_line(value, columns)?, member.line.ahead_of(members[0].line)?);
            Some(Line { origin: line.origin.checked_add(ahead.checked_mul(line.slide)?)?, ..line })
        })
    };
    as_equality(test).is_some_and(|(a, b, _)| in_lead_ids(a).is_some_and(|line| in_lead_ids(b) == Some(line)))
}
