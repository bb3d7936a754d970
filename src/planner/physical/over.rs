//! Builds the nodes that go by the order of each partition's rows: window functions and sessions.

use arrow::compute::SortOptions;

use super::clocks::Rising;
use super::groups::sort_keys;
use super::{Builder, Built, extended, position};
use crate::common::error::Result;
use crate::plan::*;
use crate::planner::rel::{ColumnId, Order, Over, Rel, Sessions};
use crate::planner::time::expr::scaled;
use crate::repr::time::{Scale, show_span};

impl Builder<'_> {
    pub(super) fn over(&mut self, rel: &Rel, over: &Over, wanted: &[ColumnId]) -> Result<Built> {
        let mut over = over.clone();
        let passed: Vec<ColumnId> =
            wanted.iter().copied().filter(|id| over.calls.iter().all(|(own, _)| own != id)).collect();
        over.calls.retain(|(id, _)| wanted.contains(id));
        if over.calls.is_empty() {
            return self.build_at_least(rel, wanted);
        }
        let keys = over.partition.iter().copied().chain(over.order.iter().map(|(id, _)| *id));
        let has = extended(&passed, keys.chain(over.calls.iter().flat_map(|(_, call)| call.columns())));
        let input = self.build(rel, &has)?;
        Ok(self.add_over((input, has), &over))
    }

    /// The window, among a partition's keys, that a mark closes.
    pub(super) fn closing_window(&mut self, input: NodeId, partition: &[ColumnId]) -> Option<(ColumnId, MarkId)> {
        let columns = self.columns;
        partition.iter().filter(|&&id| columns[id].is_window).find_map(|&id| Some((id, self.closing_mark(input, id)?)))
    }

    /// If rows only come at the end of an order, once a mark has passed its first key.
    pub(super) fn rising_order(&mut self, input: NodeId, order: &Order) -> Option<(ColumnId, MarkId)> {
        let &(time, options) = order.first()?;
        let is_possible = !options.descending && !self.nodes[input].retracts && !self.shaping.ranks_on_arrival;
        Some((time, self.closing_mark(input, time).filter(|_| is_possible)?))
    }

    pub(super) fn add_over(&mut self, (mut input, mut has): Built, over: &Over) -> Built {
        let calls: Vec<OverCall<usize>> =
            over.calls.iter().map(|(_, call)| call.map_columns(|id| position(&has, id))).collect();
        let closing = self.closing_window(input, &over.partition);
        let progress = self
            .rising_order(input, &over.order)
            .filter(|_| closing.is_none() && !calls.iter().any(OverCall::looks_to_end));
        if let Some((window, mark)) = closing {
            input = self.hold(&(input, has.clone()), window, mark, None, "until its window closes".into());
        }
        let is_final = closing.or(progress).is_some();
        let limit = over.limit.filter(|_| progress.is_none() && calls.iter().all(|call| call.function.is_rank()));
        let limit = limit.and_then(|(rank, last)| Some((over.calls.iter().position(|(id, _)| *id == rank)?, last)));
        let edges = || calls.iter().flat_map(|call| call.frame.edges());
        let time_ahead =
            edges().map(|edge| if let FrameEdge::Range { span, .. } = edge { span } else { 0 }).fold(0, i64::max);
        let waits_for_rows = calls.iter().any(|call| call.frame.rows_around()[1] > 0);
        let bound = match (closing, progress) {
            (Some(_), _) => Bound::by("one epoch's windows"),
            (_, Some(_)) if !calls.iter().any(OverCall::needs_all_earlier) => {
                Bound::by("for each key, the rows that a frame can still reach")
            }
            _ if limit.is_some() && over.partition.is_empty() && !self.nodes[input].retracts => Bound::by("its limit"),
            _ => self.bound_by_input(input, "no watermark ends its frames"),
        };
        let plan = OverPlan {
            partition: over.partition.iter().map(|&id| position(&has, id)).collect(),
            order: sort_keys(&over.order, &has),
            calls,
            emit: if is_final { Emit::OnClose } else { self.emit() },
            progress: progress.map(|(time, mark)| Threshold { column: position(&has, time), mark, clock_lag: None }),
            limit,
        };
        let mut detail = self.names(over.calls.iter().map(|(id, _)| *id));
        detail += &format!("{} {}", self.describe_partition(&over.partition), self.describe_order(&over.order));
        detail =
            detail.trim_end().to_owned() + &limit.map(|(_, last)| format!(", up to rank {last}")).unwrap_or_default();
        has.extend(over.calls.iter().map(|(id, _)| id));
        let node = self.add(Operation::Over(plan), vec![input], self.schema(&has), detail);
        self.nodes[node].bound = Some(bound);
        match (closing, progress) {
            (Some((window, mark)), _) => {
                self.close_by(node, &has.iter().map(|&id| (id, id)).collect::<Vec<_>>(), window, mark)
            }
            (_, Some((time, mark))) => {
                self.act_on(mark);
                let rising = Rising::finally(self.marks.behind(mark, time_ahead), None);
                self.clocks[node].columns.extend((!waits_for_rows).then_some((time, rising)));
            }
            _ => drop(self.revising(node)),
        }
        self.nodes[node].retracts &= !is_final;
        (node, has)
    }

    pub(super) fn sessions(&mut self, rel: &Rel, sessions: &Sessions, wanted: &[ColumnId]) -> Result<Built> {
        let &Sessions { ref keys, time, gap, start, end, .. } = sessions;
        let passed: Vec<ColumnId> = wanted.iter().copied().filter(|&id| id != start && id != end).collect();
        let mut has = extended(&passed, keys.iter().copied().chain([time]));
        let input = self.build(rel, &has)?;
        let at_end = (!self.continuous).then(|| self.marks.add(Mark::End(None)));
        let Some(mark) = self.closing_mark(input, time).or(at_end).filter(|_| !self.nodes[input].retracts) else {
            return self.revised_sessions((input, has), sessions);
        };
        self.act_on(mark);
        let plan = SessionsPlan {
            keys: keys.iter().map(|&id| position(&has, id)).collect(),
            time: Threshold { column: position(&has, time), mark, clock_lag: None },
            gap,
        };
        has.extend([start, end]);
        let detail =
            format!("of {}{}, split after {}", self.names([time]), self.describe_partition(keys), show_span(gap));
        let node = self.add(Operation::Sessions(plan), vec![input], self.schema(&has), detail);
        self.nodes[node].bound = Some(Bound::by("its open sessions"));
        self.clocks[node].columns.insert(end, Rising::finally(mark, None));
        self.clocks[node].ends_with.extend((Some(mark) == at_end).then_some(None));
        Ok((node, has))
    }

    /// A row with no neighbour within the gap sets an edge, and every row takes the nearest edge on either side.
    fn revised_sessions(&mut self, input: Built, sessions: &Sessions) -> Result<Built> {
        let &Sessions { ref keys, time, gap, start, end, neighbours: [before, after], edges: [opening, closing] } =
            sessions;
        let time_type = self.columns[time].data_type.clone();
        let call = |function, argument, frame| OverCall {
            function,
            argument: Some(argument),
            filter: None,
            frame,
            result_type: time_type.clone(),
        };
        let over = |calls: [_; 2]| Over {
            partition: keys.clone(),
            order: vec![(time, SortOptions::new(false, false))],
            calls: calls.into(),
            limit: None,
        };
        let neighbour = |id, offset| (id, call(OverFunction::LastValue, time, WindowFrame::one_row(offset)));
        let own = input.1.clone();
        let with_neighbours = self.add_over(input, &over([neighbour(before, -1), neighbour(after, 1)]));

        let later = |id: ColumnId| scaled(id.expr(), Scale::Shift(gap), &time_type);
        let unless_near = |first, second: ColumnId, edge| {
            Expr::case(vec![(second.expr().lt_eq(later(first)).is(Function::IsNotTrue), edge)], None)
        };
        let edges = [unless_near(before, time, time.expr()), unless_near(time, after, later(time))];
        let values: Vec<Expr> = own.iter().map(|id| id.expr()).chain(edges).collect();
        let has = [&own[..], &[opening, closing]].concat();
        let with_edges = self.compute(with_neighbours, &has, &values)?;

        let nearest = |function| OverFunction::Aggregate { function, is_distinct: false };
        let from_peers = WindowFrame { start: FrameEdge::Peers, end: FrameEdge::Unbounded };
        let calls = [
            (start, call(nearest(AggregateFunction::Max), opening, WindowFrame::UP_TO_PEERS)),
            (end, call(nearest(AggregateFunction::Min), closing, from_peers)),
        ];
        Ok(self.add_over((with_edges, has), &over(calls)))
    }
}
