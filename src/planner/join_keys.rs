//! Finds the keys among a flattened join's conditions, and gives each a column of its input.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use datafusion_expr::{Expr, cast};

use super::expr::{as_equality, columns_in, is_fallible, is_volatile, is_widening, null_if_null, type_of};
use super::join_plan::Role;
use super::lower::define;
use super::rel::{Branch, ColumnId, ColumnSet, Columns, Conditions, Equality, JoinGraph, Op, Rel};
use crate::error::{Error, Result};
use crate::state::Matching;

pub(super) struct Flat {
    pub inputs: Vec<Rel>,
    pub marks: Vec<Option<ColumnId>>,
    pub branches: Vec<FlatBranch>,
}

#[derive(Default)]
pub(super) struct FlatBranch {
    pub parts: Vec<(Role, Vec<Expr>)>,
    pub filter: Vec<Expr>,
}

/// Whether `term` can be computed from one input's `columns` ahead of the join. If the input can be
/// `padded`, the term must then be NULL, as a column would be.
pub(super) fn is_key_of(term: &Expr, columns: &ColumnSet, padded: bool) -> bool {
    let read = columns_in([term]);
    !read.is_empty() && read.is_subset(columns) && !is_volatile(term) && (!padded || !null_if_null(term).is_empty())
}

/// `term` without the casts that only widen an integer.
pub(super) fn unwidened<'e>(term: &'e Expr, columns: &Columns) -> &'e Expr {
    match term {
        Expr::Cast(cast)
            if type_of(&cast.expr, columns).is_ok_and(|from| is_widening(&from, cast.field.data_type())) =>
        {
            unwidened(&cast.expr, columns)
        }
        other => other,
    }
}

/// Sets of things that are connected, directly or not.
pub(super) struct Components(Vec<usize>);

impl Components {
    pub(super) fn new(len: usize) -> Self {
        Self((0..len).collect())
    }

    pub(super) fn of(&mut self, mut member: usize) -> usize {
        while self.0[member] != member {
            self.0[member] = self.0[self.0[member]];
            member = self.0[member];
        }
        member
    }

    /// Tells whether they were apart.
    pub(super) fn connect(&mut self, a: usize, b: usize) -> bool {
        let (a, b) = (self.of(a), self.of(b));
        self.0[a.max(b)] = a.min(b);
        a != b
    }
}

/// One side of a key equality.
struct Term {
    input: usize,
    value: Expr,
}

/// Conditions whose equalities are between terms, by number.
#[derive(Default)]
struct Sorted {
    equalities: Vec<(usize, usize, Matching)>,
    residual: Vec<Expr>,
}

struct KeyFinder<'a> {
    columns: &'a Columns,
    offered: Vec<ColumnSet>,
    terms: Vec<Term>,
    numbers: HashMap<Expr, usize>,
}

/// The MultiJoin, and the conditions that can raise an error and so must run above it.
pub(super) fn multi_join(flat: Flat, split: Option<&str>, columns: &mut Columns) -> Result<(Rel, Vec<Expr>)> {
    let offered = flat.inputs.iter().map(Rel::columns).collect();
    let mut finder = KeyFinder { columns, offered, terms: Vec::new(), numbers: HashMap::new() };
    let (mut sorted, mut last) = (Vec::new(), Vec::new());
    for branch in flat.branches {
        let roles: Vec<Role> = branch.parts.iter().map(|(role, _)| *role).collect();
        let mut filter = finder.sort(branch.filter, &roles, None)?;
        last.extend(filter.residual.extract_if(.., |condition| is_fallible(condition, finder.columns)));
        let parts = branch
            .parts
            .into_iter()
            .enumerate()
            .map(|(input, (role, on))| Ok((role, finder.sort(on, &roles, Some(input))?)));
        sorted.push((parts.collect::<Result<Vec<_>>>()?, filter));
    }

    let terms = finder.terms;
    let mut classes = Components::new(terms.len());
    for conditions in sorted.iter().flat_map(|(parts, filter)| parts.iter().map(|(_, on)| on).chain([filter])) {
        conditions.equalities.iter().for_each(|&(a, b, _)| _ = classes.connect(a, b));
    }
    let mut computed = vec![Vec::new(); flat.inputs.len()];
    let ids = key_columns(terms, &mut classes, columns, &mut computed)?;
    let conditions = |sorted: Sorted| Conditions {
        equalities: sorted.equalities.into_iter().map(|(a, b, matching)| Equality(ids[a], ids[b], matching)).collect(),
        residual: sorted.residual,
    };
    let branch = |(parts, filter): (Vec<(Role, Sorted)>, Sorted)| Branch {
        parts: parts.into_iter().map(|(role, on)| (role, conditions(on))).collect(),
        filter: conditions(filter),
    };
    let graph = JoinGraph {
        branches: sorted.into_iter().map(branch).collect(),
        marks: flat.marks,
        split: split.map(str::to_owned),
    };
    let inputs = flat.inputs.into_iter().zip(computed).map(|(input, computed)| input.map(computed)).collect();
    Ok((Rel::new(Op::MultiJoin(Box::new(graph)), inputs), last))
}

/// A column for each term, of the widest type in its class, so that any two of a class can meet.
fn key_columns(
    terms: Vec<Term>,
    classes: &mut Components,
    columns: &mut Columns,
    computed: &mut [Vec<(ColumnId, Expr)>],
) -> Result<Vec<ColumnId>> {
    let types: Vec<DataType> = terms.iter().map(|term| type_of(&term.value, columns)).collect::<Result<_>>()?;
    let mut widest = types.clone();
    for (term, data_type) in types.iter().enumerate() {
        let class = classes.of(term);
        if is_widening(&widest[class], data_type) {
            widest[class] = data_type.clone();
        }
    }
    let column = |(number, term): (usize, Term)| match (ColumnId::of(&term.value), &widest[classes.of(number)]) {
        (Some(id), wanted) if *wanted == types[number] => Ok(id),
        (_, wanted) => {
            let table = columns_in([&term.value]).first().and_then(|&id| columns[id].table.clone());
            let value = if *wanted == types[number] { term.value } else { cast(term.value, wanted.clone()) };
            let id = define(columns, None, value, &mut computed[term.input])?;
            columns[id].table = table;
            Ok(id)
        }
    };
    terms.into_iter().enumerate().map(column).collect()
}

impl KeyFinder<'_> {
    /// Sorts the filter of a branch or, if there is an `owner`, that input's ON.
    fn sort(&mut self, mut conjuncts: Vec<Expr>, roles: &[Role], owner: Option<usize>) -> Result<Sorted> {
        if owner.is_some() && conjuncts.iter().any(is_volatile) {
            return Err(Error::unsupported("a volatile function in the condition of an outer join or a subquery"));
        }
        conjuncts.sort_by_cached_key(|conjunct| is_fallible(conjunct, self.columns));
        let (mut sorted, mut connected) = (Sorted::default(), Components::new(roles.len()));
        for conjunct in conjuncts {
            let Some((own, other, matching)) = self.as_key(&conjunct, roles, owner) else {
                sorted.residual.push(conjunct);
                continue;
            };
            // A key is computed for every row, partner or not, so one that can fail is a last resort.
            let was_needed = connected.connect(own.input, other.input);
            if was_needed || !is_fallible(&conjunct, self.columns) {
                sorted.equalities.push((self.number(own), self.number(other), matching));
            } else {
                sorted.residual.push(conjunct);
            }
        }
        Ok(sorted)
    }

    fn as_key(&self, conjunct: &Expr, roles: &[Role], owner: Option<usize>) -> Option<(Term, Term, Matching)> {
        let (left, right, matching) = as_equality(conjunct)?;
        let data_type = type_of(left, self.columns).ok().filter(|found| !found.is_nested() && !found.is_null())?;
        (type_of(right, self.columns).ok()? == data_type).then_some(())?;
        let term = |value: &Expr| {
            let read = *columns_in([value]).first()?;
            let input = self.offered.iter().position(|offered| offered.contains(&read))?;
            let padded = roles[input] != Role::Inner && owner != Some(input);
            is_key_of(value, &self.offered[input], padded)
                .then(|| Term { input, value: unwidened(value, self.columns).clone() })
        };
        let (left, right) = (term(left)?, term(right)?);
        let (own, other) = if owner == Some(right.input) { (right, left) } else { (left, right) };
        (own.input != other.input && owner.is_none_or(|owner| owner == own.input)).then_some((own, other, matching))
    }

    fn number(&mut self, term: Term) -> usize {
        *self.numbers.entry(term.value.clone()).or_insert_with(|| {
            self.terms.push(term);
            self.terms.len() - 1
        })
    }
}
