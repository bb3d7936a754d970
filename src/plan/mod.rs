//! A query as plain data: what the planner makes, a data folder stores, the runtime builds and EXPLAIN prints.

mod aggregate;
mod dataflow;
mod expr;
pub mod functions;
mod import;
mod isolate;
mod join;
mod lateness;
mod layout;
mod linking;
mod lookup;
mod marks;
mod mesh;
mod over;
mod prepared;
mod replace;
mod state_id;
mod store;
mod values;
mod window_join;

pub use aggregate::*;
pub use dataflow::*;
pub use expr::*;
pub use import::Import;
pub use isolate::isolate;
pub use join::*;
pub use lateness::*;
pub use layout::*;
pub use lookup::*;
pub use marks::*;
pub use mesh::*;
pub use over::*;
pub use replace::*;
pub use store::*;
pub use values::*;
pub use window_join::*;
