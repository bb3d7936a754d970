//! Builds the nodes that number, stamp, hold, age and spread rows.

use super::clocks::Rising;
use super::{Builder, Built, extended, position};
use crate::common::error::{Error, Result};
use crate::plan::{Bound, Expr, Mark, MarkId, NodeId, Numbering, Operation, Threshold, TimeFunction, Track};
use crate::planner::expr::describe;
use crate::planner::rel::{ColumnId, Numbered, Op, Rel, Spread};
use crate::repr::time::{is_timestamp, show_span};

pub(super) fn without(all: &[ColumnId], own: ColumnId) -> Vec<ColumnId> {
    all.iter().copied().filter(|&id| id != own).collect()
}

fn needs_insertions(what: &str) -> Error {
    Error::unsupported(format!("{what} over rows that can change"))
}

impl Builder<'_> {
    /// Adds a node that gives its input's columns and then `id`.
    fn add_column(&mut self, (input, mut has): Built, id: ColumnId, operation: Operation, detail: String) -> Built {
        has.push(id);
        let node = self.add(operation, vec![input], self.schema(&has), detail);
        self.clocks[node].columns = self.clocks[input].columns.clone();
        (node, has)
    }

    pub(super) fn number(&mut self, rel: &Rel, id: ColumnId, order: Numbered, wanted: &[ColumnId]) -> Result<Built> {
        let time = if let Numbered::ByTime(time) = order { Some(time) } else { None };
        let has = extended(&without(wanted, id), time);
        let input = self.build(rel, &has)?;
        if self.nodes[input].retracts {
            return Err(
                needs_insertions("a count of rows").help("use a window of time, or a stream without a PRIMARY KEY")
            );
        }
        let never = (!self.continuous).then(|| self.marks.add(Mark::End(None)));
        let mark = time.and_then(|time| self.final_mark(input, time).or(never));
        let time = time.filter(|_| mark.is_some());
        let threshold =
            time.zip(mark).map(|(time, mark)| Threshold { column: position(&has, time), mark, clock_lag: None });
        if let Some(mark) = mark {
            self.act_on(mark);
        }
        let (numbering, detail) = match (threshold, order) {
            (Some(threshold), _) => (Numbering::ByTime(threshold), format!("by {}", self.names(time))),
            (_, Numbered::InPartition) => (Numbering::InPartition, "in each partition".into()),
            _ => (Numbering::Arrival, "by arrival".into()),
        };
        let (node, has) = self.add_column((input, has), id, Operation::Number(numbering), detail);
        if let Some(time) = time {
            self.clocks[node].columns.retain(|&other, _| other == time);
            self.clocks[node].ends_with.extend((mark == never).then_some(None));
            self.nodes[node].bound = Some(Bound::by("until the watermark"));
        }
        let (count, end) = (self.marks.add(Mark::Watermark(Track::Rows(node))), self.end_mark(node));
        let mark = self.marks.add(Mark::Greatest(vec![count, end]));
        let latest = Some(self.marks.add(Mark::Latest(Track::Rows(node))));
        self.clocks[node].columns.insert(id, Rising::finally(mark, latest));
        Ok((node, has))
    }

    pub(super) fn stamp(&mut self, input: Built, id: ColumnId, track: Track, renews: bool) -> Built {
        let clock = self.marks.add(Mark::Watermark(track));
        let (node, has) = self.add_column(
            input,
            id,
            Operation::Stamp { clock, renews, ticks: false },
            "with the time of arrival".into(),
        );
        self.clocks[node]
            .columns
            .insert(id, Rising { is_final: !self.nodes[node].retracts, ..Rising::finally(clock, Some(clock)) });
        (node, has)
    }

    pub(super) fn arrival(
        &mut self,
        rel: &Rel,
        time: ColumnId,
        number: ColumnId,
        wanted: &[ColumnId],
    ) -> Result<Built> {
        let passed = without(wanted, time);
        let input = match wanted.contains(&number) {
            true => self.number(rel, number, Numbered::OnArrival, &passed)?,
            false => self.build_at_least(rel, &passed)?,
        };
        if !wanted.contains(&time) {
            return Ok(input);
        }
        if self.nodes[input.0].retracts {
            return Err(needs_insertions("proctime()").help("a retraction would get another time than its row had"));
        }
        let (node, has) = self.stamp(input, time, Track::Clock, false);
        // Its windows close when the input ends, as any others do.
        let (clock, end) = (self.marks.clock(), self.end_mark(node));
        let mark = self.marks.add(Mark::Greatest(vec![clock, end]));
        self.clocks[node].columns.insert(time, Rising::finally(mark, Some(clock)));
        self.reliance.processing_times.push((node, mark));
        Ok((node, has))
    }

    /// Keeps the rows whose `time` is at most `kept` below the latest.
    pub(super) fn recent(&mut self, rel: &Rel, time: ColumnId, kept: i64, wanted: &[ColumnId]) -> Result<Built> {
        let is_stamp = matches!(rel.op, Op::Stamp(_));
        if is_stamp && !self.continuous {
            return self.build_at_least(&rel.inputs[0], wanted);
        }
        let has = extended(wanted, [time]);
        let input = self.build(rel, &has)?;
        if is_stamp && self.nodes[input].retracts {
            return Err(
                needs_insertions("RECENT by arrival").help("declare a WATERMARK, so that it goes by event time")
            );
        }
        let latest = self.rising(input, time).and_then(|rising| rising.latest);
        let mark = self.marks.behind(latest.ok_or_else(|| Error::unsupported("RECENT over this subquery"))?, kept);
        let extent =
            if is_timestamp(&self.columns[time].data_type) { show_span(kept + 1) } else { format!("{kept} rows") };
        let threshold = Threshold { column: position(&has, time), mark, clock_lag: is_stamp.then_some(kept) };
        let node = self.age(input, threshold, format!("the last {extent} by {}", self.names([time])));
        Ok((node, has))
    }

    fn age(&mut self, input: NodeId, threshold: Threshold, detail: String) -> NodeId {
        let node = self.add_like(input, Operation::Age(threshold, self.emit()), detail);
        self.inherit_for_insertions(node);
        self.clocks[node].ends_with.extend(threshold.clock_lag.map(|_| None));
        (self.nodes[node].grows, self.nodes[node].bound) = (false, Some(Bound::by("rows age out")));
        self.revising(node)
    }

    /// Gives each row once its `time` is below `mark`.
    pub(super) fn hold(
        &mut self,
        (input, has): &Built,
        time: ColumnId,
        mark: MarkId,
        clock_lag: Option<i64>,
        detail: String,
    ) -> NodeId {
        let threshold = Threshold { column: position(has, time), mark, clock_lag };
        self.act_on(mark);
        let node = self.add_like(*input, Operation::Hold(threshold), detail);
        if let Some(own) = self.rising(*input, time) {
            let mark = self.marks.add(Mark::Least(vec![own.mark, mark]));
            self.clocks[node].columns.insert(time, Rising { mark, ..own });
        }
        self.clocks[node].ends_with.extend(clock_lag.map(|_| None));
        self.nodes[node].bound = Some(Bound::by("rows wait for their time"));
        node
    }

    /// Has a node go on for as long as another, by whose watermark it goes.
    pub(super) fn keep_running(&mut self, node: NodeId, other: NodeId) {
        let ends = self.clocks[other].ends_with.clone();
        self.clocks[node].ends_with.extend(ends);
        self.nodes[node].endless |= self.nodes[other].endless;
        self.nodes[node].inputs.push(other);
    }

    /// Applies a condition that compares a column with the clock.
    pub(super) fn clock_filter(&mut self, input: &Built, test: &Expr) -> Result<NodeId> {
        let misplaced = || Error::unsupported("now() compared with a time that is computed after a join");
        let Some((function @ (TimeFunction::IsFresh(lag) | TimeFunction::IsDue(lag)), [time])) = TimeFunction::of(test)
        else {
            return Err(misplaced());
        };
        let (time, clock) = (ColumnId::of(time).ok_or_else(misplaced)?, self.marks.clock());
        let (mark, detail) = (self.marks.behind(clock, *lag), describe(test, self.columns, false));
        Ok(match function {
            TimeFunction::IsDue(_) => self.hold(input, time, mark, Some(*lag), format!("until {detail}")),
            _ => {
                let threshold = Threshold { column: position(&input.1, time), mark, clock_lag: Some(*lag) };
                self.age(input.0, threshold, format!("while {detail}"))
            }
        })
    }

    pub(super) fn spread(&mut self, rel: &Rel, spread: Spread, wanted: &[ColumnId]) -> Result<Built> {
        let Spread { first, last, id, .. } = spread;
        let passed = without(wanted, id);
        if first != last {
            let input = self.build(rel, &[&passed[..], &[first, last]].concat())?;
            return Ok(self.add_spread((input, passed), spread));
        }
        self.build_at_least(&rel.clone().map(vec![(id, first.expr())]), wanted)
    }

    /// `passed` are the input's columns before the two that give a row's range of windows.
    pub(super) fn add_spread(&mut self, (input, passed): Built, spread: Spread) -> Built {
        let detail = format!("over up to {} windows", spread.widest + 1);
        let (node, has) = self.add_column((input, passed), spread.id, Operation::Spread, detail);
        let rising = self.rising(input, spread.first).map(|rising| (spread.id, Rising { latest: None, ..rising }));
        self.clocks[node].columns.extend(rising);
        (node, has)
    }
}
