//! Statements that would take far more to plan than their text suggests.
