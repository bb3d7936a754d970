//! Moves filters towards the inputs, and makes outer joins inner where their padding cannot pass.
//!
//! A condition that can raise an error stays above a join, since a row that finds no partner must
//! raise none. A copy that lets errors pass goes down instead, to keep the stores small.

use std::cell::RefCell;
use std::collections::HashMap;

use datafusion_common::ScalarValue;

use crate::plan::{Expr, OnError, Operator, TimeFunction};
use crate::planner::expr::{
    as_equality, columns_in, conjuncts, is_fallible, null_if_null, rejected_if_null, substitute,
};
use crate::planner::rel::{ColumnId, ColumnSet, Columns, JoinKind, Op, Over, Rel, Spread, TopN};
use crate::planner::time::expr::reads_clock;

/// The conditions of more readers than this would cost more to test than they save.
const MAX_ASKING_READERS: usize = 16;

/// What is known of the rows that will be kept above a node.
#[derive(Default)]
struct Demands {
    /// Conditions that have yet to be placed.
    conjuncts: Vec<Expr>,
    /// Conditions that are tested above, and worth an early look.
    previews: Vec<Expr>,
    /// A row in which any of these is NULL is dropped above.
    not_null: ColumnSet,
}

impl Demands {
    fn add(&mut self, conjuncts: Vec<Expr>) {
        self.not_null.extend(conjuncts.iter().flat_map(rejected_if_null));
        self.conjuncts.extend(conjuncts);
    }

    /// Takes the conditions that `movable` accepts.
    fn split_off(&mut self, movable: impl Fn(&Expr) -> bool) -> Self {
        Self {
            conjuncts: self.conjuncts.extract_if(.., |conjunct| !conjunct.is_volatile() && movable(conjunct)).collect(),
            previews: self.previews.extract_if(.., |preview| movable(preview)).collect(),
            not_null: self.not_null.clone(),
        }
    }

    fn substituted(&self, values: &HashMap<ColumnId, Expr>) -> Self {
        let all = |exprs: &[Expr]| exprs.iter().map(|expr| substitute(expr.clone(), values)).collect();
        let below = |id: &ColumnId| values.get(id).map_or_else(|| ColumnSet::from([*id]), null_if_null);
        Self {
            conjuncts: all(&self.conjuncts),
            previews: all(&self.previews),
            not_null: self.not_null.iter().flat_map(below).collect(),
        }
    }

    fn place_on(self, rel: Rel) -> Rel {
        let rel = rel.filter(self.conjuncts);
        if self.previews.is_empty() { rel } else { rel.under(Op::Filter(self.previews, OnError::Keep)) }
    }
}

pub fn push_filters(rel: Rel, columns: &Columns) -> Rel {
    let mut pushdown = Pushdown { columns, asked: RefCell::default(), shared: HashMap::new() };
    // What a shared query's readers ask of it is known only once all their conditions have been moved.
    if rel.any_op(&|op| matches!(op, Op::Shared(_))) {
        pushdown.push(rel.clone(), Demands::default());
        pushdown.shared =
            pushdown.asked.take().into_iter().map(|(number, asked)| (number, asked_by_any(&asked))).collect();
    }
    pushdown.push(rel, Demands::default())
}

/// For each column on which all readers have a condition: that it meets one reader's.
fn asked_by_any(readers: &[Vec<Expr>]) -> Vec<Expr> {
    let of_column = |id: ColumnId| {
        let own = |conjuncts: &Vec<Expr>| {
            conjuncts.iter().filter(|conjunct| reads_only(conjunct, &[id].into())).cloned().reduce(Expr::and)
        };
        let mut each: Vec<Expr> = readers.iter().map(own).collect::<Option<_>>()?;
        each.dedup();
        each.into_iter().reduce(Expr::or)
    };
    let is_few = readers.len() <= MAX_ASKING_READERS;
    columns_in(&readers[0])
        .into_iter()
        .filter(|_| is_few)
        .filter_map(of_column)
        .flat_map(|condition| conjuncts(&condition))
        .collect()
}

fn reads_only(expr: &Expr, columns: &ColumnSet) -> bool {
    columns_in([expr]).is_subset(columns)
}

fn renaming(pairs: impl Iterator<Item = (ColumnId, ColumnId)>) -> HashMap<ColumnId, Expr> {
    pairs.map(|(above, below)| (above, below.expr())).collect()
}

struct Pushdown<'a> {
    columns: &'a Columns,
    /// By shared query: each reader's conditions, and those that are tested inside it.
    asked: RefCell<HashMap<usize, Vec<Vec<Expr>>>>,
    shared: HashMap<usize, Vec<Expr>>,
}

impl Pushdown<'_> {
    fn push(&self, mut rel: Rel, mut demands: Demands) -> Rel {
        let below = match &mut rel.op {
            Op::Filter(conjuncts, _) => {
                demands.add(std::mem::take(conjuncts));
                return self.push(rel.inputs.remove(0), demands);
            }
            Op::Join(..) => return self.push_into_join(rel, demands),
            Op::Map(computed) => {
                let values: HashMap<ColumnId, Expr> = computed.iter().cloned().collect();
                // Above a join, computing a value twice is worth the key or the early filter that it gives.
                let inlines = !rel.is_opaque
                    && matches!(rel.inputs[0].core().op, Op::Join(..))
                    && !values.values().any(Expr::is_volatile);
                let movable = |expr: &Expr| {
                    inlines && !reads_clock(expr) || !columns_in([expr]).iter().any(|id| values.contains_key(id))
                };
                vec![demands.split_off(movable).substituted(&values)]
            }
            Op::Union(own, sources) => {
                let moved = demands.split_off(|_| true);
                let renamed = |source: &Vec<ColumnId>| {
                    moved.substituted(&renaming(own.iter().copied().zip(source.iter().copied())))
                };
                sources.iter().map(renamed).collect()
            }
            Op::Aggregate { keys, .. } if !keys.is_empty() => {
                let grouped: ColumnSet = keys.iter().map(|(id, _)| *id).collect();
                vec![self.for_whole_groups(&mut demands, &grouped).substituted(&renaming(keys.iter().copied()))]
            }
            Op::TopN(top) => {
                demands.conjuncts.retain(|conjunct| !absorb_bound(top, conjunct));
                vec![self.for_whole_groups(&mut demands, &top.partition.iter().copied().collect())]
            }
            Op::Over(over) => {
                demands.conjuncts.iter().for_each(|conjunct| note_limit(over, conjunct));
                vec![self.for_whole_groups(&mut demands, &over.partition.iter().copied().collect())]
            }
            Op::Sessions(sessions) => {
                vec![self.for_whole_groups(&mut demands, &sessions.keys.iter().copied().collect())]
            }
            Op::Unnest(unnest) => {
                let added: ColumnSet = unnest.added().collect();
                vec![
                    demands
                        .split_off(|expr| columns_in([expr]).is_disjoint(&added) && !is_fallible(expr, self.columns)),
                ]
            }
            &mut Op::Arrival { time, number } => {
                vec![demands.split_off(|expr| columns_in([expr]).is_disjoint(&[time, number].into()))]
            }
            Op::Shared(number) => {
                let can_move = |conjunct: &&Expr| {
                    !is_fallible(conjunct, self.columns) && !conjunct.is_volatile() && !reads_clock(conjunct)
                };
                self.asked
                    .borrow_mut()
                    .entry(*number)
                    .or_default()
                    .push(demands.conjuncts.iter().filter(can_move).cloned().collect());
                let mut common = Demands::default();
                common.add(self.shared.get(number).cloned().unwrap_or_default());
                vec![common]
            }
            Op::Sort(_) | Op::Repeat(_) | Op::LookedUp => vec![std::mem::take(&mut demands)],
            Op::Age(..) => {
                // Rows that wait for the clock would no longer say what the latest time is.
                let waiting = demands.conjuncts.extract_if(.., |conjunct| reads_clock(conjunct)).collect();
                vec![std::mem::replace(&mut demands, Demands { conjuncts: waiting, ..Demands::default() })]
            }
            Op::Stamp(id) | Op::Spread(Spread { id, .. }) => {
                vec![demands.split_off(|expr| !columns_in([expr]).contains(id))]
            }
            _ => Vec::new(),
        };
        let mut below = below.into_iter();
        rel.inputs = rel.inputs.into_iter().map(|input| self.push(input, below.next().unwrap_or_default())).collect();
        demands.place_on(rel)
    }

    /// Takes the conditions that keep or drop all rows that agree in `keys`.
    fn for_whole_groups(&self, demands: &mut Demands, keys: &ColumnSet) -> Demands {
        let mut moved = demands.split_off(|expr| reads_only(expr, keys) && !is_fallible(expr, self.columns));
        moved.not_null.retain(|id| keys.contains(id));
        moved
    }

    fn push_into_join(&self, mut rel: Rel, mut demands: Demands) -> Rel {
        let Op::Join(kind, on) = &mut rel.op else { return rel };
        let mut sides = [rel.inputs[0].columns(), rel.inputs[1].columns()];
        let is_needed = sides.each_ref().map(|side| !side.is_disjoint(&demands.not_null));
        match (*kind, is_needed) {
            (JoinKind::Left, [_, true]) | (JoinKind::Full, [true, true]) => *kind = JoinKind::Inner,
            (JoinKind::Full, [true, false]) => *kind = JoinKind::Left,
            (JoinKind::Full, [false, true]) => {
                *kind = JoinKind::Left;
                rel.inputs.swap(0, 1);
                sides.swap(0, 1);
            }
            _ => {}
        }
        if *kind == JoinKind::Inner {
            demands.add(std::mem::take(on));
        }
        let mut below = [Demands::default(), Demands::default()];
        if *kind != JoinKind::Full {
            below[0] = self.for_side(&mut demands, &rel.inputs[0], &sides[0]);
        }
        if *kind == JoinKind::Inner {
            below[1] = self.for_side(&mut demands, &rel.inputs[1], &sides[1]);
            let belongs_here = |conjunct: &Expr| {
                !is_fallible(conjunct, self.columns) || could_be_key(conjunct) || TimeFunction::of(conjunct).is_some()
            };
            on.extend(demands.conjuncts.extract_if(.., |conjunct| !conjunct.is_volatile() && belongs_here(conjunct)));
        } else if *kind != JoinKind::Full {
            let mut matching = Demands::default();
            matching.add(std::mem::take(on));
            below[1] = self.for_side(&mut matching, &rel.inputs[1], &sides[1]);
            if *kind == JoinKind::Semi {
                below[0].not_null.extend(matching.not_null);
            }
            *on = matching.conjuncts;
        }
        rel.inputs = rel.inputs.into_iter().zip(below).map(|(input, below)| self.push(input, below)).collect();
        rel.filter(demands.conjuncts)
    }

    /// Takes the conditions that read one side of a join alone.
    fn for_side(&self, demands: &mut Demands, side: &Rel, columns: &ColumnSet) -> Demands {
        // A version that fails a condition still ends the one before it.
        if matches!(side.core().op, Op::Versions(..)) {
            return Demands::default();
        }
        let is_join = matches!(side.core().op, Op::Join(..));
        let mut moved = demands.split_off(|expr| reads_only(expr, columns));
        let stays = |conjunct: &Expr| is_fallible(conjunct, self.columns) && !(is_join && could_be_key(conjunct));
        for conjunct in moved.conjuncts.extract_if(.., |conjunct| stays(conjunct)) {
            if !demands.conjuncts.contains(&conjunct) {
                moved.previews.push(conjunct.clone());
                demands.conjuncts.push(conjunct);
            }
        }
        moved.not_null.retain(|id| columns.contains(id));
        moved
    }
}

fn could_be_key(conjunct: &Expr) -> bool {
    as_equality(conjunct).is_some_and(|(left, right, _)| {
        let (left, right) = (columns_in([left]), columns_in([right]));
        !left.is_empty() && !right.is_empty() && left.is_disjoint(&right)
    })
}

/// A column, and the greatest value of it that a condition lets through.
fn upper_bound(conjunct: &Expr) -> Option<(ColumnId, Operator, i64)> {
    let (left, op, &Expr::Literal(ScalarValue::Int64(Some(bound)))) = conjunct.as_binary()? else { return None };
    let last = match op {
        Operator::LtEq | Operator::Eq => bound,
        Operator::Lt => bound.saturating_sub(1),
        _ => return None,
    };
    Some((ColumnId::of(left)?, op, last))
}

/// Makes a bound on a row's number the limit of its TopN. Tells whether that says all that it does.
fn absorb_bound(top: &mut TopN, conjunct: &Expr) -> bool {
    let Some((_, op, last)) = upper_bound(conjunct).filter(|(column, ..)| top.number == Some(*column)) else {
        return false;
    };
    top.fetch = Some(top.fetch.unwrap_or(u64::MAX).min(last.max(0).unsigned_abs()));
    op != Operator::Eq || last <= 1
}

/// Notes a bound on a rank, past which no row need be ranked.
fn note_limit(over: &mut Over, conjunct: &Expr) {
    let is_own = |column: ColumnId| over.calls.iter().any(|(id, call)| *id == column && call.function.is_rank());
    over.limit = over
        .limit
        .or(upper_bound(conjunct).filter(|(column, ..)| is_own(*column)).map(|(column, _, last)| (column, last)));
}
