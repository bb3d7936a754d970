//! Passes that reshape a tree of binary joins, before those are fused.

pub mod inlining;
pub mod mesh;
pub mod pushdown;
