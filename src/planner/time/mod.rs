//! What the planner knows of time: its expressions, and the bounds between times.

pub mod bounds;
pub mod expr;
