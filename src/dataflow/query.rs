//! A running query, as its workers and its owner see it.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::thread::Thread;
use std::time::Duration;

use parking_lot::Mutex;

use super::Runtime;
use super::alignment::Upstream;
use super::catch_up::Hydration;
use super::clock::{Clock, FIRST_EPOCH};
use super::collection::{Collection, Subscriber};
use super::control::{Budget, Control, Lease, Status};
use super::limits::EpochLimits;
use super::network::{Network, Peers};
use super::scheduler::{Delivery, EpochScheduler, Inlet};
use super::sink::{Destination, Sink};
use super::timekeeper::Timekeeper;
use crate::catalog::Settings;
use crate::common::error::{Error, Result};
use crate::common::memory::Account;
use crate::common::sqlstate::SqlState;
use crate::connector::{Diagnostics, InsertedClock, RowRejects, Source, TableFiles, Watermarks};
use crate::exec::{
    self, ErrorLog, Filter, Instance, JoinMonitor, Mesh, Meter, SharedJoinHandle, Site, StateHandle, TableScan,
    Timeline, Transitions, Wake,
};
use crate::plan::{MeshPlan, NodeId, Operation, Plan};
use crate::repr::change::{ChangeBatch, Epoch};
use crate::state::{Transition, Version, VersionedStore};

/// Where one of a plan's sources gets its rows.
pub enum Input {
    Reader {
        source: Box<dyn Source>,
        is_table: bool,
    },
    /// These rows, and no more.
    Fixed(Vec<ChangeBatch>),
    /// These columns of a table, a view or a stream: the rows it has, and then its changes.
    Subscription {
        collection: Arc<Collection>,
        /// Its query, if it is a view.
        producer: Option<Arc<Query>>,
        columns: Vec<usize>,
        clock: Option<Box<InsertedClock>>,
        /// Whether a checkpoint has given it those rows already.
        is_resumed: bool,
    },
    /// This version, which the joins of a query that ends import.
    Imported(Arc<VersionedStore>, Version),
}

/// A plan, with its sources and its destination ready.
pub struct Launch {
    pub plan: Plan,
    /// Parallel to the plan's sources.
    pub inputs: Vec<Input>,
    pub destination: Destination,
    pub diagnostics: Arc<Diagnostics>,
    pub watermarks: Arc<Watermarks>,
    pub account: Account,
    /// If checkpoints will save it, what its paths are relative to.
    pub base: Option<PathBuf>,
    pub is_resumed: bool,
    /// Whether it fails when it falls behind a table or a view, rather than slow that down.
    pub gives_way: bool,
}

pub struct Query {
    /// A query reads only from views with lower numbers.
    pub number: u64,
    pub plan: Plan,
    /// By plan node.
    pub meters: Vec<Arc<Meter>>,
    /// For taking the result to the centre.
    pub(super) gathering: Arc<Meter>,
    pub(super) monitors: Vec<Option<Arc<JoinMonitor>>>,
    pub filters: Vec<Option<Arc<Filter>>>,
    pub diagnostics: Arc<Diagnostics>,
    pub(super) watermarks: Arc<Watermarks>,
    pub account: Account,
    pub(super) errors: Arc<ErrorLog>,
    /// Each with its node.
    pub meshes: Vec<(NodeId, Arc<Mesh>)>,
    /// Its operators' state, by plan node.
    pub(super) handles: Vec<Vec<StateHandle>>,
    /// Where the transitions go of each source that is imported.
    pub(super) importers: Vec<(usize, Weak<Transitions>)>,
    pub(super) shared_join: Option<Weak<SharedJoinHandle>>,
    /// How many checkpoints have saved it since it was started or resumed.
    pub checkpoints: AtomicU64,
    /// If it was resumed: whether it had been through an epoch, and the last commit that it had been told of.
    pub(super) had_started: OnceLock<bool>,
    pub(super) had_commits: OnceLock<u64>,
    /// While the transaction that has created it is open.
    pub is_uncommitted: AtomicBool,
    pub(super) clock: Arc<Clock>,
    pub(super) hydration: Hydration,
    pub(super) upstream: Upstream,
    pub(super) batch_rows: usize,
    /// If it gives way, the changes that it has been given and has not taken.
    own_backlog: Option<Arc<Budget>>,
    /// If it runs on several nodes.
    pub(super) peers: Option<Arc<Peers>>,
    pub(super) control: Control,
    pub(super) scheduler: Mutex<EpochScheduler>,
    pub(super) sink: Sink,
}

impl Query {
    pub(super) fn new(
        number: u64,
        Launch { plan, inputs, destination, diagnostics, watermarks, account, base, is_resumed, gives_way }: Launch,
        settings: &Settings,
        threads: Vec<Thread>,
        peers: Option<Arc<Peers>>,
        runtime: &Runtime,
    ) -> Result<(Arc<Self>, Vec<Instance>)> {
        let meters: Vec<Arc<Meter>> = plan.nodes.iter().map(|_| Arc::default()).collect();
        let (timeline, is_centre) =
            (Arc::new(Timeline::new(&plan.marks)), peers.as_ref().is_none_or(|peers| peers.is_centre()));
        let open_table = |join: &MeshPlan| match TableFiles::open(
            &join.table,
            &join.columns,
            &diagnostics,
            base.as_deref().unwrap_or("".as_ref()),
        ) {
            Ok(files) => Ok(Box::new(files) as Box<dyn TableScan>),
            Err(error) if is_resumed || !is_centre => Ok(Box::new(error) as _),
            Err(error) => Err(error),
        };
        let store_of = |source: usize| match &inputs[source] {
            Input::Subscription { collection, .. } => collection.store(),
            Input::Imported(store, _) => Some(store.clone()),
            _ => None,
        };
        let control = Control::new(threads, !is_centre, &account);
        let waker = control.waker.clone();
        let wake: Wake = Arc::new(move || waker.wake());
        let errors = ErrorLog::new(&plan, &account);
        let instance = |(node, meter): (_, &Arc<Meter>)| {
            let (workers, account, is_saved) =
                (control.waker.workers(), account.reporting_to(&meter.spilled_bytes), base.is_some());
            exec::instantiate(
                &plan,
                node,
                &Site {
                    query: number,
                    wake: &wake,
                    shared_joins: &runtime.shared_joins,
                    settings,
                    workers,
                    is_centre,
                    meter,
                    timeline: &timeline,
                    account,
                    errors: &errors,
                    is_saved,
                    open_table: &open_table,
                    store_of: &store_of,
                    reject: RowRejects::of(&plan, node, &diagnostics).map(|rejects| {
                        Arc::new(move |rows: &_, column, error: &_| rejects.reject(rows, column, error)) as _
                    }),
                },
            )
        };
        let instances: Vec<Instance> = meters.iter().enumerate().map(instance).collect::<Result<_>>()?;
        let stateful =
            || instances.iter().map(|instance| if let Instance::Stateful(own) = instance { Some(own) } else { None });
        let monitors = stateful().map(|own| own?.monitor.clone()).collect();
        let filters = instances.iter().map(Instance::filter).collect();
        let meshes = stateful().enumerate().filter_map(|(node, own)| Some((node, own?.mesh.clone()?))).collect();
        let handles = stateful().map(|own| own.map_or_else(Vec::new, |own| own.handles.clone())).collect();
        let shared_join = stateful().find_map(|own| own?.shared.clone());
        let importers = stateful().flatten().flat_map(|own| own.importers.clone()).collect();
        let mut time = Timekeeper::new(&plan, &timeline, &watermarks);
        watermarks.on_change(move || wake());
        let (mut inlets, mut first, mut subscriptions) = (Vec::new(), Delivery::default(), Vec::new());
        let mut producers = Vec::new();
        let upstream = Upstream::of(&plan, &inputs);
        let mut versions = Vec::new();
        for (number, input) in inputs.into_iter().enumerate() {
            inlets.push(match input {
                Input::Reader { source, is_table } => {
                    let waker = control.waker.clone();
                    source.tether().inspect(|tether| tether.on_news(move || waker.wake()));
                    Inlet::reader(source, is_table)
                }
                Input::Fixed(batches) => {
                    first.parts.extend(batches.into_iter().map(|changes| (number, changes)));
                    Inlet::Collection { has_ended: true }
                }
                Input::Subscription { collection, producer, columns, clock, is_resumed } => {
                    producers.extend(producer);
                    clock.into_iter().for_each(|clock| time.watch_inserts(number, *clock));
                    subscriptions.push((number, collection, columns, is_resumed));
                    Inlet::Collection { has_ended: false }
                }
                Input::Imported(_, version) => {
                    versions.push((number, version));
                    Inlet::Collection { has_ended: true }
                }
            });
        }
        let sink = Sink::new(destination, &plan, &control);
        let limits = EpochLimits::new(&plan, sink.collection().is_some(), account.memory());
        let mut scheduler = EpochScheduler::new(inlets, first, time, limits);
        peers.iter().for_each(|peers| scheduler.join_rounds(peers, &plan));
        let query = Arc::new(Self {
            number,
            plan,
            meters,
            gathering: Arc::default(),
            monitors,
            filters,
            diagnostics,
            watermarks,
            account,
            errors,
            meshes,
            handles,
            importers,
            shared_join,
            checkpoints: AtomicU64::new(0),
            had_started: OnceLock::new(),
            had_commits: OnceLock::new(),
            is_uncommitted: AtomicBool::new(false),
            clock: runtime.clock.clone(),
            hydration: Hydration::after(producers),
            upstream,
            batch_rows: settings.batch_rows,
            own_backlog: gives_way.then(Arc::default),
            peers,
            control,
            scheduler: Mutex::new(scheduler),
            sink,
        });
        for (source, version) in versions {
            query.give_transition(source, 0, &Transition::staying_at(version));
        }
        query.subscribe(subscriptions, is_resumed).inspect_err(|_| query.cancel())?;
        query.listen_to_streams();
        Ok((query, instances))
    }

    /// Has its first delivery be all these collections as of the present epoch.
    fn subscribe(self: &Arc<Self>, subscriptions: Vec<Subscription>, is_resumed: bool) -> Result<()> {
        let mut first_rows = Vec::new();
        // A query that follows nothing has no need of the clock.
        let now = (!subscriptions.is_empty()).then(|| self.clock.lock());
        let epoch = now.as_ref().filter(|_| !is_resumed).map_or(FIRST_EPOCH, |now| now.epoch);
        if self.scheduler.lock().start_at(epoch, is_resumed)
            && !is_resumed
            && let Some(view) = self.sink.collection()
        {
            view.expect(epoch);
        }
        for ((source, collection, columns, has_rows), now) in subscriptions.into_iter().zip(now.iter().cycle()) {
            let subscriber = Subscriber::new(self, source, &columns, has_rows);
            first_rows
                .extend(collection.subscribe(self, subscriber, has_rows, now)?.map(|rows| (source, rows, columns)));
        }
        drop(now);
        for (source, rows, columns) in first_rows {
            let rows = rows.snapshot(&columns)?.collect_within(&self.account)?;
            self.scheduler.lock().prime(source, rows);
        }
        Ok(())
    }

    /// If it runs on several nodes.
    pub fn network(&self) -> Option<&Network> {
        Some(&self.peers.as_ref()?.network)
    }

    /// The node of the cluster that this share of it is on.
    pub fn node(&self) -> usize {
        self.peers.as_ref().map_or(crate::catalog::CENTRE, |peers| peers.network.me)
    }

    /// How it stands, and how long it has run.
    pub fn status(&self) -> (Status, Duration) {
        self.control.status()
    }

    pub fn stop(&self, status: Status) {
        if self.control.stop() {
            // A finished view's rows, and a finished cursor's unread ones, stay in memory.
            if !matches!(status, Status::Finished) {
                self.account.close();
            }
            self.scheduler.lock().release();
            self.meshes.iter().for_each(|(_, mesh)| mesh.release());
            if let Some(handle) = self.shared_join.as_ref().and_then(Weak::upgrade) {
                handle.detach();
            }
            self.peers.iter().for_each(|peers| peers.tell_of_end(&status));
            self.errors.clear();
            self.sink.close(&status);
            self.control.conclude(status);
        }
    }

    pub fn fail(&self, error: Error) {
        self.stop(Status::Failed(error.of(SqlState::BadData)));
    }

    /// Counts changes that a collection gives it, until it takes them.
    pub(super) fn lease(&self, collection: &Collection, bytes: usize) -> Lease {
        let Some(own) = &self.own_backlog else { return collection.backlog.lease(bytes) };
        if own.is_spent_twice() {
            let error =
                Error::new(format!("this query fell too far behind `{}`", collection.name())).of(SqlState::TooSlow);
            self.fail(error.help("read its rows sooner, or have a sink write them"));
        }
        own.lease(bytes)
    }

    pub fn cancel(&self) {
        self.stop(Status::Cancelled);
    }

    /// Has a message sent once it has stopped.
    pub fn tell_of_end(&self, listener: flume::Sender<()>) {
        self.control.listener.get_or_init(|| listener);
    }

    /// The epoch from which its epochs in flight are counted.
    pub(super) fn first_in_flight(&self) -> Epoch {
        let completed = self.control.completed();
        self.shared_join.as_ref().and_then(Weak::upgrade).map_or(completed, |join| join.first_in_flight(completed))
    }

    /// Whether a mesh join after `node` has all the rows of an epoch that it can take.
    pub(super) fn is_held_back(&self, node: NodeId, epoch: Epoch) -> bool {
        self.meshes.iter().any(|(own, mesh)| *own > node && mesh.is_full(epoch))
    }

    /// Whether `node`'s output for `epoch` is wanted now. It waits for the earlier epochs to pass the sink, or it would pile
    /// up in between.
    pub(super) fn has_room(&self, node: NodeId, epoch: Epoch) -> bool {
        epoch <= self.control.completed() && !self.control.in_flight.is_spent() && !self.is_held_back(node, epoch)
    }

    /// Has a sink make its output so far safe, and then run `then` before it writes more. If it has stopped, `then` is
    /// dropped.
    pub fn seal(&self, then: Box<dyn FnOnce() + Send>) {
        self.sink.seal(then);
    }

    /// With no key, a delete that finds no row most likely came without its old values.
    pub(super) fn warn_of_lost_deletes(&self) {
        for (node, meter) in self.plan.nodes.iter().zip(&self.meters) {
            if matches!(&node.operation, Operation::Upsert { key, .. } if key.is_empty())
                && meter.dropped.load(Relaxed) > 0
            {
                self.diagnostics.warn_once(format!(
                    "a delete or update in {} matched no row; declare its PRIMARY KEY, or have the database send whole old rows \
                     (in PostgreSQL, REPLICA IDENTITY FULL)",
                    self.plan.nodes[node.inputs[0]].detail
                ));
            }
        }
    }

    /// Insertions less retractions.
    pub fn result_rows(&self) -> i64 {
        self.sink.result_rows()
    }

    /// Has a sink make all its output so far readable. The test waits for that, at most for the given time.
    pub fn flush(&self) -> impl Fn(Duration) -> bool {
        self.sink.flush()
    }

    /// Whether its result shows the rows that its tables and views had when it started, or that
    /// would mean waiting for a file.
    pub fn has_settled_in(&self) -> bool {
        let scheduler = self.scheduler.lock();
        self.control.has_concluded()
            || !scheduler.has_collections()
            || scheduler.is_reading_tables()
            || self.sink.last_commit() > 0
    }

    /// A commit does not wait for a query that is still being created. Its first readers wait in its place.
    pub fn excuses_commit(&self, commit: Epoch) -> bool {
        let is_resumed = self.had_started.get() == Some(&true);
        let is_new = self.is_uncommitted.load(Relaxed) || !is_resumed && !self.has_settled_in();
        if let Some(view) = self.sink.collection().filter(|_| is_new) {
            view.owe(commit);
        }
        is_new
    }

    pub fn shows_commit(&self, commit: u64) -> bool {
        self.control.has_concluded() || self.sink.last_commit() >= commit
    }

    pub async fn commit_shown(&self, commit: Epoch) {
        loop {
            let advanced = self.control.advanced.notified();
            if self.shows_commit(commit) {
                return;
            }
            advanced.await;
        }
    }

    /// Tells whether `condition` holds, after waiting at most `timeout` for the query to advance.
    pub fn wait_for(&self, timeout: Duration, condition: impl Fn(&Self) -> bool) -> bool {
        let seen = self.control.completed();
        condition(self) || {
            self.control.await_change(seen, timeout);
            condition(self)
        }
    }
}

/// A source, the collection and the columns that it follows, and whether a checkpoint has given it the first rows.
type Subscription = (usize, Arc<Collection>, Vec<usize>, bool);
