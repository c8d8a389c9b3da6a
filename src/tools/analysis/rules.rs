//! A config's router and limits, at work on recorded requests. They are the gateway's own, on the log's clock, with
//! every counter in memory.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicIsize;

use http::header::COOKIE;
use http::{HeaderValue, Method, Uri, Version};
use serde_json::{Map, Value};

use super::input::{LoggedCharge, Record, Reply, Spent, Wanted};
use crate::config::keys::KeyPart;
use crate::config::limits::Counts;
use crate::config::plan::RoutePlan;
use crate::config::{Config, limits};
use crate::features::rate_limit::{Charge, Limit};
use crate::http::headers::X_FORWARDED_FOR;
use crate::http::routing::identity::Identity;
use crate::http::routing::keys::{self, Routed};
use crate::http::routing::{Miss, Peer, Request, Router, client};
use crate::policy::{DAY, Micros};

const REQUESTS_PER_SWEEP: u32 = 1 << 16;
/// A bucket's clock wraps, so its idle keys must be swept within some months.
const LONGEST_UNSWEPT: Micros = 30 * DAY;

/// Limits in the order of their names.
pub struct Limits(pub Vec<Limit>);

impl Limits {
    pub fn new(configs: &BTreeMap<String, Arc<limits::Limit>>) -> Self {
        let bytes_left = Arc::new(AtomicIsize::new(isize::MAX));
        Self(configs.iter().map(|(name, config)| Limit::new(name, config, None, None, &bytes_left, 0)).collect())
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.0.binary_search_by(|limit| (*limit.name).cmp(name)).ok()
    }
}

/// Frees idle keys as the log's clock moves on, so that memory follows the keys in use.
#[derive(Default)]
pub struct Sweeper {
    requests: u32,
    last: Option<Micros>,
}

impl Sweeper {
    pub fn follow(&mut self, limits: &Limits, now: Micros) {
        self.requests += 1;
        let last = self.last.get_or_insert(now);
        while self.requests > REQUESTS_PER_SWEEP || now - *last > LONGEST_UNSWEPT {
            (self.requests, *last) = (0, now.min(*last + LONGEST_UNSWEPT));
            for limit in &limits.0 {
                limit.sweep(*last);
            }
        }
    }
}

pub struct Rules<'a> {
    pub config: &'a Config,
    pub limits: Limits,
    /// In the order of their names.
    pub routes: Vec<Plan<'a>>,
    wanted: &'a Wanted,
    /// For each limit, its position in [`Wanted::limits`].
    logged_as: Vec<Option<usize>>,
    router: Router,
    peer: Rc<Peer>,
}

/// A route's plan, with the positions in [`Limits`] of the limits that it charges.
pub struct Plan<'a> {
    plan: RoutePlan<'a>,
    pub limits: Vec<usize>,
}

impl<'a> Deref for Plan<'a> {
    type Target = RoutePlan<'a>;

    fn deref(&self) -> &Self::Target {
        &self.plan
    }
}

pub enum Destination {
    Route(usize),
    /// A CORS preflight, which the gateway answers before any limit.
    Preflight,
    Nowhere,
}

impl<'a> Rules<'a> {
    pub fn new(config: &'a Config, wanted: &'a Wanted) -> Self {
        let limits = Limits::new(&config.rate_limits);
        let locate = |plan: RoutePlan<'a>| Plan {
            limits: plan.charged_limits().iter().filter_map(|name| limits.position(name)).collect(),
            plan,
        };
        Self {
            config,
            routes: RoutePlan::compile_all(config).into_iter().map(locate).collect(),
            limits,
            wanted,
            logged_as: config.rate_limits.keys().map(|name| wanted.limits.iter().position(|it| it == name)).collect(),
            router: Router::new(config.routes.values()),
            peer: Rc::new(Peer::new(std::net::Ipv4Addr::UNSPECIFIED.into(), false, None)),
        }
    }

    /// The request that left `record`, as far as it can be known; `None` if it was malformed.
    pub fn request(&self, record: &Record) -> Option<Request> {
        let (mut head, ()) = http::Request::new(()).into_parts();
        // In HTTP/1.0 a request needs no Host.
        (head.method, head.version) = (record.method.clone(), Version::HTTP_10);
        head.uri = Uri::try_from(&*record.target).ok()?;
        let mut request = Request::new(head, self.peer.clone(), &self.config.trusted_proxies);
        request.client.address = record.client;
        request.host = request.host.take().or_else(|| HeaderValue::from_bytes(record.host.as_ref()?).ok());
        for (part, value) in &record.values {
            give(&mut request, &self.wanted.parts[*part], value);
        }
        // The first entry for a field counts, so this marks as absent only those that the log has no value for.
        let body_parts = self.wanted.parts.iter().filter(|part| part.is_in_body());
        request.body_fields.extend(body_parts.map(|part| (part.clone(), Vec::new())));
        if !record.values.is_empty() && request.headers.contains_key(&X_FORWARDED_FOR) {
            request.client = client::behind(record.client, &request.headers, &self.config.trusted_proxies);
        }
        request.defect.is_none().then_some(request)
    }

    pub fn find(&self, request: &Request) -> Result<usize, Miss> {
        self.router.find(request, &request.method)
    }

    pub fn destination(&self, request: &Request) -> Destination {
        // A log does not say which method a preflight asked about.
        let answers_preflight = |method: &Method| {
            self.router.find(request, method).is_ok_and(|route| self.routes[route].config.cors.is_some())
        };
        let asked_about = [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
        if request.method == Method::OPTIONS && asked_about.iter().any(answers_preflight) {
            return Destination::Preflight;
        }
        self.find(request).map_or(Destination::Nowhere, Destination::Route)
    }

    /// What the request is charged, or has reserved, when it arrives.
    pub fn charge(&self, index: usize, record: &Record, routed: Routed, route_cost: u64) -> Option<Charge<'_>> {
        let mut charge = self.keyed_charge(index, record, routed, route_cost)?;
        let limit = charge.limit;
        match (&limit.config.counts, self.logged_cost(index, record.spent.as_deref(), route_cost)) {
            (None, _) => {}
            (Some(_), _) if route_cost == 0 => return None,
            (Some(Counts::Reported { reserve, .. }), _) => charge.reserve(reserve.saturating_mul(route_cost), true),
            // A log has no caps on output, so the request passes while anything is left.
            (Some(_), Some(cost)) => {
                limit.learn_answer(cost / route_cost);
                charge.reserve(cost.max(1), false);
            }
            (Some(_), None) => charge.reserve(limit.usual_answer().saturating_mul(route_cost), false),
        }
        Some(charge)
    }

    /// What the request cost the limit at `index`, if that has `counts` and the log says.
    pub fn logged_cost(&self, index: usize, spent: Option<&Spent>, route_cost: u64) -> Option<u64> {
        let (counts, spent) = (self.limits.0[index].config.counts.as_ref()?, spent?);
        let settled = self.logged_as[index].and_then(|limit| spent.settled_by(limit));
        settled.or_else(|| Some(spent.cost_under(counts)?.saturating_mul(route_cost)))
    }

    /// What the charge becomes when the answer has ended, if the answer has a say in that.
    pub fn final_cost(&self, index: usize, record: &Record, reply: Reply, route_cost: u64) -> Option<u64> {
        if reply.is_free_under(&self.limits.0[index].config) {
            return Some(0);
        }
        self.logged_cost(index, record.spent.as_deref(), route_cost)
    }

    /// What the request owes the limit at `index`. Where Tidegate's log has no way to hold a part of the request, the
    /// key and the tier that it recorded stand in.
    fn keyed_charge(&self, index: usize, record: &Record, routed: Routed, cost: u64) -> Option<Charge<'_>> {
        let limit = &self.limits.0[index];
        if record.charges.is_none() || limit.config.parts().all(is_in_own_log) {
            return limit.charge_for(routed, cost);
        }
        let Some(logged) = self.logged(index, record) else {
            let mut rules = limit.config.tiers.iter().flat_map(|tiers| &tiers.rules);
            let may_be_unlimited = rules.any(|(_, rule)| rule.is_none());
            return if may_be_unlimited { None } else { limit.charge_for(routed, cost) };
        };
        let mut charge = limit.charge_for(routed, cost)?;
        if limit.config.tiers.as_ref().is_some_and(|tiers| !is_in_own_log(&tiers.by))
            && let Some(tier) = limit.all_tiers().find(|tier| tier.label.as_deref() == logged.tier.as_deref())
        {
            charge.tier = tier;
        }
        if !limit.config.key.iter().all(is_in_own_log) {
            charge.key.0 = logged.key;
        }
        Some(charge)
    }

    pub fn logged<'r>(&self, index: usize, record: &'r Record) -> Option<&'r LoggedCharge> {
        record.charges.as_ref()?.iter().find(|charge| Some(charge.limit) == self.logged_as[index])
    }
}

impl Plan<'_> {
    pub fn routed<'r>(&'r self, request: &'r Request) -> Routed<'r> {
        Routed { request, route_name: self.name, pattern: &self.config.pattern }
    }
}

pub fn is_in_own_log(part: &KeyPart) -> bool {
    matches!(part, KeyPart::Ip | KeyPart::Route | KeyPart::Method | KeyPart::Host | KeyPart::Param(_))
}

/// Puts a recorded value where the gateway's keys look for it.
fn give(request: &mut Request, part: &KeyPart, value: &[u8]) {
    let mut add_header = |name, value: Cow<[u8]>| {
        if let Ok(value) = HeaderValue::from_bytes(&value) {
            request.headers.append(&name, value);
        }
    };
    match part {
        KeyPart::Header(name) => add_header(name.clone(), value.into()),
        KeyPart::Cookie(name) => add_header(COOKIE, [name.as_bytes(), b"=", value].concat().into()),
        KeyPart::Query(name) => {
            let mut query = form_urlencoded::Serializer::new(String::new());
            let pair = query.append_pair(name, &String::from_utf8_lossy(value)).finish();
            request.target = request.with_path(&format!("{}?{pair}", request.target.path()));
        }
        KeyPart::Jwt(claim) => {
            let claims = request.claims.get_or_insert_with(|| Arc::new(Value::Object(Map::new())));
            Arc::make_mut(claims)[claim] = String::from_utf8_lossy(value).into();
        }
        KeyPart::Consumer | KeyPart::ConsumerAttribute(_) => {
            let text = String::from_utf8_lossy(value).into_owned();
            let unnamed = Identity::Named { consumer: None, attributes: Arc::default() };
            match (request.caller.get_or_insert_default().identity.get_or_insert(unnamed), part) {
                (Identity::Named { attributes, .. }, KeyPart::ConsumerAttribute(name)) => {
                    Arc::make_mut(attributes)[name] = text.into()
                }
                (Identity::Named { consumer, .. }, _) => *consumer = Some(text),
                (Identity::Key { .. }, _) => {}
            }
        }
        KeyPart::Json(_) | KeyPart::Form(_) => request.body_fields.push((part.clone(), keys::account_name(value))),
        KeyPart::Ip | KeyPart::Route | KeyPart::Method | KeyPart::Host | KeyPart::Param(_) => {}
    }
}
