//! Finds the keys among a flattened join's conditions, and gives each a column of its input.

use std::collections::HashMap;

use arrow::datatypes::DataType;

use crate::common::error::{Error, Result};
use crate::plan::{Expr, Matching, Role, TimeFunction};
use crate::planner::expr::{as_equality, columns_in, define, is_fallible, is_widening, null_if_null, type_of};
use crate::planner::rel::{
    Branch, ColumnId, ColumnSet, Columns, Conditions, Edge, Equality, InputTiming, JoinGraph, Op, Rel,
};
use crate::planner::time::expr::reads_clock;

pub struct Flat {
    pub inputs: Vec<Rel>,
    pub marks: Vec<Option<ColumnId>>,
    pub branches: Vec<FlatBranch>,
    pub facts: Vec<Edge>,
}

#[derive(Default)]
pub struct FlatBranch {
    pub parts: Vec<(Role, Vec<Expr>)>,
    pub filter: Vec<Expr>,
}

/// Whether `term` can be computed from one input's `columns` ahead of the join. If the input can be
/// `padded`, the term must then be NULL, as a column would be.
pub fn is_key_of(term: &Expr, columns: &ColumnSet, padded: bool) -> bool {
    let read = columns_in([term]);
    !read.is_empty() && read.is_subset(columns) && !term.is_volatile() && (!padded || !null_if_null(term).is_empty())
}

/// `term` without the casts that only widen an integer.
pub fn unwidened<'e>(term: &'e Expr, columns: &Columns) -> &'e Expr {
    match term.as_cast() {
        Some((value, to)) if is_widening(&type_of(value, columns), to) => unwidened(value, columns),
        _ => term,
    }
}

/// Sets of things that are connected, directly or not.
pub struct Components(Vec<usize>);

impl Components {
    pub fn new(len: usize) -> Self {
        Self((0..len).collect())
    }

    pub fn of(&mut self, mut member: usize) -> usize {
        while self.0[member] != member {
            self.0[member] = self.0[self.0[member]];
            member = self.0[member];
        }
        member
    }

    /// Tells whether they were apart.
    pub fn connect(&mut self, a: usize, b: usize) -> bool {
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
    /// By input.
    versions: Vec<Option<VersionTerms>>,
}

/// What a temporal join says of the input whose versions it reads.
struct VersionTerms {
    /// Each column of the primary key, and the term that an equality has for it.
    key: Vec<(ColumnId, Option<usize>)>,
    as_of: Option<usize>,
}

impl VersionTerms {
    fn of(input: &Rel) -> Option<Self> {
        let Op::Versions(relation, ids, _) = &input.core().op else { return None };
        Some(Self { key: relation.primary_key.iter().map(|&column| (ids[column], None)).collect(), as_of: None })
    }

    /// The part of the key that `term` holds, unless another term does.
    fn open_part(&mut self, term: &Expr) -> Option<&mut Option<usize>> {
        let column = ColumnId::of(term.as_cast().map_or(term, |(value, _)| value))?;
        self.key.iter_mut().find(|(own, number)| *own == column && number.is_none()).map(|(_, number)| number)
    }

    fn resolve(&self, ids: &[ColumnId], columns: &Columns) -> Result<(ColumnId, Vec<ColumnId>)> {
        let part = |&(own, term): &(ColumnId, Option<usize>)| {
            let error = || Error::new("a temporal join must equate the whole PRIMARY KEY of the versioned side");
            term.map(|term| ids[term])
                .ok_or_else(|| error().help(format!("add an equality on `{}` to its ON", columns[own].name)))
        };
        let as_of = self.as_of.ok_or_else(|| Error::unsupported("FOR SYSTEM_TIME AS OF in this place"))?;
        Ok((ids[as_of], self.key.iter().map(part).collect::<Result<_>>()?))
    }
}

/// The MultiJoin, and the conditions that can raise an error and so must run above it.
pub fn multi_join(flat: Flat, split: Option<&str>, columns: &mut Columns) -> Result<(Rel, Vec<Expr>)> {
    let offered = flat.inputs.iter().map(Rel::columns).collect();
    let mut finder = KeyFinder {
        columns,
        offered,
        terms: Vec::new(),
        numbers: HashMap::new(),
        versions: flat.inputs.iter().map(VersionTerms::of).collect(),
    };
    let (mut sorted, mut last) = (Vec::new(), Vec::new());
    for branch in flat.branches {
        let roles: Vec<Role> = branch.parts.iter().map(|(role, _)| *role).collect();
        let mut filter = finder.sort(branch.filter, &roles, None)?;
        last.extend(
            filter
                .residual
                .extract_if(.., |condition| is_fallible(condition, finder.columns) || reads_clock(condition)),
        );
        let parts = branch
            .parts
            .into_iter()
            .enumerate()
            .map(|(input, (role, on))| Ok((role, finder.sort(on, &roles, Some(input))?)));
        sorted.push((parts.collect::<Result<Vec<_>>>()?, filter));
    }

    let KeyFinder { terms, versions, .. } = finder;
    let mut classes = Components::new(terms.len());
    for conditions in sorted.iter().flat_map(|(parts, filter)| parts.iter().map(|(_, on)| on).chain([filter])) {
        conditions.equalities.iter().for_each(|&(a, b, _)| _ = classes.connect(a, b));
    }
    let mut computed = vec![Vec::new(); flat.inputs.len()];
    let ids = key_columns(terms, &mut classes, columns, &mut computed);
    let conditions = |sorted: Sorted| Conditions {
        equalities: sorted.equalities.into_iter().map(|(a, b, matching)| Equality(ids[a], ids[b], matching)).collect(),
        residual: sorted.residual,
        from_ttl: 0,
    };
    let branch = |(parts, filter): (Vec<(Role, Sorted)>, Sorted)| Branch {
        parts: parts.into_iter().map(|(role, on)| (role, conditions(on))).collect(),
        filter: conditions(filter),
    };
    let timing = |versions: &Option<VersionTerms>| {
        Ok(InputTiming {
            as_of: versions.as_ref().map(|terms| terms.resolve(&ids, columns)).transpose()?,
            ..InputTiming::default()
        })
    };
    let mut graph = JoinGraph {
        timing: versions.iter().map(timing).collect::<Result<_>>()?,
        facts: flat.facts,
        computed_above: Vec::new(),
        branches: sorted.into_iter().map(branch).collect(),
        marks: flat.marks,
        split: split.map(str::to_owned),
    };
    for (input, rel) in flat.inputs.iter().enumerate() {
        if let (Some((as_of, _)), Some(own)) = (&graph.timing[input].as_of, rel.event_time()) {
            let branch = &mut graph.branches[0];
            let conditions =
                if branch.parts[input].0 == Role::Inner { &mut branch.filter } else { &mut branch.parts[input].1 };
            conditions.residual.push(own.expr().lt_eq(as_of.expr()));
        }
    }
    let inputs: Vec<Rel> = flat.inputs.into_iter().zip(computed).map(|(input, computed)| input.map(computed)).collect();
    graph.facts.extend(inputs.iter().flat_map(|input| crate::planner::time::bounds::facts_of(input, columns)));
    Ok((Rel::new(Op::MultiJoin(Box::new(graph)), inputs), last))
}

/// A column for each term, of the widest type in its class, so that any two of a class can meet.
fn key_columns(
    terms: Vec<Term>,
    classes: &mut Components,
    columns: &mut Columns,
    computed: &mut [Vec<(ColumnId, Expr)>],
) -> Vec<ColumnId> {
    let types: Vec<DataType> = terms.iter().map(|term| type_of(&term.value, columns)).collect();
    let mut widest = types.clone();
    for (term, data_type) in types.iter().enumerate() {
        let class = classes.of(term);
        if is_widening(&widest[class], data_type) {
            widest[class] = data_type.clone();
        }
    }
    let column = |(number, term): (usize, Term)| match (ColumnId::of(&term.value), &widest[classes.of(number)]) {
        (Some(id), wanted) if *wanted == types[number] => id,
        (_, wanted) => {
            let table = columns_in([&term.value]).first().and_then(|&id| columns[id].table.clone());
            let value = if *wanted == types[number] { term.value } else { term.value.cast(wanted.clone()) };
            let id = define(columns, None, value, &mut computed[term.input]);
            columns[id].table = table;
            id
        }
    };
    terms.into_iter().enumerate().map(column).collect()
}

impl KeyFinder<'_> {
    /// Sorts the filter of a branch or, if there is an `owner`, that input's ON.
    fn sort(&mut self, mut conjuncts: Vec<Expr>, roles: &[Role], owner: Option<usize>) -> Result<Sorted> {
        if owner.is_some() && conjuncts.iter().any(Expr::is_volatile) {
            return Err(Error::unsupported("a volatile function in the condition of an outer join or a subquery"));
        }
        conjuncts.sort_by_cached_key(|conjunct| is_fallible(conjunct, self.columns));
        let (mut sorted, mut connected) = (Sorted::default(), Components::new(roles.len()));
        for conjunct in conjuncts {
            if let Some((TimeFunction::HeldAt, [own, time])) = TimeFunction::of(&conjunct) {
                self.note_as_of(own, time, roles)?;
                continue;
            }
            let Some((own, other, matching)) = self.as_key(&conjunct, roles, owner) else {
                sorted.residual.push(conjunct);
                continue;
            };
            // A key is computed for every row, partner or not, so one that can fail is a last resort.
            let was_needed = connected.connect(own.input, other.input);
            let [is_own_key, is_other_key] =
                [&own, &other].map(|term| matching == Matching::Equal && self.is_version_key(term));
            // The version is picked by the primary key alone, and only then tested.
            let is_barred = owner.is_some() && self.versions[own.input].is_some() && !is_own_key;
            if !is_barred && (was_needed || is_own_key || !is_fallible(&conjunct, self.columns)) {
                let is_other_key = is_other_key && owner.is_none();
                sorted.equalities.push((
                    self.number_key(own, is_own_key),
                    self.number_key(other, is_other_key),
                    matching,
                ));
            } else {
                sorted.residual.push(conjunct);
            }
        }
        Ok(sorted)
    }

    fn as_key(&self, conjunct: &Expr, roles: &[Role], owner: Option<usize>) -> Option<(Term, Term, Matching)> {
        let (left, right, matching) = as_equality(conjunct)?;
        // Format 1 stored no computed key of a nested type, and a column is stored either way.
        let are_columns = ColumnId::of(left).and(ColumnId::of(right)).is_some();
        let data_type = Some(type_of(left, self.columns))
            .filter(|found| (are_columns || !found.is_nested()) && !found.is_null())?;
        (type_of(right, self.columns) == data_type).then_some(())?;
        let term = |value: &Expr| {
            let input = self.input_of(value)?;
            let padded = roles[input] != Role::Inner && owner != Some(input);
            is_key_of(value, &self.offered[input], padded)
                .then(|| Term { input, value: unwidened(value, self.columns).clone() })
        };
        let (left, right) = (term(left)?, term(right)?);
        let (own, other) = if owner == Some(right.input) { (right, left) } else { (left, right) };
        (own.input != other.input && owner.is_none_or(|owner| owner == own.input)).then_some((own, other, matching))
    }

    fn input_of(&self, value: &Expr) -> Option<usize> {
        let read = *columns_in([value]).first()?;
        self.offered.iter().position(|offered| offered.contains(&read))
    }

    fn note_as_of(&mut self, own: &Expr, time: &Expr, roles: &[Role]) -> Result<()> {
        let is_own_time = |&input: &usize| {
            is_key_of(time, &self.offered[input], roles[input] != Role::Inner) && self.versions[input].is_none()
        };
        let input = self.input_of(time).filter(is_own_time).ok_or_else(|| {
            Error::unsupported("AS OF a time that several inputs make up, or that a temporal join gives,")
                .help("write AS OF o.ts")
        })?;
        let (term, own) = (self.number(Term { input, value: time.clone() }), self.input_of(own));
        own.and_then(|own| self.versions[own].as_mut()).into_iter().for_each(|terms| terms.as_of = Some(term));
        Ok(())
    }

    fn is_version_key(&mut self, term: &Term) -> bool {
        self.versions[term.input].as_mut().is_some_and(|terms| terms.open_part(&term.value).is_some())
    }

    fn number_key(&mut self, term: Term, is_version_key: bool) -> usize {
        let (input, value) = (term.input, term.value.clone());
        let number = self.number(term);
        let part = self.versions[input].as_mut().filter(|_| is_version_key).and_then(|terms| terms.open_part(&value));
        part.into_iter().for_each(|part| *part = Some(number));
        number
    }

    fn number(&mut self, term: Term) -> usize {
        *self.numbers.entry(term.value.clone()).or_insert_with(|| {
            self.terms.push(term);
            self.terms.len() - 1
        })
    }
}
