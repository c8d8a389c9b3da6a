//! `Expect: 100-continue`. The body is not asked of the client until the upstream asks for it, so a client hears of a
//! refusal before it uploads.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::mpsc;

use crate::base::clock;
use crate::http::Response;
use crate::http::request_body::Reader;
use crate::policy::{MINUTE, Micros, SECOND};
use crate::upstream::Server;

/// Some servers ignore the expectation and just wait for the body (RFC 9110, 10.1.1).
const PATIENCE: Micros = SECOND;
/// For this long after that, uploads to the server are spared the wait.
const RESPITE: Micros = 10 * MINUTE;

/// Tells the request's body whether it is wanted. If this is dropped before that, the body is given up.
pub(super) struct Expectation(mpsc::UnboundedSender<bool>);

impl Expectation {
    pub fn is_heeded_by(server: &Server, now: Micros) -> bool {
        now >= server.ignores_expect_until.load(Relaxed)
    }

    pub fn hold_body(body: &mut Reader, server: Arc<Server>) -> Self {
        let (is_wanted, mut verdicts) = mpsc::unbounded_channel();
        body.hold_until(async move {
            let Some(verdict) = clock::within(PATIENCE, verdicts.recv()).await else {
                server.ignores_expect_until.store(clock::now() + RESPITE, Relaxed);
                return true;
            };
            if verdict == Some(false) {
                // Giving up the body closes the connection, so that waits until the refusal has been read.
                verdicts.recv().await;
            }
            verdict == Some(true)
        });
        Self(is_wanted)
    }

    pub fn on_continue(&self) -> Box<dyn FnOnce()> {
        let is_wanted = self.0.clone();
        Box::new(move || _ = is_wanted.send(true))
    }

    pub fn settle(self, response: &mut Response) {
        _ = self.0.send(response.status().is_success() || response.status().is_informational());
        response.body_mut().watch(move |_| drop(self));
    }
}
