//! Watches a try while it waits for its response head: whether it is late, whether its client is the slow one, and
//! whether to hedge, which is to send the request to a second server and take the first answer.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::{Attempt, Choice, Outgoing};
use crate::base::clock::{self, Alarm};
use crate::http::request_body::RequestBody;
use crate::http::{Answer, Cause};
use crate::policy::{MILLISECOND, Micros, retry};
use crate::upstream::Upstream;
use crate::upstream::breaker::{self, Breaker};
use crate::upstream::work::Work;

/// A request that has kept its upstream waiting this long for its body says nothing about the upstream's speed. It leaves
/// the adaptive count, or slow uploads could fill it.
const SLOW_UPLOAD: Micros = 50 * MILLISECOND;

enum Hedge<'a> {
    Possible(Attempt),
    Running(LocalBoxFuture<'a, (Answer, Attempt)>),
    /// It is not allowed, or it has failed.
    Impossible,
}

impl Upstream {
    pub(super) async fn try_supervised(
        &self,
        choice: Choice,
        request: &Outgoing<'_>,
        breaker: Option<&Arc<Breaker>>,
        attempt: &mut Attempt,
    ) -> Result<Answer, Cause> {
        let (work, started, upload) = (attempt.work.clone(), attempt.now, request.upload);
        let mut hedge = if self.may_hedge(&choice, request, attempt) {
            Hedge::Possible(attempt.for_hedge(choice.server.0.id))
        } else {
            Hedge::Impossible
        };
        let (mut alarm, mut retries_left) = (Alarm::default(), attempt.retries_left);
        let first_check = work.tried().map(|tried| tried.next_check(started));
        let mut next_look = next_look(started, first_check, upload, self.hedge_time(&hedge, &work, started));
        let is_good = |answer: &Answer| {
            answer.as_ref().is_ok_and(|response| !breaker::is_failure(breaker.map(|breaker| &**breaker), response))
        };

        let (result, winner) = {
            let mut first = pin!(self.try_server(choice, request, breaker, attempt));
            let mut first_failure = None;
            poll_fn(|cx| {
                if first_failure.is_none()
                    && let Poll::Ready(result) = first.as_mut().poll(cx)
                {
                    if result.as_ref().is_ok_and(is_good) {
                        return Poll::Ready((result, None));
                    }
                    (first_failure, next_look) = (Some(result), None);
                }
                while let Some(due) = next_look
                    && alarm.poll_until(due, cx).is_ready()
                {
                    let now = clock::now().max(due);
                    if upload.time_on_client() >= SLOW_UPLOAD {
                        work.excuse(now);
                    }
                    let next_check = work.check(now);
                    if self.is_time_to_hedge(&hedge, &work, upload, started, now) {
                        retries_left -= u32::from(self.start_hedge(&mut hedge, &work, request, breaker, now));
                    }
                    let hedge_time = self.hedge_time(&hedge, &work, started).filter(|time| *time > now);
                    next_look = self::next_look(now, next_check, upload, hedge_time);
                }
                if let Hedge::Running(running) = &mut hedge {
                    let (answer, second) = std::task::ready!(running.as_mut().poll(cx));
                    (hedge, retries_left) = (Hedge::Impossible, second.retries_left);
                    if is_good(&answer) {
                        return Poll::Ready((Ok(answer), Some(second)));
                    }
                }
                first_failure.take().map_or(Poll::Pending, |failure| Poll::Ready((failure, None)))
            })
            .await
        };
        attempt.retries_left = retries_left;
        if let Some(winner) = winner {
            attempt.abandoned = None;
            attempt.work.adopt_try(&winner.work);
            (attempt.now, attempt.latency) = (winner.now, winner.latency);
            (attempt.may_have_arrived, attempt.was_on_sick_server) = (true, winner.was_on_sick_server);
        } else if retries_left < self.config.retries.count {
            attempt.now = clock::now();
        }
        result
    }

    pub(super) fn may_hedge(&self, choice: &Choice, request: &Outgoing<'_>, attempt: &Attempt) -> bool {
        attempt.retries_left > 0
            && self.config.retries.per_try_timeout.is_none()
            && !choice.is_only_server
            && request.is_repeatable
            && request.upgrade.is_none()
            && request.sign_in.is_none()
    }

    fn hedge_time(&self, hedge: &Hedge, work: &Work, started: Micros) -> Option<Micros> {
        let Hedge::Possible(second) = hedge else { return None };
        let late_after = work.tried().and_then(|tried| tried.late_after());
        Some(started + retry::hedge_delay(late_after, second.timeout, self.config.retries.count)?)
    }

    fn is_time_to_hedge(&self, hedge: &Hedge, work: &Work, upload: &RequestBody, started: Micros, now: Micros) -> bool {
        let is_stuck = work.is_on_sick_server() && work.tried().is_some_and(|tried| tried.is_late());
        let is_overdue = self.hedge_time(hedge, work, started).is_some_and(|time| now >= time);
        matches!(hedge, Hedge::Possible(_)) && (is_stuck || is_overdue) && upload.can_send() && !upload.is_arriving()
    }

    /// Gives whether it did. If not, it may on a later look.
    fn start_hedge<'a>(
        &'a self,
        hedge: &mut Hedge<'a>,
        work: &Work,
        request: &'a Outgoing<'a>,
        breaker: Option<&'a Arc<Breaker>>,
        now: Micros,
    ) -> bool {
        let Hedge::Possible(second) = hedge else { return false };
        let would_help =
            self.outliers.as_ref().zip(work.tried()).is_none_or(|(outliers, tried)| outliers.would_hedge_help(&tried));
        if !would_help
            || !self.has_untried_server(&second.tried)
            || !self.grant_retry(work.is_on_sick_server(), "hedged", now)
        {
            return false;
        }
        if let Hedge::Possible(mut second) = std::mem::replace(hedge, Hedge::Impossible) {
            second.now = now;
            *hedge =
                Hedge::Running(async move { (self.send(request, breaker, &mut second).await, second) }.boxed_local());
        }
        true
    }
}

fn next_look(
    now: Micros,
    next_check: Option<Micros>,
    upload: &RequestBody,
    hedge_time: Option<Micros>,
) -> Option<Micros> {
    let at_upload = (upload.is_arriving() && upload.time_on_client() < SLOW_UPLOAD).then_some(now + SLOW_UPLOAD);
    [next_check, at_upload, hedge_time].into_iter().flatten().min()
}
