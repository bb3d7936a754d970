//! Has a restored member read its topic afresh, if compaction may have removed tombstones that it has not read.
//!
//! Its readers are catching up meanwhile, so they show only the rows that differ in the end.

use std::sync::Arc;
use std::time::Duration;

use super::link::{Item, Link};
use super::member::{Member, Position};
use super::staging::Mark;
use crate::catalog::Bound;
use crate::common::error::Result;
use crate::connector::kafka::admin::{Answer, TopicSettings, topic_settings};
use crate::connector::kafka::client::{Lookup, REQUEST_TIME};
use crate::connector::kafka::compaction::now_millis;
use crate::connector::kafka::offsets::TopicMark;
use crate::connector::task::blocking;

const RETRY_TIME: Duration = Duration::from_millis(200);

/// The topic's settings if the cluster tells them, and where its partitions start. There is nothing if it does not answer.
fn ask(link: &Link) -> Option<(Option<TopicSettings>, Vec<i64>)> {
    let subscription = &link.format.subscription;
    let Lookup::Found(found) = subscription.look_up(&link.inquirer, REQUEST_TIME) else { return None };
    let settings = match topic_settings(&link.inquirer, &subscription.topic.name, found.broker) {
        Answer::Missed => return None,
        answer => answer.given(),
    };
    Some((settings, subscription.offsets(&link.inquirer, found.partitions, Bound::Earliest)?))
}

/// To be called after its first look, and before anything is fetched.
pub(super) async fn reload_if_tombstones_expired(member: &mut Member, link: &Arc<Link>) -> Result<()> {
    let TopicMark { next, starts, current_at, .. } = &member.mark;
    let has_unread = member.looks.latest().is_some_and(|look| look.ends != *next);
    if link.format.primary_key.is_empty() || starts.as_ref() == Some(next) || !has_unread {
        return Ok(());
    }
    let behind = Duration::from_millis(now_millis().saturating_sub(*current_at).max(0) as u64);
    let (settings, firsts) = loop {
        let own = link.clone();
        match blocking(move || Ok(ask(&own))).await? {
            Some(answer) => break answer,
            None if link.has_left() => return Ok(()),
            None => tokio::time::sleep(RETRY_TIME).await,
        }
    };
    let retention = settings.map_or(Some(TopicSettings::USUAL_TOMBSTONE_RETENTION), |known| known.tombstone_retention);
    if retention.is_none_or(|retention| behind < retention) {
        return Ok(());
    }
    let name = member.topic().to_owned();
    let is_trimmed = firsts.iter().zip(starts.iter().flatten()).any(|(first, start)| first > start);
    if settings.is_none_or(|known| known.has_retention && is_trimmed) {
        link.diagnostics.warn(format!(
            "tombstones of topic `{name}` may have expired before they were read, and plait cannot tell which; \
             create the stream again to have only the rows that the topic now holds"
        ));
        return Ok(());
    }
    link.diagnostics.warn(format!("tombstones of topic `{name}` may have expired, so it is read again"));
    let topic =
        TopicMark { starts: Some(firsts.clone()), next: firsts, current_at: now_millis(), ..member.mark.clone() };
    let mark = Mark { topic, position: Position::default() };
    link.send([Item::Truncate(Box::new(mark.clone()))]);
    let looks = std::mem::take(&mut member.looks);
    *member = Member::new(&name, true, mark);
    member.looks = looks;
    Ok(())
}
