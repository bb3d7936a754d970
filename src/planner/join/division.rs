//! Divides a MultiJoin among the nodes of a cluster, by the key that covers most of its inputs.
//!
//! The other inputs are copied to every node. Each result is then made once, on the node that has its key, as long as
//! an inner input is among those that are divided. A join in which a stream would be copied is split instead.

use std::collections::{BTreeMap, HashMap};

use crate::plan::{Expr, Matching, Role};
use crate::planner::expr::{as_equality, columns_in};
use crate::planner::join::keys::{Components, unwidened};
use crate::planner::rel::{Branch, ColumnId, ColumnSet, Columns, Equality, JoinGraph, Op, Rel};
use crate::sql::Kind;

pub const HINT: &str = "BROADCAST";

/// One column of each of some inputs, which are equal in every result that has them.
type Class = BTreeMap<usize, ColumnId>;

fn may_be_copied(rel: &Rel) -> bool {
    rel.is_copied
        || match &rel.op {
            Op::Scan(relation, _) | Op::Versions(relation, ..) => relation.kind == Kind::Table,
            _ => rel.inputs.iter().all(may_be_copied),
        }
}

fn is_hinted(rel: &Rel) -> bool {
    rel.is_copied || !rel.inputs.is_empty() && rel.inputs.iter().all(is_hinted)
}

/// The columns that are equal to `seed`, which is an inner input's, wherever their input has a row in a result.
fn equal_to(seed: ColumnId, branch: &Branch, input_of: &dyn Fn(ColumnId) -> usize) -> ColumnSet {
    let (mut equal, is_inner) = (ColumnSet::from([seed]), |id: ColumnId| branch.parts[input_of(id)].0 == Role::Inner);
    let inner = || branch.filter.equalities.iter().filter(|key| is_inner(key.0) && is_inner(key.1));
    while let Some(key) = inner().find(|key| equal.contains(&key.0) != equal.contains(&key.1)) {
        equal.extend([key.0, key.1]);
    }
    // A padding's NULL is on the node of the rest of its row.
    for &Equality(own, other, matching) in branch.parts.iter().flat_map(|(_, on)| &on.equalities) {
        equal.extend((equal.contains(&other) && (matching == Matching::Equal || is_inner(other))).then_some(own));
    }
    equal
}

/// By input, the columns that it is divided by, which are none if it is copied. Without a key, one node does the join.
pub fn divide(
    graph: &JoinGraph,
    rels: &[Rel],
    places: &HashMap<ColumnId, (usize, usize)>,
) -> Option<Vec<Vec<ColumnId>>> {
    let (input_of, first) = (|id: ColumnId| places[&id].0, &graph.branches[0]);
    let is_inner = |branch: &Branch, input: usize| branch.parts[input].0 == Role::Inner;
    // All the versions of a key must be on one node.
    let can_divide = |id: &ColumnId| graph.timing[input_of(*id)].as_of.as_ref().is_none_or(|(_, key)| key.contains(id));
    let class_of = |seed: ColumnId| -> Class {
        equal_to(seed, first, &input_of).into_iter().rev().filter(can_divide).map(|id| (input_of(id), id)).collect()
    };
    let holds_in = |class: &Class, branch: &Branch| {
        let root = class.iter().find(|(input, _)| is_inner(branch, **input));
        root.map(|(_, &root)| equal_to(root, branch, &input_of))
            .is_some_and(|equal| class.values().all(|id| equal.contains(id)))
    };
    let keys =
        first.parts.iter().map(|(_, on)| on).chain([&first.filter]).flat_map(|conditions| &conditions.equalities);
    let mut classes: Vec<Class> =
        keys.flat_map(|key| [key.0, key.1]).filter(|&id| is_inner(first, input_of(id))).map(class_of).collect();
    let is_sound = |class: &Class| graph.branches.iter().all(|branch| holds_in(class, branch));
    classes.retain(is_sound);
    classes.sort();
    classes.dedup();
    let streams = |class: &Class| class.keys().filter(|&&input| !may_be_copied(&rels[input])).count();
    let best = classes.iter().rev().max_by_key(|class| (streams(class), class.len()))?;
    let unhinted: Class =
        best.iter().filter(|(input, _)| !is_hinted(&rels[**input])).map(|(input, id)| (*input, *id)).collect();
    let divided = if is_sound(&unhinted) { &unhinted } else { best };
    // More columns spread the rows more evenly.
    let covering = || classes.iter().filter(|class| best.keys().all(|input| class.contains_key(input)));
    let columns =
        |input: usize| covering().filter(|_| divided.contains_key(&input)).map(|class| class[&input]).collect();
    Some((0..rels.len()).map(columns).collect())
}

/// Each class of equal terms among `conditions`, as the inputs that it has a term of.
fn covered<'e>(inputs: &[&Rel], conditions: impl Iterator<Item = &'e Expr>, columns: &Columns) -> Vec<Vec<usize>> {
    let offered: Vec<ColumnSet> = inputs.iter().map(|input| input.columns()).collect();
    let mut terms: Vec<(&Expr, usize)> = Vec::new();
    let mut number = |term: &'e Expr| {
        let (term, read) = (unwidened(term, columns), columns_in([term]));
        let input = offered.iter().position(|offered| !read.is_empty() && read.is_subset(offered))?;
        Some(terms.iter().position(|(known, _)| *known == term).unwrap_or_else(|| {
            terms.push((term, input));
            terms.len() - 1
        }))
    };
    let pairs: Vec<(usize, usize)> =
        conditions.filter_map(as_equality).filter_map(|(a, b, _)| number(a).zip(number(b))).collect();
    let (mut components, mut classes) = (Components::new(terms.len()), vec![Vec::new(); terms.len()]);
    pairs.into_iter().for_each(|(a, b)| _ = components.connect(a, b));
    terms.iter().enumerate().for_each(|(at, (_, input))| classes[components.of(at)].push(*input));
    classes
}

/// Whether a join that is being flattened had better not have all these inputs. It is never split into a product, nor
/// where a ttl would then mean something else.
pub fn should_split<'e>(
    inputs: &[(&Rel, Role)],
    conditions: impl Iterator<Item = &'e Expr>,
    columns: &Columns,
) -> bool {
    let rels: Vec<&Rel> = inputs.iter().map(|(rel, _)| *rel).collect();
    let (classes, mut connected) = (covered(&rels, conditions, columns), Components::new(rels.len()));
    classes.iter().for_each(|class| class.iter().for_each(|&input| _ = connected.connect(class[0], input)));
    let serves = |class: &Vec<usize>| {
        class.iter().any(|&input| inputs[input].1 == Role::Inner)
            && (0..rels.len()).all(|input| class.contains(&input) || may_be_copied(rels[input]))
    };
    (0..rels.len()).all(|input| connected.of(input) == 0 && rels[input].ttl().is_none()) && !classes.iter().any(serves)
}

/// Takes the conditions out of a join that it would test last anyway, so that they can run on another node.
pub fn lift_last_conditions(graph: &mut JoinGraph, rels: &[Rel], columns: &Columns) -> Vec<Expr> {
    let [branch] = &mut graph.branches[..] else { return Vec::new() };
    let offered: Vec<ColumnSet> = rels.iter().map(Rel::columns).collect();
    let is_last = |condition: &mut Expr| {
        let read = columns_in([&*condition]);
        let bounds_state = read.iter().any(|&id| columns[id].is_window || columns[id].data_type.is_temporal());
        !bounds_state && offered.iter().all(|own| !own.is_disjoint(&read))
    };
    branch.filter.residual.extract_if(.., is_last).collect()
}
