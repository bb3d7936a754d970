//! A query as plain data: what the planner makes, a data folder stores, the runtime builds and EXPLAIN prints.

mod dataflow;
pub mod functions;
mod join;
mod layout;
mod marks;
mod mesh;
mod window_join;

pub use dataflow::*;
pub use join::*;
pub use layout::*;
pub use marks::*;
pub use mesh::*;
pub use window_join::*;
