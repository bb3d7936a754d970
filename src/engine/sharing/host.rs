//! Starts the host of a shared join, where its members stand.

use std::sync::Arc;

use super::{Partner, Sharing};
use crate::connector::{self, InsertedClock, Journal, Opening, Part, Watermarks};
use crate::error::{Error, Result};
use crate::plan::{Operation, Plan, plan_shared};
use crate::runtime::{Destination, Input, Launch, Pause, Query, Standing};

/// A host that has not run. It is stopped if it is dropped before it serves anybody.
pub(in crate::engine) struct NewHost {
    pub query: Arc<Query>,
    members: Vec<Arc<Query>>,
    _pause: Pause,
}

impl NewHost {
    /// It runs once it is dropped.
    pub(in crate::engine) fn serve(&mut self) -> Result<()> {
        self.query.serve(&self.members).inspect(|()| self.members.clear())
    }
}

impl Drop for NewHost {
    fn drop(&mut self) {
        if !self.members.is_empty() {
            self.query.cancel();
        }
    }
}

impl Sharing {
    /// The plan of a host that reads these columns of each source.
    pub(in crate::engine) fn plan_host(members: &[Partner], read: &[Vec<usize>]) -> Result<Plan> {
        plan_shared(&members.iter().map(Partner::planned).collect::<Vec<_>>(), read)
    }

    /// It has been told of every commit up to `commit`. None may be announced meanwhile.
    pub(in crate::engine) fn start_host(
        &self,
        members: &[Partner],
        plan: Plan,
        mut standing: Standing,
        commit: u64,
    ) -> Result<NewHost> {
        let (model, journal, watermarks) =
            (&members[0].candidate, Arc::<Journal>::default(), Arc::<Watermarks>::default());
        let Some(Operation::SharedJoin(join)) = plan.nodes.last().map(|node| &node.operation) else {
            return Err(Error::internal("a host's plan has no shared join"));
        };
        let mut inputs = Vec::new();
        for (source, ((relation, columns), (from, saved))) in plan.reads().zip(standing.take_places()).enumerate() {
            let clock = watermarks.clock(source, relation, columns);
            clock.iter().zip(&saved).for_each(|(clock, saved)| clock.restore(saved));
            inputs.push(match (relation.source(), &model.collections[source]) {
                (Some(options), _) => {
                    let from = Some(from.ok_or_else(|| Error::internal("a shared source has no bookmark"))?);
                    let (disputed, base) = (&join.disputed[source], model.base.as_deref());
                    let opening = Opening {
                        columns,
                        disputed,
                        continuous: true,
                        journal: &journal,
                        clock,
                        base,
                        from,
                        part: Part::WHOLE,
                        ingestions: &self.runtime.ingestions,
                    };
                    Input::Reader { source: connector::open(relation, options, opening)?, is_table: false }
                }
                (None, Some(collection)) => {
                    let clock = clock
                        .map(|clock| InsertedClock::new(&relation.name, clock, &journal).map(Box::new))
                        .transpose()?;
                    Input::Subscription {
                        collection: collection.clone(),
                        producer: None,
                        columns: columns.to_vec(),
                        clock,
                        is_resumed: true,
                    }
                }
                (None, None) => {
                    return Err(Error::dropped(&relation.name));
                }
            });
        }
        let (destination, account, base) = (Destination::Blackhole, self.memory.open_account(), model.base.clone());
        let launch = Launch {
            plan,
            inputs,
            destination,
            journal,
            watermarks,
            account,
            base,
            is_resumed: true,
            gives_way: false,
        };
        let (query, pause) = self.runtime.start(launch, None, &model.settings, |_| Ok(()))?;
        query.tell_of_end(self.nudge.clone());
        query.stand_at(standing, commit, |_, _| false);
        Ok(NewHost { query, members: members.iter().map(|member| member.query.clone()).collect(), _pause: pause })
    }
}
