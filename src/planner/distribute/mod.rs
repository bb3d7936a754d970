//! Spreads a plan over the nodes of a cluster.

pub mod division;
pub mod layout;
