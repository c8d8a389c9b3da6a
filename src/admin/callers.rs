//! One caller's counters, and the callers that a limit refuses most.

use std::sync::Arc;

use axum::extract::{Path, RawQuery, State};
use axum::{Extension, Json};
use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::access::Caller;
use super::api::find;
use super::{Admin, JsonResult, Problem};
use crate::base::clock;
use crate::config::keys::KeyPart;
use crate::features::rate_limit::{Limit, Tier};
use crate::features::store::memory::KeyHash;
use crate::http::routing::keys::{self, Key, Piece};
use crate::http::routing::masking;
use crate::policy::SECOND;
use crate::policy::limiter::Verdict;
use crate::telemetry::events::{self, Kind};

const SHOWN: usize = 10;

pub fn most_refused(limit: &Limit) -> Value {
    let callers = limit.most_refused().into_iter().take(SHOWN).map(|caller| {
        json!({
            "caller": masking::caller(&limit.config.key, &caller.key),
            "id": id_of(&caller.key),
            "tier": caller.tier,
            "refused": caller.count,
            "refused_lately": caller.lately(),
            "latest": clock::timestamp(caller.latest),
        })
    });
    callers.collect()
}

/// GET shows the counter, and DELETE resets it.
pub async fn counter(
    State(admin): State<Admin>,
    Extension(caller): Extension<Caller>,
    method: Method,
    Path(name): Path<String>,
    RawQuery(query): RawQuery,
) -> JsonResult {
    let limit: Arc<Limit> = find("rate limit", &name, &admin.gateway.snapshot.load().components.limits)?.clone();
    let key = read_key(&limit, &query.unwrap_or_default()).map_err(Problem::bad_request)?;
    let (shown, is_reset) = (masking::caller(&limit.config.key, &key), method == Method::DELETE);
    let standings = limit.inspect(&key, is_reset, clock::now()).await;
    let standings = standings.ok_or(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "The limit's store is down."))?;
    if is_reset {
        events::notice(
            Kind::Override,
            &name,
            format!("the counter of {shown:?} under rate limit {name} reset by {caller}"),
        );
    }
    let mut answer = own_standing(&limit, &key, &standings);
    (answer["caller"], answer["tiers"]) = (shown.into(), standings.iter().skip(1).map(describe).collect());
    Ok(Json(answer))
}

fn describe((tier, verdict): &(&Tier, Verdict)) -> Value {
    let retry_after = (!verdict.admitted).then(|| verdict.wait.div_ceil(SECOND));
    json!({"tier": tier.label, "rate": tier.rule.rate.to_string(), "remaining": verdict.remaining, "retry_after": retry_after})
}

/// The caller's usage in its own tier. If the key does not determine the tier, the most used tier is taken.
fn own_standing(limit: &Limit, key: &Key, standings: &[(&Tier, Verdict)]) -> Value {
    let by = limit.config.tiers.as_ref().map(|tiers| &tiers.by);
    let Some((_, piece)) = limit.config.key.iter().zip(keys::pieces(key)).find(|(part, _)| Some(*part) == by) else {
        let used =
            |(tier, verdict): &&(&Tier, Verdict)| limit.in_force(tier).capacity().saturating_sub(verdict.remaining);
        return standings.iter().rev().max_by_key(used).map(describe).unwrap_or_default();
    };
    let value = match piece {
        Piece::Value(value) => Some(value.to_vec()),
        Piece::Address(address) => (by == Some(&KeyPart::Ip)).then(|| address.to_string().into_bytes()),
    };
    let label = limit.tier_label(value.as_deref());
    match standings.iter().find(|(tier, _)| tier.label == label) {
        Some(standing) => describe(standing),
        None => json!({"tier": label, "rate": "unlimited", "remaining": null, "retry_after": null}),
    }
}

fn id_of(key: &Key) -> String {
    format!("{:016x}", KeyHash::of(key).0)
}

fn read_key(limit: &Limit, query: &str) -> Result<Key, String> {
    let (given, parts): (Vec<_>, _) = (form_urlencoded::parse(query.as_bytes()).collect(), &limit.config.key);
    if let [(name, id)] = &given[..]
        && name == "id"
    {
        let listed = limit.most_refused().into_iter().find(|caller| id_of(&caller.key) == *id);
        return listed.map(|caller| caller.key).ok_or("No caller among the most refused has this `id`.".to_owned());
    }
    if given.len() != parts.len() || given.iter().any(|(name, _)| name != "key" && name != "address") {
        let count = parts.len();
        return Err(format!(
            "This limit's key has {count} parts: give `key=VALUE` for each, or `address=IP` for a caller that sends none."
        ));
    }
    let mut key = Key::new();
    for ((name, value), part) in given.iter().zip(parts) {
        if name == "address" || *part == KeyPart::Ip {
            let address: std::net::IpAddr =
                value.parse().map_err(|_| format!("`{name}` must be an IP address here."))?;
            keys::put_address(&mut key, address.to_canonical());
        } else if part.is_in_body() {
            keys::put_value(&mut key, &keys::account_name(value.as_bytes()));
        } else {
            keys::put_value(&mut key, &keys::usual_spelling(part, value.as_bytes()));
        }
    }
    Ok(key)
}
