//! Delivers one queued request, or moves it to the dead-letter list.
//!
//! A request that is not safe to repeat is marked on disk before it is sent. If the mark is found after a crash, the
//! request becomes a dead letter, because nobody knows whether it arrived.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use http::{Method, StatusCode};

use super::claims::Claims;
use crate::base::clock;
use crate::features::fallback::queue::{OPEN, Queue, Receipt, State};
use crate::http::Cause;
use crate::policy::{MILLISECOND, MINUTE, Micros, SECOND, retry};
use crate::proxy::Attempted;
use crate::runtime::{Gateway, Phase};
use crate::telemetry::events::{self, Kind};
use crate::telemetry::metrics::METRICS;

/// The pause before a retry. It doubles each time, up to five seconds.
const FIRST_PAUSE: Micros = 160 * MILLISECOND;
/// A request is given up after this many failures while its upstream serves others.
const MAX_FAILURES: u32 = 5;

#[derive(Clone, Copy)]
pub(super) struct Delivery<'a> {
    pub gateway: &'a Gateway,
    pub queue: &'a Arc<Queue>,
    pub claims: &'a Claims,
    pub route: &'a str,
    pub number: u64,
    /// No other request of its route is being delivered.
    pub is_alone: bool,
    /// How many requests in a row on this route became dead letters at their first failure.
    pub dead_letters_in_a_row: &'a Cell<u32>,
}

enum Try {
    /// It is off the queue; `true` if it was delivered.
    Settled(bool),
    /// It became a dead letter, because the upstream failed and it is not safe to repeat. Holds any `Retry-After`.
    DeadLetter(Option<Micros>),
    /// An earlier write to its resource has yet to be delivered.
    HeldUp,
    /// It was not sent, or the upstream asked for it later.
    Postponed(Option<Micros>),
    /// The upstream failed, and the request is safe to repeat. `is_outage` means that the upstream is down, so the
    /// failure does not count against this request.
    Failed { why: String, is_outage: bool, retry_after: Option<Micros> },
}

impl Delivery<'_> {
    pub async fn run(self) {
        let (mut pauses, mut failures, mut strikes, mut successes) = (0, 0, 0, self.successes());
        loop {
            let asked_for = match self.try_once(None, failures).await {
                Try::Settled(_) => return self.dead_letters_in_a_row.set(0),
                // Pause, or the whole backlog would probably fail in the same way and become dead letters.
                Try::DeadLetter(retry_after) => {
                    let pause = retry::backoff(
                        SECOND,
                        self.dead_letters_in_a_row.replace(self.dead_letters_in_a_row.get() + 1),
                        fastrand::f64(),
                    );
                    return clock::sleep(pause.max(retry_after.unwrap_or(0).min(MINUTE))).await;
                }
                // Free this delivery slot, because the earlier write may be a retried dead letter that needs it.
                Try::HeldUp => return self.await_turn().await,
                Try::Postponed(wait) => wait,
                Try::Failed { why, is_outage, retry_after } => {
                    failures += 1;
                    strikes += u32::from(std::mem::replace(&mut successes, self.successes()) < successes);
                    if strikes >= MAX_FAILURES {
                        let reason = format!("it failed {failures} times while its upstream served others: {why}");
                        self.settle(State::Dead, Some(reason), None).await;
                        return;
                    }
                    // With no other traffic on the route, try the next request in line to learn whether the upstream
                    // works.
                    if failures >= MAX_FAILURES && !is_outage && self.is_alone && self.next_gets_through().await {
                        strikes = MAX_FAILURES;
                        continue;
                    }
                    retry_after
                }
            };
            let pause =
                asked_for.map_or_else(|| retry::backoff(FIRST_PAUSE, pauses, fastrand::f64()), |wait| wait.min(MINUTE));
            pauses += u32::from(asked_for.is_none());
            let least = if asked_for.is_some() { pause } else { pause.min(FIRST_PAUSE) };
            clock::sleep(least).await;
            clock::within(pause - least, self.queue.urgency.notified()).await;
        }
    }

    /// Waits for a second at most.
    async fn await_turn(self) {
        let Ok(Some(record)) = self.queue.waiting_record(self.route, self.number) else { return };
        let until = clock::now() + SECOND;
        while clock::now() < until && self.queue.holds_up_delivery(self.number, &record, None) {
            clock::within(100 * MILLISECOND, self.queue.departures.notified()).await;
        }
    }

    async fn next_gets_through(self) -> bool {
        let Ok(Some(number)) = self.queue.first_waiting(self.route, |number| number > self.number) else {
            return false;
        };
        let Some(_claim) = self.claims.claim(number) else { return false };
        matches!(Self { number, ..self }.try_once(Some(self.number), 0).await, Try::Settled(true))
    }

    /// Counts the route's successful writes, live and queued. Reads are left out, because they may not use the part
    /// that is down.
    fn successes(self) -> u64 {
        let live = self
            .gateway
            .snapshot
            .load()
            .frontend
            .route(self.route)
            .map_or(0, |route| route.metrics.writes_served.load(Relaxed));
        live + METRICS.queue_requests.with_label_values(&[self.route, "delivered"]).get()
    }

    /// `passed` is an earlier request that this one is tried ahead of. That is done only if this one is safe to repeat.
    async fn try_once(self, passed: Option<u64>, failures: u32) -> Try {
        let _delivering = self.gateway.delivering.read().await;
        let (Ok(record), Phase::Serving) =
            (self.queue.waiting_record(self.route, self.number), *self.gateway.phase.borrow())
        else {
            return Try::Postponed(Some(SECOND));
        };
        let Some(record) = record else { return Try::Settled(false) };
        let give_up = |reason: &str, result| self.settle(State::Dead, Some(reason.to_owned()), result);
        if record.state == State::Sending {
            return give_up("the gateway stopped while sending it, so it may have arrived", None).await;
        }
        if clock::now() >= record.retried.unwrap_or(record.accepted) + record.max_age {
            return give_up("it waited for longer than `max_age`", None).await;
        }
        if record.is_overtaken {
            return give_up("a later write to its resource went through first", None).await;
        }
        if self.queue.holds_up_delivery(self.number, &record, passed) {
            return Try::HeldUp;
        }
        let Ok(payload) = self.queue.payload(self.number) else { return Try::Postponed(Some(SECOND)) };
        let snapshot = self.gateway.snapshot.load_full();
        let route = snapshot.frontend.route(self.route);
        let Some((route, upstream)) = route.and_then(|route| Some((route, route.config.target.upstream()?))) else {
            return Try::Postponed(Some(SECOND));
        };
        let is_repeatable = snapshot.config.upstreams[upstream].idempotency_keys
            || record.method.parse().is_ok_and(|method: Method| method.is_idempotent());
        if passed.is_some() && !is_repeatable {
            return Try::Postponed(None);
        }

        let is_marked = Cell::new(false);
        let before_send = || {
            if is_repeatable {
                std::future::ready(true).boxed_local()
            } else {
                is_marked.set(true);
                self.queue
                    .update(self.number, OPEN, |record| record.state = State::Sending)
                    .map(|done| done == Some(true))
                    .boxed_local()
            }
        };
        let attempted = if let Some(payload) = &payload {
            snapshot.frontend.deliver(route, payload, failures > 0, &before_send).await
        } else {
            None
        };
        let (why, is_outage, retry_after, result) = match attempted {
            None => {
                let reason = format!(
                    "it or its key is damaged on disk; restore {} from a backup and retry it, or have its sender repeat it",
                    self.queue.key_file(self.number).display()
                );
                return give_up(&reason, None).await;
            }
            Some(Attempted::Answered { status, result, .. }) if matches!(status.as_u16(), 200..300 | 302 | 303) => {
                return self.settle(State::Delivered, None, Some(result)).await;
            }
            Some(Attempted::Answered {
                status: StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS,
                retry_after,
                ..
            }) => {
                return self.postpone(is_marked.get(), retry_after).await;
            }
            // The upstream may still be processing an earlier attempt with the same idempotency key.
            Some(Attempted::Answered { status: StatusCode::CONFLICT, retry_after, .. })
                if is_repeatable
                    && failures < 2 * MAX_FAILURES
                    && (failures > 0 || payload.as_ref().is_some_and(|payload| payload.was_sent)) =>
            {
                ("the upstream answered 409".to_owned(), true, retry_after, None)
            }
            Some(Attempted::Answered { status, result, .. }) if !status.is_server_error() => {
                return give_up(&format!("the upstream rejected it with {status}"), Some(result)).await;
            }
            Some(Attempted::Unanswered { refusal, may_have_arrived: false }) => {
                // Cap the wait, because a breaker may be reset or a flag turned off long before its `Retry-After`.
                let wait = refusal
                    .retry_after
                    .map(|wait| if refusal.cause == Cause::RateLimited { wait } else { wait.min(SECOND / 4) });
                return self.postpone(is_marked.get(), wait).await;
            }
            Some(Attempted::Answered { status, retry_after, result }) => (
                format!("the upstream answered {status}"),
                matches!(status.as_u16(), 502..=504),
                retry_after,
                Some(result),
            ),
            Some(Attempted::Unanswered { refusal, .. }) => (refusal.cause.to_string(), false, None, None),
        };
        if is_repeatable {
            return Try::Failed { why, is_outage, retry_after };
        }
        give_up(&format!("it may have been acted on, and is not safe to repeat: {why}"), result).await;
        Try::DeadLetter(retry_after)
    }

    async fn postpone(self, is_marked: bool, wait: Option<Micros>) -> Try {
        while is_marked && self.queue.update(self.number, OPEN, |record| record.state = State::Waiting).await.is_none()
        {
            clock::sleep(SECOND).await;
        }
        Try::Postponed(wait)
    }

    async fn settle(self, state: State, reason: Option<String>, result: Option<Receipt>) -> Try {
        while self.queue.settle(self.number, state, reason.clone(), result.clone()).await.is_none() {
            clock::sleep(SECOND).await;
        }
        let (Self { route, number, .. }, is_delivered) = (self, state == State::Delivered);
        METRICS
            .queue_requests
            .with_label_values(&[route, if is_delivered { "delivered" } else { "dead_lettered" }])
            .inc();
        if is_delivered {
            self.queue.expedited.note_delivery(route, clock::now());
        }
        if let Some(reason) = reason {
            events::trouble(
                Kind::Queue,
                route,
                format!("queued request {number} of route {route} is on the dead-letter list: {reason}"),
            );
        }
        Try::Settled(is_delivered)
    }
}
