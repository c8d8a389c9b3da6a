//! Why requests were not simply answered by their upstream. A plain request has no reason, and costs nothing here.

use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use http::StatusCode;

/// How a request went for its client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    Passed,
    /// Turned away by design: for the client's own mistake, or by a route's fixed answer.
    Rejected,
    /// Answered by a fallback, or without one of its parts.
    Degraded,
    /// Turned away by a limit, a breaker, a flag or load shedding.
    Refused,
    Failed,
}

impl Group {
    /// From best to worst.
    pub const ALL: [Self; 5] = [Self::Passed, Self::Rejected, Self::Degraded, Self::Refused, Self::Failed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Rejected => "rejected",
            Self::Degraded => "degraded",
            Self::Refused => "refused",
            Self::Failed => "failed",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reason {
    pub group: Group,
    /// The status that the client got, if that is an error.
    pub status: Option<StatusCode>,
    /// The name of a refusal's cause, or one of the constants below.
    pub name: &'static str,
}

impl Reason {
    pub const UPSTREAM_ERROR: &str = "upstream_error";
    pub const CLIENT_GAVE_UP: &str = "client_gave_up";
    pub const FIXED_ANSWER: &str = "own_fixed_answer";
    pub const FROM_CACHE: &str = "from_the_cache";
    pub const FALLBACK: &str = "fallback";
    pub const PART_MISSING: &str = "part_missing";
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.name.replace('_', " "))?;
        self.status.map_or(Ok(()), |status| write!(out, " ({})", status.as_u16()))
    }
}

/// A list that only grows, so counting takes no lock.
#[derive(Default)]
pub struct ReasonCounts(OnceLock<Box<Link>>);

struct Link {
    reason: Reason,
    count: AtomicU64,
    rest: ReasonCounts,
}

impl ReasonCounts {
    pub fn count(&self, reason: Reason) {
        let link = self.0.get_or_init(|| Box::new(Link { reason, count: 0.into(), rest: Self::default() }));
        if link.reason == reason {
            link.count.fetch_add(1, Relaxed);
        } else {
            link.rest.count(reason);
        }
    }

    pub fn totals(&self) -> impl Iterator<Item = (Reason, u64)> {
        let links = std::iter::successors(self.0.get(), |link| link.rest.0.get());
        links.map(|link| (link.reason, link.count.load(Relaxed)))
    }
}
