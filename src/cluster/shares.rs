//! Saves the followers' shares of a query. Each captures its own while the query is at rest, and then writes it to files
//! that the centre numbers and puts in the manifest.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Request, receive_source_states, send_source_states};
use crate::common::error::{Error, Result};
use crate::dataflow::{Network, Query, SourceState, as_message};
use crate::persist::{Capture, FileId, StateFile, StateWriter};
use crate::state::files::sync_folder;

/// By piece of the operators' state, for those that are divided.
type Files = Vec<Option<StateFile>>;

#[derive(Serialize, Deserialize)]
pub enum Saving {
    /// With the files that it may add to.
    Capture(Files),
    /// With a number for each file that it may begin.
    Write(Vec<FileId>),
}

/// Has the followers capture their state, and gives where each is in the sources.
pub fn capture_shares(network: &Network, query: &Query, earlier: &[Files]) -> Result<Vec<Vec<SourceState>>> {
    query.refresh();
    let request = |(at, node): (usize, usize)| {
        (node, Request::Save(query.number, Saving::Capture(earlier.get(at).cloned().unwrap_or_default())))
    };
    network.ask(network.followers().enumerate().map(request))?.into_iter().map(receive_source_states).collect()
}

pub fn write_shares(network: &Network, query: &Query, writer: &mut StateWriter) -> Result<Vec<Files>> {
    let request = |node: usize| {
        let numbers = query.state_handles().iter().map(|_| writer.new_file()).collect();
        (node, Request::Save(query.number, Saving::Write(numbers)))
    };
    network.ask(network.followers().map(request))
}

type Captured = (Weak<Query>, Vec<Option<Capture>>);

/// On a follower, what has been captured and not written, by query.
#[derive(Default)]
pub struct Saver(Mutex<HashMap<u64, Captured>>);

impl Saver {
    pub fn save(&self, number: u64, query: Result<Arc<Query>>, saving: Saving, folder: &Path) -> Result<Value> {
        match saving {
            Saving::Capture(earlier) => as_message(&send_source_states(&self.capture(&query?, &earlier)?)?),
            Saving::Write(numbers) => {
                let (_, captures) = self.0.lock().remove(&number).ok_or_else(Error::interrupted)?;
                let write = |(capture, number): (Option<Capture>, FileId)| {
                    capture.map(|capture| capture.write(folder, || number)).transpose()
                };
                let files: Files = captures.into_iter().zip(numbers).map(write).collect::<Result<_>>()?;
                sync_folder(folder).and_then(|()| as_message(&files))
            }
        }
    }

    fn capture(&self, query: &Arc<Query>, earlier: &Files) -> Result<Vec<SourceState>> {
        let (has_state, mut captures) =
            (query.plan.layout.as_ref().is_some_and(|layout| query.node() < layout.cores), Vec::new());
        for (at, handle) in query.state_handles().iter().enumerate() {
            captures.push(
                (has_state && handle.holders.is_divided())
                    .then(|| Capture::of(handle, earlier.get(at).cloned().flatten(), false))
                    .transpose()?,
            );
        }
        let (source_states, all) = (query.input_position().take_source_states(), &mut *self.0.lock());
        all.retain(|_, (query, _)| query.strong_count() > 0);
        all.insert(query.number, (Arc::downgrade(query), captures));
        if query.is_stopping() { Err(Error::interrupted()) } else { Ok(source_states) }
    }
}
