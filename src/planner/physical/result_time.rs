//! Finds the event time of a materialized view's result, for the queries that will read it.

use super::Builder;
use crate::plan::{Expr, NodeId, Operation, ResultTime, Threshold, TimeFunction};
use crate::planner::rel::ColumnId;
use crate::repr::time::{Scale, is_timestamp};

/// A column that is `origin + slide * id`, where that id is a column of an earlier node.
#[derive(Clone, Copy)]
struct WindowEdge {
    id: (NodeId, usize),
    origin: i64,
    slide: i64,
}

impl Builder<'_> {
    /// It is the first timestamp that rises, in a result that only inserts. `node` gives the columns `ids`.
    pub(super) fn result_time(&mut self, node: NodeId, ids: &[ColumnId]) -> Option<ResultTime> {
        if self.kept_result.is_none() || self.shaping.ranks_on_arrival || self.nodes[node].retracts {
            return None;
        }
        let columns = self.columns;
        let times = (0..ids.len()).filter(|&at| is_timestamp(&columns[ids[at]].data_type));
        let (column, mark) = times.clone().find_map(|at| Some((at, self.closing_mark(node, ids[at])?)))?;
        let shift = |at: usize| {
            let (own, other) = (self.window_edge(node, column)?, self.window_edge(node, at)?);
            (at != column && (own.id, own.slide) == (other.id, other.slide)).then_some((at, other.origin - own.origin))
        };
        let shifted = times.filter_map(shift).collect();
        Some(ResultTime { time: Threshold { column, mark, clock_lag: None }, shifted })
    }

    fn window_edge(&self, node: NodeId, column: usize) -> Option<WindowEdge> {
        let input = *self.nodes[node].inputs.first()?;
        match &self.nodes[node].operation {
            Operation::Project(values) => {
                let read = values[column].columns().next()?.0;
                match (values[column].expr(), TimeFunction::of(values[column].expr())) {
                    (Expr::Column(_), _) => self.window_edge(input, read),
                    (_, Some((&TimeFunction::Scaled(Scale::FromWindow { origin, slide }, _), [Expr::Column(_)]))) => {
                        Some(WindowEdge { id: (input, read), origin, slide })
                    }
                    _ => None,
                }
            }
            Operation::Filter(_) | Operation::Hold(_) | Operation::TopN(_) | Operation::Over(_)
                if column < self.nodes[input].schema.fields().len() =>
            {
                self.window_edge(input, column)
            }
            _ => None,
        }
    }
}
