//! What a route does with a request: which flags, limits, breakers and bulkheads apply to each of its targets, and in
//! what order. The pipeline, `check`, `explain` and `replay` all read this, so they cannot disagree.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::Config;
use super::breakers::{Breaker, BreakerScope};
use super::cache::Cache;
use super::concurrency::Concurrency;
use super::degradation::{Part, Queue, Stale, Step};
use super::keys::KeyPart;
use super::limits::{Counts, Limit};
use super::messages::FixedAnswer;
use super::routes::{Redirect, Route, Target};
use super::template::Template;
use super::upstreams::{Balance, Upstream};
use crate::policy::Micros;

pub struct RoutePlan<'a> {
    pub name: &'a str,
    pub config: &'a Arc<Route>,
    /// On a route with sides, this and the fallbacks are for one of them.
    pub main: TargetPlan<'a>,
    /// The whole plan for each side of a split or a canary. In those plans, this is empty.
    pub sides: Vec<RoutePlan<'a>>,
    pub mirrors: Vec<TargetPlan<'a>>,
    pub parts: Vec<(&'a Part, TargetPlan<'a>)>,
    /// In the order in which they are tried.
    pub fallback: Vec<StepPlan<'a>>,
    /// Every limit that a request may be charged to, on the way to any of the targets.
    pub all_rate_limits: Vec<&'a str>,
    /// One of those counts a model's tokens.
    pub counts_model_tokens: bool,
    /// The limits by address. They also count a request that `auth`, `allow` or `deny` refuses.
    pub limits_on_refusal: Vec<&'a str>,
    /// Everything that the route's keys read from a request.
    pub key_parts: Vec<&'a KeyPart>,
    /// A retry, a fallback or a mirror may need the request's body again.
    pub may_resend: bool,
    /// How long a gRPC stream may be silent in both directions.
    pub stream_timeout: Option<Micros>,
}

/// The way to one target. A request meets the fields from top to bottom.
pub struct TargetPlan<'a> {
    /// Sorted by name, which is the order in which their counters are locked.
    pub rate_limits: Vec<&'a str>,
    pub in_flight_limits: Vec<&'a str>,
    pub destination: DestinationPlan<'a>,
}

pub enum DestinationPlan<'a> {
    Upstream(UpstreamPlan<'a>),
    Respond(&'a FixedAnswer),
    Redirect(&'a Redirect),
}

pub struct UpstreamPlan<'a> {
    pub name: &'a str,
    pub config: &'a Upstream,
    /// The route's own breaker, bulkhead and `request_headers.set` apply to its main target only.
    pub is_main: bool,
    /// The body is received whole before the breaker is asked. A large one is kept in this folder.
    pub buffer_in: Option<&'a Path>,
    /// The breaker with this name applies, if the config has one.
    pub breaker_name: &'a str,
    pub breaker: Option<BreakerPlan<'a>>,
    /// The route's, then the upstream's.
    pub bulkheads: Vec<BulkheadPlan<'a>>,
    /// For all tries together.
    pub timeout: Micros,
    /// Replaces the request's path.
    pub path: Option<&'a Template>,
}

pub struct BreakerPlan<'a> {
    pub name: &'a str,
    pub config: &'a Breaker,
    /// Targets that name the same circuit share one state of the breaker.
    pub circuit: String,
}

pub struct BulkheadPlan<'a> {
    pub owner: BulkheadOwner,
    /// The name of the route or the upstream.
    pub name: &'a str,
    pub config: &'a Concurrency,
    /// The key that tells callers apart.
    pub fair_by: &'a [KeyPart],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BulkheadOwner {
    Route,
    Upstream,
}

pub enum StepPlan<'a> {
    Respond(TargetPlan<'a>),
    /// A flag sends a request here before it has met the route's own limits, so they come first.
    Upstream {
        route_limits: Vec<&'a str>,
        target: TargetPlan<'a>,
    },
    Stale(&'a Stale),
    /// The main target's limits that have a key come first, so that one caller cannot fill the queue.
    Queue {
        rate_limits: Vec<&'a str>,
        config: &'a Queue,
    },
}

/// One thing that can stop a request on its way to the main target.
pub enum Guard<'p> {
    Flag(&'p str),
    RateLimit(&'p str),
    InFlightLimit(&'p str),
    Cache(&'p Cache),
    Breaker(&'p BreakerPlan<'p>),
    Bulkhead(&'p BulkheadPlan<'p>),
}

impl<'a> RoutePlan<'a> {
    /// The plans of all routes, in the order of their names.
    pub fn compile_all(config: &'a Config) -> Vec<Self> {
        config.routes.iter().map(|(name, route)| Self::compile(config, name, route)).collect()
    }

    /// `route` may only name things that `config` has. Loading checks that.
    pub fn compile(config: &'a Config, name: &'a str, route: &'a Arc<Route>) -> Self {
        let for_side = |target| Self::compile_for(Planner { config, name, route, target });
        Self { sides: route.sides().into_iter().map(for_side).collect(), ..for_side(&route.target) }
    }

    fn compile_for(planner: Planner<'a>) -> Self {
        let Planner { config, name, route, .. } = planner;
        let main = planner.main_target();
        let upstreams: Vec<&Upstream> = route.upstreams().map(|name| &*config.upstreams[name]).collect();
        let all_rate_limits = rate_limits_of(route, upstreams.iter().copied());
        Self {
            name,
            config: route,
            sides: Vec::new(),
            mirrors: route
                .release
                .mirrors
                .iter()
                .map(|mirror| planner.mirror(&mirror.target, &all_rate_limits))
                .collect(),
            parts: route
                .parts
                .iter()
                .map(|part| (part, planner.side_target(&part.target, Some(part.timeout))))
                .collect(),
            fallback: route.fallback.iter().map(|step| planner.step(step, &main)).collect(),
            limits_on_refusal: planner.limits_on_refusal(&main),
            main,
            key_parts: planner.key_parts(&all_rate_limits, &upstreams),
            counts_model_tokens: all_rate_limits
                .iter()
                .any(|name| matches!(config.rate_limits[*name].counts, Some(Counts::ModelTokens(_)))),
            all_rate_limits,
            may_resend: upstreams.len() > route.sides().len().max(1)
                || !route.release.mirrors.is_empty()
                || upstreams.iter().any(|upstream| upstream.retries.count > 0)
                || route.buffer_request
                || route.queue().is_some(),
            stream_timeout: planner
                .upstream_of(planner.target)
                .or(upstreams.first().copied())
                .map(|upstream| upstream.idle_timeout),
        }
    }

    /// The main target's limits, or none if the route's requests cost nothing.
    pub fn charged_limits(&self) -> &[&'a str] {
        if self.config.cost == 0 { &[] } else { &self.main.rate_limits }
    }

    /// Splits the main target's limits into those before the cache and those after it. The latter are the upstream's,
    /// which a hit does not use up.
    pub fn limits_around_cache(&self, limits: &[&'a str]) -> (Vec<&'a str>, Vec<&'a str>) {
        let route = self.config;
        limits.iter().partition(|name| route.cache.is_none() || route.rate_limits.iter().any(|own| own == *name))
    }

    /// The main target's guards, in the order in which a request meets them.
    pub fn guards(&self) -> Vec<Guard<'_>> {
        let mut guards: Vec<_> = self.config.degrade_on.iter().map(|name| Guard::Flag(name)).collect();
        let (before_cache, after_cache) = self.limits_around_cache(self.charged_limits());
        guards.extend(before_cache.into_iter().map(Guard::RateLimit));
        guards.extend(self.main.in_flight_limits.iter().copied().map(Guard::InFlightLimit));
        guards.extend(self.config.cache.as_deref().map(Guard::Cache));
        guards.extend(after_cache.into_iter().map(Guard::RateLimit));
        if let Some(upstream) = self.main.upstream() {
            guards.extend(upstream.breaker.iter().map(Guard::Breaker));
            guards.extend(upstream.bulkheads.iter().map(Guard::Bulkhead));
        }
        guards
    }
}

impl<'a> TargetPlan<'a> {
    pub fn upstream(&self) -> Option<&UpstreamPlan<'a>> {
        match &self.destination {
            DestinationPlan::Upstream(upstream) => Some(upstream),
            DestinationPlan::Respond(_) | DestinationPlan::Redirect(_) => None,
        }
    }

    pub fn breaker(&self) -> Option<&BreakerPlan<'a>> {
        self.upstream()?.breaker.as_ref()
    }
}

/// The limits of a route and of the given upstreams, each once and sorted by name.
pub fn rate_limits_of<'a>(route: &'a Route, upstreams: impl IntoIterator<Item = &'a Upstream>) -> Vec<&'a str> {
    sorted(route.rate_limits.iter().chain(upstreams.into_iter().flat_map(|upstream| &upstream.rate_limits)))
}

fn sorted<'a>(names: impl IntoIterator<Item = &'a String>) -> Vec<&'a str> {
    names.into_iter().map(String::as_str).collect::<BTreeSet<_>>().into_iter().collect()
}

struct Planner<'a> {
    config: &'a Config,
    name: &'a str,
    route: &'a Arc<Route>,
    /// The main target.
    target: &'a Target,
}

impl<'a> Planner<'a> {
    fn main_target(&self) -> TargetPlan<'a> {
        let route = self.route;
        TargetPlan {
            rate_limits: rate_limits_of(route, self.upstream_of(self.target)),
            in_flight_limits: self.in_flight_limits(),
            destination: self.destination(self.target, true, route.timeout),
        }
    }

    /// A part's or a fallback's target, which has only its upstream's guards.
    fn side_target(&self, target: &'a Target, timeout: Option<Micros>) -> TargetPlan<'a> {
        TargetPlan {
            rate_limits: self.upstream_of(target).map(|upstream| sorted(&upstream.rate_limits)).unwrap_or_default(),
            in_flight_limits: Vec::new(),
            destination: self.destination(target, false, timeout),
        }
    }

    /// A copy is not charged to `real_limits`, which would leave the real requests less.
    fn mirror(&self, target: &'a Target, real_limits: &[&str]) -> TargetPlan<'a> {
        let mut plan = self.side_target(target, None);
        plan.rate_limits.retain(|name| !real_limits.contains(name));
        plan
    }

    fn step(&self, step: &'a Step, main: &TargetPlan<'a>) -> StepPlan<'a> {
        match step {
            Step::Target(target @ Target::Respond(_)) => StepPlan::Respond(self.side_target(target, None)),
            Step::Target(target) => StepPlan::Upstream {
                route_limits: sorted(&self.route.rate_limits),
                target: TargetPlan { in_flight_limits: self.in_flight_limits(), ..self.side_target(target, None) },
            },
            Step::Stale(stale) => StepPlan::Stale(stale),
            Step::Queue(config) => {
                let has_key = |name: &&str| !self.config.rate_limits[*name].key.is_empty();
                StepPlan::Queue { rate_limits: main.rate_limits.iter().copied().filter(has_key).collect(), config }
            }
        }
    }

    /// A key with any other part, or no key at all, would let strangers use up a real caller's allowance.
    fn limits_on_refusal(&self, main: &TargetPlan<'a>) -> Vec<&'a str> {
        if self.route.access.is_open() || self.route.cost == 0 {
            return Vec::new();
        }
        let names_no_caller =
            |part: &KeyPart| matches!(part, KeyPart::Ip | KeyPart::Route | KeyPart::Method | KeyPart::Host);
        let is_by_address = |name: &&str| {
            let Limit { key, counts, .. } = &*self.config.rate_limits[*name];
            counts.is_none() && key.contains(&KeyPart::Ip) && key.iter().all(names_no_caller)
        };
        main.rate_limits.iter().copied().filter(is_by_address).collect()
    }

    fn upstream_of(&self, target: &Target) -> Option<&'a Upstream> {
        Some(&self.config.upstreams[target.upstream()?])
    }

    /// A limit that the route names twice counts a request once.
    fn in_flight_limits(&self) -> Vec<&'a str> {
        let mut seen = BTreeSet::new();
        self.route.in_flight_limits.iter().map(String::as_str).filter(|name| seen.insert(*name)).collect()
    }

    fn destination(&self, target: &'a Target, is_main: bool, timeout: Option<Micros>) -> DestinationPlan<'a> {
        let (name, path) = match target {
            Target::Respond(answer) => return DestinationPlan::Respond(answer),
            Target::Redirect(redirect) => return DestinationPlan::Redirect(redirect),
            Target::Split(sides) => return self.destination(&sides[0].target, is_main, timeout),
            Target::Upstream { name, path } => (name.as_str(), path.as_ref()),
        };
        let config = &self.config.upstreams[name];
        let breaker_name = self.route.circuit_breaker.as_deref().filter(|_| is_main).unwrap_or(name);
        let mut bulkheads = Vec::new();
        if is_main && let Some(concurrency) = &self.route.concurrency {
            bulkheads.push(self.bulkhead(BulkheadOwner::Route, self.name, concurrency));
        }
        if let Some(concurrency) = &config.concurrency {
            bulkheads.push(self.bulkhead(BulkheadOwner::Upstream, name, concurrency));
        }
        DestinationPlan::Upstream(UpstreamPlan {
            name,
            config,
            is_main,
            buffer_in: self.route.buffer_request.then_some(&self.config.state_dir),
            breaker_name,
            breaker: self.breaker(breaker_name, name, is_main),
            bulkheads,
            timeout: timeout.unwrap_or(config.timeout),
            path,
        })
    }

    fn breaker(&self, name: &'a str, upstream: &str, is_main: bool) -> Option<BreakerPlan<'a>> {
        let config = self.config.circuit_breakers.get(name)?;
        let circuit = match config.scope {
            BreakerScope::Upstream | BreakerScope::Server => upstream.to_owned(),
            BreakerScope::Route if is_main && self.route.sides().is_empty() => self.name.to_owned(),
            BreakerScope::Route => format!("{} to {upstream}", self.name),
        };
        Some(BreakerPlan { name, config, circuit })
    }

    fn bulkhead(&self, owner: BulkheadOwner, name: &'a str, config: &'a Concurrency) -> BulkheadPlan<'a> {
        static BY_ADDRESS: [KeyPart; 1] = [KeyPart::Ip];
        let written = [&self.route.fair_by, &config.fair_by].into_iter().find(|key| !key.is_empty());
        BulkheadPlan { owner, name, config, fair_by: written.map_or(&BY_ADDRESS, |key| key) }
    }

    fn key_parts(&self, rate_limits: &[&str], upstreams: &[&'a Upstream]) -> Vec<&'a KeyPart> {
        let Self { config, route, .. } = *self;
        let mut parts: Vec<_> = rate_limits.iter().flat_map(|name| config.rate_limits[*name].parts()).collect();
        parts.extend(route.in_flight_limits.iter().flat_map(|name| &config.in_flight_limits[name].key));
        parts.extend(route.fair_by.iter().chain(&route.release.split_by));
        parts.extend(route.concurrency.iter().flat_map(|concurrency| &concurrency.fair_by));
        parts.extend(route.request_headers.key_parts().chain(route.response_headers.key_parts()));
        parts.extend(route.success_headers.key_parts());
        for upstream in upstreams {
            parts.extend(upstream.request_headers.key_parts());
            parts.extend(upstream.concurrency.iter().flat_map(|concurrency| &concurrency.fair_by));
            if let Balance::ConsistentHash(key) = &upstream.balance {
                parts.extend(key);
            }
        }
        parts
    }
}
