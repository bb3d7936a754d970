//! Saves what ALTER changes of a definition.

use std::sync::Arc;

use super::Checkpointer;
use crate::catalog::{OnError, SavedOnError};
use crate::common::error::{Error, Result};
use crate::connector::GivesUp;
use crate::dataflow::Query;

impl Checkpointer {
    pub fn save_state(&self, query: &Arc<Query>, gives_up: GivesUp) -> Result<()> {
        self.check_open()?;
        self.member_of(query).map_or(Ok(()), |member| self.checkpoint_now(member.id, gives_up))
    }

    pub fn save_on_error(&self, query: &Arc<Query>, on_error: &OnError) -> Result<()> {
        self.check_open()?;
        let member = self.member_of(query).ok_or_else(|| Error::internal("a query is not in the data folder"))?;
        let on_error = SavedOnError::new(on_error, &member.record.base(self.folder.path()));
        self.rewrite(&[], |contents| {
            if let Some(saved) = contents.relations.get_mut(&member.id) {
                saved.definition.on_error = on_error;
            }
        })
    }
}
