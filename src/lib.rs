//! A streaming SQL engine that fuses a query's joins into one MultiJoin, stores only its inputs, and
//! reorders its probes while it runs.
//!
//! An [`Engine`] owns the worker threads and everything that is defined. A [`Session`] runs SQL, and
//! a query's result is [`Rows`]: a stream of Arrow batches.
//!
//! ```
//! use plait::Engine;
//! use plait::arrow::array::AsArray;
//! use plait::arrow::datatypes::Int64Type;
//!
//! let engine = Engine::new()?;
//! let mut session = engine.session();
//! session.execute(
//!     "CREATE TABLE users (id BIGINT PRIMARY KEY, name VARCHAR);
//!      CREATE STREAM orders (user_id BIGINT, total BIGINT);
//!      INSERT INTO users VALUES (1, 'Ada')",
//! )?;
//!
//! // `orders` has no end, so this query gives its rows as they come.
//! let mut rows = session.query("SELECT name, total FROM orders JOIN users ON id = user_id")?;
//! session.execute("INSERT INTO orders VALUES (1, 30), (2, 99)")?;
//!
//! let batch = rows.next().unwrap()?;
//! assert_eq!(batch.num_rows(), 1);
//! assert_eq!(batch["name"].as_string::<i32>().value(0), "Ada");
//! assert_eq!(batch["total"].as_primitive::<Int64Type>().value(0), 30);
//! # Ok::<(), plait::Error>(())
//! ```

// Whether an engine can be sent to a thread depends on every type in a syntax tree.
#![recursion_limit = "256"]

mod catalog;
mod cluster;
mod common;
mod connector;
mod coordinator;
mod dataflow;
mod exec;
mod format;
mod persist;
mod pg_catalog;
mod plan;
mod planner;
mod repr;
mod server;
mod session;
mod shell;
mod sql;
mod state;
mod stats;

/// The version of Arrow that results are in.
pub use arrow;
pub use common::error::{Error, Result};
pub use session::{Engine, EngineBuilder, Interrupt, Rows, Session};
/// The entry point of the `plait` binary. It is not part of the library's API.
#[doc(hidden)]
pub use shell::main as __main;
