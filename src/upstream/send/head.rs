//! The wait for a response head.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::{Attempt, Outgoing};
use crate::base::clock::{self, Alarm};
use crate::policy::Micros;
use crate::upstream::Server;
use crate::upstream::pool::{Sending, Sent};
use crate::upstream::server::InFlight;
use crate::upstream::waits::{LISTED_AFTER, Listed, Wait};
use crate::upstream::work::Abandoned;

/// Gives `None` at the try's deadline. If it is dropped before that, the request is left in the attempt as abandoned.
pub(super) struct Head<'a> {
    sending: Option<Sending>,
    server: &'a std::sync::Arc<Server>,
    request: &'a Outgoing<'a>,
    attempt: &'a mut Attempt,
    time_on_client_before: Micros,
    alarm: Alarm,
    listed: Option<Listed<'a>>,
}

impl<'a> Head<'a> {
    pub fn new(sending: Sending, server: &'a InFlight, request: &'a Outgoing<'a>, attempt: &'a mut Attempt) -> Self {
        let (sending, time_on_client_before) = (Some(sending), request.upload.time_on_client());
        Self {
            sending,
            server: &server.0,
            request,
            attempt,
            time_on_client_before,
            alarm: Alarm::default(),
            listed: None,
        }
    }

    /// Time spent on the client's upload moves this forward, since the server is not to blame for it.
    fn sent_at(&self) -> Micros {
        self.attempt.now + self.request.upload.time_on_client() - self.time_on_client_before
    }

    /// The deadline, or before that, the time at which to list the request as waiting.
    fn next_due(&self) -> Micros {
        let deadline = self.attempt.try_deadline(self.request.upload);
        if self.listed.is_some() { deadline } else { deadline.min(self.sent_at() + LISTED_AFTER) }
    }
}

impl Future for Head<'_> {
    type Output = Option<Sent>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Sent>> {
        let this = self.get_mut();
        if let Some(Poll::Ready(sent)) = this.sending.as_mut().map(|sending| Pin::new(sending).poll(cx)) {
            this.sending = None;
            return Poll::Ready(Some(sent));
        }
        loop {
            let due = this.next_due();
            ready!(this.alarm.poll_until(due, cx));
            if this.attempt.try_deadline(this.request.upload) == due {
                this.sending = None;
                return Poll::Ready(None);
            }
            if this.listed.is_none() && clock::now() >= this.next_due() {
                let wait = Wait { route: this.request.route, since: this.sent_at(), timeout: this.attempt.timeout };
                this.listed = Some(this.server.waits.list(wait));
            }
        }
    }
}

impl Drop for Head<'_> {
    fn drop(&mut self) {
        let Some(sending) = self.sending.take() else { return };
        let (upload, in_flight) = (self.request.upload, InFlight::on(self.server));
        let pending = Box::pin(async move {
            let sent = sending.await;
            drop(in_flight);
            sent.is_ok_and(|response| !response.status().is_server_error())
        });
        // An upload that its client breaks off fails, through no fault of the server.
        let may_cancel = self.request.is_grpc || upload.is_arriving();
        let sent_at = self.sent_at();
        let (work, deadline) = (self.attempt.work.clone(), self.attempt.try_deadline(upload));
        self.attempt.abandoned = Some(Box::new(Abandoned::new(pending, work, sent_at, deadline, may_cancel)));
    }
}
