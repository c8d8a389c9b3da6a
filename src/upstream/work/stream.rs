//! The work that goes on after the response head: server-sent events, a model's tokens, a gRPC stream.

use std::cell::Cell;
use std::rc::Rc;

use bytes::Bytes;
use http::StatusCode;
use http_body::Body as _;
use tokio::task::JoinHandle;

use super::Work;
use crate::base::clock;
use crate::http::body::{self, Watcher};
use crate::http::request_body::RequestBody;
use crate::http::{Answer, Cause, Response, content};
use crate::policy::concurrency::Outcome;
use crate::policy::outlier::Ending;
use crate::policy::{MILLISECOND, Micros};
use crate::upstream::breaker::effective_status;

/// After this much of a body, what is left is a transfer, and takes as long as the client's network does.
/// Events are made one by one, so they are work to the end.
const LONGEST_WORK: u64 = 64 << 10;
/// A client that has taken no data for this long sets the pace.
const SLOW_READER: Micros = 50 * MILLISECOND;

struct Stream {
    work: Work,
    /// `None` once the work is done.
    bytes_left: Option<u64>,
    awaits_first_event: bool,
    /// When the client was last given data, unless it has asked for more since.
    with_client_since: Rc<Cell<Option<Micros>>>,
    watchdog: Option<JoinHandle<()>>,
}

impl Work {
    /// Ends the work with the last answer, or with that answer's body. The permits last until the body ends.
    pub fn follow(self, answer: &mut Answer, upload: &RequestBody, now: Micros) {
        let response = match answer {
            Ok(response) => response,
            Err(refusal) if refusal.cause == Cause::Timeout => {
                return self.end(now, Outcome::TimedOut, Ending::Excused);
            }
            Err(_) => return self.excuse(now),
        };
        let (mut bytes_left, mut awaits_first_event) = (None, false);
        if effective_status(response).is_server_error() {
            self.excuse(now);
        } else if response.status() == StatusCode::SWITCHING_PROTOCOLS
            || response.body().is_end_stream()
            || upload.is_arriving()
        {
            self.end(now, Outcome::Answered, Ending::Answered);
        } else if has_events(response) {
            (bytes_left, awaits_first_event) = (Some(u64::MAX), true);
        } else {
            bytes_left = Some(response.body().size_hint().exact().unwrap_or(LONGEST_WORK).min(LONGEST_WORK));
        }
        let with_client_since = Rc::default();
        response.body_mut().watch(Stream {
            work: self,
            bytes_left,
            awaits_first_event,
            with_client_since,
            watchdog: None,
        });
    }
}

/// Ollama streams its tokens as JSON lines, and other model servers as server-sent events.
fn has_events(response: &Response) -> bool {
    response.body().size_hint().exact().is_none()
        && matches!(
            content::media_type(response.headers()).as_deref(),
            Some(content::EVENT_STREAM | "application/x-ndjson")
        )
}

impl Stream {
    /// Most bodies come with their head, and never need this.
    fn start_watchdog(&mut self) {
        if self.watchdog.is_none() {
            self.work.start_stream(clock::now());
            self.watchdog = Some(tokio::task::spawn_local(watch(self.work.clone(), self.with_client_since.clone())));
        }
    }

    fn finish(&mut self, outcome: Outcome, ending: Ending) {
        self.bytes_left = None;
        if let Some(watchdog) = self.watchdog.take() {
            watchdog.abort();
        }
        self.work.end(clock::now(), outcome, ending);
    }
}

impl Watcher for Stream {
    fn needs_bytes(&self) -> bool {
        false
    }

    fn data(&mut self, data: &Bytes) {
        let Some(bytes_left) = &mut self.bytes_left else { return };
        *bytes_left = bytes_left.saturating_sub(data.len() as u64);
        if *bytes_left == 0 {
            return self.finish(Outcome::Answered, Ending::Answered);
        }
        let now = clock::now();
        self.with_client_since.set(Some(now));
        self.start_watchdog();
        if std::mem::take(&mut self.awaits_first_event) {
            self.work.start_output(now);
        }
    }

    fn waiting(&mut self) {
        if self.bytes_left.is_some() {
            self.with_client_since.set(None);
            self.start_watchdog();
        }
    }

    fn end(mut self: Box<Self>, ending: body::Ending) {
        let was_waiting = self.watchdog.is_some() && self.with_client_since.get().is_none();
        match ending {
            body::Ending::Complete(Some(status)) if status.is_server_error() => {
                self.finish(Outcome::Excused, Ending::Failed)
            }
            body::Ending::Broken => self.finish(Outcome::Excused, Ending::Failed),
            _ if self.bytes_left.is_none() => {}
            body::Ending::Complete(_) => self.finish(Outcome::Answered, Ending::Answered),
            body::Ending::Abandoned if was_waiting => {
                self.work.leave(clock::now());
                self.finish(Outcome::Cancelled, Ending::Cancelled);
            }
            body::Ending::Abandoned => self.finish(Outcome::Excused, Ending::Excused),
        }
    }
}

/// A body that its client does not read is never polled, so only a task of its own can notice that.
async fn watch(work: Work, with_client_since: Rc<Cell<Option<Micros>>>) {
    let started = clock::now();
    loop {
        let now = clock::now();
        if with_client_since.get().is_some_and(|since| now >= since + SLOW_READER) {
            return work.excuse(now);
        }
        // An idle stream is looked at ever more seldom.
        let next_look = now + SLOW_READER.max((now - started) / 2);
        clock::sleep_until(work.check(now).map_or(next_look, |next_check| next_check.min(next_look))).await;
    }
}
