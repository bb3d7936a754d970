//! The table of the functions and operators that SQL can call.
//!
//! A name has [overloads](overload), which give PostgreSQL's values, or else it is [DataFusion's](datafusion). Kernels
//! are [guarded](guard): a call works out what it will cost from its function's [growth], and asks the [allowance]
//! before it runs.

mod allowance;
mod arguments;
mod arrays;
mod catalog;
mod catalogue;
mod datafusion;
mod datetime;
mod generic;
mod growth;
mod guard;
mod guarded_operators;
mod json;
mod kernel;
mod lists;
mod math;
mod overload;
mod patterns;
mod series;
mod sizes;
mod template;
mod text;

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

pub use allowance::{Slicer, attempt, in_a_hurry, in_slices, operate, reach, stops_evaluation};
pub use catalogue::{
    AGGREGATES, COMPOSED_AGGREGATES, SET_FUNCTIONS, WINDOW_FUNCTIONS, catalogue, is_among, is_catalog_function, names,
};
pub use datafusion::scalar;
pub use guarded_operators::guard_operators;
pub use kernel::{Kernel, Operation};
pub use overload::{Body, Operand, Overload, TypePattern};
pub use sizes::array_bytes;

struct Overloads {
    all: Vec<Overload>,
    by_id: HashMap<String, usize>,
    /// And by alias.
    by_name: BTreeMap<String, Vec<Overload>>,
}

static OVERLOADS: LazyLock<Overloads> = LazyLock::new(|| {
    let all = [
        generic::overloads(),
        math::overloads(),
        text::overloads(),
        datetime::overloads(),
        arrays::overloads(),
        json::overloads(),
        series::overloads(),
        catalog::overloads(),
    ];
    let all = all.concat();
    let mut by_name: BTreeMap<String, Vec<Overload>> = BTreeMap::new();
    for overload in &all {
        for name in overload.aliases.iter().copied().chain([overload.name.as_str()]) {
            by_name.entry(name.to_owned()).or_default().push(overload.clone());
        }
    }
    Overloads { by_id: all.iter().map(|overload| overload.id.clone()).zip(0..).collect(), by_name, all }
});

pub fn overloads(name: &str) -> &'static [Overload] {
    OVERLOADS.by_name.get(name).map_or(&[], Vec::as_slice)
}

pub fn overload(id: &str) -> Option<&'static Overload> {
    OVERLOADS.by_id.get(id).map(|&at| &OVERLOADS.all[at])
}

pub fn is_operator(name: &str) -> bool {
    !name.contains(char::is_alphanumeric)
}
