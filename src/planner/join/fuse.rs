//! Flattens each tree of joins into one MultiJoin, and says why where it cannot.
//!
//! Inner joins commute with the outer, semi and anti joins on their preserved side, so such a tree
//! is a product of inner inputs, a list of other inputs with their ON, and one filter. The maps and
//! filters between the joins are hoisted above them.

use std::collections::HashMap;

use super::keys::{self, Flat, FlatBranch};
use crate::common::error::Result;
use crate::plan::{Expr, Function, Matching, OnError, Role};
use crate::planner::Shaping;
use crate::planner::expr::{
    as_equality, columns_in, equality, is_fallible, is_widening, rejected_if_null, substitute, type_of,
};
use crate::planner::join::division;
use crate::planner::join::window_join::SharedWindows;
use crate::planner::rel::{ColumnId, Columns, JoinKind, Op, Rel};

const MAX_INPUTS: usize = 64;

/// The ON between two inputs of a FULL join, by their positions.
type Conditions = Box<dyn Fn(usize, usize) -> Vec<Expr>>;

const SWITCHED_OFF: &str = "multi_join is off";
const TOO_MANY: &str = "a MultiJoin has at most 64 inputs";
const NESTED: &str = "it is the optional side of an outer join, or a subquery, and so must be matched as a whole";
const FULL: &str = "a FULL join fuses only with FULL joins on the same USING or COALESCE key";
const WIDE_KEY: &str = "the next join's key is computed from several of its inputs, or from its padding";
const MESH: &str = "the next join is a mesh join";
const BLOCKED: &str = "an aggregate, a window function, a limit, a union, UNNEST, a shared query or a volatile function stands between it and the next join";
const LOOKUP: &str = "a join as of processing time fuses only with others of its kind";
const NO_COMMON_KEY: &str = "the nodes divide it by another key than the next join";

pub fn fuse(rel: Rel, columns: &mut Columns, multi_join: bool, continuous: bool, shaping: Shaping) -> Result<Rel> {
    Fusion { columns, multi_join, continuous, shaping }.fuse(rel, None)
}

struct Fusion<'a> {
    columns: &'a mut Columns,
    multi_join: bool,
    continuous: bool,
    shaping: Shaping,
}

/// Joins flattened so far, with the columns that are computed from their result.
#[derive(Default)]
struct Tree {
    inputs: Vec<Rel>,
    marks: Vec<Option<ColumnId>>,
    branch: FlatBranch,
    computed: HashMap<ColumnId, Expr>,
}

impl Tree {
    fn of(input: Rel) -> Self {
        let branch = FlatBranch { parts: vec![(Role::Inner, Vec::new())], filter: Vec::new() };
        Self { inputs: vec![input], marks: vec![None], branch, computed: HashMap::new() }
    }

    fn inlined(&self, exprs: Vec<Expr>) -> Vec<Expr> {
        exprs.into_iter().map(|expr| substitute(expr, &self.computed)).collect()
    }

    fn append(&mut self, other: Self) {
        self.inputs.extend(other.inputs);
        self.marks.extend(other.marks);
        self.branch.parts.extend(other.branch.parts);
        self.branch.filter.extend(other.branch.filter);
        self.computed.extend(other.computed);
    }

    /// Whether an index of one input can serve `term`.
    fn is_key(&self, term: &Expr) -> bool {
        let term = substitute(term.clone(), &self.computed);
        self.inputs
            .iter()
            .zip(&self.branch.parts)
            .any(|(input, (role, _))| keys::is_key_of(&term, &input.columns(), *role != Role::Inner))
    }
}

/// The join below any maps and filters that can be hoisted above it.
fn join_below(rel: &Rel) -> Option<JoinKind> {
    match &rel.op {
        Op::Join(kind, _) => Some(*kind),
        Op::Filter(exprs, _) if !exprs.iter().any(Expr::is_volatile) => join_below(&rel.inputs[0]),
        Op::Map(computed) if !rel.is_opaque && !computed.iter().any(|(_, value)| value.is_volatile()) => {
            join_below(&rel.inputs[0])
        }
        _ => None,
    }
}

impl Fusion<'_> {
    /// `split` is why a join at the top of `rel` is not part of the join that reads it.
    fn fuse(&mut self, mut rel: Rel, split: Option<&'static str>) -> Result<Rel> {
        let name = rel.name.clone();
        let (flat, computed) = match rel.op {
            Op::Join(JoinKind::Full, _) => self.full_join(rel)?,
            Op::Join(..) => {
                let Tree { inputs, marks, branch, computed } = self.flatten(rel)?;
                (Flat { inputs, marks, branches: vec![branch], facts: Vec::new() }, computed)
            }
            _ => {
                let passes_on = rel.is_row_wise() || matches!(rel.op, Op::Union(..)) && rel.inputs.len() == 1;
                let split = split.map(|reason| if passes_on { reason } else { BLOCKED });
                let split = if matches!(rel.op, Op::MeshJoin(_)) { Some(MESH) } else { split };
                rel.inputs = rel.inputs.into_iter().map(|input| self.fuse(input, split)).collect::<Result<_>>()?;
                return Ok(rel);
            }
        };
        self.close(flat, computed, split, name)
    }

    fn close(
        &mut self,
        mut flat: Flat,
        computed: HashMap<ColumnId, Expr>,
        split: Option<&str>,
        name: Option<String>,
    ) -> Result<Rel> {
        let windows = SharedWindows::take_from(&mut flat, self.columns);
        let (mut join, mut last) = keys::multi_join(flat, split, self.columns)?;
        if let Op::MultiJoin(graph) = &mut join.op {
            if self.shaping.lifts_conditions && windows.is_none() {
                last.extend(division::lift_last_conditions(graph, &join.inputs, self.columns));
            }
            for (timing, input) in graph.timing.iter_mut().zip(&join.inputs) {
                timing.is_looked_up = self.is_looked_up(input);
            }
            if !graph.has_lookups() {
                crate::planner::join::ttl::apply(graph, &join.inputs, self.columns, self.continuous);
            }
        }
        join.name = name;
        let join = match windows {
            Some(windows) => windows.spread(join, last, self.columns),
            None => join.filter(last),
        };
        let mut computed: Vec<(ColumnId, Expr)> = computed.into_iter().collect();
        computed.sort_by_key(|(id, _)| *id);
        Ok(join.map(computed))
    }

    /// A query that ends reads all its inputs as they stand.
    fn is_looked_up(&self, input: &Rel) -> bool {
        self.continuous && matches!(input.core().op, Op::LookedUp)
    }

    fn split_off(&mut self, tree: Tree, reason: &'static str) -> Result<Tree> {
        if tree.inputs.len() == 1 {
            return Ok(tree);
        }
        let flat = Flat { inputs: tree.inputs, marks: tree.marks, branches: vec![tree.branch], facts: Vec::new() };
        Ok(Tree::of(self.close(flat, tree.computed, Some(reason), None)?))
    }

    /// One side of a join: flattened if it is itself a join that can be, and otherwise an input.
    fn side(&mut self, rel: Rel) -> Result<Tree> {
        match join_below(&rel) {
            Some(_) if !self.multi_join => Ok(Tree::of(self.fuse(rel, Some(SWITCHED_OFF))?)),
            Some(JoinKind::Full) => Ok(Tree::of(self.fuse(rel, Some(FULL))?)),
            Some(_) => self.flatten(rel),
            None => Ok(Tree::of(self.fuse(rel, Some(BLOCKED))?)),
        }
    }

    fn flatten(&mut self, rel: Rel) -> Result<Tree> {
        let Rel { op, mut inputs, .. } = if self.multi_join { turn_round(rel) } else { rel };
        let (kind, on) = match op {
            Op::Join(kind, on) => (kind, on),
            row_wise => {
                let mut tree = self.flatten(inputs.remove(0))?;
                match row_wise {
                    Op::Filter(conjuncts, OnError::Fail) => tree.branch.filter.extend(tree.inlined(conjuncts)),
                    Op::Map(computed) => {
                        let (ids, values): (Vec<_>, Vec<_>) = computed.into_iter().unzip();
                        tree.computed.extend(ids.into_iter().zip(tree.inlined(values)));
                    }
                    _ => {}
                }
                return Ok(tree);
            }
        };
        let (right, left) = (inputs.remove(1), inputs.remove(0));
        let left_columns = left.columns();
        let mut left = self.side(left)?;
        let mut right = match kind {
            JoinKind::Inner => self.side(right)?,
            _ => Tree::of(self.fuse(right, Some(if self.multi_join { NESTED } else { SWITCHED_OFF }))?),
        };
        let keys = on.iter().filter_map(as_equality).filter_map(|(a, b, _)| {
            let on_left = |term: &Expr| {
                let read = columns_in([term]);
                (!read.is_empty() && (read.is_subset(&left_columns) || read.is_disjoint(&left_columns)))
                    .then(|| read.is_subset(&left_columns))
            };
            let (a_left, b_left) = (on_left(a)?, on_left(b)?);
            (a_left != b_left)
                .then(|| if a_left { [left.is_key(a), right.is_key(b)] } else { [left.is_key(b), right.is_key(a)] })
        });
        if let Some([left_serves, right_serves]) =
            keys.max_by_key(|serves| serves.iter().filter(|serves| **serves).count())
        {
            left = if left_serves { left } else { self.split_off(left, WIDE_KEY)? };
            right = if right_serves { right } else { self.split_off(right, WIDE_KEY)? };
        }
        let is_lookup = self.is_looked_up(&right.inputs[0]);
        if left.inputs[1..].iter().any(|input| self.is_looked_up(input) != is_lookup) {
            left = self.split_off(left, LOOKUP)?;
        }
        if right.inputs[1..].iter().any(|input| self.is_looked_up(input)) {
            right = self.split_off(right, LOOKUP)?;
        }
        if left.inputs.len() + right.inputs.len() > MAX_INPUTS {
            (left, right) = (self.split_off(left, TOO_MANY)?, self.split_off(right, TOO_MANY)?);
        }
        if self.lacks_common_key([&left, &right], kind, &on) {
            left = self.split_off(left, NO_COMMON_KEY)?;
        }
        if self.lacks_common_key([&left, &right], kind, &on) {
            right = self.split_off(right, NO_COMMON_KEY)?;
        }
        left.append(right);
        let (on, last) = (left.inlined(on), left.inputs.len() - 1);
        match kind {
            JoinKind::Inner | JoinKind::Full => left.branch.filter.extend(on),
            JoinKind::Left => left.branch.parts[last] = (Role::Left, on),
            JoinKind::Semi => left.branch.parts[last] = (Role::Semi, on),
            JoinKind::Anti => left.branch.parts[last] = (Role::Anti, on),
            JoinKind::Mark(mark) => (left.branch.parts[last], left.marks[last]) = ((Role::Mark, on), Some(mark)),
        }
        Ok(left)
    }

    fn lacks_common_key(&self, sides: [&Tree; 2], kind: JoinKind, on: &[Expr]) -> bool {
        if !self.shaping.splits_joins {
            return false;
        }
        let on = sides[1].inlined(sides[0].inlined(on.to_vec()));
        let mut inputs: Vec<(&Rel, Role)> = sides
            .iter()
            .flat_map(|side| side.inputs.iter().zip(side.branch.parts.iter().map(|(role, _)| *role)))
            .collect();
        inputs.last_mut().filter(|_| kind != JoinKind::Inner).into_iter().for_each(|(_, role)| *role = Role::Left);
        let own =
            sides.iter().flat_map(|side| side.branch.parts.iter().flat_map(|(_, on)| on).chain(&side.branch.filter));
        division::should_split(&inputs, own.chain(&on), self.columns)
    }

    /// A result of a FULL join belongs to the branch of its first input that has a row in it. There
    /// the earlier inputs are anti joined, and the later ones LEFT joined.
    fn full_join(&mut self, mut rel: Rel) -> Result<(Flat, HashMap<ColumnId, Expr>)> {
        let (inputs, conditions, computed): (_, Conditions, _) = match self.chain(&rel) {
            Some(Chain { inputs, keys, computed }) if self.multi_join && (3..=MAX_INPUTS).contains(&inputs.len()) => {
                let between = move |a: usize, b: usize| {
                    keys[a].iter().zip(&keys[b]).map(|(a, b)| equality(a.clone(), b.clone(), Matching::Equal)).collect()
                };
                (inputs.into_iter().cloned().collect(), Box::new(between), computed)
            }
            _ => {
                let on = if let Op::Join(_, on) = &mut rel.op { std::mem::take(on) } else { Vec::new() };
                (std::mem::take(&mut rel.inputs), Box::new(move |_, _| on.clone()), HashMap::new())
            }
        };
        let reason = if self.multi_join { FULL } else { SWITCHED_OFF };
        let inputs: Vec<Rel> = inputs.into_iter().map(|input| self.fuse(input, Some(reason))).collect::<Result<_>>()?;
        let branch = |root: usize| {
            let part = |input: usize| match input.cmp(&root) {
                std::cmp::Ordering::Less => (Role::Anti, conditions(input, root)),
                std::cmp::Ordering::Equal => (Role::Inner, Vec::new()),
                std::cmp::Ordering::Greater => (Role::Left, conditions(input, root)),
            };
            FlatBranch { parts: (0..inputs.len()).map(part).collect(), filter: Vec::new() }
        };
        let branches = (0..inputs.len()).map(branch).collect();
        Ok((Flat { marks: vec![None; inputs.len()], inputs, branches, facts: Vec::new() }, computed))
    }

    /// The FULL joins at the top of `rel`, if each joins on the first key so far that is not NULL.
    fn chain<'r>(&self, rel: &'r Rel) -> Option<Chain<'r>> {
        let on = match &rel.op {
            Op::Join(JoinKind::Full, on) => on,
            // Hoisting is sound only for values that a later padding would make NULL anyway.
            Op::Map(values) => {
                let mut chain = self.chain(&rel.inputs[0])?;
                for (id, value) in values {
                    let value = substitute(value.clone(), &chain.computed);
                    let is_strict =
                        |term: &Expr| !crate::planner::expr::null_if_null(term).is_empty() && !term.is_volatile();
                    coalesced_terms(&value).into_iter().all(is_strict).then_some(())?;
                    chain.computed.insert(*id, value);
                }
                return Some(chain);
            }
            _ => return None,
        };
        let mut chain = match join_below(&rel.inputs[0]) {
            Some(JoinKind::Full) => self.chain(&rel.inputs[0])?,
            _ => Chain { inputs: vec![&rel.inputs[0]], keys: Vec::new(), computed: HashMap::new() },
        };
        let (right, mut parts) = (rel.inputs[1].columns(), Vec::new());
        for conjunct in on {
            let (a, b, Matching::Equal) = as_equality(conjunct)? else { return None };
            let (earlier, own) = if keys::is_key_of(b, &right, true) { (a, b) } else { (b, a) };
            (keys::is_key_of(own, &right, true) && !is_fallible(own, self.columns)).then_some(())?;
            parts.push((substitute(earlier.clone(), &chain.computed), own.clone()));
        }
        if chain.keys.is_empty() {
            let first = rel.inputs[0].columns();
            parts.iter().all(|(earlier, _)| keys::is_key_of(earlier, &first, true)).then_some(())?;
            chain.keys.push(parts.iter().map(|(earlier, _)| earlier.clone()).collect());
        }
        (!parts.is_empty() && parts.len() == chain.keys[0].len()).then_some(())?;
        let own_part = |part: usize| {
            let wanted: Vec<&Expr> = chain.keys.iter().map(|key| self.unwidened(&key[part])).collect();
            let (_, own) = parts.iter().find(|(earlier, _)| {
                let found = self.unwidened_terms(earlier);
                found.iter().all(|term| wanted.contains(term)) && wanted.iter().all(|term| found.contains(term))
            })?;
            Some(own.clone())
        };
        let key: Vec<Expr> = (0..parts.len()).map(own_part).collect::<Option<_>>()?;
        self.widen_keys(&mut chain.keys, &key)?;
        chain.keys.push(key);
        chain.inputs.push(&rel.inputs[1]);
        Some(chain)
    }

    /// Gives the earlier inputs' keys the types of the latest, which may be wider integers.
    fn widen_keys(&self, earlier: &mut [Vec<Expr>], latest: &[Expr]) -> Option<()> {
        for (term, model) in earlier.iter_mut().flat_map(|key| key.iter_mut().zip(latest)) {
            let (found, wanted) = (type_of(term, self.columns), type_of(model, self.columns));
            if found != wanted {
                *term = is_widening(&found, &wanted).then(|| term.clone().cast(wanted))?;
            }
        }
        Some(())
    }

    fn unwidened<'e>(&self, term: &'e Expr) -> &'e Expr {
        keys::unwidened(term, self.columns)
    }

    fn unwidened_terms<'e>(&self, expr: &'e Expr) -> Vec<&'e Expr> {
        match &coalesced_terms(self.unwidened(expr))[..] {
            [only] => vec![only],
            several => several.iter().flat_map(|term| self.unwidened_terms(term)).collect(),
        }
    }
}

struct Chain<'r> {
    inputs: Vec<&'r Rel>,
    /// By input, then by part of the key.
    keys: Vec<Vec<Expr>>,
    computed: HashMap<ColumnId, Expr>,
}

/// The arguments of a COALESCE, also of one that is written as a CASE.
fn coalesced_terms(expr: &Expr) -> Vec<&Expr> {
    let is_own_test =
        |(when, then): &(Expr, Expr)| matches!(when.as_call(), Some((Function::IsNotNull, [tested])) if tested == then);
    match expr {
        Expr::Case(case)
            if case.operand.is_none() && case.otherwise.is_some() && case.branches.iter().all(is_own_test) =>
        {
            case.branches.iter().map(|(_, then)| then).chain(&case.otherwise).flat_map(coalesced_terms).collect()
        }
        Expr::Call(call) if call.function.overload().is_some_and(|overload| overload.name == "coalesce") => {
            call.arguments.iter().flat_map(coalesced_terms).collect()
        }
        other => vec![other],
    }
}

/// Rewrites `a LEFT (b LEFT c)`, which a run of RIGHT joins gives, as `(a LEFT b) LEFT c`. That holds
/// if the first ON does not read `c`, and the second cannot match a padded `b`.
fn turn_round(mut rel: Rel) -> Rel {
    let Op::Join(JoinKind::Left, outer_on) = &rel.op else { return rel };
    rel.inputs[1] = turn_round(rel.inputs[1].take());
    let nested = &rel.inputs[1];
    let Op::Join(JoinKind::Left, nested_on) = &nested.op else { return rel };
    let (middle, last) = (nested.inputs[0].columns(), nested.inputs[1].columns());
    if !columns_in(outer_on).is_disjoint(&last) || nested_on.iter().all(|on| rejected_if_null(on).is_disjoint(&middle))
    {
        return rel;
    }
    let mut nested = rel.inputs.remove(1);
    rel.inputs.push(nested.inputs.remove(0));
    nested.inputs.insert(0, turn_round(rel));
    nested
}
