//! `/api/status`: the live state of everything that has a name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::Json;
use axum::extract::{RawQuery, State};
use serde_json::{Value, json};

use super::api::find;
use super::selection::{self, Selected, Selection};
use super::{Admin, JsonResult, Problem, callers, recent};
use crate::base::clock;
use crate::config::concurrency::PRIORITIES;
use crate::features::fallback::flag::Flag;
use crate::features::rate_limit::Limit;
use crate::features::store::{GATEWAY_ID, Store};
use crate::net::pressure;
use crate::policy::MILLISECOND;
use crate::proxy::Route;
use crate::runtime::acme::{CertificateStatus, date};
use crate::runtime::findings;
use crate::runtime::overrides::Override;
use crate::runtime::{Gateway, Snapshot};
use crate::telemetry::shedding::Culprit;
use crate::telemetry::traffic::Tally;
use crate::upstream::breaker::Breaker;
use crate::upstream::bulkhead::Bulkhead;
use crate::upstream::{Server, Upstream};

pub async fn get(State(Admin { gateway, worker_pool, demo }): State<Admin>, RawQuery(query): RawQuery) -> JsonResult {
    let snapshot = &*gateway.snapshot.load_full();
    let components = &snapshot.components;
    let source = |name: &String| {
        let has_rules = snapshot.loaded.layers.iter().any(|layer| layer.name == *name);
        (name.clone(), json!({"error": gateway.source_errors.lock().get(name), "has_rules": has_rules}))
    };
    let listeners: Vec<_> = gateway.listeners.borrow().clients.iter().map(|listener| listener.address).collect();
    let mut status = json!({
        "id": *GATEWAY_ID,
        "name": gateway.name(),
        "version": env!("CARGO_PKG_VERSION"),
        "ready": gateway.phase.borrow().is_ready() && !snapshot.loaded.awaits_ingresses(),
        "pid": std::process::id(),
        "workers": worker_pool.workers(),
        "connections": worker_pool.connections(),
        "load": *gateway.load.lock(),
        "shed": by_priority(pressure::SHEDDING.counts()),
        "listeners": listeners,
        "config": {
            "file": snapshot.loaded.source.name,
            "included": snapshot.loaded.source.includes.paths().map(|path| path.to_string_lossy()).collect::<Value>(),
            "version": snapshot.version,
            "generation": snapshot.generation,
            "last_reload": *gateway.last_reload.lock(),
        },
        "rules_from": snapshot.config.rules_from.iter().map(|each| source(&each.name)).collect::<Value>(),
        "kubernetes": snapshot.config.kubernetes.as_ref().map(|_| json!({
            "error": gateway.source_errors.lock().get(crate::providers::ingresses::SOURCE),
            "ingresses": snapshot.loaded.ingresses.as_ref().map(|ingresses| &*ingresses.problems),
        })),
        "certificates": gateway.certificates().iter().map(|(host, each)| (host, certificate(each))).collect::<Value>(),
        "stores": components.stores.iter().map(|(name, each)| (name, store(each))).collect::<Value>(),
        "overrides": snapshot.overrides.in_force().map(|(path, made)| (path, made_by(made))).collect::<Value>(),
        "has_cache": snapshot.config.routes.values().any(|route| route.cache.is_some()),
        "queue": snapshot.queue_depths(),
        "fleet": snapshot.config.fleet.as_ref().map(|_| fleet(&gateway)),
    });
    for (kind, Selected { listed, matches }) in listings(&Selection::read(&query)?, &gateway, snapshot) {
        (status[kind], status["matches"][kind]) = (listed, matches.into());
    }
    if let Some(demo_faults) = demo {
        status["demo"] = demo_faults.status();
    }
    Ok(Json(status))
}

fn listings(select: &Selection, gateway: &Gateway, snapshot: &Snapshot) -> [(&'static str, Selected); 6] {
    let (components, traffic, now) = (&snapshot.components, gateway.traffic.lock(), clock::now());
    let meters = &traffic.meters;
    let with_shedding = |mut status: Value, bulkhead: Option<&Arc<Bulkhead>>| {
        if let Some(bulkhead) = bulkhead {
            status["concurrency"]["shed_per_second"] = recent::shed(bulkhead, meters);
        }
        status
    };
    let routes = select.of(
        snapshot.frontend.routes.iter().map(|route| (route.name(), route)),
        |each| select.finds_route(&each.config),
        |each| traffic.recent_of(each.name()).map(|recent| recent.tally.urgency()),
        |each| {
            let mut status = with_shedding(route(each, snapshot), components.route_bulkheads.get(each.name()));
            status["recent"] = traffic.recent_of(each.name()).as_ref().map(recent::requests).into();
            status
        },
    );
    let releases = select.of(
        snapshot
            .frontend
            .routes
            .iter()
            .filter(|each| components.releases.of(each.name()).is_some())
            .map(|each| (each.name(), each)),
        |each| select.finds_route(&each.config),
        |each| components.releases.canary(each.name()).is_some(),
        |each| super::releases::add_to(json!({}), each.name(), &each.config, &components.releases),
    );
    let upstreams = select.of(
        named(&components.upstreams),
        |each| select.finds_upstream(each),
        |each| recent::is_in_trouble(each, snapshot, now),
        |each| {
            let mut status = with_shedding(upstream(each, snapshot), components.upstream_bulkheads.get(&*each.name));
            status["tries"] = recent::tries(each, snapshot, meters, now);
            status
        },
    );
    let limits = select.of(
        named(&components.limits),
        |_| false,
        |each| each.most_refused().first().map(|caller| caller.lately()),
        |each| {
            let mut status = limit(each, snapshot);
            status["decisions_per_second"] = recent::decisions(each, meters);
            status
        },
    );
    let breakers =
        select.of(named(&components.breakers), |_| false, |each| each.state(now), |each| breaker(each, snapshot));
    let flags = select.of(named(&components.flags), |_| false, |each| each.is_on(), |each| flag(each, snapshot));
    [
        ("routes", routes),
        ("upstreams", upstreams),
        ("rate_limits", limits),
        ("circuit_breakers", breakers),
        ("flags", flags),
        ("releases", releases),
    ]
}

/// The status of one flag, rate limit or circuit breaker.
pub fn of(kind: &str, name: &str, snapshot: &Snapshot) -> Result<Value, Problem> {
    let components = &snapshot.components;
    match kind {
        "flags" => Ok(flag(find("flag", name, &components.flags)?, snapshot)),
        "rate_limits" => Ok(limit(find("rate limit", name, &components.limits)?, snapshot)),
        "circuit_breakers" => Ok(breaker(find("circuit breaker", name, &components.breakers)?, snapshot)),
        _ => Err(super::no_such_path()),
    }
}

fn named<T>(all: &BTreeMap<String, Arc<T>>) -> impl Iterator<Item = (&str, &T)> + Clone {
    all.iter().map(|(name, each)| (&**name, &**each))
}

fn by_priority<T: Into<Value>>(counts: [T; PRIORITIES.len()]) -> Value {
    PRIORITIES.iter().map(|(name, _)| *name).zip(counts).collect()
}

fn with_override(mut status: Value, kind: &str, name: &str, snapshot: &Snapshot) -> Value {
    let made = snapshot.overrides.get(kind, name);
    status["overridden"] = made.is_some().into();
    status["override"] = made.map(made_by).into();
    status
}

fn made_by(made: &Override) -> Value {
    json!({"by": made.by, "at": clock::timestamp(made.at), "until": made.until.map(clock::timestamp), "change": made.change})
}

fn route(route: &Route, snapshot: &Snapshot) -> Value {
    let status = json!({
        "path": selection::path_of(&route.config),
        "hosts": route.config.hosts,
        "upstreams": route.config.upstreams().collect::<Vec<_>>(),
        "rate_limits": route.config.rate_limits,
        "degrade_on": route.config.degrade_on.iter().chain(route.config.parts.iter().flat_map(|part| &part.degrade_on)).collect::<BTreeSet<_>>(),
        "requests": Tally::of(&route.metrics).requests(),
        "cache": route.config.cache.as_ref().map(|_| super::cache::counts(route.name())),
        "priority": PRIORITIES[route.config.priority as usize].0,
        "concurrency": snapshot.components.route_bulkheads.get(route.name()).map(bulkhead),
    });
    super::releases::add_to(status, route.name(), &route.config, &snapshot.components.releases)
}

fn upstream(upstream: &Upstream, snapshot: &Snapshot) -> Value {
    let servers = upstream.servers().into_iter().map(|each| server(&each, upstream));
    let registry = |registry| {
        let listing = upstream.listing(registry);
        json!({"name": registry.query.to_string(), "instances": listing.instances.len(), "error": listing.error})
    };
    json!({
        "servers": servers.collect::<Value>(),
        "registries": upstream.config.registries.iter().map(registry).collect::<Value>(),
        "concurrency": snapshot.components.upstream_bulkheads.get(&*upstream.name).map(bulkhead),
    })
}

pub fn server(server: &Server, upstream: &Upstream) -> Value {
    let ejection = upstream.ejection(server);
    let down_because = findings::down_because(server, upstream);
    json!({
        "url": server.shown_url,
        "address": server.address,
        "up": down_because.is_none(),
        "down_because": down_because,
        "ejected_at": ejection.map(|ejection| clock::timestamp(ejection.since)),
        "drained": server.is_drained(),
        "in_flight": server.in_flight(),
    })
}

fn bulkhead(bulkhead: &Arc<Bulkhead>) -> Value {
    let culprit = |culprit: &Culprit| {
        let (kind, name) = culprit.kind_and_name();
        json!({"kind": kind, "name": name, "reason": culprit.reason()})
    };
    let standing = bulkhead.standing();
    json!({
        "limit": standing.limit,
        "in_flight": standing.in_flight,
        "waiting": by_priority(standing.waiting),
        "shed": by_priority(bulkhead.shedding.counts()),
        "held_back": bulkhead.shedding.culprits().iter().map(culprit).collect::<Value>(),
    })
}

fn certificate(status: &CertificateStatus) -> Value {
    json!({"expires": status.expires_at.map(date), "next_order": date(status.next_order_at), "error": status.error})
}

fn store(store: &Store) -> Value {
    json!({"kind": store.config.server.kind(), "up": store.is_up(), "error": store.failure(), "gateways": store.gateways()})
}

fn limit(limit: &Limit, snapshot: &Snapshot) -> Value {
    let (rule, configured) = (limit.config.rule, snapshot.config.rate_limits[&limit.name].rule.rate);
    let status = json!({
        "algorithm": rule.algorithm.name(),
        "rate": rule.rate.to_string(),
        "per_second": rule.rate.per_second(),
        "configured_rate": configured.to_string(),
        "configured_per_second": configured.per_second(),
        "tiers": limit.all_tiers().filter_map(|tier| Some((tier.label.as_ref()?, tier.rule.rate.to_string()))).collect::<Value>(),
        "factor": limit.factor(),
        "tuned_share": limit.tuned_share(),
        "tuned_per_second": limit.tuned_rate(),
        "burst": rule.algorithm.is_bucket().then(|| rule.capacity()),
        "shadow": limit.config.shadow,
        "store": limit.config.sharing.as_ref().map(|sharing| &sharing.store),
        "counts": limit.config.counts.as_ref().map(ToString::to_string),
        "usage": limit.config.usage,
        "saved": limit.is_saved(),
        "keys": limit.keys(),
        "decisions": limit.decisions().map(|(decision, count)| (decision.name(), count)).collect::<Value>(),
        "most_refused": callers::most_refused(limit),
    });
    with_override(status, "rate_limits", &limit.name, snapshot)
}

fn breaker(breaker: &Breaker, snapshot: &Snapshot) -> Value {
    let (circuits, now) = (breaker.circuits(), clock::now());
    let learned = circuits.iter().filter_map(|circuit| {
        let learned = circuit.learned()?;
        Some((
            &circuit.guarded,
            json!({"error_rate": learned.error_rate, "response_time_ms": learned.response_time / MILLISECOND}),
        ))
    });
    let status = json!({
        "state": breaker.state(now).name(),
        "circuits": circuits.iter().map(|circuit| (&circuit.guarded, circuit.state(now).name())).collect::<Value>(),
        "learned": learned.collect::<Value>(),
    });
    with_override(status, "circuit_breakers", &breaker.name, snapshot)
}

fn flag(flag: &Flag, snapshot: &Snapshot) -> Value {
    let configured = &snapshot.config.flags[&flag.name];
    let status = json!({
        "enabled": flag.is_on(),
        "percent": flag.config.percent,
        "triggered": flag.is_triggered(),
        "configured": {"enabled": configured.enabled, "percent": configured.percent, "has_trigger": configured.when.is_some()},
    });
    with_override(status, "flags", &flag.name, snapshot)
}

fn fleet(gateway: &Gateway) -> Value {
    let members = &gateway.fleet.lock().members;
    let sum = |counts: &mut dyn Iterator<Item = (&String, &u64)>| {
        let mut sums = BTreeMap::<String, u64>::new();
        counts.for_each(|(outcome, count)| *sums.entry(outcome.clone()).or_default() += count);
        sums
    };
    json!({
        "gateways": members,
        "requests": sum(&mut members.iter().flat_map(|member| &member.requests)),
        "requests_per_second": sum(&mut members.iter().flat_map(|member| &member.requests_per_second)),
        "groups_per_second": sum(&mut members.iter().flat_map(|member| &member.groups_per_second)),
    })
}
