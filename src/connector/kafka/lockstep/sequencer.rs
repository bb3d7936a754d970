//! Moves a group's members through the transactions together, and decides when another joins them.

use std::time::Instant;

use super::log::Log;
use super::member::{Halt, Member, Outcome};
use super::snapshot::Snapshot;

/// Takes all that can be taken, and tells each member what then keeps it from going further.
pub(super) fn advance(members: &mut [&mut Member], log: &Log) {
    let snapshots: Vec<Snapshot> = members.iter().map(|member| member.position.snapshot).collect();
    let (mut in_step, loading): (Vec<&mut Member>, Vec<&mut Member>) =
        members.iter_mut().map(|member| &mut **member).partition(|member| member.is_in_step);
    // They do not pass one that was with them before a restart, which may lack the events to follow them.
    let restored = loading.iter().filter(|member| member.is_restored);
    let limit = restored.map(|member| if member.has_given_part { i64::MAX } else { member.offset() }).max();
    let mut halt = advance_together(&mut in_step, limit.unwrap_or(i64::MAX), log, &snapshots, &[]);
    for member in loading.into_iter().filter(|member| member.looks.latest().is_some()) {
        if member.position.offset.is_none_or(|offset| offset < log.start) {
            member.skip_to(log.start);
        }
        // The first to be between two transactions is where the others meet it.
        let goal = in_step.first().map(|first| first.offset());
        let limit = goal.unwrap_or(if member.has_given_part { i64::MAX } else { member.offset() });
        let others: Vec<&Member> = in_step.iter().map(|other| &**other).collect();
        member.halt = advance_together(&mut [&mut *member], limit, log, &snapshots, &others);
        let is_unsnapshotted =
            member.lanes.iter().all(|lane| lane.fetched == 0) && Snapshot::may_be_under_way(&snapshots, log);
        let offset = member.offset();
        let is_at = |goal: i64| {
            goal == offset || log.next >= offset.max(goal) && log.count_from(goal) == log.count_from(offset)
        };
        let can_join = member.take_strays(log, true)
            && !member.position.snapshot.is_open
            && !member.has_given_part
            && !is_unsnapshotted
            && goal.is_none_or(is_at)
            && in_step.iter().all(|other| !other.has_given_part && !other.position.snapshot.is_open);
        if can_join {
            member.is_in_step = true;
            member.position.offset = goal.or(member.position.offset);
            in_step.push(member);
            halt = Halt::Pending;
        }
    }
    for member in in_step {
        member.halt = halt.clone();
    }
}

/// Takes the transactions that end before `limit`. `others` are the members in step, unless those are the `members`.
fn advance_together(
    members: &mut [&mut Member],
    limit: i64,
    log: &Log,
    snapshots: &[Snapshot],
    others: &[&Member],
) -> Halt {
    let Some(mut offset) = members.first().map(|first| first.offset()) else { return Halt::End };
    loop {
        let is_in_snapshot = |members: &[&mut Member]| members.iter().any(|member| member.position.snapshot.is_open);
        let takes_snapshot = is_in_snapshot(members);
        let mut is_through = true;
        for member in members.iter_mut() {
            is_through &= member.take_strays(log, takes_snapshot);
        }
        if is_in_snapshot(members) {
            // What this round has taken is known to the next.
            if !is_through || !takes_snapshot {
                return Halt::Pending;
            }
            if let Some(halt) = close_snapshot(members, log, snapshots, others) {
                return halt;
            }
        }
        if members.iter().all(|member| member.is_between_transactions()) {
            members.iter_mut().for_each(|member| member.commit());
        }
        if !is_through {
            return Halt::Pending;
        }
        let Some(transaction) = log.first_from(offset).filter(|next| next.offset < limit) else {
            let reached = offset.max(log.next.min(limit));
            members.iter_mut().for_each(|member| member.position.offset = Some(reached));
            return Halt::End;
        };
        let outcomes = members.iter_mut().enumerate().map(|(at, member)| (member.take(transaction, log), at));
        match outcomes.max() {
            Some((Outcome::Pending, _)) => return Halt::Pending,
            Some((Outcome::Lacking, at)) => return Halt::Lacking(transaction.offset, members[at].topic().to_owned()),
            _ => offset = transaction.offset + 1,
        }
        for member in members.iter_mut() {
            member.end_transaction(offset);
            member.commit();
        }
    }
}

/// Unless it can, tells why not.
fn close_snapshot(members: &mut [&mut Member], log: &Log, snapshots: &[Snapshot], others: &[&Member]) -> Option<Halt> {
    let mut quiet_since = None;
    for own in members.iter_mut().map(|member| &mut member.position.snapshot).filter(|own| own.is_open) {
        if !own.is_over(snapshots, log) {
            let is_news = !snapshots.contains(own);
            return Some(if is_news { Halt::Pending } else { Halt::Snapshot });
        }
        quiet_since = quiet_since.max(Some(*own.quiet_since.get_or_insert_with(Instant::now)));
    }
    let has_all =
        |member: &Member| member.looks.settled().map(|look| look.seen) >= quiet_since && member.knows_latest();
    if !members.iter().map(|member| &**member).chain(others.iter().copied()).all(has_all) {
        return Some(Halt::Pending);
    }
    members.iter_mut().for_each(|member| member.position.snapshot.is_open = false);
    None
}
