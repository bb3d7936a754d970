//! What the centre's engine asks of the outposts', which have no definitions or clients of their own.
//!
//! An outpost is sent a query's stored plan, and the definitions of what that reads.

mod outpost;

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::durable::Saving;
use super::launch::Course;
use super::{Session, Shared};
use crate::catalog::{CENTRE, FileAccess, Origin, SavedPath, SourceOptions};
use crate::connector::{Bookmark, Findings, SavedClock, followed_folder, new_token};
use crate::error::{Error, Result};
use crate::persist::{Folder, Record, StateFile, StoredPlan};
use crate::plan::Plan;
use crate::runtime::{Packed, Place, Query};
use crate::state::files::cannot;
use crate::time::Reading;

/// The centre writes a token to this file of the data folder, which every outpost must find there.
const TOKEN_FILE: &str = "cluster";

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    FindToken(String),
    /// A CREATE of a source that only this node can see.
    Inspect(String, PathContext),
    /// These are about the query with this number.
    Prepare(u64, Box<Briefing>),
    /// With the files of its operators' state.
    Resume(u64, Vec<Reading>, Vec<StateFile>),
    Save(u64, Saving),
}

/// The folder that a statement's paths start from, and where they may lead.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PathContext {
    base: SavedPath,
    access: FileAccess,
}

impl PathContext {
    fn new(base: &Path, access: FileAccess) -> Self {
        Self { base: SavedPath::new(base, Path::new("")), access }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Briefing {
    plan: StoredPlan,
    settings: std::collections::BTreeMap<String, String>,
    paths: PathContext,
    definitions: Vec<Definition>,
    is_saved: bool,
    /// By source: if it is resumed, and otherwise.
    places: Option<Vec<SentPlace>>,
    starts: Vec<Option<Bookmark>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Definition {
    record: Record,
    paths: PathContext,
    /// For a materialized view, whether it retracts and whether it grows.
    maintained: Option<(bool, bool)>,
}

/// A bookmark's own rows are not written with it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SentPlace(Option<Bookmark>, Option<Packed>, Option<SavedClock>);

pub(super) fn send_places(places: &[Place]) -> Result<Vec<SentPlace>> {
    let sent = |(bookmark, clock): &Place| {
        let rows = bookmark.as_ref().and_then(|bookmark| bookmark.held_back.as_ref()).map(Packed::of).transpose()?;
        Ok(SentPlace(bookmark.clone(), rows, clock.clone()))
    };
    places.iter().map(sent).collect()
}

pub(super) fn receive_places(places: Vec<SentPlace>) -> Result<Vec<Place>> {
    let received = |SentPlace(mut bookmark, rows, clock): SentPlace| {
        if let Some(bookmark) = &mut bookmark {
            bookmark.held_back = rows.map(Packed::open).transpose()?;
        }
        Ok((bookmark, clock))
    };
    places.into_iter().map(received).collect()
}

/// What a node has made of a briefing. All must make the same.
#[derive(Serialize, Deserialize)]
struct Understanding {
    /// A hash of where it would run each part of the plan.
    layout: u64,
    /// For each source that is divided, its name and what [`followed_folder`] gives.
    folders: Vec<(String, Option<u64>)>,
}

impl Understanding {
    fn of(plan: &Plan, node: usize) -> Self {
        let is_divided = |number: usize| {
            plan.layout.as_ref().and_then(|layout| layout.part(number, node)).is_some_and(|(_, parts)| parts > 1)
        };
        let divided = plan.sources.iter().enumerate().filter(|(number, _)| is_divided(*number));
        let relations = divided.filter_map(|(_, source)| source.read());
        let folders =
            relations.map(|(relation, _)| (relation.name.clone(), relation.source().and_then(followed_folder)));
        Self { layout: layout_hash(plan), folders: folders.collect() }
    }

    fn check_against(&self, other: &Self) -> Result<()> {
        if self.layout != other.layout {
            let error = Error::new("the nodes would divide the query differently");
            return Err(error.help("give them the same build of plait, and the same environment"));
        }
        let disputed = self.folders.iter().zip(&other.folders).find(|(own, other)| own != other);
        disputed.map_or(Ok(()), |((name, _), _)| {
            Err(Error::new(format!("the nodes do not see the same folder for the files that `{name}` follows"))
                .help("mount one file system on them all, or pin the source with node = 'name'"))
        })
    }
}

fn layout_hash(plan: &Plan) -> u64 {
    let layout = plan.layout.as_ref().map(|layout| (layout.cores, &layout.readers, &layout.hops));
    twox_hash::XxHash64::oneshot(0, format!("{layout:?}").as_bytes())
}

impl Shared {
    pub(super) fn node(&self) -> usize {
        self.runtime.network.as_ref().map_or(CENTRE, |network| network.me)
    }

    /// The replies of all outposts, in order.
    pub(super) fn ask_outposts<T: DeserializeOwned>(&self, request: impl Fn(usize) -> Request) -> Result<Vec<T>> {
        self.runtime
            .network
            .as_ref()
            .map_or(Ok(Vec::new()), |network| network.ask(network.outposts().map(|node| (node, request(node)))))
    }

    pub(super) fn check_outposts_see(&self, folder: &Folder) -> Result<()> {
        let (path, token) = (folder.path().join(TOKEN_FILE), new_token());
        if self.runtime.network.is_some() {
            std::fs::write(&path, &token).map_err(|error| cannot("write", &path, &error))?;
        }
        self.ask_outposts::<()>(|_| Request::FindToken(token.clone())).map(drop)
    }

    pub(super) fn brief_outposts(&self, query: &Query, briefing: Option<Briefing>) -> Result<()> {
        let Some(briefing) = briefing else { return Ok(()) };
        let own = Understanding::of(&query.plan, CENTRE);
        let others: Vec<Understanding> =
            self.ask_outposts(|_| Request::Prepare(query.number, Box::new(briefing.clone())))?;
        others.iter().try_for_each(|other| own.check_against(other))
    }

    /// The node that a source is pinned to, if that is another of this cluster's.
    pub(super) fn other_reader<'s>(&self, source: &'s SourceOptions) -> Option<&'s str> {
        let (network, name) = (self.runtime.network.as_ref()?, &source.node.as_ref()?.text);
        network.cluster.find(name).is_ok_and(|node| node != network.me).then_some(name)
    }

    pub(super) fn refresh_figures(&self) {
        self.runtime.network.iter().for_each(|network| network.refresh_all());
    }
}

impl Session {
    fn path_context(&self) -> PathContext {
        PathContext::new(&self.base, self.file_access.clone())
    }

    /// There is one if the plan runs on several nodes.
    pub(super) fn briefing(
        &self,
        plan: &Plan,
        course: &Course,
        starts: &[Option<Bookmark>],
    ) -> Result<Option<Briefing>> {
        let (Some(_), Some(keeper)) = (&plan.layout, &self.shared.keeper) else { return Ok(None) };
        let definition = |(record, relation): (Record, std::sync::Arc<crate::catalog::Relation>)| Definition {
            paths: PathContext::new(&record.base(keeper.folder.path()), record.file_access(keeper.folder.path())),
            maintained: if let Origin::Maintained { retracts, grows } = relation.origin {
                Some((retracts, grows))
            } else {
                None
            },
            record,
        };
        Ok(Some(Briefing {
            plan: StoredPlan::of(plan)?,
            settings: self.settings.by_name(),
            paths: self.path_context(),
            definitions: self.records_read_by(plan)?.into_iter().map(definition).collect(),
            is_saved: !matches!(course, Course::Unsaved),
            places: if let Course::Resumed(places) = course { Some(send_places(places)?) } else { None },
            starts: starts.to_vec(),
        }))
    }

    /// What the node that a new source is pinned to finds of it, unless that is this one.
    pub(super) fn inspect_elsewhere(&self, source: &SourceOptions, sql: &str) -> Result<Option<Findings>> {
        let Some(name) = &source.node else { return Ok(None) };
        let alone = || Error::new("`node` names a node of a cluster, and this plait runs alone").at(name.span);
        let network = self.shared.runtime.network.as_ref().ok_or_else(alone)?;
        let node = network.cluster.find(&name.text).map_err(|error| error.at(name.span))?;
        let request = (node != network.me).then(|| (node, Request::Inspect(sql.to_owned(), self.path_context())));
        let Some((findings, notices)) = network.ask::<(Findings, Vec<String>)>(request)?.pop() else { return Ok(None) };
        let journal = self.new_journal();
        notices.into_iter().for_each(|notice| journal.warn(notice));
        Ok(Some(findings))
    }
}
