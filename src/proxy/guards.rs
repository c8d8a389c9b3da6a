//! The guard stack. Each route's is assembled once, at load, from the route's plan:
//!
//! ```text
//! fallback( flag → rate limits → in flight → cache( parts( observe → buffer → breaker → concurrency → retry → forward ) ) )
//! ```

use std::sync::Arc;

use tower::ServiceBuilder;

use super::filters::Passed;
use crate::config::breakers::BreakerScope;
use crate::config::plan::{BulkheadOwner, BulkheadPlan, DestinationPlan, RoutePlan, StepPlan, TargetPlan};
use crate::features::cache::{Cache, RouteCache, RouteCopies};
use crate::features::fallback::stages::{
    Backlog, Degrade, Enqueue, Fallback, FallbackAction, Part, Parts, StaleStep, Step,
};
use crate::features::forward::{BufferRequest, Destination, Forward};
use crate::features::phases::{Components, Exchange, Redelivery, Role, Stage};
use crate::features::rate_limit::stages::{InFlight, RateLimits};
use crate::features::release::{Mirror, Observe, Splitter};
use crate::features::resilience::{CircuitBreaker, Concurrency, Retry};
use crate::http::Answer;
use crate::policy::concurrency::Priority;
use crate::upstream::breaker::Breaker;

/// An upstream behind its breaker, bulkheads and retries, or else a fixed answer.
type UpstreamStack = Destination<BufferRequest<CircuitBreaker<Concurrency<Retry<Forward>>>>>;
/// The target of a fallback or a part.
type LimitedUpstreamStack = RateLimits<InFlight<UpstreamStack>>;
type MainStack =
    Degrade<RateLimits<InFlight<Cache<Parts<Observe<UpstreamStack, LimitedUpstreamStack>, LimitedUpstreamStack>>>>>;
type Stages = Fallback<MainStack, LimitedUpstreamStack>;

pub struct GuardStack {
    /// One for each side of a split or a canary, or else just one.
    sides: Box<[Stages]>,
    splitter: Option<Box<Splitter>>,
}

impl GuardStack {
    pub fn new(plan: &RoutePlan, components: &Components) -> Self {
        let build = |plan| Builder { plan, components }.stages();
        if plan.sides.is_empty() {
            return Self { sides: [build(plan)].into(), splitter: None };
        }
        let splitter = Splitter::new(plan.config, components.releases.canary(plan.name).cloned());
        Self { sides: plan.sides.iter().map(build).collect(), splitter: Some(Box::new(splitter)) }
    }

    fn side_for(&self, exchange: &Exchange) -> &Stages {
        let choose = |splitter: &Splitter| splitter.choose(&exchange.route.config, exchange.routed());
        &self.sides[self.splitter.as_deref().map_or(0, choose)]
    }

    /// The entry point for a client's request. Only the request filters can make a [`Passed`].
    pub fn serve<'a>(&'a self, _: Passed, exchange: &mut Exchange<'a>) -> impl Future<Output = Answer> {
        self.side_for(exchange).call(exchange)
    }

    /// The entry point for a queued request. It skips the fallbacks, which would only queue it again.
    pub async fn redeliver<'a>(&'a self, redelivery: &'a Redelivery<'a>, exchange: &mut Exchange<'a>) -> Answer {
        exchange.role = Role::Redelivery(redelivery);
        // Live requests go first.
        exchange.attempt.priority = Priority::Low;
        self.side_for(exchange).next.call(exchange).await
    }
}

/// Turns a route's plan into stages, by looking up the live limit, breaker or upstream for each name in it.
struct Builder<'a> {
    plan: &'a RoutePlan<'a>,
    components: &'a Components,
}

impl Builder<'_> {
    fn stages(&self) -> Stages {
        let Self { plan, components } = *self;
        let parts =
            || plan.parts.iter().map(|(part, target)| Part::new(plan.name, part, self.limited(target), components));
        let (before_cache, after_cache) = plan.limits_around_cache(&plan.main.rate_limits);
        let mirror = |(index, target)| Mirror::new(plan, index, components, self.limited(target)).map(Arc::new);
        let mirrors = || plan.mirrors.iter().enumerate().filter_map(mirror).collect();
        let main = ServiceBuilder::new()
            .layer_fn(|next| Degrade::new(components.flags_named(&plan.config.degrade_on), next))
            .layer_fn(|next| self.rate_limits(&before_cache, next))
            .layer_fn(|next| self.in_flight(&plan.main.in_flight_limits, next))
            .layer_fn(|next| Cache { route_cache: self.cache(&plan.main), next: self.rate_limits(&after_cache, next) })
            .layer_fn(|next| Parts::new(parts().collect(), next))
            .layer_fn(|next| Observe::new(plan, components, mirrors(), next))
            .service(self.destination(&plan.main));
        let steps = plan
            .config
            .fallback
            .iter()
            .zip(&plan.fallback)
            .filter_map(|(config, step)| Some(Step::new(plan.name, config.kind(), self.fallback_action(step)?)));
        Fallback {
            when: plan.config.fallback_when.clone(),
            steps: steps.collect(),
            breaker: self.breaker(&plan.main),
            backlog: Backlog::new(&plan.main, components),
            next: main,
        }
    }

    fn limited(&self, target: &TargetPlan) -> LimitedUpstreamStack {
        self.rate_limits(&target.rate_limits, self.in_flight(&target.in_flight_limits, self.destination(target)))
    }

    fn destination(&self, target: &TargetPlan) -> UpstreamStack {
        let plan = match &target.destination {
            DestinationPlan::Respond(answer) => return Destination::Respond((*answer).clone()),
            DestinationPlan::Redirect(redirect) => return Destination::Redirect((*redirect).clone()),
            DestinationPlan::Upstream(plan) => plan,
        };
        let (upstream, breaker) = (&self.components.upstreams[plan.name], self.breaker(target));
        let circuit = breaker.as_ref().zip(plan.breaker.as_ref()).and_then(|(breaker, plan)| {
            // When every server's circuit is open, one server is tried anyway. So a breaker with a circuit for each
            // server needs one here too, but only while an operator holds it open or closed.
            let is_needed = plan.config.scope != BreakerScope::Server || breaker.config.settings.forced.is_some();
            is_needed.then(|| (breaker.clone(), breaker.circuit(&plan.circuit)))
        });
        let bulkhead = |plan: &BulkheadPlan| {
            let all = match plan.owner {
                BulkheadOwner::Route => &self.components.route_bulkheads,
                BulkheadOwner::Upstream => &self.components.upstream_bulkheads,
            };
            (all[plan.name].clone(), plan.fair_by.to_vec())
        };
        let stages = ServiceBuilder::new()
            .layer_fn(|next| BufferRequest { folder: plan.buffer_in.map(Into::into), next })
            .layer_fn(|next| CircuitBreaker::new(circuit.clone(), next))
            .layer_fn(|next| Concurrency::new(plan.bulkheads.iter().map(bulkhead).collect(), next))
            .layer_fn(|next| Retry::new(upstream, breaker.clone(), plan.timeout, next))
            .service(Forward::new(upstream, breaker.clone(), plan.path.cloned(), plan.is_main));
        Destination::Upstream(stages)
    }

    fn fallback_action(&self, step: &StepPlan) -> Option<FallbackAction<LimitedUpstreamStack>> {
        let Self { plan, components } = *self;
        let main_upstream = plan.main.upstream().map(|upstream| components.upstreams[upstream.name].clone());
        Some(match step {
            StepPlan::Respond(target) => FallbackAction::Respond(self.limited(target)),
            StepPlan::Upstream { route_limits, target } => FallbackAction::Upstream {
                target: self.rate_limits(route_limits, self.limited(target)),
                breaker: self.breaker(target),
                backlog: Backlog::new(target, components),
            },
            StepPlan::Stale(stale) => {
                FallbackAction::Stale(StaleStep { copies: self.copies(&plan.main)?, max_age: stale.max_age })
            }
            StepPlan::Queue { rate_limits, config } => {
                let sides: Vec<_> = plan.config.main_upstreams().map(|name| &components.upstreams[name]).collect();
                let enqueue = Enqueue::new(components.queue.clone()?, config, main_upstream?, &sides, components);
                FallbackAction::Queue(self.rate_limits(rate_limits, enqueue))
            }
        })
    }

    fn cache(&self, main: &TargetPlan) -> Option<Box<RouteCache>> {
        let (config, timeout) =
            (self.plan.config.cache.as_ref()?, main.upstream().map_or(0, |upstream| upstream.timeout));
        Some(Box::new(RouteCache::new(self.plan.name, config, self.copies(main)?, timeout, self.breaker(main))))
    }

    fn copies(&self, main: &TargetPlan) -> Option<RouteCopies> {
        let upstream = main.upstream().map(|upstream| self.components.upstreams[upstream.name].clone());
        Some(RouteCopies::new(self.components.stale.clone()?, self.plan.config, upstream))
    }

    fn rate_limits<S>(&self, names: &[&str], next: S) -> RateLimits<S> {
        RateLimits::new(names.iter().map(|name| self.components.limits[*name].clone()).collect(), next)
    }

    fn in_flight<S>(&self, names: &[&str], next: S) -> InFlight<S> {
        InFlight { limits: names.iter().map(|name| self.components.in_flight_limits[*name].clone()).collect(), next }
    }

    fn breaker(&self, target: &TargetPlan) -> Option<Arc<Breaker>> {
        Some(self.components.breakers[target.breaker()?.name].clone())
    }
}
