//! Whether a copy is new enough to be served without asking its upstream (RFC 9111, 4.2).

use http::header::{CACHE_CONTROL, PRAGMA};
use http::{HeaderMap, StatusCode};

use crate::config::cache::{CACHEABLE_STATUSES, Cache};
use crate::features::fallback::stale::Copy;
use crate::features::fallback::stale::terms::{Terms, directives};
use crate::http::headers;
use crate::policy::Micros;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    Fresh,
    /// It may still be served while a new one is fetched.
    JustExpired,
    Expired,
}

pub fn of(copy: &Copy, config: &Cache, request: &HeaderMap, now: Micros) -> Freshness {
    // The route's `ttl` is a time in this cache, whatever age the response came with.
    let (age, lifetime) = match copy.terms.lifetime {
        Some(lifetime) => (copy.age(now), lifetime),
        None => (now.saturating_sub(copy.received()), ttl(config, copy.status)),
    };
    let grace = copy.terms.while_revalidating.unwrap_or(if lifetime > 0 { config.stale_while_revalidate } else { 0 });
    if config.allow_refresh && oldest_accepted(request).is_some_and(|oldest| copy.age(now) >= oldest) {
        Freshness::Expired
    } else if age < lifetime {
        Freshness::Fresh
    } else if age < lifetime.saturating_add(grace) {
        Freshness::JustExpired
    } else {
        Freshness::Expired
    }
}

/// Whether a response is fresh as it arrives. Only then is it of use to the requests that wait for it.
pub fn starts_fresh(terms: &Terms, status: StatusCode, config: &Cache) -> bool {
    CACHEABLE_STATUSES.contains(&status.as_u16())
        && terms.lifetime.map_or(ttl(config, status) > 0, |lifetime| terms.age < lifetime)
}

fn ttl(config: &Cache, status: StatusCode) -> Micros {
    if config.statuses.contains(&status) { config.ttl } else { 0 }
}

/// The client's own limit on the age of its answer.
pub fn oldest_accepted(request: &HeaderMap) -> Option<Micros> {
    if !request.contains_key(CACHE_CONTROL) {
        return headers::has_item(request, &PRAGMA, "no-cache").then_some(0);
    }
    directives(request).filter(|(name, _)| matches!(&**name, b"no-cache" | b"max-age")).map(|(_, age)| age).min()
}
