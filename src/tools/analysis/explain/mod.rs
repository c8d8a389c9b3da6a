//! What one request would meet, in the order in which it would meet it.

mod auth;
mod guards;
mod https;
mod question;
mod release;
mod routing;

use anyhow::Result;
use http::header::ACCESS_CONTROL_REQUEST_METHOD;

pub use question::Question;

use super::input::Wanted;
use super::report::length;
use super::rules::{Destination, Plan, Rules};
use super::secrets;
use crate::config::Config;
use crate::config::header_edits::HeaderEdits;
use crate::config::keys::KeyPart;
use crate::config::plan::{
    BreakerPlan, BulkheadPlan, DestinationPlan, Guard, RoutePlan, StepPlan, TargetPlan, UpstreamPlan,
};
use crate::config::routes::TROUBLES;
use crate::features::https::redirect;
use crate::http::Cause;
use crate::http::routing::client::Standing;
use crate::http::routing::keys::Routed;
use crate::http::routing::{Miss, Request, rewrite};

#[derive(Default)]
pub struct Explanation {
    pub text: String,
    pub notes: Vec<String>,
    body: String,
}

pub fn run(config: &Config, question: &Question) -> Result<Explanation> {
    let (wanted, mut out) = (Wanted::by(&[config]), Explanation::default());
    out.body = question.data.clone().unwrap_or_default();
    let rules = Rules::new(config, &wanted);
    let mut request = question.request(config, &wanted.parts, &mut out.notes)?;
    let (host, path, client) = (request.host_name(), request.target.path(), request.client.address);
    out.line("request", format!("{} {host}{path}, from {client}", request.method));
    if request.client.standing == Standing::UntrustedProxy {
        out.notes
            .push(format!("X-Forwarded-For is not believed, since {client} (`--ip`) is not in `trusted_proxies`."));
    }
    if host.is_empty() && config.routes.values().any(|route| !route.hosts.is_empty()) {
        out.notes.push("The request has no host, so routes with a `host` are passed over.".to_owned());
    }
    out.certificate(config, &request);
    let is_preflight = request.headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD)
        && matches!(rules.destination(&request), Destination::Preflight);
    match (request.defect, rules.find(&request)) {
        _ if request.is_for_gateway() && request.method == http::Method::OPTIONS => {
            out.line("answer", "200: the gateway answers this OPTIONS itself")
        }
        _ if request.is_for_gateway() => out.refusal(Cause::Unsupported),
        (Some(cause), _) => out.refusal(cause),
        _ if let Some(answer) = redirect(&request) => out.redirect_to_https(answer),
        _ if is_preflight => out.line("answer", "204: the gateway answers a CORS preflight itself, before any limit"),
        (None, Ok(route)) => out.route(&rules, &rules.routes[route], &mut request),
        (None, Err(Miss::WrongMethod(allowed))) => {
            out.refusal(Cause::WrongMethod);
            out.line("allow", allowed.iter().map(http::Method::as_str).collect::<Vec<_>>().join(", "));
        }
        (None, Err(miss)) => out.refusal(miss.cause()),
    }
    if let Some(tracing) = &config.tracing {
        out.line("traces", tracing);
    }
    Ok(out)
}

impl Explanation {
    fn line(&mut self, label: &str, text: impl std::fmt::Display) {
        self.text += &format!("{label:<13}{text}\n");
    }

    fn refusal(&mut self, cause: Cause) {
        self.line("answer", format!("{}: {}", cause.facts().status.as_u16(), cause.facts().detail));
    }

    fn route(&mut self, rules: &Rules, plan: &Plan, request: &mut Request) {
        let (config, route, routed) = (rules.config, plan.config, plan.routed(request));
        let param = |(_, name): (usize, &str)| {
            format!(", {}", secrets::caller(routed, &[KeyPart::Param(name.to_owned())], None))
        };
        self.line("route", format!("{}{}", plan.name, route.pattern.params().map(param).collect::<String>()));
        if !route.conditions.is_empty() {
            self.line("matched on", routing::conditions(&route.conditions, request));
        }
        if !self.access(config, &route.access, request) {
            return;
        }
        let routed = plan.routed(request);
        let mut side: &RoutePlan = plan;
        if !plan.sides.is_empty() {
            let (label, text, index) = release::sides(route, routed);
            self.line(label, text);
            side = &plan.sides[index];
        }
        for guard in side.guards() {
            self.guard(guard, rules, plan, routed);
        }
        self.line("target", target(plan, &side.main, routed));
        for (mirror, way) in route.release.mirrors.iter().zip(&plan.mirrors) {
            self.line("mirror", release::mirror(mirror, &target(plan, way, routed), routed));
        }
        if let Some(compress) = &route.compress {
            self.line("compress", guards::compress(compress));
        }
        if !route.upgrades.is_empty() {
            self.line("upgrades", format!("websocket, {}", route.upgrades.join(", ")));
        }
        if config.clients.preserve_header_case {
            self.line("headers", "names keep their letter case over HTTP/1");
        }
        for (part, way) in &plan.parts {
            self.line("part", format!("{}: {}", part.name, target(plan, way, routed)));
            for name in &part.degrade_on {
                self.line("", format!("left out by {}", guards::flag(name, &config.flags[name], routed)));
            }
        }
        if !route.fallback.is_empty() {
            let troubles = TROUBLES.iter().filter(|(_, trouble)| route.fallback_when.contains(trouble));
            self.line("fallback", format!("on {}", troubles.map(|(name, _)| *name).collect::<Vec<_>>().join(", ")));
        }
        for (number, step) in (1..).zip(&plan.fallback) {
            let step = match step {
                StepPlan::Respond(way) | StepPlan::Upstream { target: way, .. } => target(plan, way, routed),
                StepPlan::Stale(stale) => {
                    format!("for a GET, the last good answer, up to {} old", length(stale.max_age))
                }
                StepPlan::Queue { config, .. } => {
                    format!("for a write, 202 and delivery within {}", length(config.max_age))
                }
            };
            self.line("", format!("{number}. {step}"));
        }
    }

    fn guard(&mut self, guard: Guard, rules: &Rules, plan: &Plan, routed: Routed) {
        let (config, route) = (rules.config, plan.config);
        match guard {
            Guard::Flag(name) => self.line("degraded by", guards::flag(name, &config.flags[name], routed)),
            Guard::RateLimit(name) => {
                let Some(index) = rules.limits.position(name) else { return };
                self.line(
                    "rate limit",
                    format!("{name}: {}", guards::limit(&rules.limits.0[index], routed, route.cost)),
                );
                if let Some(counts) = guards::counts(&rules.limits.0[index], routed.request, &self.body, route.cost) {
                    self.line("", counts);
                }
            }
            Guard::InFlightLimit(name) => {
                self.line("in flight", format!("{name}: at most {} for each key", config.in_flight_limits[name].limit));
            }
            Guard::Cache(cache) => self.line("cache", guards::cache(cache, routed.request)),
            Guard::Breaker(BreakerPlan { name, config, .. }) => {
                self.line("breaker", format!("{name}: {}", guards::breaker(config)));
            }
            Guard::Bulkhead(BulkheadPlan { name, config, .. }) => {
                self.line("concurrency", format!("{name}: {}", guards::concurrency(config, route.priority)));
            }
        }
    }
}

fn target(plan: &Plan, target: &TargetPlan, routed: Routed) -> String {
    let UpstreamPlan { name, config: upstream, is_main, timeout, path, .. } = match &target.destination {
        DestinationPlan::Respond(answer) => return format!("respond with {}", answer.status.as_u16()),
        DestinationPlan::Redirect(redirect) => return routing::redirect(redirect, plan.config, routed.request),
        DestinationPlan::Upstream(upstream) => upstream,
    };
    let route = plan.config;
    let mut facts = vec![format!("upstream {name}"), routing::servers(upstream)];
    if let Some(rest) = rewrite::changed_path(route, routed.request).filter(|_| path.is_none()) {
        facts.push(format!("sent {rest}"));
    }
    facts.extend(routing::base_paths(upstream));
    facts.extend(route.buffer_request.then(|| "body buffered first".to_owned()));
    facts.push(format!("timeout {}", length(*timeout)));
    facts.extend((upstream.retries.count > 0).then(|| format!("up to {} tries", upstream.retries.count + 1)));
    facts.extend(upstream.retries.per_try_timeout.map(|timeout| format!("{} for each try", length(timeout))));
    facts.extend(upstream.retries.statuses.as_ref().map(|_| "retries no status but those listed".to_owned()));
    facts.extend((!upstream.outlier_detection).then(|| "no outlier detection".to_owned()));
    facts.extend((!route.pass_request_headers).then(|| "gets none of the client's headers".to_owned()));
    facts.extend(header_edits(&route.request_headers, *is_main));
    facts.extend(header_edits(&upstream.request_headers, true));
    if !is_main {
        facts.extend(target.rate_limits.iter().map(|limit| format!("rate limit {limit}")));
        facts.extend(target.breaker().map(|breaker| format!("breaker {}", breaker.name)));
    }
    facts.join(", ")
}

/// Names alone, since the values may be secrets.
fn header_edits(edits: &HeaderEdits, sets: bool) -> impl Iterator<Item = String> {
    let set = edits.set_names().filter(move |_| sets).map(|name| format!("sets {name}"));
    let added = edits.added_names().filter(move |_| sets).map(|name| format!("adds {name}"));
    edits.removed_names().map(|name| format!("removes {name}")).chain(set).chain(added)
}
