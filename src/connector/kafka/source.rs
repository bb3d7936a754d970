//! Opens a topic as a source: finds where to start, and joins its ingestion.

use std::sync::Arc;

use super::blocking::unless_cancelled;
use super::client::{self, Consumer};
use super::compaction::now_millis;
use super::follower::TopicSource;
use super::offsets::TopicMark;
use super::progress::Progress;
use super::subscription::Subscription;
use super::truncation::Truncations;
use crate::catalog::{Bound, KafkaOptions, Relation};
use crate::common::error::Result;
use crate::connector::source_offset::SourceOffset;
use crate::connector::task::ClosedLater;
use crate::connector::{Diagnostics, Ingestions, Request, Source};

/// Where `start` and `stop` are, as offsets. The cluster must answer.
pub(super) fn find_start(
    inquirer: Arc<ClosedLater<Consumer>>,
    subscription: Arc<Subscription>,
    options: &KafkaOptions,
    diagnostics: &Diagnostics,
) -> Result<TopicMark> {
    let (start, stop) = (options.start, options.stop.unwrap_or(Bound::Latest));
    let now = now_millis();
    let mark = unless_cancelled(move || {
        let found = subscription.connect(&inquirer)?;
        let offsets = |bound| subscription.offsets_or_error(&inquirer, found.partitions, bound);
        let id = subscription.topic_id(&inquirer, &found);
        let next = offsets(start)?;
        Ok(TopicMark {
            id,
            starts: Some(next.clone()),
            next,
            ends: offsets(stop)?,
            current_at: now,
            truncations: Truncations::default(),
            names: None,
            has_lost_topics: false,
            transactions: None,
        })
    })?;
    if matches!(stop, Bound::Time(stop) if stop > now) {
        let name = &options.topic.name;
        diagnostics.warn(format!("`stop` is in the future, so topic `{name}` is read only to where it now ends"));
    }
    Ok(mark)
}

/// Only a single topic is divided among nodes.
pub(in crate::connector) fn starting_point(options: &KafkaOptions, diagnostics: &Diagnostics) -> Result<SourceOffset> {
    let inquirer = Arc::new(ClosedLater::new(client::inquirer(&options.topic)?));
    let mark = find_start(inquirer, Subscription::new(&options.topic, None), options, diagnostics)?;
    Ok(SourceOffset { topic: Some(mark), ..SourceOffset::default() })
}

/// A reading that resumes `from` a checkpoint waits for the cluster for as long as it takes.
pub(in crate::connector) fn open(
    relation: &Relation,
    options: &KafkaOptions,
    continuous: bool,
    request: Request,
    from: Option<TopicMark>,
    ingestions: &Ingestions,
) -> Result<Box<dyn Source>> {
    if let Some(log) = relation.source().and_then(|source| source.transaction_topic.as_ref()) {
        return super::lockstep::open(relation, options, &log.text, request, from, ingestions);
    }
    let is_resumed = from.is_some();
    let is_endless = continuous && options.stop.is_none();
    let ingestion = match is_endless {
        true => ingestions.of_topic(relation, options, request.part)?,
        false => ingestions.private(relation, options, request.part)?,
    };
    let subscription = ingestion.subscription();
    let mark = match from {
        Some(mark) => mark,
        None => find_start(ingestion.inquirer.clone(), subscription.clone(), options, &request.diagnostics)?,
    };
    let progress = Progress::new(mark, subscription, options, &request, is_endless, is_resumed);
    Ok(Box::new(TopicSource::new(ingestion, request, progress, is_endless)?))
}
