//! A request's way through the gateway. Each route's stages are composed once, at load, and this file alone knows
//! their order:
//!
//! ```text
//! fallback( flag → rate limits → in flight → parts( breaker → concurrency → retry → forward ) )
//! ```

mod cors;
pub mod decision;
mod delivery;
mod error_page;
mod exchange;
mod forwarded;
mod frontend;
pub mod limit_headers;
mod route;
mod stages;
mod tickets;

use std::collections::BTreeSet;
use std::sync::Arc;

use tower::ServiceBuilder;

pub use delivery::Attempted;
pub use frontend::{Frontend, Handled};
pub use route::{Components, Route};
pub use stages::retry_after;

use crate::config::breakers::BreakerScope;
use crate::config::degradation;
use crate::config::keys::KeyPart;
use crate::config::routes::{self as config, Target};
use crate::features::rate_limit::{InFlightLimit, Limit};
use crate::http::Answer;
use crate::policy::Micros;
use crate::upstream::Upstream;
use crate::upstream::breaker::Breaker;
use crate::upstream::bulkhead::Bulkhead;
use exchange::Exchange;
use stages::*;

/// Like a tower service, except that it borrows the request. That lets a stage call the next one twice, and lets the
/// whole pipeline be one future with no allocation between stages.
trait Stage {
    fn call<'a>(&'a self, exchange: &mut Exchange<'a>) -> impl Future<Output = Answer>;
}

/// Where a request ends up, with all that guards it but rate limits.
type UpstreamStack = Destination<CircuitBreaker<Concurrency<Retry<Forward>>>>;
/// A fallback's or a part's target.
type LimitedUpstreamStack = RateLimits<InFlight<UpstreamStack>>;
type Stages = Fallback<Degrade<RateLimits<InFlight<Parts<UpstreamStack, LimitedUpstreamStack>>>>, LimitedUpstreamStack>;

/// Composes one route's stages.
struct Builder<'a> {
    name: &'a str,
    route: &'a config::Route,
    components: &'a Components,
}

impl Builder<'_> {
    fn stages(&self) -> Stages {
        let Self { name, route, components } = *self;
        let part = |part: &degradation::Part| {
            Part::new(name, part, self.guarded(&part.target, Some(part.timeout), Vec::new()), components)
        };
        let main = ServiceBuilder::new()
            .layer_fn(|next| Degrade::new(components.flags_named(&route.degrade_on), next))
            .layer_fn(|next| RateLimits::new(self.limits(&route.target, true), next))
            .layer_fn(|next| InFlight { limits: self.in_flight_limits(), next })
            .layer_fn(|next| Parts::new(route.parts.iter().map(part).collect(), next))
            .service(self.shielded(&route.target, true, route.timeout));
        let steps = route.fallback.iter().filter_map(|step| Some(Step::new(name, step.kind(), self.means(step)?)));
        Fallback::new(route, components, steps.collect(), self.breaker(&route.target, true), main)
    }

    fn means(&self, step: &degradation::Step) -> Option<FallbackAction<LimitedUpstreamStack>> {
        let Self { route, components, .. } = *self;
        Some(match step {
            degradation::Step::Target(target @ Target::Respond(_)) => {
                FallbackAction::Respond(self.guarded(target, None, Vec::new()))
            }
            degradation::Step::Target(target) => {
                let own = route.rate_limits.iter().map(|name| components.limits[name].clone()).collect();
                let guarded = self.guarded(target, None, self.in_flight_limits());
                FallbackAction::Upstream(RateLimits::new(own, guarded), self.breaker(target, false))
            }
            degradation::Step::Stale(rules) => {
                let upstream = self.upstream(&route.target).cloned();
                FallbackAction::Stale(Keeper { copies: components.stale.clone()?, rules: rules.clone(), upstream })
            }
            degradation::Step::Queue(config) => {
                let (queue, upstream) = (components.queue.clone()?, self.upstream(&route.target)?.clone());
                let by_key = self.limits(&route.target, true).into_iter().filter(|limit| !limit.config.key.is_empty());
                FallbackAction::Queue(RateLimits::new(
                    by_key.collect(),
                    Enqueue::new(queue, config, upstream, components),
                ))
            }
        })
    }

    fn guarded(
        &self,
        target: &Target,
        timeout: Option<Micros>,
        in_flight: Vec<Arc<InFlightLimit>>,
    ) -> LimitedUpstreamStack {
        let counted = InFlight { limits: in_flight, next: self.shielded(target, false, timeout) };
        RateLimits::new(self.limits(target, false), counted)
    }

    fn in_flight_limits(&self) -> Vec<Arc<InFlightLimit>> {
        let names: BTreeSet<_> = self.route.in_flight_limits.iter().collect();
        names.into_iter().map(|name| self.components.in_flight_limits[name].clone()).collect()
    }

    /// The route's own breaker, bulkhead and set headers apply to its main target; any other has only its upstream's.
    fn shielded(&self, target: &Target, is_main: bool, timeout: Option<Micros>) -> UpstreamStack {
        let (upstream, path) = match target {
            Target::Respond(answer) => return Destination::Respond(answer.clone()),
            Target::Upstream { name, path } => (&self.components.upstreams[name], path),
        };
        let breaker = self.breaker(target, is_main);
        let circuit = breaker.as_ref().and_then(|breaker| match breaker.config.scope {
            BreakerScope::Upstream => Some(breaker.circuit(&upstream.name)),
            BreakerScope::Route if is_main => Some(breaker.circuit(self.name)),
            BreakerScope::Route => Some(breaker.circuit(&format!("{} to {}", self.name, upstream.name))),
            // With every server out, one is tried all the same, so a breaker that is held open needs a circuit here.
            BreakerScope::Server => breaker.config.settings.forced.map(|_| breaker.circuit(&upstream.name)),
        });
        let stages = ServiceBuilder::new()
            .layer_fn(|next| CircuitBreaker::new(breaker.clone().zip(circuit.clone()), next))
            .layer_fn(|next| Concurrency::new(self.bulkheads(upstream, is_main), next))
            .layer_fn(|next| Retry::new(upstream, breaker.clone(), timeout.unwrap_or(upstream.config.timeout), next))
            .service(Forward::new(upstream, breaker.clone(), path.clone(), is_main));
        Destination::Upstream(stages)
    }

    fn upstream(&self, target: &Target) -> Option<&Arc<Upstream>> {
        self.components.upstreams.get(target.upstream()?)
    }

    fn limits(&self, target: &Target, is_main: bool) -> Vec<Arc<Limit>> {
        let of_upstream = self.upstream(target).into_iter().flat_map(|upstream| &upstream.config.rate_limits);
        let names = self.route.rate_limits.iter().filter(|_| is_main).chain(of_upstream);
        names.map(|name| self.components.limits[name].clone()).collect()
    }

    fn breaker(&self, target: &Target, is_main: bool) -> Option<Arc<Breaker>> {
        let own = self.route.circuit_breaker.as_ref().filter(|_| is_main);
        self.components.breakers.get(own.unwrap_or(&self.upstream(target)?.name)).cloned()
    }

    fn bulkheads(&self, upstream: &Upstream, is_main: bool) -> Vec<(Arc<Bulkhead>, Vec<KeyPart>)> {
        let Self { name, route, components } = *self;
        let own = components.route_bulkheads.get(name).zip(route.concurrency.as_ref()).filter(|_| is_main);
        let of_upstream = components.upstream_bulkheads.get(&upstream.name).zip(upstream.config.concurrency.as_ref());
        let fair_by = |usual| {
            [&route.fair_by, usual].into_iter().find(|key| !key.is_empty()).cloned().unwrap_or(vec![KeyPart::Ip])
        };
        own.into_iter()
            .chain(of_upstream)
            .map(|(bulkhead, config)| (bulkhead.clone(), fair_by(&config.fair_by)))
            .collect()
    }
}
