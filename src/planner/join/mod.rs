//! Fuses joins into MultiJoins, and finds their keys and routes.

mod error_branch;
pub mod fuse;
pub mod keys;
pub mod route_times;
pub mod routes;
