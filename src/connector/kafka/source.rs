//! Opens a topic as a source: finds where to start, and sets its reader and its monitor going.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::admin::topic_id;
use super::blocking::unless_cancelled;
use super::client::{self, Consumer};
use super::compaction::{Compaction, now_millis};
use super::decode::{Decoder, KeyDecoder};
use super::fetcher::Fetcher;
use super::in_step::PartitionsInStep;
use super::monitor::{Monitor, Offsets, Standing};
use super::offsets::{ELSEWHERE, TopicMark};
use super::reader::Reader;
use super::truncation::Truncations;
use crate::catalog::{Bound, Format, KafkaOptions};
use crate::connector::bookmark::Bookmark;
use crate::connector::{Journal, Request, Source, pump};
use crate::error::Result;

/// Where `start` and `stop` are, as offsets. The cluster must answer.
fn find_start(inquirer: &Arc<Consumer>, options: &KafkaOptions, journal: &Journal) -> Result<TopicMark> {
    let (inquirer, topic) = (inquirer.clone(), options.topic.clone());
    let (start, stop) = (options.start, options.stop.unwrap_or(Bound::Latest));
    let now = now_millis();
    let mark = unless_cancelled(move || {
        let found = client::connect_consumer(&inquirer, &topic)?;
        let offsets = |bound| client::offsets_or_error(&inquirer, &topic, found.partitions, bound);
        let id = topic_id(&inquirer, &topic.name, found.broker).given();
        let next = offsets(start)?;
        let starts = Some(next.clone());
        Ok(TopicMark { id, next, ends: offsets(stop)?, starts, current_at: now, truncations: Truncations::default() })
    })?;
    if matches!(stop, Bound::Time(stop) if stop > now) {
        let name = &options.topic.name;
        journal.warn(format!("`stop` is in the future, so topic `{name}` is read only to where it now ends"));
    }
    Ok(mark)
}

pub(in crate::connector) fn starting_point(options: &KafkaOptions, journal: &Journal) -> Result<Bookmark> {
    Ok(Bookmark {
        topic: Some(find_start(&Arc::new(client::inquirer(&options.topic)?), options, journal)?),
        ..Bookmark::default()
    })
}

/// Where reading began or, if the mark does not say, a place that is no later.
fn starts_of(mark: &TopicMark, options: &KafkaOptions) -> Vec<i64> {
    let mut starts = match (&mark.starts, options.start) {
        (Some(starts), _) => starts.clone(),
        (None, Bound::Latest) => mark.ends.clone(),
        (None, _) => Vec::new(),
    };
    starts.resize(mark.next.len(), 0);
    starts
}

/// A reading that resumes `from` a checkpoint waits for the cluster for as long as it takes.
pub(in crate::connector) fn open(
    options: &KafkaOptions,
    continuous: bool,
    request: Request,
    from: Option<TopicMark>,
) -> Result<Box<dyn Source>> {
    let is_resumed = from.is_some();
    let is_endless = continuous && options.stop.is_none();
    let (journal, part) = (request.journal.clone(), request.part);
    let inquirer = Arc::new(client::inquirer(&options.topic)?);
    let mut mark = from.map_or_else(|| find_start(&inquirer, options, &journal), Ok)?;
    for (_, next) in mark.next.iter_mut().enumerate().filter(|(partition, _)| !part.has(*partition)) {
        *next = ELSEWHERE;
    }
    let standing = Arc::new(Standing {
        offsets: Mutex::new(Offsets { next: Vec::new(), ends: mark.ends.clone(), seen: Instant::now() }),
        lag: journal.add_lag(),
        survey: Mutex::default(),
        fetcher: Mutex::default(),
    });
    standing.update(|offsets| offsets.next.clone_from(&mark.next));
    let mut in_step = request.clock.clone().map(|clock| PartitionsInStep::new(clock, part));
    match &mut in_step {
        Some(in_step) if is_resumed => drop(in_step.add_gate()),
        Some(in_step) => in_step.grow_to(mark.next.len()),
        None => {}
    }
    let monitor = Monitor { inquirer, topic: options.topic.clone(), id: mark.id, standing: standing.clone(), journal };
    let keys = KeyDecoder::new(options, &request)?;
    let compaction = keys.map(|keys| Compaction::new(&monitor, keys, mark.current_at, is_resumed));
    let truncations = (options.decoding.format == Format::DebeziumJson).then(|| mark.truncations.clone());
    let decoder = Arc::new(Decoder::new(options, request)?);
    let topic = options.topic.clone();
    let starts = starts_of(&mark, options);
    pump::spawn(is_endless, Bookmark { topic: Some(mark.clone()), ..Bookmark::default() }, move |outbox| {
        let tether = outbox.tether.clone();
        let ends = is_resumed.then(|| monitor.await_topic(&tether)).transpose()?;
        crate::thread::spawn_thread("monitor", move || monitor.run(&tether))?;
        outbox.work_for_query(|| {
            let mut reader = Reader {
                in_step,
                compaction,
                truncations,
                part,
                consumer: Fetcher::new(&topic)?,
                topic,
                decoder,
                standing,
                is_endless,
                starts,
                noted: mark.next.clone(),
                next: mark.next,
                first_ends: mark.ends,
                backlog: 0,
                awaited: None,
                answered: 0,
            };
            reader.backlog = reader.unread();
            if let Some(ends) = ends {
                reader.resume(ends);
            }
            let outcome = reader.run(outbox);
            client::close_later(reader);
            outcome
        })
    })
}
