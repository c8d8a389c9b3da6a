//! The JSON body that describes an override of a flag, a limit or a breaker.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::config::{flags, hint, limits, parse_duration};
use crate::features::rate_limit::tier_label;
use crate::policy::{MILLISECOND, Micros};
use crate::runtime::Snapshot;
use crate::runtime::overrides::{Change, Override, changed_rule};

pub type Fields = Map<String, Value>;

fn example_and_names(kind: &str) -> (&'static str, &'static [&'static str]) {
    match kind {
        "flags" => (r#"{"enabled": true}"#, &["enabled", "percent", "ttl"]),
        "rate_limits" => (r#"{"rate": "100/s"}"#, &["rate", "burst", "tiers", "ttl"]),
        _ => (r#"{"state": "open"}"#, &["state", "ttl"]),
    }
}

/// Applies `body` to `fields` as a JSON merge patch, in which null removes a field.
/// Any Content-Type is accepted, because `curl -d` does not send `application/json`.
pub fn patched(kind: &str, mut fields: Fields, body: &[u8]) -> Result<Fields, String> {
    let (example, names) = example_and_names(kind);
    let patch: Fields = serde_json::from_slice(body).map_err(|why| format!("Send JSON such as {example}: {why}"))?;
    merge(&mut fields, patch);
    match fields.keys().find(|field| !names.contains(&field.as_str())) {
        Some(unknown) => Err(format!("Unknown field `{unknown}`; {}", hint(unknown, names))),
        None => Ok(fields),
    }
}

fn merge(fields: &mut Fields, patch: Fields) {
    for (name, value) in patch {
        match (fields.entry(name).or_insert_with(|| json!({})), value) {
            (Value::Object(inner), Value::Object(patch)) => merge(inner, patch),
            (field, value) => *field = value,
        }
    }
    fields.retain(|_, value| !value.is_null() && value.as_object().is_none_or(|inner| !inner.is_empty()));
}

/// The body that would make this override again, to end at the same time.
pub fn fields_of(made: &Override, now: Micros) -> Fields {
    let mut all = match &made.change {
        Some(Change::Flag { enabled, percent }) => json!({"enabled": enabled, "percent": percent}),
        Some(Change::Limit { rate, burst, tiers }) => json!({"rate": rate, "burst": burst, "tiers": tiers}),
        Some(Change::Breaker { is_open }) => json!({"state": if *is_open { "open" } else { "closed" }}),
        _ => json!({}),
    };
    all["ttl"] = made.until.map(|until| format!("{}ms", (until.saturating_sub(now) / MILLISECOND).max(1))).into();
    let mut fields = Fields::new();
    merge(&mut fields, all.as_object().cloned().unwrap_or_default());
    fields
}

pub fn is_empty(fields: &Fields) -> bool {
    fields.keys().all(|field| field == "ttl")
}

/// The change, and how long it lasts.
pub fn read(kind: &str, name: &str, fields: &Fields, snapshot: &Snapshot) -> Result<(Change, Option<Micros>), String> {
    if is_empty(fields) {
        return Err(format!("Nothing would change: send JSON such as {}", example_and_names(kind).0));
    }
    let ttl = field(fields, "ttl", |ttl| parse_duration(ttl.as_str().unwrap_or_default()))?;
    let change = match kind {
        "flags" => Change::Flag {
            enabled: field(fields, "enabled", |enabled| enabled.as_bool().ok_or("expected true or false"))?,
            percent: field(fields, "percent", |percent| flags::check_percent(percent.as_f64().unwrap_or(f64::NAN)))?,
        },
        "rate_limits" => read_limit(fields, &snapshot.config.rate_limits[name])?,
        _ => {
            let is_open = |state: &Value| match state.as_str().map(str::to_ascii_lowercase).as_deref() {
                Some(state @ ("open" | "closed")) => Ok(state == "open"),
                _ => Err("expected \"open\" or \"closed\""),
            };
            Change::Breaker { is_open: field(fields, "state", is_open)? == Some(true) }
        }
    };
    Ok((change, ttl))
}

fn read_limit(fields: &Fields, limit: &limits::Limit) -> Result<Change, String> {
    let text = |rate: &Value| rate.as_str().map(str::to_owned).ok_or("expected text such as \"100/s\"");
    let rate = field(fields, "rate", text)?;
    let burst = field(fields, "burst", |burst| burst.as_u64().ok_or("expected a whole number"))?;
    let rule = changed_rule(limit.rule, rate.as_deref(), burst)?;

    let given = field(fields, "tiers", |tiers| tiers.as_object().cloned().ok_or("expected a rate for each tier"))?;
    let mut rules = BTreeMap::new();
    if let Some(tiers) = &limit.tiers {
        rules.extend(
            (0..).zip(&tiers.rules).filter_map(|(index, (_, rule))| Some((tier_label(tiers, index), (*rule)?))),
        );
    }
    let mut tiers = BTreeMap::new();
    for (label, rate) in given.unwrap_or_default() {
        let Some(rule) = rules.get(&label) else {
            let labels: Vec<&str> = rules.keys().map(String::as_str).collect();
            return Err(format!("No tier with a rate is named `{label}`; {}", hint(&label, &labels)));
        };
        let changed = text(&rate).map_err(str::to_owned).and_then(|rate| changed_rule(*rule, Some(&rate), None));
        let rate = changed.map_err(|why| format!("Tier `{label}`: {why}"))?.rate;
        tiers.insert(label, rate.to_string());
    }
    Ok(Change::Limit { rate: rate.map(|_| rule.rate.to_string()), burst, tiers })
}

pub fn field<T>(
    fields: &Fields,
    name: &str,
    read: impl Fn(&Value) -> Result<T, &'static str>,
) -> Result<Option<T>, String> {
    fields.get(name).map(|value| read(value).map_err(|why| format!("`{name}` is {value}: {why}"))).transpose()
}
