//! A [`Rel`] to a [`Plan`]. Each node gives exactly the columns that are asked of it, in that order.

mod clocks;
mod groups;
mod join;
mod lateness;
mod lookup;
mod mesh;
mod over;
mod replace;
mod result_time;
mod retention;
mod scan;
mod shareable;
mod shared;
mod timed;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use self::clocks::{Clocks, Marks, Rising};
use self::groups::{describe_range, sort_keys};
use self::lateness::{LatePolicy, Reliance};
use super::compile::Compiler;
use super::expr::{columns_in, describe, describe_all};
use super::rel::{ColumnId, Columns, Op, Rel, TopN, Unnest};
use crate::catalog::Relation;
use crate::common::error::{Error, Explained, Result};
use crate::plan::*;
use crate::planner::time::expr::reads_clock;
use crate::planner::{Audience, Shaping};
use crate::repr::types::schema_of;

pub fn build(
    mut rel: Rel,
    (ids, schema): (&[ColumnId], SchemaRef),
    columns: &Columns,
    audience: Audience,
    continuous: bool,
    shaping: Shaping,
) -> Result<Plan> {
    let mut row_limit = None;
    if let Op::Limit { skip, fetch } = rel.op
        && !audience.is_background()
    {
        row_limit = fetch;
        // A reader of changes asks for so many of them, not for so many rows of the result.
        if continuous && skip == 0 {
            rel = rel.inputs.remove(0);
        }
    }
    settle_order(&mut rel, continuous)?;
    let mut builder = Builder::new(&rel, columns, continuous, audience, shaping);
    let mut node = builder.build(&rel, ids)?;
    while builder.has_built_twice() {
        builder = builder.again(LatePolicy::default());
        node = builder.build(&rel, ids)?;
    }
    let late_policy = builder.settle_lateness(shaping.forgets_groups);
    if late_policy.changes_nodes() {
        builder = builder.again(late_policy);
        node = builder.build(&rel, ids)?;
        builder.settle_lateness(shaping.forgets_groups);
    }
    let result_time = builder.result_time(node, ids);
    builder.let_clocks_tick();
    if !shaping.keeps_first_zero {
        builder.find_float_keys();
    }
    if ids.iter().zip(schema.fields()).any(|(&id, field)| columns[id].data_type != *field.data_type()) {
        let values: Vec<Expr> =
            (0..ids.len()).map(|at| ids[at].expr().cast(schema.field(at).data_type().clone())).collect();
        let distinct = extended(&[], ids.iter().copied());
        node = builder.pick(node, ids, &distinct);
        node = builder.project(node, &distinct, &values, schema.clone(), String::new())?;
    }
    if builder.nodes[node].retracts {
        let net = Operation::Net { retractions_first: !audience.is_background() };
        builder.add_like(node, net, String::new());
    } else if !audience.is_background() {
        builder.in_order(node);
    }
    let shared = match shaping.keeps_apart {
        Some(reason) => Err(reason),
        None => builder.share_window(),
    };
    Ok(Plan {
        apart: shared.err().filter(|_| audience.is_background()).map(str::to_owned),
        nodes: builder.nodes,
        sources: builder.sources,
        marks: builder.marks.list,
        schema,
        row_limit,
        continuous,
        keeps_errors: audience.is_background(),
        depends_on: Vec::new(),
        imported: Vec::new(),
        result_time,
        layout: None,
    })
}

pub fn drop_sorts(rel: &mut Rel) {
    while matches!(rel.op, Op::Sort(_)) {
        *rel = Rel { name: rel.name.take(), ..rel.inputs.remove(0) };
    }
    rel.inputs.iter_mut().for_each(drop_sorts);
}

/// Keeps only the ORDER BY that a reader can see: the outermost, in a query that ends.
fn settle_order(root: &mut Rel, continuous: bool) -> Result<()> {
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
    let inputs = if matches!(rel.op, Op::MeshJoin(_)) { &rel.inputs[..1] } else { &rel.inputs };
    inputs.iter().for_each(|input| list_scans(input, scanned));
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

/// A node, and the columns that it has.
type Built = (NodeId, Vec<ColumnId>);

struct Builder<'a> {
    columns: &'a Columns,
    continuous: bool,
    scanned: Vec<Arc<Relation>>,
    nodes: Vec<Node>,
    /// By node.
    clocks: Vec<Clocks>,
    marks: Marks,
    reliance: Reliance,
    late_policy: LatePolicy,
    sources: Vec<Source>,
    /// For each relation that has been read: its source, and the nodes that give that source's columns.
    shared: Vec<(Arc<Relation>, usize, Vec<NodeId>)>,
    /// Whether the query is a view's or a sink's, and so may share a join with others.
    may_share: bool,
    /// The whole query, if its reader keeps the result's rows.
    kept_result: Option<&'a Rel>,
    /// Of the last MultiJoin.
    window_join: Result<shareable::Recast, &'static str>,
    shared_queries: shared::SharedQueries,
    shaping: Shaping,
}

impl<'a> Builder<'a> {
    fn new(rel: &'a Rel, columns: &'a Columns, continuous: bool, audience: Audience, shaping: Shaping) -> Self {
        let mut scanned = Vec::new();
        list_scans(rel, &mut scanned);
        Self {
            columns,
            continuous,
            scanned,
            nodes: Vec::new(),
            clocks: Vec::new(),
            marks: Marks::default(),
            reliance: Reliance::default(),
            late_policy: LatePolicy::default(),
            sources: Vec::new(),
            shared: Vec::new(),
            may_share: audience.is_background(),
            kept_result: (audience == Audience::Background).then_some(rel),
            window_join: Err(shareable::NOT_ALONE),
            shared_queries: Default::default(),
            shaping,
        }
    }

    /// One for another build of the same tree, with what this has learnt.
    fn again(self, late_policy: LatePolicy) -> Self {
        Self {
            nodes: Vec::new(),
            clocks: Vec::new(),
            marks: Marks::default(),
            reliance: Reliance::default(),
            late_policy,
            sources: Vec::new(),
            shared: Vec::new(),
            window_join: Err(shareable::NOT_ALONE),
            shared_queries: self.shared_queries.unbuilt(),
            ..self
        }
    }

    fn emit(&self) -> Emit {
        if self.continuous { Emit::EachEpoch } else { Emit::AtEnd }
    }

    fn schema(&self, ids: &[ColumnId]) -> SchemaRef {
        schema_of(ids.iter().map(|&id| (&self.columns[id].name, self.columns[id].data_type.clone())))
    }

    fn compiler(&self, has: &[ColumnId]) -> Compiler<'a> {
        Compiler::new(has.iter().copied(), self.columns)
    }

    fn names(&self, ids: impl IntoIterator<Item = ColumnId>) -> String {
        ids.into_iter().map(|id| self.columns[id].name.as_str()).collect::<Vec<_>>().join(", ")
    }

    fn add(&mut self, operation: Operation, inputs: Vec<NodeId>, schema: SchemaRef, detail: String) -> NodeId {
        let retracts = inputs.iter().any(|&input| self.nodes[input].retracts);
        let endless = inputs.iter().any(|&input| self.nodes[input].endless);
        let grows = inputs.iter().any(|&input| self.nodes[input].grows);
        let ends_with = inputs.iter().flat_map(|&input| self.clocks[input].ends_with.iter().copied()).collect();
        let columns = match operation {
            Operation::Filter(_)
            | Operation::Project(_)
            | Operation::Repeat
            | Operation::Unnest(_)
            | Operation::InOrder
            | Operation::DropLate(_)
            | Operation::Versions => self.clocks[inputs[0]].columns.clone(),
            _ => Default::default(),
        };
        self.clocks.push(Clocks { columns, ends_with });
        self.nodes.push(Node { retracts, endless, grows, detail, ..Node::new(operation, inputs, schema) });
        self.nodes.len() - 1
    }

    /// Adds a node with the columns of its one input.
    fn add_like(&mut self, input: NodeId, operation: Operation, detail: String) -> NodeId {
        self.add(operation, vec![input], self.nodes[input].schema.clone(), detail)
    }

    /// Marks a node whose earlier output is taken back as its input goes on.
    fn revising(&mut self, node: NodeId) -> NodeId {
        self.nodes[node].retracts = self.continuous;
        self.clocks[node].ends_with.extend((!self.continuous).then_some(None));
        node
    }

    /// What bounds state that follows the size of an input. `otherwise` says why nothing does.
    fn bound_by_input(&self, input: NodeId, otherwise: &str) -> Bound {
        match self.nodes[input] {
            Node { endless: false, .. } => Bound::by("its input ends"),
            Node { grows: false, .. } => Bound::by("as many rows as its input has at a time"),
            _ => Bound::none(otherwise),
        }
    }

    fn pick(&mut self, node: NodeId, has: &[ColumnId], wanted: &[ColumnId]) -> NodeId {
        if has == wanted {
            return node;
        }
        let positions: Vec<usize> = wanted.iter().map(|&id| position(has, id)).collect();
        self.pick_positions(node, &positions, wanted)
    }

    fn pick_positions(&mut self, node: NodeId, positions: &[usize], wanted: &[ColumnId]) -> NodeId {
        let (schema, detail) = (self.schema(wanted), self.names(wanted.iter().copied()));
        let is_own = node + 1 == self.nodes.len() && !self.shared_queries.is_built_as(node);
        if let Node { operation: Operation::Project(values), .. } = &mut self.nodes[node]
            && is_own
        {
            *values = positions.iter().map(|&at| values[at].clone()).collect();
            (self.nodes[node].schema, self.nodes[node].detail) = (schema, detail);
            return node;
        }
        let types = schema.fields().iter().map(|field| field.data_type().clone());
        let picked = positions.iter().zip(types).map(|(&at, data_type)| Expression::column(at, data_type)).collect();
        self.add(Operation::Project(picked), vec![node], schema, detail)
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
        let compiler = self.compiler(has).taking_parameters();
        let compiled = values.iter().map(|value| compiler.expression(value));
        Ok(self.add(Operation::Project(compiled.collect::<Result<_>>()?), vec![node], schema, detail))
    }

    fn compute(&mut self, (input, has): Built, ids: &[ColumnId], values: &[Expr]) -> Result<NodeId> {
        let node = self.project(input, &has, values, self.schema(ids), self.names(ids.iter().copied()))?;
        self.note_computed(node, ids, values);
        Ok(node)
    }

    fn map(&mut self, map: &Rel, computed: &[(ColumnId, Expr)], wanted: &[ColumnId]) -> Result<NodeId> {
        let hop = self.hop_of(map, computed, wanted);
        let value = |&id: &ColumnId| match computed.iter().find(|(other, _)| *other == id) {
            Some((_, value)) if hop == Some(id) => self.first_open_window(id, value.clone()),
            Some((_, value)) => value.clone(),
            None => id.expr(),
        };
        let values: Vec<Expr> = wanted.iter().map(value).collect();
        let input = self.build_at_least(&map.inputs[0], &extended(&[], columns_in(&values)))?;
        let node = self.compute(input, wanted, &values)?;
        if let Some(first) = hop {
            self.label_hop(node, first);
        }
        Ok(node)
    }

    fn filter(&mut self, (input, has): &Built, conjuncts: &[Expr], on_error: OnError) -> Result<NodeId> {
        let (timed, plain): (Vec<Expr>, Vec<Expr>) = conjuncts.iter().cloned().partition(reads_clock);
        self.check_repeatable(*input, &plain)?;
        let predicate = self.compiler(has).taking_parameters().predicate(&plain, on_error)?;
        let detail = describe_all(&plain, self.columns, false);
        let node = if plain.is_empty() { *input } else { self.add_like(*input, Operation::Filter(predicate), detail) };
        timed.iter().try_fold(node, |node, test| self.clock_filter(&(node, has.clone()), test))
    }

    /// `sources` are, by input, the columns that give the `wanted` ones.
    fn union(&mut self, rels: &[Rel], sources: &[Vec<ColumnId>], wanted: &[ColumnId]) -> Result<NodeId> {
        let inputs: Vec<NodeId> =
            rels.iter().zip(sources).map(|(rel, source)| self.build(rel, source)).collect::<Result<_>>()?;
        let node = if let [only] = inputs[..] {
            only
        } else {
            self.add(Operation::Union, inputs.clone(), self.schema(wanted), String::new())
        };
        for (at, &id) in wanted.iter().enumerate() {
            let each = inputs.iter().zip(sources).map(|(&input, source)| self.rising(input, source[at]));
            let Some(each) = each.collect::<Option<Vec<Rising>>>() else { continue };
            let latest =
                each.iter().map(|own| own.latest).collect::<Option<_>>().map(|all| self.marks.add(Mark::Greatest(all)));
            let mark = self.marks.add(Mark::Least(each.iter().map(|own| own.mark).collect()));
            let (is_final, is_padded) = (each.iter().all(|own| own.is_final), each.iter().any(|own| own.is_padded));
            self.clocks[node].columns.insert(id, Rising { mark, is_final, is_padded, latest });
        }
        Ok(node)
    }

    fn unnest(&mut self, rel: &Rel, unnest: &Unnest, wanted: &[ColumnId]) -> Result<Built> {
        let passed: Vec<ColumnId> = wanted.iter().copied().filter(|&id| unnest.added().all(|own| own != id)).collect();
        let sources = unnest.sources.iter().map(|(source, _)| *source);
        let input = self.build(rel, &passed.iter().copied().chain(sources.clone()).collect::<Vec<_>>())?;
        let plan = UnnestPlan { passed: passed.len(), pads: unnest.pads };
        let has: Vec<ColumnId> = passed.into_iter().chain(unnest.added()).collect();
        Ok((self.add(Operation::Unnest(plan), vec![input], self.schema(&has), self.names(sources)), has))
    }

    /// A retraction must come out as its insertion did.
    fn check_repeatable(&self, input: NodeId, exprs: &[Expr]) -> Result<()> {
        match exprs.iter().find(|expr| self.nodes[input].retracts && expr.is_volatile()) {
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
    fn build_at_least(&mut self, rel: &Rel, wanted: &[ColumnId]) -> Result<Built> {
        let exactly = |node: NodeId| (node, wanted.to_vec());
        match &rel.op {
            Op::Scan(relation, ids) => Ok(self.scan(relation, ids, rel.view_time, wanted)),
            Op::Over(over) => self.over(&rel.inputs[0], over, wanted),
            Op::Sessions(sessions) => self.sessions(&rel.inputs[0], sessions, wanted),
            Op::Unnest(unnest) => self.unnest(&rel.inputs[0], unnest, wanted),
            &Op::Arrival { time, number } => self.arrival(&rel.inputs[0], time, number, wanted),
            Op::LookedUp => self.build_at_least(&rel.inputs[0], wanted),
            Op::Shared(number) => self.shared_query(*number, &rel.inputs[0], wanted).map(exactly),
            Op::Values(rows, ids) => {
                let rows = rows.project(&wanted.iter().map(|&id| position(ids, id)).collect::<Vec<_>>()).explained()?;
                let detail = format!("VALUES, {}", crate::common::text::plural(rows.num_rows() as u64, "row"));
                self.sources.push(Source::Values(rows));
                Ok(exactly(self.add_scan(self.schema(wanted), detail)))
            }
            Op::Filter(conjuncts, _) if conjuncts.is_empty() => self.build_at_least(&rel.inputs[0], wanted),
            Op::Filter(conjuncts, on_error) => {
                let read = extended(wanted, columns_in(conjuncts));
                let (input, has) = match self.look_up(&rel.inputs[0], conjuncts, &read)? {
                    Some(found) => found,
                    None => self.build_at_least(&rel.inputs[0], &read)?,
                };
                Ok((self.filter(&(input, has.clone()), conjuncts, *on_error)?, has))
            }
            Op::Map(computed) if !computed.iter().any(|(id, _)| wanted.contains(id)) => {
                self.build_at_least(&rel.inputs[0], wanted)
            }
            Op::Map(computed) => self.map(rel, computed, wanted).map(exactly),
            Op::Union(own, sources) => {
                // A column that the scans add has the same id in all inputs.
                let of_input = |source: &[ColumnId], id| source.get(position(own, id)).copied().unwrap_or(id);
                let needed = |source: &Vec<ColumnId>| wanted.iter().map(|&id| of_input(source, id)).collect();
                self.union(&rel.inputs, &sources.iter().map(needed).collect::<Vec<_>>(), wanted).map(exactly)
            }
            Op::Versions(relation, ids, is_deleted) => Ok(self.versions(relation, ids, *is_deleted, wanted)),
            Op::Number(id, order) => self.number(&rel.inputs[0], *id, *order, wanted),
            Op::Stamp(id) => {
                let input = self.build_at_least(&rel.inputs[0], &timed::without(wanted, *id))?;
                Ok(self.stamp(input, *id, Track::Clock, false))
            }
            Op::Age(time, kept) => self.recent(&rel.inputs[0], *time, *kept, wanted),
            Op::Spread(spread) => self.spread(&rel.inputs[0], *spread, wanted),
            Op::MultiJoin(graph) => self.multi_join(graph, &rel.inputs, wanted).map(exactly),
            Op::MeshJoin(join) => self.mesh_join(join, &rel.inputs, wanted).map(exactly),
            Op::Aggregate { keys, calls } => self.aggregate(&rel.inputs[0], keys, calls, wanted),
            Op::TopN(top) => self.top_n(&rel.inputs[0], top, wanted),
            Op::Sort(order) => {
                let has = extended(wanted, order.iter().map(|(id, _)| *id));
                let input = self.build(&rel.inputs[0], &has)?;
                let node = self.add_like(input, Operation::Sort(sort_keys(order, &has)), self.describe_order(order));
                self.nodes[node].bound = Some(self.bound_by_input(input, ""));
                Ok((node, has))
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
}
