//! A route's `split`, `canary`, `split_by` and `mirror`.

use http::Method;

use super::{Route, Target};
use crate::config::flags::Percent;
use crate::config::keys::KeyPart;
use crate::config::syntax::{As, Deserialize, Field, JsonSchema, Plain, Schema, SchemaGenerator, Section, Syntax};
use crate::config::upstreams::{Upstream, UpstreamName};
use crate::config::values::{Duration, Share, Whole};
use crate::policy::Micros;
use crate::policy::release::Schedule;

const MAX_SIDES: usize = 16;
const MIN_STEP: f64 = 0.0001;

#[derive(Clone)]
pub struct Release {
    pub canary: Option<Box<Canary>>,
    /// If this is empty, each request's side is picked at random.
    pub split_by: Vec<KeyPart>,
    /// Only a provider can give a route more than one.
    pub mirrors: Vec<Mirror>,
}

#[derive(Clone)]
pub struct Side {
    pub target: Target,
    pub weight: u32,
}

#[derive(Clone)]
pub struct Canary {
    pub target: Target,
    pub schedule: Schedule,
}

#[derive(Clone)]
pub struct Mirror {
    pub target: Target,
    pub percent: f64,
    /// If this is empty, the safe methods are mirrored.
    pub methods: Vec<Method>,
    pub max_in_flight: u32,
}

impl Mirror {
    pub fn takes(&self, method: &Method) -> bool {
        if self.methods.is_empty() {
            return method.is_safe();
        }
        self.methods.contains(method) || (method == Method::HEAD && self.methods.contains(&Method::GET))
    }
}

impl Route {
    /// The targets that share its requests: those of `split`, or the stable one and then the canary. Most routes have
    /// none.
    pub fn sides(&self) -> Vec<&Target> {
        match (&self.target, &self.release.canary) {
            (Target::Split(sides), _) => sides.iter().map(|side| &side.target).collect(),
            (stable, Some(canary)) => vec![stable, &canary.target],
            (_, None) => Vec::new(),
        }
    }

    /// The upstreams that answer its requests when nothing fails.
    pub fn main_upstreams(&self) -> impl Iterator<Item = &String> {
        self.target.upstream().into_iter().chain(self.sides().into_iter().skip(1).filter_map(Target::upstream))
    }

    pub fn mirror_upstreams(&self) -> impl Iterator<Item = &String> {
        self.release.mirrors.iter().filter_map(|mirror| mirror.target.upstream())
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ReleaseKeys {
    /// Moves the traffic from `upstream` to a new version in steps, and back again if the new version does worse.
    #[serde(with = "As::<Option<CanaryKeys>>")]
    canary: Option<Canary>,
    /// Keeps each caller on one side of a `split` or a `canary`, on every gateway. A request that lacks the key goes by
    /// its address. By default each request's side is picked at random.
    #[serde(with = "As::<Vec<KeyPart>>")]
    split_by: Vec<KeyPart>,
    /// Sends copies of requests to another upstream, and discards its answers.
    #[serde(with = "As::<Option<MirrorKeys>>")]
    mirror: Option<Mirror>,
}

impl Section for ReleaseKeys {
    type Value = Release;

    fn validate(self, route: &Field) -> Option<Release> {
        if !route.has("upstream") {
            route.forbid(&["canary"], "a canary needs an `upstream` to be compared with");
        }
        if !route.has("upstream") && !route.has("split") {
            route.forbid(&["mirror"], "a mirror needs an `upstream` or a `split`, whose requests it copies");
        }
        if !route.has("split") && !route.has("canary") {
            route.forbid(&["split_by"], "this needs a `split` or a `canary`");
        }
        let (canary, mirrors) = (self.canary.map(Box::new), Vec::from_iter(self.mirror));
        Some(Release { canary, split_by: self.split_by, mirrors })
    }
}

/// # Side of a split
///
/// Each side has its upstream's own limits, breaker, `concurrency` and retries. The route's limits count all sides
/// together.
#[derive(Deserialize, JsonSchema)]
struct SideKeys {
    /// Where this side's requests go.
    #[serde(with = "As::<UpstreamName>")]
    upstream: String,
    /// Its part of the traffic, in proportion to the other weights. With 0 it gets none.
    #[serde(with = "As::<Whole<u32, 0, 1_000_000>>")]
    #[schemars(extend("default" = 1))]
    weight: u32,
}

pub(super) struct Split;

impl Syntax for Split {
    type Value = Vec<Side>;

    fn read(field: &Field) -> Option<Vec<Side>> {
        let read: Vec<Option<SideKeys>> = field.items().iter().map(Field::read::<Plain<SideKeys>>).collect();
        let sides: Vec<SideKeys> = read.into_iter().collect::<Option<_>>()?;
        if sides.len() > MAX_SIDES {
            return field.error(format_args!("a split can have at most {MAX_SIDES} sides"));
        }
        if sides.iter().all(|side| side.weight == 0) {
            return field.error("a split needs a side whose `weight` is above 0");
        }
        Some(sides.into_iter().map(|side| Side { target: target_of(side.upstream), weight: side.weight }).collect())
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        Vec::<Plain<SideKeys>>::schema(generator)
    }
}

/// # Canary
///
/// A canary climbs through its steps while its errors and latency are no worse than those of the route's `upstream`.
/// After the last step it gets all of the traffic. If it does worse, it is rolled back and gets none.
#[derive(Deserialize, JsonSchema)]
struct CanaryKeys {
    /// The new version. The canary starts afresh when this names another upstream, or when all its servers are replaced.
    #[serde(with = "As::<UpstreamName>")]
    upstream: String,
    /// The canary's share of the traffic at each step, in rising order.
    #[serde(with = "As::<Vec<Share>>")]
    #[schemars(extend("default" = ["5%", "25%", "50%"]))]
    steps: Vec<f64>,
    /// The least time at each step. A step lasts longer if there is too little traffic to judge by.
    #[serde(with = "As::<Duration>")]
    #[schemars(extend("default" = "5m"))]
    every: Micros,
}

impl Section for CanaryKeys {
    type Value = Canary;
    const SHORT_FOR: Option<&str> = Some("upstream");

    fn validate(self, field: &Field) -> Option<Canary> {
        let Self { upstream, mut steps, every } = self;
        let written = field.child("steps").unwrap_or_else(|| field.clone());
        if steps.len() < written.items().len() {
            // A step had a mistake, which has been reported.
            return None;
        }
        if !steps.is_sorted_by(|earlier, later| earlier < later) {
            return written.error("each step must be larger than the one before it");
        }
        // All of the traffic is what a promotion gives, and it leaves nothing to compare with.
        steps.pop_if(|last| *last == 1.0);
        if steps.first().is_none_or(|first| *first < MIN_STEP) {
            return written.error("the first step must be at least 0.01% and below 100%, as in [5%, 25%, 50%]");
        }
        Some(Canary { target: target_of(upstream), schedule: Schedule { steps, every } })
    }
}

/// # Mirror
///
/// A copy is sent after the real request has had its answer. It has none of the headers that the route or its upstream
/// set or remove. A request whose body is over 1 MiB is not copied.
#[derive(Deserialize, JsonSchema)]
struct MirrorKeys {
    /// Where the copies go.
    #[serde(with = "As::<UpstreamName>")]
    upstream: String,
    /// The percentage of requests that are copied.
    #[serde(with = "As::<Percent>")]
    #[schemars(extend("default" = 100))]
    percent: f64,
    /// The methods that are copied. By default they are the safe ones, such as `GET`, so that no write happens twice.
    #[serde(with = "As::<Vec<Method>>")]
    methods: Vec<Method>,
    /// While this many copies are under way, further ones are dropped.
    #[serde(with = "As::<Whole<u32, 1, 100_000>>")]
    #[schemars(extend("default" = 256))]
    max_in_flight: u32,
}

impl Section for MirrorKeys {
    type Value = Mirror;
    const SHORT_FOR: Option<&str> = Some("upstream");

    fn validate(self, _: &Field) -> Option<Mirror> {
        let Self { upstream, percent, methods, max_in_flight } = self;
        Some(Mirror { target: target_of(upstream), percent, methods, max_in_flight })
    }
}

fn target_of(upstream: String) -> Target {
    Target::Upstream { name: upstream, path: None }
}

/// The checks that compare a route's sides and its mirror with each other.
pub(super) fn check<'a>(route: &Route, field: &Field, upstream_named: impl Fn(&String) -> Option<&'a Upstream>) {
    let names: Vec<&String> = route.main_upstreams().collect();
    for (index, name) in names.iter().enumerate() {
        if names[..index].contains(name) {
            field.forbid(&["split", "canary"], &format!("`{name}` is on two sides; each needs an upstream of its own"));
        }
    }
    if let Some(name) = route.mirror_upstreams().find(|name| names.contains(name)) {
        field.forbid(&["mirror"], &format!("`{name}` serves this route's real requests, which copies would slow down"));
    }
    let accepts_keys: Vec<bool> =
        names.into_iter().filter_map(upstream_named).map(|upstream| upstream.idempotency_keys).collect();
    if route.queue().is_some() && accepts_keys.contains(&true) && accepts_keys.contains(&false) {
        let message = "a queued request may be delivered to any side, so all need the same `idempotency_keys`";
        field.forbid(&["split", "canary"], message);
    }
}
