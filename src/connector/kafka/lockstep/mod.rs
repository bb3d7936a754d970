//! Reads the streams that name one `transaction_topic` in step, so that a database's transaction is in one epoch.
//!
//! Debezium writes each table to its own topic. Each event names its transaction, and the transaction topic has an END
//! for each, in the order of their commits, with how many events it has in each table.
//!
//! ```text
//! transactions   END 7 (users 1, orders 2)   END 8 (orders 1)   END 9 (users 1, orders 1)
//! users          7  9
//! orders, 0      7  8                        7 and 8 are whole, and make one epoch. 9 waits for its order.
//! orders, 1      7
//! ```
//!
//! Each stream is a *member* of the topic's [`Group`], and feeds the query that keeps its rows. One task fetches for all
//! members, and begins an epoch of the engine's clock for those whose rows change. A member that is new or restored
//! first reads on its own, and *joins* once it is at the same transaction as the rest. Until then it answers no question,
//! and so nothing that depends on it counts as caught up. That is also why a checkpoint can be taken anywhere.

mod feed;
mod group;
mod lane;
mod link;
mod log;
mod member;
mod reload;
mod seat;
mod sequencer;
mod snapshot;
mod source;
mod staging;
mod survey;

use std::time::Duration;

pub(in crate::connector) use group::Group;
pub(in crate::connector) use member::Position;
pub(in crate::connector) use source::open;

/// What Debezium has sent to one topic is taken to have arrived this long after what it next sent to another. Only what
/// no count can settle goes by that: the end of a snapshot, and a transaction in which the connector was restarted.
const GRACE: Duration = Duration::from_secs(1);
