//! Turns a probe order into instructions.
//!
//! Matches are expanded as late as possible, so that the lookups that can drop a row run once for
//! the row and not once for each of its matches.

use crate::plan::{Cell, Check, Lookup, Matching, Role, Route, Slot, steps_of};
use crate::stats::{Choice, StepSet, bit, members};

pub(super) enum Instruction {
    Lookup {
        step: usize,
        access: usize,
        key: Vec<Cell>,
        /// The steps that are expanded by now.
        known: StepSet,
    },
    Expand(usize),
    /// Applies a LEFT step's residual to its expanded matches.
    Recheck(usize),
    /// An equality of a key class that no lookup covered.
    Compare(Cell, Cell, Matching),
    Check(usize),
    LastCheck,
    Emit,
}

pub(super) struct Program {
    pub choice: Choice,
    pub instructions: Vec<Instruction>,
    /// Where the work starts that is the same under every order.
    pub output_starts: usize,
}

/// The first member of a class that is the arriving row's or belongs to one of `steps`.
pub(super) fn supplier(route: &Route, class: usize, steps: StepSet) -> Option<Cell> {
    route.classes[class].members.iter().copied().find(|cell| steps_of(&[*cell]) & !steps == 0)
}

struct Compiler<'a> {
    route: &'a Route,
    narrow: StepSet,
    bound: StepSet,
    expanded: StepSet,
    instructions: Vec<Instruction>,
    /// Tests that wait for their steps to be bound and expanded.
    waiting: Vec<(StepSet, Instruction)>,
}

impl Program {
    pub(super) fn compile(route: &Route, choice: &Choice) -> Self {
        let checks = route.checks.iter().map(Check::cells).enumerate();
        let waiting = checks.map(|(at, cells)| (steps_of(&cells), Instruction::Check(at))).collect();
        let mut compiler =
            Compiler { route, narrow: choice.narrow, bound: 0, expanded: 0, instructions: Vec::new(), waiting };
        compiler.compare_members(Slot::Arriving, &[]);
        compiler.run_tests(0);
        for (step, access) in route.shape.accesses_of(&choice.order) {
            compiler.bind(step, access);
        }
        compiler.run_tests(compiler.bound);
        let output_starts = compiler.instructions.len();
        compiler.expand(compiler.bound);
        let mut instructions = compiler.instructions;
        instructions.extend(route.last_check.as_ref().map(|_| Instruction::LastCheck));
        instructions.push(Instruction::Emit);
        Self { choice: choice.clone(), instructions, output_starts }
    }

    /// One with the same instructions up to the lookup of `step`, which then follows `order`.
    pub(super) fn rerouted(&self, route: &Route, step: usize, order: &[usize]) -> Self {
        let done = &self.choice.order[..=self.place_of(step)];
        Self::compile(route, &Choice { order: route.shape.order_nearest(&[done, order].concat()), ..self.choice })
    }

    pub(super) fn place_of(&self, step: usize) -> usize {
        self.choice.order.iter().take_while(|&&other| other != step).count()
    }
}

impl Compiler<'_> {
    fn bind(&mut self, step: usize, access: usize) {
        let plan = &self.route.steps[step];
        let Lookup { key: parts, .. } = &plan.accesses[access];
        let key: Vec<Cell> = parts.iter().filter_map(|&(_, class)| self.best_supplier(class)).collect();
        let as_of = plan.as_of.map_or(0, |as_of| steps_of(&[as_of.time])) & self.bound;
        let residual_reads = plan.reads() & !bit(step);
        if plan.residual.as_ref().is_some_and(|residual| residual.predicate.is_fallible()) {
            self.run_tests(self.bound);
        }
        self.expand(steps_of(&key) | residual_reads | as_of);
        self.run_tests(0);
        self.instructions.push(Instruction::Lookup { step, access, key, known: self.expanded });
        if plan.picks_version(access, self.expanded).is_some() {
            let is_settled = |check: &Check| matches!(check, Check::Version { step: own, .. } if *own == step);
            self.waiting
                .retain(|(_, test)| !matches!(test, Instruction::Check(at) if is_settled(&self.route.checks[*at])));
        }
        self.compare_members(Slot::Step(step), parts);
        self.bound |= bit(step);
        match plan.role {
            Role::Semi | Role::Anti | Role::Mark => self.expanded |= bit(step),
            Role::Left if plan.residual.is_some() => {
                self.expand(bit(step));
                self.instructions.push(Instruction::Recheck(step));
            }
            Role::Inner | Role::Left => {}
        }
        self.run_tests(self.narrow);
    }

    fn best_supplier(&self, class: usize) -> Option<Cell> {
        supplier(self.route, class, self.expanded).or_else(|| supplier(self.route, class, self.bound))
    }

    /// Makes each of a slot's cells equal to the rest of its class, where its key has not.
    fn compare_members(&mut self, slot: Slot, key: &[(usize, usize)]) {
        for (number, class) in self.route.classes.iter().enumerate() {
            let mut own = class.members.iter().copied().filter(|cell| cell.slot == slot).peekable();
            let Some(anchor) = self.best_supplier(number).or(own.peek().copied()) else { continue };
            for cell in own.filter(|&cell| cell != anchor && !key.contains(&(cell.column, number))) {
                self.waiting.push((steps_of(&[cell, anchor]), Instruction::Compare(cell, anchor, class.matching)));
            }
        }
    }

    fn expand(&mut self, steps: StepSet) {
        self.instructions.extend(members(steps & !self.expanded).map(Instruction::Expand));
        self.expanded |= steps;
    }

    /// Runs the tests whose steps are bound, and are either expanded or in `may_expand`.
    fn run_tests(&mut self, may_expand: StepSet) {
        let ready = self.bound & (self.expanded | may_expand);
        let due: Vec<_> = self.waiting.extract_if(.., |(reads, _)| *reads & !ready == 0).collect();
        for (reads, test) in due {
            self.expand(reads);
            self.instructions.push(test);
        }
    }
}
