//! What every other folder needs: errors, wording, threads, secrets, and the count of memory.

pub mod detached;
pub mod error;
pub mod io;
pub mod memory;
pub mod secrets;
pub mod socket;
pub mod sqlstate;
pub mod text;
pub mod thread;
pub mod work;
