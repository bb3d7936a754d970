//! Chooses the joins that scan their table from its files instead of storing it.

use crate::catalog::{Connector, Relation};
use crate::common::error::{Error, Result};
use crate::plan::Expr;
use crate::planner::Resolver;
use crate::planner::expr::{as_equality, columns_in, define, is_fallible, type_of};
use crate::planner::rel::{ColumnId, ColumnSet, Columns, Equality, JoinKind, MeshJoin, Op, Rel};
use crate::planner::time::expr::reads_clock;
use crate::sql::Kind;

pub const HINT: &str = "MESH_JOIN";

/// `output` are the query's columns. Only with `by_size` is any table taken that no hint names.
pub fn choose(
    rel: Rel,
    output: &[ColumnId],
    columns: &mut Columns,
    resolver: &dyn Resolver,
    by_size: bool,
) -> Result<Rel> {
    let mut used: ColumnSet = output.iter().copied().collect();
    add_read(&rel, &mut used);
    let rel = Chooser { columns, used, resolver, by_size }.choose(rel)?;
    refuse_unused_hints(&rel).map(|()| rel)
}

/// It may add columns that turn out not to be needed.
fn add_read(rel: &Rel, read: &mut ColumnSet) {
    match &rel.op {
        Op::Filter(exprs, _) | Op::Join(_, exprs) => read.extend(columns_in(exprs)),
        Op::Map(computed) => read.extend(columns_in(computed.iter().map(|(_, value)| value))),
        Op::Union(_, sources) => read.extend(sources.iter().flatten()),
        Op::Aggregate { keys, calls } => {
            read.extend(
                keys.iter()
                    .map(|(_, key)| *key)
                    .chain(calls.iter().flat_map(|call| call.argument.into_iter().chain(call.filter))),
            );
        }
        Op::TopN(top) => read.extend(top.order.iter().map(|(id, _)| id).chain(&top.partition)),
        Op::Over(over) => {
            read.extend(over.order.iter().map(|(id, _)| id).chain(&over.partition));
            read.extend(over.calls.iter().flat_map(|(_, call)| call.columns()));
        }
        Op::Sessions(sessions) => read.extend(sessions.keys.iter().chain([&sessions.time])),
        Op::Unnest(unnest) => read.extend(unnest.sources.iter().map(|(source, _)| source)),
        Op::Sort(order) => read.extend(order.iter().map(|(id, _)| id)),
        _ => {}
    }
    rel.inputs.iter().for_each(|input| add_read(input, read));
}

fn name_of(rel: &Rel) -> &str {
    rel.core().name.as_deref().unwrap_or("a subquery")
}

fn refuse_unused_hints(rel: &Rel) -> Result<()> {
    if rel.is_meshed {
        let error = Error::new(format!(
            "{HINT} cannot apply to `{}`: {}",
            name_of(rel),
            match table_in(rel) {
                Ok(_) => "no join has it as a side that may go unmatched, with an equality in the ON",
                Err(reason) => reason,
            }
        ));
        return Err(error.help("write stream JOIN table ON ..., or LEFT JOIN, where the table is plain files"));
    }
    rel.inputs.iter().try_for_each(refuse_unused_hints)
}

/// The relation that a side of a join is made of row by row, or why it cannot be scanned again and again.
fn table_in(side: &Rel) -> Result<(&Relation, &[ColumnId]), &'static str> {
    let varies = |expr: &Expr| expr.is_volatile() || reads_clock(expr);
    let (relation, ids) = match &side.op {
        Op::Filter(tests, _) if !tests.iter().any(varies) => return table_in(&side.inputs[0]),
        Op::Map(computed) if !computed.iter().any(|(_, value)| varies(value)) => return table_in(&side.inputs[0]),
        Op::Scan(relation, ids) => (relation, ids),
        _ => return Err("it is not a plain reading of files"),
    };
    match relation.source().map(|source| (&source.connector, source.rate)) {
        Some((Connector::File(file), None)) if !file.follow && !file.is_pipe() => {}
        _ => return Err("it is not in files that stay as they are and can be read at full speed"),
    }
    if relation.source().is_some_and(|source| source.node.is_some()) {
        return Err("it is pinned to a node");
    }
    if relation.is_upserted() {
        return Err("its rows replace those with the same key, so they must be stored");
    }
    if relation.timing.event_time.is_some() || side.ttl().is_some() {
        return Err("it has a WATERMARK or a ttl");
    }
    Ok((relation, ids))
}

struct Chooser<'a> {
    columns: &'a mut Columns,
    used: ColumnSet,
    resolver: &'a dyn Resolver,
    by_size: bool,
}

impl Chooser<'_> {
    fn choose(&mut self, mut rel: Rel) -> Result<Rel> {
        let table = self.table_side(&rel);
        rel.inputs = rel.inputs.into_iter().map(|input| self.choose(input)).collect::<Result<_>>()?;
        let (Some((table, reason)), Op::Join(kind, on)) = (table, &rel.op) else { return Ok(rel) };
        let mut sides = [rel.inputs[1 - table].take(), rel.inputs[table].take()];
        sides[1].core_mut().is_meshed = false;
        let (pairs, mut residual) = self.sort(on, &sides[1].columns());
        let (mut computed, mut keys) = ([Vec::new(), Vec::new()], Vec::new());
        for (terms, matching) in pairs {
            let mut column = |side: usize| match ColumnId::of(&terms[side]) {
                Some(id) => id,
                None => define(self.columns, None, terms[side].clone(), &mut computed[side]),
            };
            keys.push(Equality(column(0), column(1), matching));
        }
        let pads = *kind == JoinKind::Left;
        let above = if pads { Vec::new() } else { std::mem::take(&mut residual) };
        let inputs = sides.into_iter().zip(computed).map(|(side, computed)| side.map(computed)).collect();
        Ok(Rel { op: Op::MeshJoin(MeshJoin { keys, residual, pads, reason }), inputs, ..rel }.filter(above))
    }

    /// Which side of a join is to be scanned, and why.
    fn table_side(&self, rel: &Rel) -> Option<(usize, String)> {
        let (sides, on) = match &rel.op {
            Op::Join(JoinKind::Inner, on) => (&[0, 1][..], on),
            Op::Join(JoinKind::Left, on) => (&[1][..], on),
            _ => return None,
        };
        if rel.inputs.iter().any(|input| matches!(input.core().op, Op::Versions(..))) {
            return None;
        }
        let has_key = |side: &&usize| !self.sort(on, &rel.inputs[**side].columns()).0.is_empty();
        let tables = sides.iter().filter(|&&side| table_in(&rel.inputs[side]).is_ok()).filter(has_key).copied();
        if let Some(side) = tables.clone().rfind(|&side| rel.inputs[side].core().is_meshed) {
            return Some((side, "as the hint asks".into()));
        }
        let sized =
            tables.filter(|_| self.by_size).filter_map(|side| Some((side, self.size_if_too_large(&rel.inputs[side])?)));
        sized.max_by_key(|(_, size)| *size).map(|(side, size)| {
            (side, format!("since storing it would take about {}", crate::common::text::bytes(size)))
        })
    }

    /// A stream that was declared as one is stored, and spilled if need be.
    fn size_if_too_large(&self, side: &Rel) -> Option<u64> {
        let (relation, ids) =
            table_in(side).ok().filter(|(relation, _)| relation.kind == Kind::Table || relation.path.is_some())?;
        self.resolver
            .size_if_too_large(relation, &(0..ids.len()).filter(|&at| self.used.contains(&ids[at])).collect::<Vec<_>>())
    }

    /// The keys among some conditions, each as the stream's term and the table's, and the other conditions.
    fn sort(&self, on: &[Expr], table: &ColumnSet) -> (Vec<([Expr; 2], crate::plan::Matching)>, Vec<Expr>) {
        let as_key = |test: &Expr| {
            let (left, right, matching) = as_equality(test).filter(|_| !test.is_volatile())?;
            let is_tables = |term: &Expr| {
                let read = Some(columns_in([term])).filter(|read| !read.is_empty())?;
                (read.is_subset(table) || read.is_disjoint(table)).then(|| read.is_subset(table))
            };
            let terms = if is_tables(right)? { [left, right] } else { [right, left] };
            let [found, other] = terms
                .map(|term| Some(type_of(term, self.columns)).filter(|found| !found.is_nested() && !found.is_null()));
            (found? == other? && is_tables(left)? != is_tables(right)?).then(|| (terms.map(Expr::clone), matching))
        };
        let (mut on, mut keys, mut residual) = (on.to_vec(), Vec::new(), Vec::new());
        on.sort_by_cached_key(|test| is_fallible(test, self.columns));
        for test in on {
            // A key is computed for every row, partner or not, so one that can fail is a last resort.
            match as_key(&test).filter(|_| keys.is_empty() || !is_fallible(&test, self.columns)) {
                Some(key) => keys.push(key),
                None => residual.push(test),
            }
        }
        (keys, residual)
    }
}
