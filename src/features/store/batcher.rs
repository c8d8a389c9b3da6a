//! Batches requests to a store. One call is in flight at a time, and all requests that arrive meanwhile share the next.

use std::sync::Weak;

use smallvec::SmallVec;
use tokio::sync::{mpsc, oneshot};

use super::Store;
use super::request::{Group, StoreReply};
use super::session::{Failure, Session};
use crate::base::clock;
use crate::policy::{Micros, SECOND};

pub type Replies = SmallVec<[StoreReply; 1]>;

pub(super) struct Job {
    pub requests: Group,
    pub since: Micros,
    /// Dropped when the store fails. `None` if nobody waits.
    pub reply_to: Option<oneshot::Sender<Replies>>,
}

pub(super) type Batcher = mpsc::UnboundedSender<Job>;

pub(super) fn start(store: Weak<Store>, mut session: Session, most_jobs: usize) -> Batcher {
    let (sender, mut queue) = mpsc::unbounded_channel();
    tokio::task::spawn_local(async move {
        let mut jobs = Vec::new();
        loop {
            clock::within(5 * SECOND, queue.recv_many(&mut jobs, most_jobs)).await;
            let Some(store) = store.upgrade() else { return };
            jobs.retain(|job: &Job| store.is_up() && job.reply_to.as_ref().is_none_or(|asker| !asker.is_closed()));
            let groups: Vec<Group> = jobs.iter_mut().map(|job| std::mem::take(&mut job.requests)).collect();
            if let Some(oldest) = jobs.first() {
                match call(&store, &mut session, &groups, oldest.since).await {
                    Ok(replies) => hand_out(jobs.drain(..), &groups, replies),
                    Err(why) => store.fail(&why, groups),
                }
            }
            jobs.clear();
        }
    });
    sender
}

async fn call(
    store: &Store,
    session: &mut Session,
    groups: &[Group],
    since: Micros,
) -> Result<Vec<StoreReply>, Failure> {
    let started = clock::now();
    if started.saturating_sub(since) > SECOND + 2 * store.config.timeout {
        return Err("it answers more slowly than requests arrive".to_owned());
    }
    let replies = session.decide(groups, None).await?;
    store.calls.observe((clock::now() - started) as f64 / SECOND as f64);
    if replies.iter().any(|reply| reply.was_restored) {
        store.report_lost_counter(started);
    }
    Ok(replies)
}

fn hand_out(jobs: impl Iterator<Item = Job>, groups: &[Group], replies: Vec<StoreReply>) {
    let mut replies = replies.into_iter();
    for (job, group) in jobs.zip(groups) {
        let own = replies.by_ref().take(group.len()).collect();
        if let Some(asker) = job.reply_to {
            _ = asker.send(own);
        }
    }
}
