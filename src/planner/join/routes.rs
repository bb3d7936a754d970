//! Works out how each change finds its results in a MultiJoin, and so which indexes it needs.
//!
//! On a route, an input is *required* if every result has a real row of it: the inner inputs, the
//! arriving one, and any LEFT input whose padding a required input's ON would reject. Required
//! inputs are probed as inner ones, in any order that their keys allow. Each other input is probed
//! after those that its ON reads.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::error_branch::{ErrorBranch, error_branch};
use super::keys::Components;
use super::route_times::{RouteTimes, band};
use crate::common::error::{Error, Result};
use crate::plan::{
    AsOf, Cell, Check, Condition, Deadline, Expr, IndexSpec, KeyClass, Limit, Lookup, Matching, OnError, Role, Route,
    Slot, Step, Trigger, steps_of,
};
use crate::planner::compile::Compiler;
use crate::planner::expr::{columns_in, describe_all, is_fallible, rejected_if_null};
use crate::planner::rel::{Branch, ColumnId, Columns, Conditions, Equality};
use crate::repr::types::schema_of;
use crate::stats::{Access, Shape, StepSet, StepShape, bit, members};

/// For each part of a key: its column, how it compares, and its class.
type EdgeKey = Vec<(usize, Matching, usize)>;
type AccessKeys = Vec<(IndexSpec, Key)>;

pub struct Router<'a> {
    pub columns: &'a Columns,
    /// Each column's input, and its position there.
    pub places: &'a HashMap<ColumnId, (usize, usize)>,
    pub output: &'a [ColumnId],
    /// By input. Routes add to them.
    pub indexes: Vec<Vec<IndexSpec>>,
    /// By input, the index on a unique key that its store has anyway.
    pub identities: Vec<Option<IndexSpec>>,
    /// Whether the errors of an ON are left to its [error routes](Self::error_routes).
    pub keeps_errors: bool,
    /// By input, whether it is joined as of processing time.
    pub looked_up: Vec<bool>,
    /// While error routes are made, the inputs that take no part.
    pub omitted: Option<Vec<bool>>,
}

/// For each part of a key: its column, and its class.
type Key = Vec<(usize, usize)>;

/// One route while it is worked out.
struct Draft<'a> {
    branch: &'a Branch,
    arriving: usize,
    times: RouteTimes<'a>,
    flips: bool,
    /// The input whose part is the first to change in the route's results.
    cause: usize,
    required: Vec<bool>,
    /// The input of each step.
    inputs: Vec<usize>,
    classes: Vec<KeyClass>,
    checks: Vec<Check>,
    fallible: Vec<Expr>,
}

impl Draft<'_> {
    /// Where a result's row of `input` is.
    fn slot(&self, input: usize) -> Slot {
        self.inputs.iter().position(|&other| other == input).map_or(Slot::Arriving, Slot::Step)
    }

    fn suppliers(&self, class: usize, step: usize) -> Option<StepSet> {
        let cells = &self.classes[class].members;
        cells.iter().all(|cell| cell.slot != Slot::Arriving).then(|| steps_of(cells) & !bit(step))
    }

    fn class_of(&mut self, cell: Cell) -> usize {
        self.classes.iter().position(|class| class.members.contains(&cell)).unwrap_or_else(|| {
            self.classes.push(KeyClass { members: vec![cell], matching: Matching::NotDistinct });
            self.classes.len() - 1
        })
    }
}

impl Router<'_> {
    /// The routes of one branch, for the changes of one input.
    pub fn routes(&mut self, branch: &Branch, times: RouteTimes, input: usize, name: &str) -> Result<Vec<Route>> {
        // Rows wait for their version before they come, so a new version changes no result.
        if times.versions[input].is_some() || self.looked_up[input] {
            return Ok(Vec::new());
        }
        let (role, anchor, mut routes) = (branch.parts[input].0, times.anchors[input], Vec::new());
        let padding = if role == Role::Left || role == Role::Mark && anchor.is_some() {
            format!("{name} (padding)")
        } else {
            name.to_owned()
        };
        if matches!(role, Role::Inner | Role::Left) {
            routes.push(self.route(branch, times, (input, input), false, name.to_owned())?);
        }
        if role == Role::Mark && anchor.is_some() {
            routes.push(self.route(branch, times, (input, input), true, name.to_owned())?);
        }
        match anchor {
            Some(anchor) => {
                routes.push(self.route(branch, times, (self.places[&anchor.time].0, input), false, padding)?)
            }
            None if role != Role::Inner => routes.push(self.route(branch, times, (input, input), true, padding)?),
            None => {}
        }
        Ok(routes)
    }

    /// Those that report the errors in the ON of `input`.
    pub fn error_routes(
        &mut self,
        whole: &Branch,
        times: RouteTimes,
        input: usize,
        names: &[String],
    ) -> Result<Vec<Route>> {
        let required = self.required_inputs(whole, input);
        let found = error_branch(whole, input, &required, self.places, self.columns).filter(|_| self.keeps_errors);
        let Some(ErrorBranch { branch, omitted }) = found else { return Ok(Vec::new()) };
        let anchors: Vec<_> =
            times.anchors.iter().zip(&required).map(|(anchor, is_inner)| anchor.filter(|_| !is_inner)).collect();
        let mut routes = Vec::new();
        self.omitted = Some(omitted.clone());
        for arriving in (0..omitted.len()).filter(|&arriving| !omitted[arriving]) {
            let name = format!("{} for errors of {}", names[arriving], names[input]);
            routes.extend(self.routes(&branch, RouteTimes { anchors: &anchors, ..times }, arriving, &name)?);
        }
        self.omitted = None;
        Ok(routes)
    }

    fn is_omitted(&self, input: usize) -> bool {
        self.omitted.as_ref().is_some_and(|omitted| omitted[input])
    }

    /// The same as [`condition`](Self::condition), of an ON.
    fn on_condition(&self, draft: &Draft, conjuncts: &[Expr]) -> Result<Option<Condition>> {
        let mut condition = self.condition(draft, conjuncts)?;
        if let Some(condition) = condition.as_mut().filter(|_| self.keeps_errors) {
            condition.predicate.on_error = OnError::Reject;
        }
        Ok(condition)
    }

    fn route(
        &mut self,
        branch: &Branch,
        times: RouteTimes,
        (arriving, cause): (usize, usize),
        flips: bool,
        name: String,
    ) -> Result<Route> {
        crate::common::work::check_cancelled()?;
        let inputs =
            (0..branch.parts.len()).filter(|&input| (flips || input != arriving) && !self.is_omitted(input)).collect();
        let required = self.required_inputs(branch, arriving);
        let mut draft = Draft {
            branch,
            arriving,
            times,
            flips,
            cause,
            required,
            inputs,
            classes: Vec::new(),
            checks: Vec::new(),
            fallible: Vec::new(),
        };
        self.sort_conditions(&mut draft)?;
        for (step, &input) in draft.inputs.iter().enumerate().filter(|(_, input)| draft.required[**input]) {
            let time = times.versions[input].map(|(time, _)| self.cell(&draft, time));
            draft.checks.extend(time.map(|time| Check::Version { step, time }));
        }

        let (mut steps, mut shapes) = (Vec::new(), Vec::new());
        let mut keys = Vec::new();
        for step in 0..draft.inputs.len() {
            let (plan, shape, step_keys) = self.step(&mut draft, step)?;
            steps.push(plan);
            shapes.push(shape);
            keys.push(step_keys);
        }
        let mut shape =
            Shape { steps: shapes, filters: draft.checks.iter().map(|check| steps_of(&check.cells())).collect() };
        add_scans(&mut shape, &mut keys, &steps)?;
        drop_unreachable(&mut shape, &mut keys);
        note_reads(&mut shape);
        for (step, keys) in steps.iter_mut().zip(keys) {
            step.accesses =
                keys.into_iter().map(|(spec, key)| Lookup { index: self.index(step.input, spec), key }).collect();
        }
        let pads_always = |id: &ColumnId| {
            let (input, column) = self.places[id];
            branch.parts[input].0 == Role::Anti
                || self.omitted.is_some() && (self.is_omitted(input) || column == Cell::MARK)
        };
        Ok(Route {
            arriving,
            trigger: match draft.slot(cause) {
                Slot::Step(step) if flips => Trigger::OnMatchChange { step },
                Slot::Step(step) => Trigger::OnWatermark { step },
                Slot::Arriving => Trigger::Row,
            },
            name,
            steps,
            shape: Arc::new(shape),
            last_check: self.condition(&draft, &draft.fallible)?,
            output: self.output.iter().map(|id| (!pads_always(id)).then(|| self.cell(&draft, *id))).collect(),
            only_reports: self.omitted.is_some(),
            classes: draft.classes,
            checks: draft.checks,
        })
    }

    fn required_inputs(&self, branch: &Branch, arriving: usize) -> Vec<bool> {
        let mut required: Vec<bool> = branch.parts.iter().map(|(role, _)| *role == Role::Inner).collect();
        let mut unvisited = vec![arriving];
        required[arriving] = true;
        while let Some(input) = unvisited.pop() {
            let on = &branch.parts[input].1;
            let by_keys = on.equalities.iter().filter(|key| key.2 == Matching::Equal).map(|key| key.1);
            for (other, _) in by_keys.chain(on.residual.iter().flat_map(rejected_if_null)).map(|id| self.places[&id]) {
                if branch.parts[other].0 == Role::Left && !std::mem::replace(&mut required[other], true) {
                    unvisited.push(other);
                }
            }
        }
        required
    }

    fn cell(&self, draft: &Draft, id: ColumnId) -> Cell {
        let (input, column) = self.places[&id];
        Cell { slot: draft.slot(input), column }
    }

    /// Makes key classes of the equalities between required inputs, and checks of all else that a
    /// result must meet.
    fn sort_conditions(&self, draft: &mut Draft) -> Result<()> {
        let branch = draft.branch;
        let ons = branch.parts.iter().enumerate().filter(|(input, _)| draft.required[*input]);
        let all: Vec<(Option<usize>, &Conditions)> =
            ons.map(|(input, (_, on))| (Some(input), on)).chain([(None, &branch.filter)]).collect();
        let mut edges = Vec::new();
        for (owner, conditions) in all {
            // On a flip, the arriving row lends only its key. Its input's own step has the outcome.
            let lends_key = draft.flips && owner == Some(draft.arriving);
            let is_real = |id: ColumnId| {
                let input = self.places[&id].0;
                draft.required[input] && !(draft.flips && input == draft.arriving)
            };
            for &Equality(own, other, matching) in &conditions.equalities {
                let own_cell = self.cell(draft, own);
                let own_cell = if lends_key { Cell { slot: Slot::Arriving, ..own_cell } } else { own_cell };
                match (lends_key || is_real(own)) && is_real(other) {
                    true => edges.push((own_cell, self.cell(draft, other), matching)),
                    false => draft.checks.push(Check::Equal(own_cell, self.cell(draft, other), matching)),
                }
            }
            for residual in conditions.residual.iter().filter(|_| !lends_key) {
                match is_fallible(residual, self.columns) {
                    true if owner.is_some() && self.keeps_errors => {
                        draft.checks.extend(self.on_condition(draft, std::slice::from_ref(residual))?.map(Check::Holds))
                    }
                    true => draft.fallible.push(residual.clone()),
                    false => {
                        draft.checks.extend(self.condition(draft, std::slice::from_ref(residual))?.map(Check::Holds))
                    }
                }
            }
        }
        draft.classes = [Matching::Equal, Matching::NotDistinct]
            .into_iter()
            .flat_map(|matching| classes(&edges, matching))
            .collect();
        Ok(())
    }

    fn condition(&self, draft: &Draft, conjuncts: &[Expr]) -> Result<Option<Condition>> {
        if conjuncts.is_empty() {
            return Ok(None);
        }
        let read = columns_in(conjuncts);

        Ok(Some(Condition {
            predicate: Compiler::new(read.iter().copied(), self.columns).predicate(conjuncts, OnError::Fail)?,
            cells: read.iter().map(|&id| self.cell(draft, id)).collect(),
            schema: schema_of(read.iter().map(|&id| (&self.columns[id].name, self.columns[id].data_type.clone()))),
            text: describe_all(conjuncts, self.columns, true),
        }))
    }

    /// A step without its accesses, its shape, and the key of each access.
    fn step(&self, draft: &mut Draft, step: usize) -> Result<(Step, StepShape, AccessKeys)> {
        let input = draft.inputs[step];
        let is_flip = draft.flips && input == draft.arriving;
        let (role, on) = &draft.branch.parts[input];
        let as_of = draft.times.versions[input].map(|(time, index)| AsOf { time: self.cell(draft, time), index });
        let (earlier, band) = (input < draft.cause && as_of.is_none(), self.band(draft, input, is_flip));
        let mut plan =
            Step { input, role: *role, earlier, accesses: Vec::new(), residual: None, band, deadline: None, as_of };
        let (keys, mut after) = if draft.required[input] && !is_flip {
            plan.role = Role::Inner;
            (self.narrowed(input, edge_keys(draft, step)), 0)
        } else {
            let part = |&Equality(own, other, matching): &Equality| {
                let column = self.places[&own].1;
                let supplier = if is_flip { Cell { slot: Slot::Arriving, column } } else { self.cell(draft, other) };
                (column, matching, draft.class_of(supplier))
            };
            let key = on.equalities.iter().map(part).collect();
            plan.residual = self.on_condition(draft, &on.residual)?;
            plan.deadline = draft.times.anchors[input]
                .map(|anchor| Deadline { cell: self.cell(draft, anchor.time), mark: anchor.mark });
            (vec![key], plan.reads() & !bit(step))
        };
        let reads = after;
        if plan.residual.as_ref().is_some_and(|residual| residual.predicate.is_fallible())
            && draft.branch.parts[0].0 == Role::Inner
        {
            after |= bit(step) - 1;
        }
        let (mut accesses, mut specs) = (Vec::new(), Vec::new());
        for mut key in keys {
            key.sort_unstable();
            key.dedup();
            let suppliers = key.iter().filter_map(|&(.., class)| draft.suppliers(class, step));
            accesses.push(Access { needs: suppliers.chain(members(after).map(bit)).collect(), keyed: !key.is_empty() });
            let spec = IndexSpec { parts: key.iter().map(|&(column, matching, _)| (column, matching)).collect() };
            specs.push((spec, key.iter().map(|&(column, _, class)| (column, class)).collect()));
        }
        Ok((plan, StepShape { accesses, reads }, specs))
    }

    fn band(&self, draft: &Draft, input: usize, is_flip: bool) -> Vec<Limit> {
        let Some(own) = draft.times.orders[input].filter(|_| draft.times.versions[input].is_none()) else {
            return Vec::new();
        };
        let is_real = |other: usize| draft.required[other] && !(draft.flips && other == draft.arriving);
        let is_optional = is_flip || !draft.required[input];
        let edges = match is_optional {
            true => draft.times.bounds.on[input].clone(),
            false => draft.times.bounds.given((0..draft.required.len()).filter(|&other| is_real(other))),
        };
        let is_known = |other: usize| other != input && (is_optional || is_real(other));
        band(&edges, own, |id| is_known(self.places.get(&id)?.0).then(|| self.cell(draft, id)))
    }

    /// A key that includes the unique key needs no index of its own. Its other parts are compared afterwards.
    fn narrowed(&self, input: usize, mut keys: Vec<EdgeKey>) -> Vec<EdgeKey> {
        let Some(IndexSpec { parts: unique }) = &self.identities[input] else { return keys };
        for key in &mut keys {
            if !unique.is_empty()
                && unique.iter().all(|part| key.iter().any(|&(column, matching, _)| (column, matching) == *part))
            {
                key.retain(|&(column, matching, _)| unique.contains(&(column, matching)));
            }
        }
        keys.dedup();
        keys
    }

    pub fn index(&mut self, input: usize, spec: IndexSpec) -> usize {
        let indexes = &mut self.indexes[input];
        indexes.iter().position(|index| *index == spec).unwrap_or_else(|| {
            indexes.push(spec);
            indexes.len() - 1
        })
    }
}

/// Closes the equalities that compare in one way under transitivity.
fn classes(edges: &[(Cell, Cell, Matching)], matching: Matching) -> Vec<KeyClass> {
    let edges = || edges.iter().filter(|edge| edge.2 == matching);
    let cells: Vec<Cell> = edges().flat_map(|edge| [edge.0, edge.1]).collect::<BTreeSet<_>>().into_iter().collect();
    let number = |cell: &Cell| cells.partition_point(|other| other < cell);
    let mut components = Components::new(cells.len());
    edges().for_each(|edge| _ = components.connect(number(&edge.0), number(&edge.1)));
    let mut classes = vec![Vec::new(); cells.len()];
    cells.iter().enumerate().for_each(|(at, cell)| classes[components.of(at)].push(*cell));
    classes.into_iter().filter(|members| !members.is_empty()).map(|members| KeyClass { members, matching }).collect()
}

/// For each neighbour of a required step, the key made of all the classes that they share.
fn edge_keys(draft: &Draft, step: usize) -> Vec<EdgeKey> {
    let own = Slot::Step(step);
    let mut by_neighbour: HashMap<Slot, Vec<_>> = HashMap::new();
    for (number, class) in draft.classes.iter().enumerate() {
        let Some(cell) = class.members.iter().find(|cell| cell.slot == own) else { continue };
        for other in class.members.iter().filter(|other| other.slot != own) {
            by_neighbour.entry(other.slot).or_default().push((cell.column, class.matching, number));
        }
    }
    by_neighbour.values_mut().for_each(Vec::dedup);
    let mut keys: Vec<_> = by_neighbour.into_values().collect::<BTreeSet<_>>().into_iter().collect();
    keys.sort_by_key(|key| std::cmp::Reverse(key.len()));
    keys
}

/// The steps that can be bound, one after another, without those in `excluded`.
fn reachable(shape: &Shape, excluded: StepSet) -> StepSet {
    let mut bound = 0;
    loop {
        let before = bound;
        for step in members(shape.all() & !bound & !excluded) {
            bound |= shape.open_access(bound, step).map_or(0, |_| bit(step));
        }
        if bound == before {
            return bound;
        }
    }
}

/// Where no key leads to a required input, it is read whole, through an index on no columns.
fn add_scans(shape: &mut Shape, keys: &mut [Vec<(IndexSpec, Key)>], steps: &[Step]) -> Result<()> {
    loop {
        let stranded = shape.all() & !reachable(shape, 0);
        if stranded == 0 {
            return Ok(());
        }
        let step = members(stranded).find(|&step| steps[step].role == Role::Inner);
        let step = step.ok_or_else(|| Error::internal("the steps of a join wait for each other"))?;
        shape.steps[step].accesses.push(Access { needs: Vec::new(), keyed: false });
        keys[step].push((IndexSpec { parts: Vec::new() }, Vec::new()));
    }
}

/// Drops the accesses that no order can use: their suppliers come only after their own step, or an
/// earlier access is always open.
fn drop_unreachable(shape: &mut Shape, keys: &mut [Vec<(IndexSpec, Key)>]) {
    for (step, keys) in keys.iter_mut().enumerate().filter(|(_, keys)| keys.len() > 1) {
        let others = reachable(shape, bit(step));
        let accesses = &mut shape.steps[step].accesses;
        let always_open = accesses.iter().position(|access| access.needs.is_empty()).unwrap_or(usize::MAX);
        for at in (0..keys.len()).rev() {
            if at > always_open || !accesses[at].is_open(others) {
                accesses.remove(at);
                keys.remove(at);
            }
        }
    }
}

/// Tells the cost model which steps supply each step's key under the written order.
fn note_reads(shape: &mut Shape) {
    let order = shape.written_order();
    for (at, (step, access)) in shape.accesses_of(&order).collect::<Vec<_>>().into_iter().enumerate() {
        let first_supplier =
            |suppliers: &StepSet| order[..at].iter().map(|&other| bit(other)).find(|other| other & suppliers != 0);
        let supplied =
            shape.steps[step].accesses[access].needs.iter().filter_map(first_supplier).fold(0, |all, one| all | one);
        shape.steps[step].reads |= supplied;
    }
}
