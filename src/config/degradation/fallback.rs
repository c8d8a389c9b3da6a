//! A route's `fallback`.

use bytes::Bytes;
use http::HeaderName;

use crate::config::messages::{FixedAnswer, Json, ResponseKeys};
use crate::config::routes::Target;
use crate::config::syntax::{
    As, Deserialize, Field, JsonSchema, Located, Plain, Schema, SchemaGenerator, Section, Syntax,
};
use crate::config::template::{Template, UpstreamPath};
use crate::config::upstreams::UpstreamName;
use crate::config::values::{Duration, HUGE, Whole};
use crate::policy::Micros;

#[derive(Clone)]
pub enum Step {
    Target(Target),
    Stale(Stale),
    Queue(Queue),
}

impl Step {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Target(Target::Upstream { .. } | Target::Split(_)) => "upstream",
            Self::Target(Target::Respond(_)) => "respond",
            Self::Target(Target::Redirect(_)) => "redirect",
            Self::Stale(_) => "stale",
            Self::Queue(_) => "queue",
        }
    }
}

pub(in crate::config) struct Steps;

impl Syntax for Steps {
    type Value = Vec<Step>;
    const IS_REQUIRED: bool = false;

    fn read(field: &Field) -> Option<Vec<Step>> {
        let mut steps = Vec::<Step>::new();
        for (item, step) in field.read::<Vec<Located<StepKeys>>>()? {
            if !matches!(step, Step::Target(_)) && steps.iter().any(|earlier| earlier.kind() == step.kind()) {
                item.report(format_args!("a route has one `{}` step at most", step.kind()));
            } else {
                steps.push(step);
            }
        }
        Some(steps)
    }

    fn absent() -> Option<Vec<Step>> {
        Some(Vec::new())
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        Vec::<StepKeys>::schema(generator)
    }
}

/// # Fallback step
///
/// Each step has one of `upstream`, `respond`, `stale` and `queue`. A route can have only one `stale` step and one
/// `queue` step. A response from a step carries `Tidegate-Fallback` and `Cache-Control: no-store`.
#[derive(Deserialize, JsonSchema)]
pub(super) struct StepKeys {
    /// Sends the request to another upstream. That upstream's own limits and breaker apply, as do the route's rate and
    /// in-flight limits. It does not get the headers that the route sets. A POST that may have reached the first
    /// upstream is never sent.
    #[serde(with = "As::<Option<UpstreamName>>")]
    upstream: Option<String>,
    /// The path to request from `upstream`, instead of the request's own. `{name}` stands for a parameter of the route.
    #[serde(with = "As::<Option<UpstreamPath>>")]
    path: Option<Template>,
    /// Sends a fixed response.
    #[serde(with = "As::<Option<ResponseKeys>>")]
    respond: Option<FixedAnswer>,
    /// Sends the last good response to the same GET request, with an `Age` header. This is like `proxy_cache_use_stale`
    /// in nginx.
    #[serde(with = "As::<Option<Stale>>")]
    stale: Option<Stale>,
    /// The same as `ignore_headers` under `stale`, for when `stale` is just a duration.
    #[serde(with = "As::<Vec<HeaderName>>")]
    ignore_headers: Vec<HeaderName>,
    /// Saves a write request to disk, answers 202, and delivers the request later. The config must set `state_dir`, and
    /// the route must have an `upstream`.
    #[serde(with = "As::<Option<QueueStep>>")]
    queue: Option<Queue>,
}

impl Section for StepKeys {
    type Value = Step;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        let kinds = ["upstream", "respond", "stale", "queue"];
        let kind = if field.node.entry("queue").is_some() && !field.has("queue") {
            field.forbid(&kinds, "this cannot be combined with `queue`");
            "queue"
        } else {
            field.required_one_of(&kinds)?.0
        };
        if kind != "upstream" {
            field.forbid(&["path"], "this needs `upstream`");
        }
        match field.child("stale") {
            None => field.forbid(&["ignore_headers"], "this needs `stale`"),
            Some(stale) if stale.is_map() => field.forbid(&["ignore_headers"], "move this into the `stale` map"),
            Some(_) => {}
        }
        Some(match kind {
            "upstream" => Step::Target(Target::Upstream { name: self.upstream?, path: self.path }),
            "respond" => Step::Target(Target::Respond(self.respond?)),
            "stale" => {
                let mut stale = self.stale?;
                stale.ignore_headers.extend(self.ignore_headers);
                Step::Stale(stale)
            }
            _ => Step::Queue(self.queue?),
        })
    }
}

/// # Stale response
///
/// You can write just the duration in place of the map, as in `stale: 10m`.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Stale {
    /// The age of the oldest copy that may be served.
    #[serde(with = "As::<Duration>")]
    pub max_age: Micros,
    /// Unless a response is marked `public`, its copy is served only to requests with the same headers, because any
    /// header may hold a credential. The headers listed here are left out of that comparison.
    #[serde(with = "As::<Vec<HeaderName>>")]
    pub ignore_headers: Vec<HeaderName>,
}

impl Section for Stale {
    type Value = Self;
    const SHORT_FOR: Option<&str> = Some("max_age");

    fn validate(self, _: &Field) -> Option<Self::Value> {
        Some(self)
    }
}

/// # Queue
///
/// The 202 is sent once the request is safely on disk. Its `Location` header is a URL that shows the result.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Queue {
    /// The body of the 202. By default it gives the request's state and location.
    #[serde(with = "As::<Option<Json>>")]
    pub json: Option<Bytes>,
    /// A request that is not delivered within this time moves to the dead-letter list.
    #[serde(with = "As::<Duration>")]
    #[schemars(extend("default" = "24h"))]
    pub max_age: Micros,
    /// The most requests that this route may have waiting or on the dead-letter list. Further ones get a 503, as they
    /// do when only 4 MiB of disk space would be left.
    #[serde(with = "As::<Whole<u64, 1, HUGE>>")]
    #[schemars(extend("default" = 2_000_000))]
    pub max_requests: u64,
    /// How many requests are delivered at once. With 1, they are delivered in the order of arrival.
    #[serde(with = "As::<Whole<usize, 1, 1_000>>")]
    #[schemars(extend("default" = 1))]
    pub concurrency: usize,
    /// Queues a request that has `Prefer: respond-async` at once, without trying the upstream first.
    #[serde(with = "As::<bool>")]
    #[schemars(extend("default" = false))]
    pub prefer_async: bool,
}

/// `queue:` with no value is a queue with the default settings.
struct QueueStep;

impl Syntax for QueueStep {
    type Value = Queue;
    const READS_NULL: bool = true;

    fn read(field: &Field) -> Option<Queue> {
        if !field.scope().has_state_dir {
            return field.error("a queue needs a top-level `state_dir`, on a disk that outlives this process");
        }
        field.read::<Plain<Queue>>()
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        Plain::<Queue>::schema(generator)
    }
}
