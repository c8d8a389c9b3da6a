//! `routes` and `defaults`.

use std::collections::HashMap;

use http::{HeaderName, Method, StatusCode};

use super::concurrency::{self, Concurrency, PRIORITIES};
use super::cors::{self, Cors};
use super::degradation::{self, Part, Queue, Stale, Step};
use super::keys::KeyPart;
use super::matching::{self, Match};
use super::messages::{self, FixedAnswer, HeaderEdits};
use super::pattern::{self, Ending, PathTemplate, Pattern};
use super::reader::{Field, Section};
use super::top::{self, Named, Scope};
use super::upstreams;
use super::values::{self, boolean, duration, whole};
use crate::policy::Micros;
use crate::policy::concurrency::Priority;
use crate::policy::rate::MAX_COUNT;

#[derive(Clone)]
pub struct Route {
    pub pattern: Pattern,
    /// With this, `pattern` takes every path.
    pub matching: Option<Match>,
    /// Empty for any host; a leading dot stands for `*.`.
    pub hosts: Vec<String>,
    /// Empty for any method.
    pub methods: Vec<Method>,
    pub strict: bool,
    pub target: Target,
    /// `strip_prefix` replaces it with `/`.
    pub replace_prefix: Option<String>,
    pub timeout: Option<Micros>,
    pub cost: u64,
    /// Its own and those of `defaults`.
    pub rate_limits: Vec<String>,
    pub in_flight_limits: Vec<String>,
    pub rate_limited_status: Option<StatusCode>,
    pub circuit_breaker: Option<String>,
    pub concurrency: Option<Concurrency>,
    pub priority: Priority,
    /// Takes the place of a `concurrency`'s own.
    pub fair_by: Vec<KeyPart>,
    pub request_headers: HeaderEdits,
    pub response_headers: HeaderEdits,
    /// Protocols besides WebSocket that a client may switch to.
    pub upgrades: Vec<String>,
    pub max_body_size: Option<u64>,
    pub cors: Option<Cors>,
    pub degrade_on: Vec<String>,
    pub parts: Vec<Part>,
    pub fallback: Vec<Step>,
    pub fallback_when: Vec<FallbackTrigger>,
}

/// What answers: the route's own target, or a fallback step.
#[derive(Clone)]
pub enum Target {
    Upstream { name: String, path: Option<PathTemplate> },
    Respond(FixedAnswer),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FallbackTrigger {
    Error,
    Timeout,
    BreakerOpen,
    Overloaded,
    Degraded,
    RateLimited,
}

pub const TROUBLES: [(&str, FallbackTrigger); 6] = [
    ("error", FallbackTrigger::Error),
    ("timeout", FallbackTrigger::Timeout),
    ("breaker_open", FallbackTrigger::BreakerOpen),
    ("overloaded", FallbackTrigger::Overloaded),
    ("degraded", FallbackTrigger::Degraded),
    ("rate_limited", FallbackTrigger::RateLimited),
];

impl Target {
    pub fn upstream(&self) -> Option<&String> {
        if let Self::Upstream { name, .. } = self { Some(name) } else { None }
    }
}

impl Route {
    /// The upstreams that it may call.
    pub fn upstreams(&self) -> impl Iterator<Item = &String> {
        let steps =
            self.fallback.iter().filter_map(|step| if let Step::Target(target) = step { Some(target) } else { None });
        let targets = std::iter::once(&self.target).chain(steps).chain(self.parts.iter().map(|part| &part.target));
        targets.filter_map(Target::upstream)
    }

    pub fn stale(&self) -> Option<&Stale> {
        self.fallback.iter().find_map(|step| if let Step::Stale(stale) = step { Some(stale) } else { None })
    }

    pub fn queue(&self) -> Option<&Queue> {
        self.fallback.iter().find_map(|step| if let Step::Queue(queue) = step { Some(queue) } else { None })
    }
}

pub(super) fn read_all(file: &Section, scope: &mut Scope) -> Named<Route> {
    let default_limits =
        file.optional("defaults", |defaults| defaults.section(|defaults| Some(read_limits(defaults, scope))));
    let (mut claimed, mut order) = (HashMap::new(), 0);
    let routes = top::named(file, "routes", |field| {
        order += 1;
        let route = field.section(|route| read(route, order, scope, default_limits.as_deref().unwrap_or_default()))?;
        for host in every(&route.hosts).into_iter().filter(|_| route.matching.is_none()) {
            for method in every(&route.methods) {
                let requests = (host.clone(), method, route.pattern.shape(route.strict));
                if let Some(other) =
                    claimed.insert(requests, field.key().to_owned()).filter(|other| other != field.key())
                {
                    field.error::<()>(format_args!("matches the same requests as `{other}`"));
                }
            }
        }
        if route.queue().is_some() && matches!(route.target, Target::Respond(_)) {
            field.error::<()>("a queue needs an `upstream` to deliver to");
        }
        check_cost(field, &route, scope);
        Some(route)
    });
    let may_get_some = file.field("rules_from").or(file.field("kubernetes")).is_some();
    let decides = file.field("rate_limit_service").is_some();
    if routes.is_empty() && !decides && !may_get_some && file.field("routes").is_none_or(|routes| routes.is_map()) {
        file.field.error::<()>("there are no `routes`, so nothing would be served");
    }
    routes
}

/// Each of `items`, or `None` alone for "any".
fn every<T: Clone>(items: &[T]) -> Vec<Option<T>> {
    if items.is_empty() { vec![None] } else { items.iter().cloned().map(Some).collect() }
}

fn read_limits(section: &Section, scope: &Scope) -> Vec<String> {
    section.list("rate_limits", |name| name.reference("rate limit", &scope.rate_limits))
}

pub(super) fn read(route: &Section, order: usize, scope: &mut Scope, default_limits: &[String]) -> Option<Route> {
    let mut matching = None;
    let pattern = match route.one_of(&["prefix", "path", "match"]) {
        Some(("match", field)) => {
            matching = field.section(|conditions| matching::read(conditions, order));
            Some(Pattern { segments: Vec::new(), ending: Ending::Prefix })
        }
        Some((key, field)) => field.parse(|text| Pattern::parse(text, key == "prefix")),
        None => Some(Pattern { segments: Vec::new(), ending: Ending::Prefix }),
    };
    let replace_prefix = read_replacement(route, pattern.as_ref(), matching.as_ref());
    let troubles = route.optional("fallback_when", |when| Some(when.list(|trouble| trouble.choice(&TROUBLES))));
    let usual_troubles =
        || TROUBLES.iter().map(|(_, trouble)| *trouble).filter(|trouble| *trouble != FallbackTrigger::RateLimited);
    let target = read_target(route, scope);
    let route = Route {
        hosts: route.list("host", |host| host.parse(pattern::parse_host)),
        methods: route.list("methods", values::method),
        strict: route.optional("strict", boolean).unwrap_or(false),
        matching,
        replace_prefix,
        timeout: route.optional("timeout", duration),
        cost: route.optional("cost", whole(0..=MAX_COUNT)).unwrap_or(1),
        rate_limits: [default_limits, &read_limits(route, scope)].concat(),
        in_flight_limits: route
            .list("in_flight_limits", |name| name.reference("in-flight limit", &scope.in_flight_limits)),
        rate_limited_status: route
            .optional("rate_limited_status", |status| StatusCode::from_u16(whole(400..=599)(status)?).ok()),
        circuit_breaker: route
            .optional("circuit_breaker", |name| name.reference("circuit breaker", &scope.circuit_breakers)),
        concurrency: route.optional("concurrency", |field| concurrency::read(field, scope)),
        priority: route.optional("priority", |priority| priority.choice(&PRIORITIES)).unwrap_or_default(),
        fair_by: concurrency::read_fair_by(route, scope),
        request_headers: route.optional("request_headers", messages::read_edits).unwrap_or_default(),
        response_headers: route.optional("response_headers", messages::read_edits).unwrap_or_default(),
        upgrades: route.list("upgrades", |name| name.parse(parse_upgrade)),
        max_body_size: route.optional("max_body_size", values::size),
        cors: route.optional("cors", |cors| cors.section(cors::read)),
        degrade_on: route.list("degrade_on", |name| name.reference("flag", &scope.flags)),
        parts: route
            .field("parts")
            .map(|parts| degradation::read_parts(&parts, scope, pattern.as_ref()))
            .unwrap_or_default(),
        fallback: degradation::read_steps(route, scope, pattern.as_ref()),
        fallback_when: troubles.unwrap_or_else(|| usual_troubles().collect()),
        target: target?,
        pattern: pattern?,
    };
    Some(route)
}

fn parse_upgrade(protocol: &str) -> Result<String, &'static str> {
    // A protocol's name and version have the syntax of a header's name.
    if !protocol.splitn(2, '/').all(|token| token.parse::<HeaderName>().is_ok()) {
        return Err("expected a protocol's name, such as tcp or SPDY/3.1");
    }
    let name = protocol.split('/').next().unwrap_or_default().to_ascii_lowercase();
    if matches!(&*name, "h2" | "h2c" | "http" | "tls") || name.starts_with("h2c-") {
        return Err("this protocol would carry further requests past the gateway's routes and limits");
    }
    Ok(protocol.to_owned())
}

fn read_replacement(route: &Section, pattern: Option<&Pattern>, matching: Option<&Match>) -> Option<String> {
    let (key, field) = route.one_of(&["strip_prefix", "replace_prefix"])?;
    let is_path = |text: &str| {
        text.starts_with('/') && text.parse::<http::uri::PathAndQuery>().is_ok_and(|parsed| parsed.path() == text)
    };
    let replacement = match key {
        "strip_prefix" => boolean(&field)?.then(|| "/".to_owned())?,
        _ => field.parse(|text| is_path(text).then(|| text.to_owned()).ok_or("expected a path such as /v2"))?,
    };
    match matching {
        Some(_) if key == "strip_prefix" => field.error("with `match`, write `replace_prefix`"),
        Some(conditions) if conditions.start.is_empty() => field.error("this needs `starts_with` or `equals`"),
        _ if matches!(pattern?.ending, Ending::Exact { .. }) => {
            field.error("this needs `prefix`, or a `path` that ends in {*name}")
        }
        _ => Some(replacement),
    }
}

pub(super) fn read_target(section: &Section, scope: &mut Scope) -> Option<Target> {
    match section.required_one_of(&["upstream", "respond"])? {
        ("upstream", field) => Some(Target::Upstream { name: upstreams::read_reference(&field, scope)?, path: None }),
        (_, field) => field.section(messages::read_answer).map(Target::Respond),
    }
}

pub(super) fn check_cost(field: &Field, route: &Route, scope: &Scope) {
    let upstreams = route.upstreams().filter_map(|name| scope.upstreams.get(name)?.as_ref());
    for name in route.rate_limits.iter().chain(upstreams.flat_map(|upstream| &upstream.rate_limits)) {
        if let Some(Some(limit)) = scope.rate_limits.get(name)
            && limit.capacity() < route.cost
        {
            let (cost, most) = (route.cost, limit.capacity());
            field
                .error::<()>(format_args!("a `cost` of {cost} could never pass `{name}`, which admits {most} at once"));
        }
    }
}
