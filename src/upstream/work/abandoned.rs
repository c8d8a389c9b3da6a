//! A request whose client has left, or whose caller's deadline has passed, while the upstream still has it.
//!
//! Dropping it closes the connection, which tells the upstream to stop. Most servers go on all the same, so a request that
//! holds permits keeps them, and its connection, until the answer comes.

use std::pin::Pin;

use super::Work;
use crate::base::clock;
use crate::policy::Micros;
use crate::policy::concurrency::Outcome;
use crate::policy::outlier::Ending;

/// Gives whether the upstream answered with anything but a failure.
type Pending = Pin<Box<dyn Future<Output = bool>>>;

pub struct Abandoned {
    pending: Pending,
    work: Work,
    /// The time of the upstream's timeout.
    deadline: Micros,
    /// gRPC servers stop working on a call that is cancelled.
    may_cancel: bool,
    /// What to do if there is still no answer at some time.
    if_unanswered: Option<(Micros, Box<dyn FnOnce()>)>,
    /// It is when the request went to this server, less the time spent on its client.
    pub sent_at: Micros,
}

impl Abandoned {
    pub(in crate::upstream) fn new(
        pending: Pending,
        work: Work,
        sent_at: Micros,
        deadline: Micros,
        may_cancel: bool,
    ) -> Self {
        Self { pending, work, deadline, may_cancel, if_unanswered: None, sent_at }
    }

    /// Keeps the request open until `time`, or the timeout if that is sooner, to see whether the upstream answers at all.
    pub fn if_unanswered_at(&mut self, time: Micros, then: impl FnOnce() + 'static) {
        self.if_unanswered = Some((time.min(self.deadline), Box::new(then)));
    }

    /// Waits for the answer in a task of its own, if anything depends on that.
    pub(in crate::upstream) fn let_go(self) {
        self.work.leave(clock::now());
        let keeps_permits = self.work.holds_permits() && !self.may_cancel;
        if !keeps_permits {
            self.work.end(clock::now(), Outcome::Cancelled, Ending::Cancelled);
        }
        if keeps_permits || self.if_unanswered.is_some() {
            tokio::task::spawn_local(self.wait(keeps_permits));
        }
    }

    async fn wait(mut self, keeps_permits: bool) {
        if !keeps_permits {
            self.work = Work::default();
        }
        while keeps_permits || self.if_unanswered.is_some() {
            let now = clock::now();
            if let Some((_, then)) = self.if_unanswered.take_if(|(time, _)| now >= *time) {
                then();
                continue;
            }
            if now >= self.deadline {
                return self.work.end(now, Outcome::TimedOut, Ending::TimedOut);
            }
            let times = [self.work.check(now), self.if_unanswered.as_ref().map(|(time, _)| *time)];
            let next = times.into_iter().flatten().fold(self.deadline, Micros::min);
            match clock::within(next.saturating_sub(now), &mut self.pending).await {
                Some(true) => return self.work.end(clock::now(), Outcome::Answered, Ending::AnsweredTooLate),
                Some(false) => return self.work.end(clock::now(), Outcome::Excused, Ending::Failed),
                None => {}
            }
        }
    }
}
