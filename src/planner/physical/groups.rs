//! Builds the nodes that work on groups of rows. A group whose key time has passed is closed, and forgotten.

use arrow::datatypes::DataType;

use super::clocks::Rising;
use super::{Builder, Built, extended, position};
use crate::common::error::Result;
use crate::plan::*;
use crate::planner::expr::substitute;
use crate::planner::join::window_join::Unspread;
use crate::planner::rel::{Call, ColumnId, Order, Over, Rel, TopN};
use crate::repr::types::holds;

/// Each key is a new column, and the input's column that it comes from.
type Keys = [(ColumnId, ColumnId)];

fn arguments_of(calls: &[&Call]) -> Vec<ColumnId> {
    extended(&[], calls.iter().flat_map(|call| call.argument.into_iter().chain(call.filter)))
}

fn inputs_of(keys: &Keys) -> Vec<ColumnId> {
    keys.iter().map(|(_, key)| *key).collect()
}

impl Builder<'_> {
    pub(super) fn aggregate(&mut self, input: &Rel, keys: &Keys, calls: &[Call], wanted: &[ColumnId]) -> Result<Built> {
        let calls: Vec<&Call> = calls.iter().filter(|call| wanted.contains(&call.output)).collect();
        if let Some(parts) =
            Unspread::of(input, self.columns).filter(|parts| self.groups_whole_windows(parts, keys, &calls))
        {
            return self.window_aggregate(&parts, keys, &calls);
        }
        let read = [inputs_of(keys), arguments_of(&calls)].concat();
        let input = self.build(input, &read)?;
        Ok(self.add_aggregate((input, read), keys, &calls, None))
    }

    pub(super) fn find_float_keys(&mut self) {
        for at in 0..self.nodes.len() {
            let takes_retractions = self.nodes[at].inputs.iter().any(|&input| self.nodes[input].retracts);
            if let Node { operation: Operation::Aggregate(plan), schema, .. } = &mut self.nodes[at]
                && takes_retractions
                && !plan.has_panes
            {
                let has_floats = |&key: &usize| holds(schema.field(key).data_type(), &DataType::is_floating);
                plan.float_keys = (0..plan.keys).filter(has_floats).collect();
            }
        }
    }

    /// Whether the windows only say which groups a row is in.
    fn groups_whole_windows(&self, parts: &Unspread, keys: &Keys, calls: &[&Call]) -> bool {
        let windowed = parts.window_columns();
        let mut window_keys = inputs_of(keys).into_iter().filter(|key| windowed.contains(key)).peekable();
        window_keys.peek().is_some()
            && window_keys.all(|key| parts.as_line(&key.expr(), self.columns).is_some())
            && parts.filters.is_empty()
            && !arguments_of(calls).iter().any(|argument| windowed.contains(argument))
    }

    /// Groups by the window's id alone, and computes its other columns afterwards.
    fn window_aggregate(&mut self, parts: &Unspread, keys: &Keys, calls: &[&Call]) -> Result<Built> {
        let (spread, windowed, arguments) = (parts.spread, parts.window_columns(), arguments_of(calls));
        let (window_keys, mut plain): (Vec<_>, Vec<_>) = keys.iter().partition(|(_, key)| windowed.contains(key));
        let (own, range) = (inputs_of(&plain), [spread.first, spread.last]);
        let (node, has) = if spread.first == spread.last {
            plain.push((spread.id, spread.first));
            let read = [inputs_of(&plain), arguments].concat();
            let input = self.build(&parts.rel, &read)?;
            self.add_aggregate((input, read), &plain, calls, None)
        } else {
            plain.push((spread.id, spread.id));
            let passed = extended(&own, arguments.iter().copied());
            let has = [&passed[..], &range].concat();
            let input = self.build(&parts.rel, &has)?;
            let closes =
                self.final_mark(input, spread.first).or((!self.continuous).then(|| self.marks.add(Mark::End(None))));
            // A distinct value may be in several of a window's panes, so their counts cannot be added up.
            let (input, has, read) = match closes.filter(|_| !calls.iter().any(|call| call.distinct)) {
                Some(_) => (input, has, [&own[..], &range, &arguments].concat()),
                None => {
                    let (input, has) = self.add_spread((input, passed), spread);
                    (input, has, [inputs_of(&plain), arguments].concat())
                }
            };
            let panes = closes.filter(|_| !read.contains(&spread.id));
            let input = self.pick(input, &has, &read);
            self.add_aggregate((input, read), &plain, calls, panes)
        };

        let computed = window_keys.iter().map(|(id, key)| (*id, substitute(key.expr(), &parts.computed)));
        let passed = has.iter().filter(|&&id| id != spread.id).map(|&id| (id, id.expr()));
        let (ids, values): (Vec<ColumnId>, Vec<Expr>) = passed.chain(computed).unzip();
        Ok((self.compute((node, has), &ids, &values)?, ids))
    }

    /// With `panes`, the input has the range of a row's windows where the output has one id, and that mark closes them.
    fn add_aggregate(&mut self, (input, read): Built, keys: &Keys, calls: &[&Call], panes: Option<MarkId>) -> Built {
        let place = |id| read.iter().rposition(|&other| other == id).unwrap_or_default();
        let call = |call: &&Call| AggregateCall {
            function: call.function.clone(),
            argument: call.argument.map(place),
            filter: call.filter.map(place),
            distinct: call.distinct,
            result_type: self.columns[call.output].data_type.clone(),
        };
        let planned: Vec<AggregateCall> = calls.iter().map(call).collect();
        let mut by_window: Vec<usize> = (0..keys.len()).collect();
        by_window.sort_by_key(|&at| !self.columns[keys[at].0].is_window);
        let rising = |at: usize| Some((at, self.closing_mark(input, keys[at].1)?));
        let closing = panes.map(|mark| (keys.len() - 1, mark)).or_else(|| by_window.into_iter().find_map(rising));
        let is_window = closing.is_some_and(|(at, _)| self.columns[keys[at].0].is_window);
        let closing = closing.filter(|_| is_window || self.continuous);
        let forgetting = match closing {
            Some((_, mark)) if is_window => {
                self.act_on(mark);
                closing
            }
            _ => closing.filter(|&(at, mark)| self.forgets_groups(keys[at].0, mark)),
        };
        let plan = AggregatePlan {
            keys: keys.len(),
            calls: planned,
            emit: if is_window { Emit::OnClose } else { self.emit() },
            closing: forgetting.map(|(column, mark)| Threshold { column, mark, clock_lag: None }),
            has_panes: panes.is_some(),
            float_keys: Vec::new(),
        };
        let has: Vec<ColumnId> = keys.iter().map(|(id, _)| *id).chain(calls.iter().map(|call| call.output)).collect();
        let by = if keys.is_empty() {
            String::new()
        } else {
            format!(" by {}", self.names(has[..keys.len()].iter().copied()))
        };
        let what = if calls.is_empty() { "distinct".into() } else { self.names(has[keys.len()..].iter().copied()) };
        let detail = format!("{what}{by}{}", if panes.is_some() { ", from shared panes" } else { "" });
        let keeps_values = |call: &&Call| call.distinct || call.function.keeps_values(self.nodes[input].retracts);
        let bound = match forgetting {
            Some(_) => {
                Bound::by(if is_window { "its open windows" } else { "groups that the watermark has not passed" })
            }
            None if keys.is_empty() && !calls.iter().any(keeps_values) => Bound::by("one row"),
            None => self.bound_by_input(input, "no window closes its groups"),
        };
        let node = self.add(Operation::Aggregate(plan), vec![input], self.schema(&has), detail);
        (self.nodes[node].bound, self.nodes[node].grows) = (Some(bound), self.nodes[node].grows && !keys.is_empty());
        if let Some((closer, mark)) = closing {
            self.close_by(node, keys, keys[closer].1, mark);
        }
        if !self.continuous || !calls.is_empty() {
            self.revising(node);
        }
        self.nodes[node].retracts &= !is_window;
        (node, has)
    }

    /// Gives marks to the keys that rise with the one that closes a node's groups.
    pub(super) fn close_by(&mut self, node: NodeId, keys: &Keys, closer: ColumnId, mark: MarkId) {
        for &(id, key) in keys {
            if let Some((_, scales)) = self.columns.floors(key).into_iter().find(|(other, _)| *other == closer) {
                let mark = self.marks.scaled(mark, &scales);
                self.clocks[node].columns.insert(id, Rising::finally(mark, None));
            }
        }
    }

    pub(super) fn top_n(&mut self, input: &Rel, top: &TopN, wanted: &[ColumnId]) -> Result<Built> {
        let top = TopN { number: top.number.filter(|number| wanted.contains(number)), ..top.clone() };
        let passed: Vec<ColumnId> = wanted.iter().copied().filter(|&id| Some(id) != top.number).collect();
        let has = extended(&passed, top.partition.iter().copied().chain(top.order.iter().map(|(id, _)| *id)));
        let input = self.build(input, &has)?;
        let Some(number) =
            top.number.filter(|_| top.fetch.is_none() && top.skip == 0 && !self.shaping.ranks_on_arrival)
        else {
            return Ok(self.add_top_n(input, &top, has));
        };
        let call = OverCall {
            function: OverFunction::RowNumber,
            argument: None,
            filter: None,
            frame: WindowFrame::UP_TO_ROW,
            result_type: DataType::Int64,
        };
        Ok(self.add_over(
            (input, has),
            &Over { partition: top.partition, order: top.order, calls: vec![(number, call)], limit: None },
        ))
    }

    pub(super) fn add_top_n(&mut self, mut input: NodeId, top: &TopN, mut has: Vec<ColumnId>) -> Built {
        let closing = self.closing_window(input, &top.partition);
        // Rows that come in order displace none, so the first of each key are final.
        let in_order = self
            .rising_order(input, &top.order)
            .filter(|_| closing.is_none() && self.continuous && !top.partition.is_empty());
        if let Some((column, mark)) = closing.or(in_order) {
            let until = if closing.is_some() { "until its window closes" } else { "until the watermark" };
            input = self.hold(&(input, has.clone()), column, mark, None, until.into());
        }
        let plan = TopNPlan {
            partition: top.partition.iter().map(|&id| position(&has, id)).collect(),
            order: sort_keys(&top.order, &has),
            skip: top.skip,
            fetch: top.fetch,
            numbered: top.number.is_some(),
            emit: if closing.is_some() { Emit::OnClose } else { self.emit() },
        };
        has.extend(top.number);
        let per = self.describe_partition(&top.partition);
        let detail = format!("{}{per} {}", describe_range(top.skip, top.fetch), self.describe_order(&top.order));
        let node = self.add(Operation::TopN(plan), vec![input], self.schema(&has), detail.trim_end().to_owned());
        let is_capped = top.partition.is_empty() && top.fetch.is_some();
        self.nodes[node].grows &= !is_capped;
        self.nodes[node].bound = Some(match closing {
            Some(_) => Bound::by("one epoch's windows"),
            None if in_order.is_some() && top.fetch.is_some() => Bound::by("its limit for each key"),
            None if is_capped && !self.nodes[input].retracts => Bound::by("its limit"),
            None => self.bound_by_input(input, "no window closes its groups"),
        });
        match closing {
            Some((window, mark)) => {
                self.close_by(node, &has.iter().map(|&id| (id, id)).collect::<Vec<_>>(), window, mark);
                self.nodes[node].retracts = false;
            }
            None if let Some((time, mark)) = in_order => {
                self.clocks[node].columns.insert(time, Rising::finally(mark, None));
            }
            None => drop(self.revising(node)),
        }
        (node, has)
    }

    pub(super) fn describe_partition(&self, keys: &[ColumnId]) -> String {
        if keys.is_empty() { String::new() } else { format!(" per {}", self.names(keys.iter().copied())) }
    }

    pub(super) fn describe_order(&self, order: &Order) -> String {
        let key = |(id, options): &(ColumnId, arrow::compute::SortOptions)| {
            format!("{}{}", self.columns[*id].name, if options.descending { " DESC" } else { "" })
        };
        if order.is_empty() {
            String::new()
        } else {
            format!("by {}", order.iter().map(key).collect::<Vec<_>>().join(", "))
        }
    }
}

pub(super) fn sort_keys(order: &Order, has: &[ColumnId]) -> Vec<SortKey> {
    order.iter().map(|&(id, options)| SortKey { column: position(has, id), options }).collect()
}

pub(super) fn describe_range(skip: u64, fetch: Option<u64>) -> String {
    let count = fetch.map_or("all".into(), |fetch| fetch.to_string());
    if skip == 0 { count } else { format!("{count} after {skip}") }
}
