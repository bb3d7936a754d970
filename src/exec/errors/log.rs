//! Gathers the errors of a query's operators until their epoch is complete.
//!
//! An operator reports before it lets go of the epoch. So when the result of an epoch is whole, its errors are too, and
//! they need no edges of their own in the dataflow.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;

use super::{RowErrors, error_schema};
use crate::common::error::Result;
use crate::common::memory::Account;
use crate::exec::Bag;
use crate::plan::Plan;
use crate::repr::change::{ChangeBatch, Epoch};
use crate::state::{Checkpointable, Store};

pub struct ErrorLog {
    /// If not, an error ends the query.
    is_kept: bool,
    account: Account,
    epochs: Mutex<BTreeMap<Epoch, Bag>>,
}

impl ErrorLog {
    pub fn new(plan: &Plan, account: &Account) -> Arc<Self> {
        Arc::new(Self { is_kept: plan.keeps_errors, account: account.clone(), epochs: Mutex::default() })
    }

    /// One that keeps no error, so that any fails the work.
    pub fn failing(account: &Account) -> Arc<Self> {
        Arc::new(Self { is_kept: false, account: account.clone(), epochs: Mutex::default() })
    }

    /// For rows whose first columns have these `names`.
    pub fn collector(&self, names: &SchemaRef) -> RowErrors {
        RowErrors { names: self.is_kept.then(|| names.clone()), provenance: None, batches: Vec::new() }
    }

    pub fn report(&self, epoch: Epoch, errors: RowErrors) -> Result<()> {
        errors.batches.iter().try_for_each(|batch| self.add(epoch, batch))
    }

    pub fn add(&self, epoch: Epoch, errors: &ChangeBatch) -> Result<()> {
        self.epochs.lock().entry(epoch).or_insert_with(|| Bag::in_order(error_schema(), &self.account)).add(errors)
    }

    pub fn first_epoch(&self) -> Option<Epoch> {
        self.epochs.lock().keys().next().copied()
    }

    pub fn epochs_before(&self, frontier: Epoch) -> Vec<Epoch> {
        self.epochs.lock().range(..frontier).map(|(&epoch, _)| epoch).collect()
    }

    pub fn rows_before(&self, frontier: Epoch) -> usize {
        self.epochs.lock().range(..frontier).map(|(_, errors)| errors.rows()).sum()
    }

    /// An epoch's errors, as they came.
    pub fn take(&self, epoch: Epoch) -> Option<Arc<Store>> {
        self.epochs.lock().remove(&epoch)?.take()
    }

    pub fn clear(&self) {
        self.epochs.lock().clear();
    }
}
