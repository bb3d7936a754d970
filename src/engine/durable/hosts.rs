//! Restores the shared joins, once their members have been.

use std::collections::BTreeMap;

use super::Keeper;
use super::manifest::Hosted;
use crate::engine::session::on_deep_stack;
use crate::engine::sharing::{NewHost, Partner, Sharing};
use crate::error::Result;
use crate::exec::{FormerPlace, Holding};
use crate::runtime::Standing;

impl Keeper {
    /// They run once they are dropped. A member that had failed has an older checkpoint, and so gets a host of its own.
    pub(super) fn restore_hosts(&self, sharing: &Sharing) -> Vec<NewHost> {
        let mut saved_together: BTreeMap<_, (Vec<Partner>, Vec<Hosted>)> = BTreeMap::new();
        for partner in sharing.partners() {
            let member = self.member_of(&partner.query);
            let Some(checkpoint) = member.and_then(|member| member.progress.lock().checkpoint.clone()) else {
                continue;
            };
            let Some(hosted) = checkpoint.hosted else { continue };
            let (members, places) = saved_together.entry((hosted.standing.file, checkpoint.commit)).or_default();
            members.push(partner);
            places.push(hosted);
        }
        let restore = |((_, commit), (members, places)): ((_, u64), (Vec<Partner>, Vec<Hosted>))| {
            let host = on_deep_stack(|| self.restore_host(sharing, &members, &places, commit));
            host.map_err(|error| {
                members.iter().for_each(|member| member.query.fail(error.clone().context("it cannot resume")))
            })
            .ok()
        };
        saved_together.into_iter().filter_map(restore).collect()
    }

    fn restore_host(&self, sharing: &Sharing, members: &[Partner], places: &[Hosted], commit: u64) -> Result<NewHost> {
        let (saved, plan) = (&places[0], Sharing::plan_host(members, &places[0].read)?);
        let standing = Standing::read(saved.standing.frames(self.folder.path())?, &plan)?;
        let mut host = sharing.start_host(members, plan, standing, commit)?;
        let mut rows = saved.state.iter().map(|file| file.frames(self.folder.path())).collect::<Result<Vec<_>>>()?;
        host.query
            .kept()
            .last()
            .zip(rows.pop())
            .map_or(Ok(()), |(statistics, saved)| statistics.state.restore(saved))?;
        let place = |(member, hosted): (usize, &Hosted)| FormerPlace {
            member,
            former: hosted.slot,
            stored: hosted.stored.clone(),
        };
        host.query
            .adopt(vec![Holding::Shared { places: places.iter().enumerate().map(place).collect(), rows }], None)?;
        host.serve()?;
        Ok(host)
    }
}
