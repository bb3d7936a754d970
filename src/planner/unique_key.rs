//! Derives the key of a plan's result: columns in which no two rows agree, with NULL equal to NULL.
//!
//! Keys start at primary keys, groups and top-1 partitions, and are carried up through the operators that keep them.
//! A view's rows are found by this key, so a wrong one would lose rows. Where there is doubt, there is no key.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use super::expr::is_widening;
use super::join::keys::Components;
use crate::catalog::Origin;
use crate::plan::{
    Cell, Check, Expr, Expression, JoinPlan, Node, Operation, Plan, Role, Route, Slot, Source, TimeFunction, Trigger,
};
use crate::repr::time::Scale;
use crate::sql::Kind;

/// The positions of the key's columns. There are none if the result has at most one row.
pub fn unique_key(plan: &Plan) -> Option<Vec<usize>> {
    let mut by_node: Vec<Uniqueness> = Vec::new();
    for node in &plan.nodes {
        let inputs: Vec<&Uniqueness> = node.inputs.iter().map(|&input| &by_node[input]).collect();
        by_node.push(of_node(plan, node, &inputs));
    }
    let key = by_node.pop()?.keys.into_iter().min_by_key(BTreeSet::len)?;
    Some(key.into_iter().collect())
}

/// What is known of one node's rows.
#[derive(Clone)]
struct Uniqueness {
    /// By column, the first column that tells rows apart exactly as it does, such as the other side of an equality.
    twins: Vec<usize>,
    /// Each names only the first of its twins.
    keys: Vec<BTreeSet<usize>>,
}

impl Uniqueness {
    fn without_key(width: usize) -> Self {
        Self { twins: (0..width).collect(), keys: Vec::new() }
    }

    fn with_key(mut self, key: impl IntoIterator<Item = usize>) -> Self {
        let key = key.into_iter().map(|column| self.twins[column]).collect();
        self.keys.push(key);
        self
    }

    /// `origins` has, for each new column, the old one that it tells rows apart like.
    fn projected(&self, origins: impl Iterator<Item = Option<usize>>) -> Self {
        let (twins, first) = first_of_each(origins.map(|origin| Some(self.twins[origin?])));
        let kept = |key: &BTreeSet<usize>| key.iter().map(|column| first.get(column).copied()).collect();
        Self { twins, keys: self.keys.iter().filter_map(kept).collect() }
    }
}

/// For each column, the first that has the same value, or itself if it has none. Also gives those by value.
fn first_of_each<T: Eq + Hash>(values: impl Iterator<Item = Option<T>>) -> (Vec<usize>, HashMap<T, usize>) {
    let mut first = HashMap::new();
    let twins = values.enumerate().map(|(at, value)| value.map_or(at, |value| *first.entry(value).or_insert(at)));
    (twins.collect(), first)
}

fn of_node(plan: &Plan, node: &Node, inputs: &[&Uniqueness]) -> Uniqueness {
    let width = node.schema.fields().len();
    let unknown = Uniqueness::without_key(width);
    match &node.operation {
        Operation::Scan(source) => match source_key(&plan.sources[*source]) {
            Some(key) => unknown.with_key(key),
            None => unknown,
        },
        // One that forgets a key takes that key's next row for a new one.
        Operation::Upsert { key, expiry: None, .. } if !key.is_empty() => unknown.with_key(key.iter().copied()),
        Operation::Aggregate(aggregate) => unknown.with_key(0..aggregate.keys),
        Operation::Project(values) => inputs[0].projected(values.iter().map(one_to_one_column)),
        Operation::TopN(top) => {
            let mut rows = inputs[0].clone();
            let partition = top.partition.iter().copied();
            if top.numbered {
                rows.twins.push(width - 1);
            }
            match top.fetch {
                Some(1) => rows.with_key(partition),
                _ if top.numbered => rows.with_key(partition.chain([width - 1])),
                _ => rows,
            }
        }
        Operation::Over(_) | Operation::Sessions(_) => {
            inputs[0].projected((0..width).map(|at| (at < inputs[0].twins.len()).then_some(at)))
        }
        Operation::Filter(_)
        | Operation::Sort(_)
        | Operation::Limit { .. }
        | Operation::InOrder
        | Operation::Net { .. }
        | Operation::Hold(_)
        | Operation::Age(..)
            if inputs[0].twins.len() == width =>
        {
            inputs[0].clone()
        }
        Operation::MultiJoin(join) => of_join(join, inputs).unwrap_or(unknown),
        _ => unknown,
    }
}

/// The key of a table that plait keeps, or of a view, if all of it is read. Other sources give upserts.
fn source_key(source: &Source) -> Option<Vec<usize>> {
    let (relation, columns) = source.read()?;
    let key = match relation.origin {
        Origin::Statements if relation.kind == Kind::Table && !relation.primary_key.is_empty() => &relation.primary_key,
        Origin::Maintained { .. } => relation.derived_key.as_ref()?,
        _ => return None,
    };
    key.iter().map(|part| columns.iter().position(|column| column == part)).collect()
}

/// The column that an expression is a one-to-one function of.
fn one_to_one_column(expression: &Expression) -> Option<usize> {
    let (position, read_type) = expression.columns().next()?;
    let mut expr = expression.expr();
    loop {
        expr = match (expr, expr.as_cast(), TimeFunction::of(expr)) {
            (Expr::Column(_), ..) => return Some(position),
            (_, Some((column @ Expr::Column(_), to)), _) if is_widening(read_type, to) => column,
            (_, _, Some((TimeFunction::Scaled(Scale::FromWindow { .. }, _), [window]))) => window,
            _ => return None,
        };
    }
}

fn of_join(join: &JoinPlan, inputs: &[&Uniqueness]) -> Option<Uniqueness> {
    // A result outlives a row that has expired, and that row's key can then come again.
    if join.is_timed() {
        return None;
    }
    let mut results = JoinResults::new(route_of_all_results(join)?, inputs);
    let (twins, first) = first_of_each(results.output().into_iter());
    let mut key: BTreeSet<usize> = first.values().copied().collect();
    let classes: HashMap<usize, usize> = first.into_iter().map(|(class, column)| (column, class)).collect();
    let mut is_key = |key: &BTreeSet<usize>| results.are_told_apart_by(key.iter().map(|column| classes[column]));
    if !is_key(&key) {
        return Some(Uniqueness { twins, keys: Vec::new() });
    }
    for column in key.clone().into_iter().rev() {
        key.remove(&column);
        if !is_key(&key) {
            key.insert(column);
        }
    }
    Some(Uniqueness { twins, keys: vec![key] })
}

/// That of an input which has a row in every result. A FULL join has none, since each of its branches has a route.
fn route_of_all_results(join: &JoinPlan) -> Option<&Route> {
    let is_alone = |route: &&Route| join.routes.iter().filter(|other| other.arriving == route.arriving).count() == 1;
    join.routes.iter().filter(|route| route.trigger == Trigger::Row).find(is_alone)
}

/// A join's results, with their cells sorted into classes. Two results that agree in one cell of a class agree in all.
struct JoinResults<'a> {
    route: &'a Route,
    /// The inputs that have a row, or a padding, in each result.
    parts: Vec<Part<'a>>,
    classes: Components,
}

struct Part<'a> {
    slot: Slot,
    rows: &'a Uniqueness,
    /// The number of its first cell.
    start: usize,
    /// For a LEFT input, the columns that its ON equates with those of other inputs.
    equated: Option<BTreeSet<usize>>,
}

impl<'a> JoinResults<'a> {
    fn new(route: &'a Route, inputs: &[&'a Uniqueness]) -> Self {
        let mut parts = vec![Part { slot: Slot::Arriving, rows: inputs[route.arriving], start: 0, equated: None }];
        let mut cells = parts[0].rows.twins.len();
        for (at, step) in route.steps.iter().enumerate() {
            let rows = inputs[step.input];
            let lookups = step.accesses.iter().flat_map(|lookup| &lookup.key);
            let equated = match step.role {
                Role::Inner => None,
                Role::Left => Some(lookups.map(|&(column, _)| rows.twins[column]).collect()),
                Role::Semi | Role::Anti | Role::Mark => continue,
            };
            parts.push(Part { slot: Slot::Step(at), rows, start: cells, equated });
            cells += rows.twins.len();
        }
        let mut results = Self { route, parts, classes: Components::new(cells) };
        for class in &route.classes {
            results.equate(&class.members);
        }
        for check in &route.checks {
            if let Check::Equal(left, right, _) = check {
                results.equate(&[*left, *right]);
            }
        }
        results
    }

    fn part_of(&self, cell: Cell) -> Option<&Part<'a>> {
        self.parts.iter().find(|part| part.slot == cell.slot)
    }

    fn number_of(&self, cell: Cell) -> Option<usize> {
        let part = self.part_of(cell)?;
        Some(part.start + part.rows.twins.get(cell.column)?)
    }

    /// A padded cell is left out, since it is NULL whatever the others hold.
    fn equate(&mut self, cells: &[Cell]) {
        let is_required = |cell: &&Cell| self.part_of(**cell).is_some_and(|part| part.equated.is_none());
        let numbers: Vec<usize> = cells.iter().filter(is_required).filter_map(|&cell| self.number_of(cell)).collect();
        for pair in numbers.windows(2) {
            self.classes.connect(pair[0], pair[1]);
        }
    }

    /// The class of each column of the join.
    fn output(&mut self) -> Vec<Option<usize>> {
        let numbers: Vec<Option<usize>> = self.route.output.iter().map(|&cell| self.number_of(cell?)).collect();
        numbers.into_iter().map(|number| Some(self.classes.of(number?))).collect()
    }

    /// Whether two results that agree in these classes must be made of the same rows.
    fn are_told_apart_by(&mut self, given: impl Iterator<Item = usize>) -> bool {
        let Self { parts, classes, .. } = self;
        let mut agreed: BTreeSet<usize> = given.collect();
        let mut open: Vec<&Part> = parts.iter().collect();
        loop {
            let mut is_settled = |part: &Part| {
                let mut agrees = |column: &usize| {
                    part.equated.as_ref().is_some_and(|equated| equated.contains(column))
                        || agreed.contains(&classes.of(part.start + column))
                };
                part.rows.keys.iter().any(|key| key.iter().all(&mut agrees))
            };
            let Some(at) = open.iter().position(|part| is_settled(part)) else { return open.is_empty() };
            let part = open.swap_remove(at);
            // A LEFT input's row is settled only once the required ones are, and so tells nothing of them.
            if part.equated.is_none() {
                agreed.extend((0..part.rows.twins.len()).map(|column| classes.of(part.start + column)));
            }
        }
    }
}
