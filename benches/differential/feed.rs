//! Loads rows from files, and takes a dataflow through their epochs.

use std::hint::black_box;
use std::path::Path;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use differential_dataflow::input::InputSession;
use differential_dataflow::{Data, VecCollection};
use timely::dataflow::{ProbeHandle, Scope};

use crate::measure::{epochs, part, report};
use crate::total::Total;

pub type Time = u32;
pub type Rows<'scope, D> = VecCollection<'scope, Time, D, i32>;

static RESULT_ROWS: AtomicI64 = AtomicI64::new(0);

/// One line of a file of tab-separated values.
pub struct Line<'a> {
    names: &'a [&'a str],
    values: Vec<&'a str>,
}

impl Line<'_> {
    fn value(&self, name: &str) -> &str {
        self.values[self.names.iter().position(|other| *other == name).expect("the file has the column")]
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.value(name).parse().ok()
    }

    /// Text that is kept inline spares the peer an allocation for each copy.
    pub fn text<const WIDTH: usize>(&self, name: &str) -> [u8; WIDTH] {
        let (mut padded, text) = ([0; WIDTH], self.value(name));
        padded[..text.len()].copy_from_slice(text.as_bytes());
        padded
    }
}

pub fn load<D>(folder: &Path, table: &str, row: impl Fn(&Line) -> D) -> &'static [D] {
    let text = std::fs::read_to_string(folder.join(format!("{table}.tsv"))).expect("the file can be read");
    let mut lines = text.lines().map(|line| line.split('\t').collect::<Vec<_>>());
    let names = lines.next().expect("the file has a header");
    lines.map(|values| row(&Line { names: &names, values })).collect::<Vec<_>>().leak()
}

/// Sends one epoch, of so many.
type Sender = Box<dyn FnMut(usize, usize)>;

/// One worker's inputs and output.
#[derive(Default)]
pub struct Ends {
    senders: Vec<Sender>,
    input_rows: usize,
    probe: ProbeHandle<Time>,
}

impl Ends {
    /// A row that `keep` gives nothing for, having a NULL key or failing a filter, never enters the dataflow.
    pub fn input<'scope, R, D: Data>(
        &mut self,
        scope: Scope<'scope, Time>,
        rows: &'static [R],
        keep: impl Fn(&R) -> Option<D> + 'static,
    ) -> Rows<'scope, D> {
        let (mut input, worker, workers) = (InputSession::new(), scope.index(), scope.peers());
        let collection = input.to_collection(scope);
        self.input_rows += rows.len();
        self.senders.push(Box::new(move |epoch, epochs| {
            let own = &rows[part(part(0..rows.len(), epoch, epochs), worker, workers)];
            own.iter().filter_map(&keep).for_each(|row| input.update(row, 1));
            input.advance_to(epoch as Time + 1);
            input.flush();
        }));
        collection
    }

    /// With `ADD_VALUES` set, a row counts as the total of its values.
    pub fn output<D: Data + Total>(&self, results: Rows<'_, D>) {
        let adds_values = std::env::var_os("ADD_VALUES").is_some();
        let count = move |_: &Time, changes: &[(D, Time, i32)]| {
            let weighed =
                |(row, _, diff): &(D, Time, i32)| i64::from(*diff) * if adds_values { row.total() } else { 1 };
            RESULT_ROWS.fetch_add(black_box(changes).iter().map(weighed).sum(), Relaxed);
        };
        results.inspect_batch(count).probe_with(&self.probe);
    }
}

/// Each epoch's results are complete before the next epoch's rows are sent.
pub fn run(workers: usize, build: impl for<'scope> Fn(Scope<'scope, Time>, &mut Ends) + Send + Sync + 'static) {
    report(|| {
        let running = timely::execute(timely::Config::process(workers), move |worker| {
            let mut ends = Ends::default();
            worker.dataflow(|scope| build(scope, &mut ends));
            let epochs = epochs(ends.input_rows);
            for epoch in 0..epochs {
                ends.senders.iter_mut().for_each(|send| send(epoch, epochs));
                worker.step_while(|| ends.probe.less_equal(&(epoch as Time)));
            }
            // Otherwise it would go on to compact what it stores, which is no part of the join.
            worker.installed_dataflows().into_iter().for_each(|dataflow| worker.drop_dataflow(dataflow));
        });
        drop(running.expect("the workers start"));
        RESULT_ROWS.load(Relaxed)
    });
}
