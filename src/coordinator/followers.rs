//! What the centre of a cluster asks of its followers.

use serde::de::DeserializeOwned;

use super::Coordinator;
use crate::catalog::{CENTRE, SourceOptions};
use crate::cluster::{PlanDigest, QueryAssignment, Request, TOKEN_FILE};
use crate::common::error::Result;
use crate::connector::new_token;
use crate::dataflow::Query;
use crate::persist::Folder;
use crate::state::files::cannot;

impl Coordinator {
    pub fn node(&self) -> usize {
        self.runtime.network.as_ref().map_or(CENTRE, |network| network.me)
    }

    /// The replies of all followers, in order.
    pub fn ask_followers<T: DeserializeOwned>(&self, request: impl Fn(usize) -> Request) -> Result<Vec<T>> {
        self.runtime
            .network
            .as_ref()
            .map_or(Ok(Vec::new()), |network| network.ask(network.followers().map(|node| (node, request(node)))))
    }

    pub fn check_followers_see(&self, folder: &Folder) -> Result<()> {
        let (path, token) = (folder.path().join(TOKEN_FILE), new_token());
        if self.runtime.network.is_some() {
            std::fs::write(&path, &token).map_err(|error| cannot("write", &path, &error))?;
        }
        self.ask_followers::<()>(|_| Request::FindToken(token.clone())).map(drop)
    }

    pub fn brief_followers(&self, query: &Query, assignment: Option<QueryAssignment>) -> Result<()> {
        let Some(assignment) = assignment else { return Ok(()) };
        let own = PlanDigest::of(&query.plan, CENTRE);
        let others: Vec<PlanDigest> =
            self.ask_followers(|_| Request::Prepare(query.number, Box::new(assignment.clone())))?;
        others.iter().try_for_each(|other| own.check_against(other))
    }

    /// The node that a source is pinned to, if that is another of this cluster's.
    pub fn other_reader<'s>(&self, source: &'s SourceOptions) -> Option<&'s str> {
        let (network, name) = (self.runtime.network.as_ref()?, &source.node.as_ref()?.text);
        network.cluster.find(name).is_ok_and(|node| node != network.me).then_some(name)
    }

    pub fn refresh_figures(&self) {
        self.runtime.network.iter().for_each(|network| network.refresh_all());
    }
}
