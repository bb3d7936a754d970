//! Spreads a plan over the nodes of a cluster.

pub mod layout;
