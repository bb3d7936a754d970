//! A member as the source of the query that keeps its stream's rows.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;

use super::group::Group;
use super::link::{Item, Link};
use super::member::Member;
use super::staging::{Mark, Portion};
use super::survey::look_at_log;
use crate::catalog::{KafkaOptions, Relation, Topic};
use crate::common::error::{Error, Result};
use crate::common::work::Work;
use crate::connector::kafka::blocking::unless_cancelled;
use crate::connector::kafka::client;
use crate::connector::kafka::decode::Decoder;
use crate::connector::kafka::messages::Messages;
use crate::connector::kafka::offsets::TopicMark;
use crate::connector::kafka::source::find_start;
use crate::connector::kafka::topic_format::{TopicFormat, TopicOrigin};
use crate::connector::task::ClosedLater;
use crate::connector::{Ingestions, Next, Offsets, Piece, Request, Source, SourceOffset, Tether};
use crate::format::columns::Wanted;
use crate::repr::change::TRUNCATE;

struct MemberSource {
    group: Arc<Group>,
    link: Arc<Link>,
    request: Arc<Request>,
    decoder: Arc<Decoder>,
    /// After the pieces that it has given.
    mark: Mark,
    /// It is enrolled once its query runs.
    is_enrolled: bool,
}

/// `log` is the transaction topic's name. A reading that resumes `from` a checkpoint does not wait for the cluster.
pub(in crate::connector) fn open(
    relation: &Relation,
    options: &KafkaOptions,
    log: &str,
    request: Request,
    from: Option<TopicMark>,
    ingestions: &Ingestions,
) -> Result<Box<dyn Source>> {
    let name = &relation.name;
    if relation.primary_key.is_empty() {
        return Err(Error::new(format!("`{name}` has a `transaction_topic`, and so needs a PRIMARY KEY")));
    }
    if request.relay.is_none() {
        return Err(Error::unsupported(format!("this way of reading `{name}`, which has a `transaction_topic`,"))
            .help("read it through a materialized view or a sink, and not on a cluster"));
    }
    let format = Arc::new(TopicFormat::new(relation, options)?);
    let log_options =
        KafkaOptions { topic: Topic { name: log.to_owned(), ..options.topic.clone() }, ..options.clone() };
    let inquirer = Arc::new(ClosedLater::new(client::inquirer(&options.topic)?));
    let is_new = from.is_none();
    let start = || find_start(inquirer.clone(), format.subscription.clone(), options, &request.diagnostics);
    let mut topic = from.map_or_else(start, Ok)?;
    let mark = Mark { position: *topic.transactions.take().unwrap_or_default(), topic };
    let link = Arc::new(Link {
        format: format.clone(),
        log_format: Arc::new(TopicFormat::new(relation, &log_options)?),
        topic_id: mark.topic.id,
        inquirer,
        tether: Tether::in_lockstep(),
        diagnostics: request.diagnostics.clone(),
        queue: Mutex::default(),
        looks: Mutex::default(),
        missing_since: Mutex::default(),
    });
    if is_new {
        let link = link.clone();
        unless_cancelled(move || look_at_log(&link))?;
    }
    let group = ingestions.of_transactions(&log_options.topic)?;
    group.hub.expected.fetch_add(1, SeqCst);
    link.tether.redirect(&group.hub.nudge);
    link.tether.cursor.lock().at = Some(epochs(0));
    let decoder = Arc::new(Decoder::new(&format, request.wanted.clone()));
    Ok(Box::new(MemberSource { group, link, request: Arc::new(request), decoder, mark, is_enrolled: false }))
}

/// A member's stops are at the ends of its epochs, which it counts.
pub(super) fn epochs(count: i64) -> Offsets {
    Offsets { scale: 0, next: vec![count] }
}

impl MemberSource {
    fn enrol(&mut self) -> Result<()> {
        let work = Work::current().ok_or_else(|| Error::internal("a topic is read for no query"))?;
        let member =
            Member::new(&self.link.format.options.topic.name, self.request.wanted.is_keyed(), self.mark.clone());
        self.is_enrolled = true;
        self.group.hub.enrol(member, &self.link, work.account().hold_in_flight(0))
    }

    fn piece_of(&mut self, Portion { events, bytes, after }: Portion) -> Option<Piece> {
        self.mark = after;
        let (request, decoder, rows) = (self.request.clone(), self.decoder.clone(), events.len());
        let decode = move || {
            let mut messages = Messages::default();
            for event in events {
                messages.push_copy(&event.messages, &event.messages.envelopes[event.number]);
            }
            let origin = TopicOrigin(&decoder.format, &messages);
            let parse = |wanted: &Wanted| Decoder::new(&decoder.format, wanted.clone()).parse(&messages, None);
            let parsed = request.blank_bad_columns(decoder.parse(&messages, None)?, &origin, parse)?;
            request.accept_parsed(parsed, &origin, None)
        };
        (rows > 0).then(|| Piece { rows, bytes, decode: Box::new(decode) })
    }
}

impl Source for MemberSource {
    fn next(&mut self) -> Result<Next> {
        if !self.is_enrolled {
            self.enrol()?;
        }
        let link = self.link.clone();
        link.tether.clear_news();
        while !link.tether.is_stopped() {
            let mut queue = link.queue.lock();
            queue.failure.clone().map_or(Ok(()), Err)?;
            let Some(item) = queue.pop() else { break };
            drop(queue);
            self.group.hub.wake.notify_one();
            match item {
                Item::Portion(portion) => {
                    if let Some(piece) = self.piece_of(portion) {
                        return Ok(Next::Piece(piece));
                    }
                }
                Item::Truncate(mark) => {
                    self.mark = *mark;
                    return Ok(Next::Piece(self.decoder.directive(TRUNCATE)));
                }
                Item::EndOfEpoch(count) => link.tether.cursor.lock().at = Some(epochs(count)),
                Item::Answer(question) => link.tether.answer(question),
            }
        }
        Ok(Next::Idle)
    }

    fn progress(&self) -> f64 {
        0.0
    }

    fn tether(&self) -> Option<Arc<Tether>> {
        Some(self.link.tether.clone())
    }

    fn source_offset(&self) -> SourceOffset {
        let Mark { topic, position } = self.mark.clone();
        SourceOffset {
            topic: Some(TopicMark { transactions: Some(Box::new(position)), ..topic }),
            ..SourceOffset::default()
        }
    }
}

impl Drop for MemberSource {
    fn drop(&mut self) {
        self.link.queue.lock().is_abandoned = true;
        self.group.hub.wake.notify_one();
    }
}
