//! Reads a list of named values, such as one of Envoy's descriptors, as the caller that a limit counts.

use std::borrow::Cow;
use std::net::IpAddr;

use super::messages::Pair;
use crate::config::keys::KeyPart;
use crate::features::rate_limit::{Charge, Limit};
use crate::http::routing::client;
use crate::http::routing::keys::{self, Key};

/// The entries whose values the proxy's operator writes. No other value picks a limit: it may be a client's.
const LABELS: [&[u8]; 3] = [b"generic_key", b"header_match", b"query_match"];
const ADDRESSES: [&[u8]; 3] = [b"remote_address", b"masked_remote_address", b"ip"];

/// The text in an entry that may be a limit's name.
pub fn label(entry: &Pair) -> &[u8] {
    if LABELS.contains(&&*entry.key) { &entry.value } else { &entry.key }
}

/// What the caller owes `limit`, with the key that a proxied request would have; `None` if it does not apply.
pub fn charge<'a>(limit: &'a Limit, entries: &[Pair], cost: u64) -> Option<(Charge<'a>, Key)> {
    let config = &limit.config;
    let named = |part: &KeyPart| entries.iter().find(|entry| is_name_of(part, &entry.key));
    let is_spare = |entry: &&Pair| {
        !LABELS.contains(&&*entry.key)
            && !ADDRESSES.contains(&&*entry.key)
            && !config.parts().any(|part| is_name_of(part, &entry.key))
    };
    let mut spare = entries.iter().filter(is_spare);
    let mut address = named(&KeyPart::Ip).and_then(|entry| address_in(&entry.value));
    let mut tier_value = config.tiers.as_ref().and_then(|tiers| named(&tiers.by)).map(|entry| &*entry.value);
    let (mut key, mut has_value) = (Key::new(), false);
    for part in &config.key {
        let value = named(part).or_else(|| spare.next()).map(|entry| &*entry.value).filter(|value| !value.is_empty());
        has_value |= value.is_some();
        if config.tiers.as_ref().is_some_and(|tiers| tiers.by == *part) {
            tier_value = value;
        }
        if *part == KeyPart::Ip {
            address = value.and_then(address_in);
        }
        match (value.filter(|_| *part != KeyPart::Ip), address) {
            (Some(value), _) => keys::put_value(&mut key, &as_proxied(part, value)),
            (None, Some(address)) => keys::put_address(&mut key, address),
            // Callers of whom nothing is known share one counter.
            (None, None) => keys::put_value(&mut key, b""),
        }
    }
    let is_skipped = config.skip_missing_key && !has_value && !config.key.is_empty();
    if is_skipped || address.is_some_and(|address| config.exempt.contains(address)) {
        return None;
    }
    Some((Charge::new(limit, limit.tier(tier_value)?, &key, cost), key))
}

/// `header:x-api-key` goes by that, by `x-api-key` and by `X_API_KEY`.
fn is_name_of(part: &KeyPart, key: &[u8]) -> bool {
    let (kind, name) = match part {
        KeyPart::Ip => return ADDRESSES.contains(&key),
        KeyPart::Host if key.ends_with(b"authority") => return true,
        KeyPart::Host => ("", "host"),
        KeyPart::Route => ("", "route"),
        KeyPart::Method => ("", "method"),
        KeyPart::Header(name) => ("header", name.as_str()),
        KeyPart::Query(name) => ("query", &**name),
        KeyPart::Cookie(name) => ("cookie", &**name),
        KeyPart::Param(name) => ("param", &**name),
        KeyPart::Jwt(name) => ("jwt", &**name),
        KeyPart::Consumer => ("", "consumer"),
        KeyPart::ConsumerAttribute(name) => ("consumer", &**name),
        KeyPart::Json(name) => ("json", &**name),
        KeyPart::Form(name) => ("form", &**name),
    };
    let key = key.strip_prefix(kind.as_bytes()).and_then(|rest| rest.strip_prefix(b":")).unwrap_or(key);
    let fold = |byte: &u8| if *byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
    key.iter().map(fold).eq(name.as_bytes().iter().map(fold))
}

/// A masked address comes as `10.1.2.0/24`.
fn address_in(value: &[u8]) -> Option<IpAddr> {
    client::parse(value.split(|byte| *byte == b'/').next()?)
}

fn as_proxied<'v>(part: &KeyPart, value: &'v [u8]) -> Cow<'v, [u8]> {
    match part {
        KeyPart::Host => {
            crate::http::routing::request::host_name(&String::from_utf8_lossy(value)).as_bytes().to_vec().into()
        }
        _ if part.is_in_body() => keys::account_name(value).into(),
        _ => keys::usual_spelling(part, value),
    }
}
