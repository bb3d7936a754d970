//! A [`Rel`] to a [`Plan`]. Each node gives exactly the columns that are asked of it, in that order.

mod join;
mod scan;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion_expr::{Expr, cast};
use datafusion_physical_expr::expressions::Column;

use super::Audience;
use super::compile;
use super::expr::{columns_in, describe, describe_all, is_volatile, schema_for};
use super::plan::*;
use super::rel::{Call, ColumnId, Columns, Op, Order, Rel, TopN};
use crate::catalog::Relation;
use crate::change::ChangeBatch;
use crate::error::{Error, Explained, Result};
use crate::types::{canonical, schema_of};

pub(super) fn build(
    mut rel: Rel,
    output: &[(String, ColumnId)],
    columns: &Columns,
    audience: Audience,
    continuous: bool,
) -> Result<Plan> {
    let mut row_limit = None;
    if let Op::Limit { skip, fetch } = rel.op
        && audience != Audience::Background
    {
        row_limit = fetch;
        // A reader of changes asks for so many of them, not for so many rows of the result.
        if continuous && skip == 0 {
            rel = rel.inputs.remove(0);
        }
    }
    settle_order(&mut rel, continuous)?;
    let mut scanned = Vec::new();
    list_scans(&rel, &mut scanned);
    let mut builder =
        Builder { columns, continuous, scanned, nodes: Vec::new(), sources: Vec::new(), shared: Vec::new() };

    let ids: Vec<ColumnId> = output.iter().map(|(_, id)| *id).collect();
    let mut node = builder.build(&rel, &ids)?;
    let schema = schema_of(output.iter().map(|(name, id)| (name, canonical(&columns[*id].data_type))));
    if ids.iter().zip(schema.fields()).any(|(&id, field)| columns[id].data_type != *field.data_type()) {
        let values: Vec<Expr> =
            (0..ids.len()).map(|at| cast(ids[at].expr(), schema.field(at).data_type().clone())).collect();
        let distinct = extended(&[], ids.iter().copied());
        node = builder.pick(node, &ids, &distinct);
        node = builder.project(node, &distinct, &values, schema.clone(), String::new())?;
    }
    if builder.nodes[node].retracts {
        let net = Operation::Net { retractions_first: audience != Audience::Background };
        builder.add_like(node, net, String::new());
    } else if audience != Audience::Background {
        builder.in_order(node);
    }
    Ok(Plan { nodes: builder.nodes, sources: builder.sources, schema, row_limit, continuous, depends_on: Vec::new() })
}

/// Keeps only the ORDER BY that a reader can see: the outermost, in a query that ends.
fn settle_order(root: &mut Rel, continuous: bool) -> Result<()> {
    fn drop_sorts(rel: &mut Rel) {
        while matches!(rel.op, Op::Sort(_)) {
            *rel = Rel { name: rel.name.take(), ..rel.inputs.remove(0) };
        }
        rel.inputs.iter_mut().for_each(drop_sorts);
    }
    let top = root.core_mut();
    match top.op {
        Op::Limit { .. } if !continuous => settle_order(&mut top.inputs[0], continuous)?,
        Op::Sort(_) if !continuous => drop_sorts(&mut top.inputs[0]),
        Op::Sort(_) if !matches!(top.inputs[0].core().op, Op::TopN(TopN { number: None, .. })) => {
            return Err(Error::new("a result that keeps changing has no final order")
                .help("add LIMIT to keep the first rows, or use ORDER BY when you read the view"));
        }
        _ => drop_sorts(top),
    }
    Ok(())
}

fn list_scans(rel: &Rel, scanned: &mut Vec<Arc<Relation>>) {
    if let Op::Scan(relation, _) = &rel.op {
        scanned.push(relation.clone());
    }
    rel.inputs.iter().for_each(|input| list_scans(input, scanned));
}

/// `first`, and then those of `more` that it lacks.
fn extended<T: Copy + PartialEq>(first: &[T], more: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut all = Vec::new();
    for item in first.iter().copied().chain(more) {
        if !all.contains(&item) {
            all.push(item);
        }
    }
    all
}

fn position<T: PartialEq>(all: &[T], wanted: T) -> usize {
    all.iter().position(|item| *item == wanted).unwrap_or(all.len())
}

struct Builder<'a> {
    columns: &'a Columns,
    continuous: bool,
    scanned: Vec<Arc<Relation>>,
    nodes: Vec<Node>,
    sources: Vec<Source>,
    /// For each relation that has been read: its source, and the nodes that give that source's columns.
    shared: Vec<(Arc<Relation>, usize, Vec<NodeId>)>,
}

impl Builder<'_> {
    fn emit(&self) -> Emit {
        if self.continuous { Emit::EachEpoch } else { Emit::AtEnd }
    }

    fn schema(&self, ids: &[ColumnId]) -> SchemaRef {
        schema_of(ids.iter().map(|&id| (&self.columns[id].name, self.columns[id].data_type.clone())))
    }

    fn names(&self, ids: impl IntoIterator<Item = ColumnId>) -> String {
        ids.into_iter().map(|id| self.columns[id].name.as_str()).collect::<Vec<_>>().join(", ")
    }

    fn add(&mut self, operation: Operation, inputs: Vec<NodeId>, schema: SchemaRef, detail: String) -> NodeId {
        let retracts = inputs.iter().any(|&input| self.nodes[input].retracts);
        let endless = inputs.iter().any(|&input| self.nodes[input].endless);
        self.nodes.push(Node { operation, inputs, schema, retracts, endless, detail });
        self.nodes.len() - 1
    }

    /// Adds a node with the columns of its one input.
    fn add_like(&mut self, input: NodeId, operation: Operation, detail: String) -> NodeId {
        self.add(operation, vec![input], self.nodes[input].schema.clone(), detail)
    }

    /// Marks a node whose earlier output is taken back as its input goes on.
    fn revising(&mut self, node: NodeId) -> NodeId {
        self.nodes[node].retracts = self.continuous;
        node
    }

    fn pick(&mut self, node: NodeId, has: &[ColumnId], wanted: &[ColumnId]) -> NodeId {
        if has == wanted {
            return node;
        }
        let positions: Vec<usize> = wanted.iter().map(|&id| position(has, id)).collect();
        self.pick_positions(node, &positions, wanted)
    }

    fn pick_positions(&mut self, node: NodeId, positions: &[usize], wanted: &[ColumnId]) -> NodeId {
        let picked = positions.iter().map(|&at| Arc::new(Column::new("", at)) as Expression).collect();
        self.add(Operation::Project(picked), vec![node], self.schema(wanted), self.names(wanted.iter().copied()))
    }

    fn project(
        &mut self,
        node: NodeId,
        has: &[ColumnId],
        values: &[Expr],
        schema: SchemaRef,
        detail: String,
    ) -> Result<NodeId> {
        self.check_repeatable(node, values)?;
        let input = schema_for(has.iter().copied(), self.columns)?;
        let compiled = values.iter().map(|value| compile::expression(value, &input, self.columns));
        Ok(self.add(Operation::Project(compiled.collect::<Result<_>>()?), vec![node], schema, detail))
    }

    /// A retraction must come out as its insertion did.
    fn check_repeatable(&self, input: NodeId, exprs: &[Expr]) -> Result<()> {
        match exprs.iter().find(|expr| self.nodes[input].retracts && is_volatile(expr)) {
            Some(expr) => {
                Err(Error::unsupported(format!("{} over rows that can change", describe(expr, self.columns, false)))
                    .help("it would give another value when a row is retracted"))
            }
            None => Ok(()),
        }
    }

    /// Restores a file's order, if nothing since has mixed its rows.
    fn in_order(&mut self, node: NodeId) -> NodeId {
        let mut below = &self.nodes[node];
        while let Operation::Filter(_) | Operation::Project(_) = below.operation {
            below = &self.nodes[below.inputs[0]];
        }
        match below.operation {
            Operation::Scan(source) if matches!(&self.sources[source], Source::Relation { relation, .. } if relation.source().is_some()) => {
                self.add_like(node, Operation::InOrder, String::new())
            }
            _ => node,
        }
    }

    fn build(&mut self, rel: &Rel, wanted: &[ColumnId]) -> Result<NodeId> {
        let (node, has) = self.build_at_least(rel, &extended(wanted, []))?;
        Ok(self.pick(node, &has, wanted))
    }

    /// A node with the `wanted` columns and perhaps others, and the columns that it has.
    fn build_at_least(&mut self, rel: &Rel, wanted: &[ColumnId]) -> Result<(NodeId, Vec<ColumnId>)> {
        let exactly = |node: NodeId| (node, wanted.to_vec());
        match &rel.op {
            Op::Scan(relation, ids) => Ok(self.scan(relation, ids, wanted)),
            Op::Values(rows, ids) => {
                let rows = rows.project(&wanted.iter().map(|&id| position(ids, id)).collect::<Vec<_>>()).explained()?;
                let detail = format!("VALUES, {}", crate::text::plural(rows.num_rows() as u64, "row"));
                self.sources.push(Source::Values(ChangeBatch::inserts(rows)));
                Ok(exactly(self.add(Operation::Scan(self.sources.len() - 1), Vec::new(), self.schema(wanted), detail)))
            }
            Op::Filter(conjuncts, _) if conjuncts.is_empty() => self.build_at_least(&rel.inputs[0], wanted),
            Op::Filter(conjuncts, on_error) => {
                let (input, has) = self.build_at_least(&rel.inputs[0], &extended(wanted, columns_in(conjuncts)))?;
                self.check_repeatable(input, conjuncts)?;
                self.narrow_to_key(&rel.inputs[0], input, conjuncts);
                let predicate = compile::predicate(
                    conjuncts,
                    *on_error,
                    &schema_for(has.iter().copied(), self.columns)?,
                    self.columns,
                )?;
                Ok((
                    self.add_like(input, Operation::Filter(predicate), describe_all(conjuncts, self.columns, false)),
                    has,
                ))
            }
            Op::Map(computed) if !computed.iter().any(|(id, _)| wanted.contains(id)) => {
                self.build_at_least(&rel.inputs[0], wanted)
            }
            Op::Map(computed) => {
                let value = |id: &ColumnId| {
                    computed.iter().find(|(other, _)| other == id).map_or(id.expr(), |(_, value)| value.clone())
                };
                let values: Vec<Expr> = wanted.iter().map(value).collect();
                let (input, has) = self.build_at_least(&rel.inputs[0], &extended(&[], columns_in(&values)))?;
                self.project(input, &has, &values, self.schema(wanted), self.names(wanted.iter().copied())).map(exactly)
            }
            Op::Union(own, sources) => {
                let input = |(input, source): (&Rel, &Vec<ColumnId>)| {
                    self.build(input, &wanted.iter().map(|&id| source[position(own, id)]).collect::<Vec<_>>())
                };
                let inputs: Vec<NodeId> = rel.inputs.iter().zip(sources).map(input).collect::<Result<_>>()?;
                Ok(exactly(if let [only] = inputs[..] {
                    only
                } else {
                    self.add(Operation::Union, inputs, self.schema(wanted), String::new())
                }))
            }
            Op::MultiJoin(graph) => self.multi_join(graph, &rel.inputs, wanted).map(exactly),
            Op::Aggregate { keys, calls } => self.aggregate(&rel.inputs[0], keys, calls, wanted),
            Op::TopN(top) => self.top_n(&rel.inputs[0], top, wanted),
            Op::Sort(order) => {
                let has = extended(wanted, order.iter().map(|(id, _)| *id));
                let input = self.build(&rel.inputs[0], &has)?;
                Ok((self.add_like(input, Operation::Sort(sort_keys(order, &has)), self.describe_order(order)), has))
            }
            &Op::Limit { skip, fetch } => {
                let input = self.build(&rel.inputs[0], wanted)?;
                if self.nodes[input].retracts {
                    return Ok(self.add_top_n(input, &TopN { skip, fetch, ..TopN::default() }, wanted.to_vec()));
                }
                let input = self.in_order(input);
                Ok(exactly(self.add_like(input, Operation::Limit { skip, fetch }, describe_range(skip, fetch))))
            }
            Op::Repeat(times) => {
                let input = self.build(&rel.inputs[0], &[wanted, &[*times]].concat())?;
                Ok(exactly(self.add(Operation::Repeat, vec![input], self.schema(wanted), String::new())))
            }
            Op::Join(..) => Err(Error::internal("a join was not fused")),
        }
    }

    fn aggregate(
        &mut self,
        input: &Rel,
        keys: &[(ColumnId, ColumnId)],
        calls: &[Call],
        wanted: &[ColumnId],
    ) -> Result<(NodeId, Vec<ColumnId>)> {
        let calls: Vec<&Call> = calls.iter().filter(|call| wanted.contains(&call.output)).collect();
        let arguments = extended(&[], calls.iter().flat_map(|call| call.argument.into_iter().chain(call.filter)));
        let read: Vec<ColumnId> = keys.iter().map(|(_, key)| *key).chain(arguments).collect();
        let input = self.build(input, &read)?;
        let call = |call: &&Call| AggregateCall {
            function: call.function,
            argument: call.argument.map(|id| position(&read, id)),
            filter: call.filter.map(|id| position(&read, id)),
            distinct: call.distinct,
            result_type: self.columns[call.output].data_type.clone(),
        };
        let plan = AggregatePlan { keys: keys.len(), calls: calls.iter().map(call).collect(), emit: self.emit() };
        let has: Vec<ColumnId> = keys.iter().map(|(id, _)| *id).chain(calls.iter().map(|call| call.output)).collect();
        let by = if keys.is_empty() {
            String::new()
        } else {
            format!(" by {}", self.names(has[..keys.len()].iter().copied()))
        };
        let detail = format!(
            "{}{by}",
            if calls.is_empty() { "distinct".into() } else { self.names(has[keys.len()..].iter().copied()) }
        );
        let node = self.add(Operation::Aggregate(plan), vec![input], self.schema(&has), detail);
        Ok((if calls.is_empty() { node } else { self.revising(node) }, has))
    }

    fn top_n(&mut self, input: &Rel, top: &TopN, wanted: &[ColumnId]) -> Result<(NodeId, Vec<ColumnId>)> {
        let top = TopN { number: top.number.filter(|number| wanted.contains(number)), ..top.clone() };
        let passed: Vec<ColumnId> = wanted.iter().copied().filter(|&id| Some(id) != top.number).collect();
        let has = extended(&passed, top.partition.iter().copied().chain(top.order.iter().map(|(id, _)| *id)));
        let input = self.build(input, &has)?;
        Ok(self.add_top_n(input, &top, has))
    }

    fn add_top_n(&mut self, input: NodeId, top: &TopN, mut has: Vec<ColumnId>) -> (NodeId, Vec<ColumnId>) {
        let plan = TopNPlan {
            partition: top.partition.iter().map(|&id| position(&has, id)).collect(),
            order: sort_keys(&top.order, &has),
            skip: top.skip,
            fetch: top.fetch,
            numbered: top.number.is_some(),
            emit: self.emit(),
        };
        has.extend(top.number);
        let per = if top.partition.is_empty() {
            String::new()
        } else {
            format!(" per {}", self.names(top.partition.iter().copied()))
        };
        let detail = format!("{}{per} {}", describe_range(top.skip, top.fetch), self.describe_order(&top.order));
        let node = self.add(Operation::TopN(plan), vec![input], self.schema(&has), detail.trim_end().to_owned());
        (self.revising(node), has)
    }

    fn describe_order(&self, order: &Order) -> String {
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

fn sort_keys(order: &Order, has: &[ColumnId]) -> Vec<SortKey> {
    order.iter().map(|&(id, options)| SortKey { column: position(has, id), options }).collect()
}

fn describe_range(skip: u64, fetch: Option<u64>) -> String {
    let count = fetch.map_or("all".into(), |fetch| fetch.to_string());
    if skip == 0 { count } else { format!("{count} after {skip}") }
}
