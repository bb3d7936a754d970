//! The memory and the work of open transactions.
