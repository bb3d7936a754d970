//! Finds the shared join that a query belongs to, or starts one.

use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};

use super::agenda::Agenda;
use super::attachment::Attachment;
use super::rows::SharedRows;
use super::{MAX_QUERIES, SharedJoin, State};
use crate::common::error::{Error, Result};
use crate::exec::join::core::Core;
use crate::exec::{ErrorLog, Meter, Site};
use crate::plan::{JoinPlan, StoreSpec, WindowJoin};
use crate::stats::bit;

/// Those of one process.
#[derive(Default)]
pub struct SharedJoins(Mutex<Vec<Weak<SharedJoin>>>);

impl SharedJoins {
    pub(super) fn attach(
        &self,
        plan: &Arc<JoinPlan>,
        window: &Arc<WindowJoin>,
        site: &Site,
    ) -> Result<(Arc<SharedJoin>, Arc<Attachment>)> {
        let mut joins = self.0.lock();
        joins.retain(|join| join.strong_count() > 0);
        for join in joins.iter().filter_map(Weak::upgrade).filter(|join| join.serves(window, site)) {
            if let Some(attachment) = join.attach(plan, window, site) {
                return Ok((join, attachment?));
            }
        }
        let join = Arc::new(SharedJoin::new(plan, site)?);
        joins.push(Arc::downgrade(&join));
        let attachment =
            join.attach(plan, window, site).ok_or_else(|| Error::internal("a new shared join is full"))??;
        Ok((join, attachment))
    }
}

impl SharedJoin {
    fn new(plan: &Arc<JoinPlan>, site: &Site) -> Result<Self> {
        let meter = Arc::<Meter>::default();
        let account = site.account.memory().open_account().reporting_to(&meter.spilled_bytes);
        let specs: Vec<StoreSpec> = plan.inputs.iter().map(|input| input.store.clone()).collect();
        let core = Core::new(plan, &specs, site.settings, &account, &meter, &ErrorLog::failing(&account))?;
        let inputs = core.stores.iter().map(SharedRows::new).collect();
        let state = State {
            attached: vec![None; MAX_QUERIES],
            departed: 0,
            agenda: Agenda::new(site.settings.shared_window_schedule, account.memory().share(1), core.batch_rows),
            is_writing: false,
            is_untidy: false,
            failure: None,
        };
        let settings = site.settings.clone();
        Ok(Self { core, settings, inputs: Arc::new(RwLock::new(inputs)), account, meter, state: Mutex::new(state) })
    }

    fn serves(&self, window: &WindowJoin, site: &Site) -> bool {
        self.core.plan.window.as_ref().is_some_and(|own| own.signature == window.signature)
            && self.settings.can_share_join_with(site.settings)
    }

    /// There is none if the join is full, has failed, or has lost all its queries.
    fn attach(&self, plan: &JoinPlan, window: &Arc<WindowJoin>, site: &Site) -> Option<Result<Arc<Attachment>>> {
        let mut inputs = self.inputs.write();
        let state = &mut *self.state.lock();
        if state.failure.is_some() || state.departed != 0 && state.queries().next().is_none() {
            return None;
        }
        let slot = (0..MAX_QUERIES).find(|&slot| state.attached[slot].is_none() && state.departed & bit(slot) == 0)?;
        for (rows, input) in inputs.iter_mut().zip(&window.inputs) {
            if let Err(error) = rows.attach(slot, &input.values) {
                state.departed |= bit(slot);
                return Some(Err(error));
            }
        }
        let attachment = Arc::new(Attachment::new(slot, window, &plan.schema, site));
        state.attached[slot] = Some(attachment.clone());
        state.agenda.set_queries(&state.attached);
        // So that the new query's meter shows the stores.
        state.is_untidy = true;
        Some(Ok(attachment))
    }
}
