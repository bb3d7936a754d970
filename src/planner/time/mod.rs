//! What the planner knows of time: its expressions, the bounds between times, ttls and windows.

pub mod bounds;
pub mod expr;
pub mod ttl;
pub mod window_join;
