//! Fuses joins into MultiJoins, and finds their keys, routes, ttls and windows, and how a cluster divides them.

pub mod division;
mod error_branch;
pub mod fuse;
pub mod keys;
pub mod route_times;
pub mod routes;
pub mod ttl;
pub mod window_join;
