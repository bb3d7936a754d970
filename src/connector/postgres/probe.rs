//! Tells cheaply whether the catalog may have changed for some tables, which is asked before every commit.

use std::time::{Duration, Instant};

use tokio_postgres::Statement;

use super::link::{Link, explain};
use super::pgoutput::Stamp;
use super::shape::Shape;
use crate::common::error::Result;

/// A transaction is sent once its commit is flushed, and shows a moment later. If it waits for a synchronous standby,
/// that may be plait itself.
const SHOWING_TIME: Duration = Duration::from_secs(1);

/// Any change writes a row anew, which then has another `xmin`.
const QUERY: &str = "SELECT concat_ws(' ', \
        (SELECT sum(xmin::text::int8) FROM pg_class WHERE oid = ANY ($1)), \
        (SELECT sum(xmin::text::int8) FROM pg_inherits WHERE inhparent = ANY ($1)), \
        (SELECT sum(xmin::text::int8) FROM pg_publication_rel WHERE prrelid = ANY ($1)), \
        (SELECT sum(xmin::text::int8) FROM pg_publication), \
        (SELECT sum(xmin::text::int8) FROM pg_enum WHERE enumtypid = ANY ($2))), \
    txid_snapshot_xmax(txid_current_snapshot()), ARRAY(SELECT txid_snapshot_xip(txid_current_snapshot()))";

pub struct CatalogProbe {
    statement: Statement,
    last: Option<String>,
}

impl CatalogProbe {
    pub async fn new(link: &Link) -> Result<Self> {
        link.run("SET plan_cache_mode = force_generic_plan").await?;
        Ok(Self { statement: link.prepare(QUERY).await.map_err(explain)?, last: None })
    }

    /// Since it was last asked. It first waits until the catalog shows what the `committed` transactions did.
    pub async fn finds_change(&mut self, link: &Link, shapes: &[&Shape], committed: &[Stamp]) -> Result<bool> {
        let tables: Vec<u32> = shapes.iter().flat_map(|shape| &shape.tree).copied().collect();
        let enums: Vec<u32> = shapes.iter().flat_map(|shape| shape.enums()).collect();
        let deadline = Instant::now() + SHOWING_TIME;
        loop {
            let row = link.query_one(&self.statement, &[&tables, &enums]).await.map_err(explain)?;
            let (next, running): (i64, Vec<i64>) = (row.get(1), row.get(2));
            // The stream has only the lower half of each number.
            let shows = |stamp: &Stamp| {
                stamp.xid.wrapping_sub(next as u32).cast_signed() < 0
                    && running.iter().all(|&xid| xid as u32 != stamp.xid)
            };
            if committed.iter().all(shows) || Instant::now() >= deadline {
                let before = self.last.replace(row.get(0));
                return Ok(before != self.last);
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}
