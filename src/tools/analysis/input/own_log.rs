//! Tidegate's own access log.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use http::{Method, StatusCode};
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};

use super::record::{Fields, LoggedCharge, Record, Reply, Wanted};
use super::spent::{Measure, Spent};
use crate::base::dates::LATEST;
use crate::features::rate_limit::Decision;
use crate::http::Cause;
use crate::policy::{DAY, Micros};
use crate::telemetry::route_metrics::Outcome;

#[derive(Deserialize)]
struct Line<'a> {
    time_us: Micros,
    client: &'a str,
    method: &'a str,
    host: &'a str,
    #[serde(borrow)]
    path: Cow<'a, str>,
    status: u16,
    outcome: &'a str,
    error: Option<&'a str>,
    upstream: Option<&'a str>,
    latency_us: Micros,
    #[serde(borrow, deserialize_with = "pairs")]
    limits: Charges<'a>,
    #[serde(borrow, default, deserialize_with = "pairs")]
    costs: Vec<(&'a str, u64)>,
    bytes: Option<u64>,
}

type Charges<'a> = Vec<(&'a str, Charge<'a>)>;

#[derive(Deserialize)]
struct Charge<'a> {
    key: &'a str,
    tier: Option<Box<str>>,
    decision: &'a str,
}

/// The entries of a JSON object, in their order.
pub fn pairs<'de, D, K, V>(input: D) -> Result<Vec<(K, V)>, D::Error>
where
    D: Deserializer<'de>,
    K: Deserialize<'de>,
    V: Deserialize<'de>,
{
    struct Pairs<K, V>(PhantomData<(K, V)>);
    impl<'de, K: Deserialize<'de>, V: Deserialize<'de>> Visitor<'de> for Pairs<K, V> {
        type Value = Vec<(K, V)>;

        fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.write_str("an object")
        }

        fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }
    input.deserialize_map(Pairs(PhantomData))
}

impl<'a> Line<'a> {
    /// Much faster than a JSON parser, for a line that is just as the gateway wrote it and has no escapes. It
    /// leaves out the costs.
    fn as_written(text: &'a str) -> Option<Self> {
        let mut rest =
            Rest(Some(text).filter(|text| text.ends_with('}') && memchr::memchr(b'\\', text.as_bytes()).is_none())?);
        rest.text(r#"{"time":""#)?;
        let (time_us, client) = (rest.number(r#","time_us":"#)?, rest.text(r#","client":""#)?);
        let (method, host, path) =
            (rest.text(r#","method":""#)?, rest.text(r#","host":""#)?, rest.text(r#","path":""#)?);
        rest.text(r#","protocol":""#).and(rest.text(r#","route":""#))?;
        let (status, outcome) = (rest.number(r#","status":"#)?.try_into().ok()?, rest.text(r#","outcome":""#)?);
        let error = rest.text(r#","error":""#);
        rest.text(r#","reason":""#);
        rest.text(r#","consumer":""#);
        let upstream = rest.text(r#","upstream":""#);
        rest.text(r#","cache":""#);
        rest.text(r#","request_id":""#);
        let (latency_us, mut limits) = (rest.number(r#","latency_us":"#)?, Vec::new());
        rest.skip(r#","limits":{"#)?;
        while let Some(name) = rest.text(if limits.is_empty() { "\"" } else { ",\"" }) {
            let (key, tier) = (rest.text(r#":{"key":""#)?, rest.text(r#","tier":""#).map(Box::from));
            rest.skip(r#","tier":null"#);
            limits.push((name, Charge { key, tier, decision: rest.text(r#","decision":""#)? }));
            rest.skip("}")?;
        }
        rest.skip("}")?;
        Some(Self {
            time_us,
            client,
            method,
            host,
            path: path.into(),
            status,
            outcome,
            error,
            upstream,
            latency_us,
            limits,
            costs: Vec::new(),
            bytes: None,
        })
    }
}

/// What is left of a line. Each method takes a value if `before` comes next.
struct Rest<'a>(&'a str);

impl<'a> Rest<'a> {
    #[inline(always)]
    fn skip(&mut self, before: &str) -> Option<()> {
        self.0.strip_prefix(before).map(|rest| self.0 = rest)
    }

    #[inline(always)]
    fn text(&mut self, before: &str) -> Option<&'a str> {
        self.skip(before)?;
        let (text, rest) = self.0.split_at(memchr::memchr(b'"', self.0.as_bytes())?);
        self.0 = &rest[1..];
        Some(text)
    }

    #[inline(always)]
    fn number(&mut self, before: &str) -> Option<u64> {
        self.skip(before)?;
        let digits;
        (digits, self.0) = self.0.split_at(self.0.bytes().position(|byte| !byte.is_ascii_digit())?);
        digits.parse().ok()
    }
}

pub fn fields() -> Fields {
    Fields { client: true, path: true, host: true, status: true, latency: true, charges: true, ..Fields::default() }
}

pub fn parse(text: &[u8], wanted: &Wanted) -> Option<Box<Record>> {
    let text = std::str::from_utf8(text).ok()?;
    let line = Line::as_written(text).filter(|_| !wanted.has_costs).or_else(|| serde_json::from_str(text).ok())?;
    let mut record = Record::at(Some(line.time_us).filter(|time| *time < LATEST)?);
    record.set_client(line.client.as_bytes());
    record.method = Method::from_bytes(line.method.as_bytes()).ok()?;
    if ![Cause::BadHost, Cause::Unsupported].iter().any(|cause| line.error == Some(cause.facts().name)) {
        record.target = line.path.as_bytes().into();
    }
    record.host = Some(line.host.as_bytes().into());
    record.reply = reply(&line);
    record.latency = Some(line.latency_us.min(DAY));
    let charges = line.limits.iter().filter_map(|(name, charge)| {
        Some(LoggedCharge {
            limit: wanted.limits.iter().position(|wanted| wanted == name)?,
            key: u64::from_str_radix(charge.key, 16).ok()?,
            tier: charge.tier.clone(),
            was_delayed: charge.decision == Decision::Delayed.name(),
        })
    });
    record.charges = Some(charges.collect());
    // A request that was refused cost nothing, which does not say what it would have cost.
    if wanted.has_costs && line.error.is_none() {
        record.spent = Some(Box::new(spent(&line, wanted)));
    }
    Some(record)
}

fn spent(line: &Line, wanted: &Wanted) -> Spent {
    let mut spent = Spent::default();
    for (name, cost) in &line.costs {
        spent.settled.extend(wanted.limits.iter().position(|wanted| wanted == name).map(|limit| (limit, *cost)));
    }
    if let Some(bytes) = line.bytes {
        spent.set(Measure::BytesSent, bytes.to_string().as_bytes());
    }
    spent
}

fn reply(line: &Line) -> Reply {
    match StatusCode::from_u16(line.status) {
        Ok(status) if line.outcome == Outcome::Proxied.name() => Reply::Status(status),
        Ok(status @ (StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT)) if line.error.is_some() => {
            Reply::Failed(status)
        }
        // A fallback hides the status, but an upstream was called and its answer was not good enough.
        _ if line.outcome == Outcome::Fallback.name() && line.upstream.is_some() => {
            Reply::Failed(StatusCode::BAD_GATEWAY)
        }
        _ => Reply::Unknown,
    }
}
