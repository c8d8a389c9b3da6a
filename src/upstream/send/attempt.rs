//! What lasts from one try at a request to the next.

use crate::base::clock;
use crate::http::request_body::RequestBody;
use crate::policy::Micros;
use crate::policy::concurrency::Priority;
use crate::upstream::choice::Tried;
use crate::upstream::work::{Abandoned, Work};

pub struct Attempt {
    /// The last reading of the clock, which each wait renews.
    pub now: Micros,
    /// How long the last server took to answer or fail, less the time spent on the client.
    pub latency: Micros,
    /// A server may have received the request.
    pub may_have_arrived: bool,
    /// The last server was out of rotation, so how it did says nothing about the others.
    pub was_on_sick_server: bool,
    /// One of the tries has ended on a server in rotation, so how the request ends does say something about the others.
    pub has_tried_rotation: bool,
    /// The tries that may still follow the one under way, whether as retries or as hedges.
    pub retries_left: u32,
    pub work: Work,
    /// Left here when a wait for a response head is dropped.
    pub abandoned: Option<Box<Abandoned>>,
    pub priority: Priority,
    pub(super) timeout: Micros,
    pub(super) tried: Tried,
    deadline_without_client: Micros,
    try_deadline_without_client: Micros,
}

impl Attempt {
    pub fn new(now: Micros, priority: Priority) -> Self {
        Self {
            now,
            latency: 0,
            may_have_arrived: false,
            was_on_sick_server: false,
            has_tried_rotation: false,
            retries_left: 0,
            work: Work::default(),
            abandoned: None,
            priority,
            timeout: 0,
            tried: Tried::default(),
            deadline_without_client: 0,
            try_deadline_without_client: 0,
        }
    }

    /// Starts the time that one upstream has for all its tries.
    pub fn start(&mut self, timeout: Micros, upload: &RequestBody) {
        (self.timeout, self.has_tried_rotation) = (timeout, false);
        self.deadline_without_client = self.now + timeout - upload.time_on_client();
        self.try_deadline_without_client = self.deadline_without_client;
    }

    /// Gives the next try less than all the time that is left.
    pub fn limit_try(&mut self, timeout: Micros, upload: &RequestBody) {
        let deadline = self.now + timeout - upload.time_on_client();
        self.try_deadline_without_client = deadline.min(self.deadline_without_client);
    }

    /// When the last try has to have its response head. It recedes while the client's body is being waited for.
    pub fn deadline(&self, upload: &RequestBody) -> Micros {
        self.deadline_without_client + upload.time_on_client()
    }

    pub(super) fn try_deadline(&self, upload: &RequestBody) -> Micros {
        self.try_deadline_without_client + upload.time_on_client()
    }

    /// Gives up on the last upstream's answer, if that was still being waited for.
    pub fn let_go(&mut self) {
        if let Some(abandoned) = self.abandoned.take() {
            abandoned.let_go();
        }
    }

    pub(in crate::upstream) fn started(timeout: Micros) -> Self {
        let mut attempt = Self::new(clock::now(), Priority::Critical);
        attempt.start(timeout, &RequestBody::default());
        attempt
    }

    /// For a second request beside the one under way on `server`. It holds no permits.
    pub(super) fn for_hedge(&self, server: u64) -> Self {
        let mut tried = self.tried.clone();
        tried.used.push(server);
        Self { retries_left: self.retries_left - 1, work: Work::default(), abandoned: None, tried, ..*self }
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.let_go();
    }
}
