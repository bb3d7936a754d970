//! Watches a database's catalog for the changes that its stream does not carry.

use std::sync::Arc;

use super::following::Connection;
use super::progress::Stage;
use super::subscriber::Subscriber;
use crate::catalog::Upstream;
use crate::common::error::{Error, Result};
use crate::connector::postgres::Shape;

impl Subscriber<'_> {
    /// A transaction that has been sent may also have altered a table of which it sent nothing.
    pub(super) fn check_catalog_if_changed(&mut self, connection: &mut Connection) -> Result<()> {
        let committed = std::mem::take(&mut connection.unprobed);
        if committed.is_empty() {
            return Ok(());
        }
        let shapes: Vec<&Shape> = self.replicas.iter().filter_map(|replica| Some(&**replica.shape()?)).collect();
        if self.wait(connection.probe.finds_change(&connection.link, &shapes, &committed))? {
            self.check_catalog(connection, |_| true)?;
        }
        Ok(())
    }

    /// The catalog is ahead of the stream. So a table may stop, or be copied again, a little before it would have to.
    pub(super) fn check_catalog(
        &mut self,
        connection: &mut Connection,
        is_wanted: impl Fn(&Shape) -> bool,
    ) -> Result<()> {
        let subscription = self.subscription()?;
        let following = self.replicas.iter().enumerate().filter(|(_, replica)| replica.state.stage == Stage::Following);
        let checked: Vec<(usize, Arc<Shape>)> = following
            .filter_map(|(at, replica)| Some((at, replica.shape().filter(|it| is_wanted(it))?.clone())))
            .collect();
        if checked.is_empty() {
            return Ok(());
        }
        let oids: Vec<u32> = checked.iter().map(|(_, shape)| shape.oid).collect();
        self.wait(subscription.check_publication(&connection.link))?;
        let mut shapes = self.wait(connection.link.shapes(&oids, &subscription.publication))?;
        for (at, before) in checked {
            let now = shapes.remove(&before.oid);
            let name = self.replicas[at].relation.upstream.as_ref().map(Upstream::quoted_name).unwrap_or_default();
            let is_renamed = now.as_ref().is_some_and(|now| now.quoted_name() != name);
            if is_renamed && self.wait(connection.link.find_table(&name))?.is_some() {
                let error = Error::new(format!("its table has been renamed, and {name} is now another"));
                self.replicas[at].stop(error.help("make sure that the new one is to be followed"));
                continue;
            }
            if now.as_ref() == Some(&*before) {
                continue;
            }
            let Some(now) = self.adopt(at, now)? else { continue };
            let replica = &mut self.replicas[at];
            let has_missed =
                self.position.strangers.iter().any(|&table| now.includes(table) && !before.includes(table));
            if has_missed || before.has_unsent_changes(&now, &replica.relation.schema) {
                replica.state.stage = Stage::Uncopied;
            }
            connection.routes.retain(|_, route| route.is_some());
        }
        Ok(())
    }

    /// Gives a replica the shape that its table now has, or else stops it.
    pub(super) fn adopt(&mut self, at: usize, shape: Option<Shape>) -> Result<Option<Arc<Shape>>> {
        let (publication, replica) = (&self.subscription()?.publication, &mut self.replicas[at]);
        let checked =
            shape.ok_or_else(|| Error::new("its table has been dropped").help("create it again")).and_then(|shape| {
                shape.check_fits(&replica.relation.schema, replica.key)?;
                shape.check_published(publication).map(|()| Arc::new(shape))
            });
        match checked {
            Ok(shape) => return Ok(Some(replica.state.shape.insert(shape).clone())),
            Err(reason) => replica.stop(reason),
        }
        Ok(None)
    }
}
