//! Keeps a live write from passing the queued writes to its resource, whichever route or gateway took those.

use std::sync::Arc;

use crate::base::clock;
use crate::config::plan::TargetPlan;
use crate::features::fallback::queue::Queue;
use crate::features::fallback::queue::marks::{Marks, Scope};
use crate::features::phases::{Components, Exchange};
use crate::http::routing::rewrite;
use crate::policy::{MILLISECOND, Micros, SECOND};

const MAX_WAIT: Micros = 2 * SECOND;
const POLL_INTERVAL: Micros = 20 * MILLISECOND;

/// What is queued for one upstream.
pub struct Backlog {
    queue: Arc<Queue>,
    upstream: String,
}

impl Backlog {
    pub fn new(target: &TargetPlan, components: &Components) -> Option<Self> {
        Some(Self { queue: components.queue.clone()?, upstream: target.upstream()?.name.to_owned() })
    }

    pub fn holds_up(&self, exchange: &Exchange) -> bool {
        self.marks(exchange)
            .is_some_and(|marks| self.queue.holds_up(&marks) || self.queue.peers.hold_up(&marks, Micros::MAX))
    }

    /// Waits a little for the writes ahead to be delivered, and says whether they were.
    pub async fn clears(&self, exchange: &mut Exchange<'_>, can_be_queued: bool) -> bool {
        let (Some(marks), until) = (self.marks(exchange), clock::now() + MAX_WAIT) else { return true };
        loop {
            // Queueing at once behind another gateway's writes would have the two take turns without end.
            let is_held_elsewhere = self.queue.peers.hold_up(&marks, Micros::MAX);
            let is_held_here = self.queue.holds_up(&marks);
            if !is_held_elsewhere && !is_held_here {
                return true;
            }
            let is_worth_waiting = (is_held_here && self.queue.expedite(&marks)) || is_held_elsewhere || !can_be_queued;
            if !is_worth_waiting || exchange.now() >= until {
                return false;
            }
            self.queue.urgency.notify_waiters();
            clock::sleep(POLL_INTERVAL).await;
            exchange.read_clock();
        }
    }

    /// Call this when the upstream has accepted the request.
    pub fn note_success(&self, exchange: &Exchange) {
        if let Some(marks) = self.marks(exchange) {
            self.queue.overtake_dead_letters(marks);
        }
    }

    /// `None` if nothing that is queued can matter to the request.
    fn marks(&self, exchange: &Exchange) -> Option<Marks> {
        let (method, path) = (&exchange.request.method, exchange.request.target.path());
        if method.is_safe() || self.queue.has_no_marks() {
            return None;
        }
        let (mut marks, rewritten) =
            (Marks::default(), rewrite::changed_path(&exchange.route.config, exchange.request));
        marks.add(Scope::Route, exchange.route.name(), method.as_str(), path);
        marks.add(Scope::Upstream, &self.upstream, method.as_str(), rewritten.as_deref().unwrap_or(path));
        Some(marks)
    }
}
