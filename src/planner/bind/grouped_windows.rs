//! Flink's grouped windows: `GROUP BY TUMBLE(ts, size)`, with `tumble_start(ts, size)` and the like.

use sqlparser::ast::{self, Spanned};

use super::Binder;
use super::expr::ExprContext;
use super::groups::Keys;
use super::windows::check_time;
use crate::common::error::{Error, Result, refuse};
use crate::common::sqlstate::SqlState;
use crate::planner::rel::{ColumnId, Rel};
use crate::planner::time::expr::scaled;
use crate::planner::typing::Typed;
use crate::repr::time::Scale;
use crate::sql::{function_name, plain_arguments};

const WINDOWS: [&str; 3] = ["tumble", "hop", "session"];
/// A window's row time is its last millisecond.
const ROW_TIME: i64 = -1000;

#[derive(Clone, Copy)]
pub(super) enum Edge {
    Start,
    End,
    RowTime,
}

pub(super) fn as_group_window(key: &ast::Expr) -> Option<&ast::Function> {
    let ast::Expr::Function(call) = key else { return None };
    WINDOWS.contains(&function_name(call).as_str()).then_some(call)
}

/// What a function of this name gives of its group's window.
pub(super) fn window_edge(function: &str) -> Option<Edge> {
    match function.split_once('_').filter(|(window, _)| WINDOWS.contains(window))?.1 {
        "start" => Some(Edge::Start),
        "end" => Some(Edge::End),
        "rowtime" | "proctime" => Some(Edge::RowTime),
        _ => None,
    }
}

impl Binder<'_> {
    /// Adds the start and the end of the window among a GROUP BY's keys, if there is one. A session goes by the others.
    pub(super) fn group_window<'q>(
        &mut self,
        windows: &[&'q ast::Function],
        keys: &mut Keys<'q>,
        place: ExprContext,
        rel: &mut Rel,
    ) -> Result<()> {
        let Some(&window) = windows.first() else { return Ok(()) };
        let name = function_name(window).to_uppercase();
        let is_in_every_set = windows.len() == keys.sets.len() && windows.iter().all(|other| *other == window);
        refuse(&[
            (!is_in_every_set, "a GROUP BY with several windows, or with one inside ROLLUP or CUBE"),
            (name == "SESSION" && keys.sets.len() > 1, "SESSION with grouping sets"),
        ])?;
        let (form, counts) = match name.as_str() {
            "TUMBLE" => ("time, size [, offset]", 2..=3),
            "HOP" => ("time, slide, size [, offset]", 3..=4),
            _ => ("time, gap", 2..=2),
        };
        let arguments = plain_arguments(window).filter(|all| counts.contains(&all.len())).ok_or_else(|| {
            Error::new(format!("{name} takes other arguments"))
                .help(format!("write GROUP BY {name}({form})"))
                .at(window.name.span())
        })?;
        let time = self.scalar(arguments[0], place, rel)?;
        check_time(&time, arguments[0], &name)?;
        let edges;
        (*rel, edges) = match name.as_str() {
            "SESSION" => self.sessions(rel.take(), time, arguments[1], keys.values().cloned().collect())?,
            _ => self.windows_of_time(&name, rel.take(), time, &arguments[1..])?,
        };
        keys.window = Some((window, [edges[0], edges[1]].map(|id| keys.add_to_all_sets(self.typed(id)))));
        Ok(())
    }

    /// `window` is that of the GROUP BY, with the groups' columns of its start and its end.
    pub(super) fn edge_of_group(
        &self,
        call: &ast::Function,
        edge: Edge,
        window: Option<(&ast::Function, [ColumnId; 2])>,
    ) -> Result<Typed> {
        let name = function_name(call);
        let lower = |call: &ast::Function| call.args.to_string().to_lowercase();
        let is_its = |(window, _): &(&ast::Function, _)| {
            name.starts_with(&function_name(window)) && lower(window) == lower(call)
        };
        let (_, [start, end]) = window.filter(is_its).ok_or_else(|| {
            let wanted = name.split('_').next().unwrap_or_default().to_uppercase();
            Error::new(format!("{name} needs a GROUP BY {wanted} with the same arguments")).of(SqlState::NotGrouped)
        })?;
        Ok(match edge {
            Edge::Start => self.typed(start),
            Edge::End => self.typed(end),
            Edge::RowTime => Typed {
                expr: scaled(end.expr(), Scale::Shift(ROW_TIME), &self.columns[end].data_type),
                ..self.typed(end)
            },
        })
    }
}
