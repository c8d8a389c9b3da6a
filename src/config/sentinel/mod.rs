//! Converts Alibaba Sentinel's flow, gateway flow and degrade rules to Tidegate's config. A rule that has no
//! equivalent is left out, with a note.

mod resource;

use serde::Deserialize;
use serde_json::{Value, json};

pub use resource::Outline;

use super::Format;
use crate::policy::balance::stable_hash;
use crate::policy::rate::MAX_COUNT;
use resource::Resource;

/// The fields of all three kinds. An absent one has Sentinel's default.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    resource: String,
    regex: Option<bool>,
    count: f64,
    grade: Option<u8>,
    limit_app: Option<String>,
    strategy: Option<u8>,
    control_behavior: Option<u8>,
    warm_up_period_sec: Option<u64>,
    #[serde(alias = "maxQueueingTimeoutMs")]
    max_queueing_time_ms: Option<u64>,
    cluster_mode: Option<bool>,
    resource_mode: Option<u8>,
    interval_sec: Option<u32>,
    /// The dashboard saves these two in place of `intervalSec`.
    interval: Option<u32>,
    interval_unit: Option<usize>,
    burst: Option<u32>,
    param_item: Option<Param>,
    time_window: Option<u64>,
    min_request_amount: Option<u64>,
    stat_interval_ms: Option<u64>,
    slow_ratio_threshold: Option<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Param {
    parse_strategy: u8,
    field_name: Option<String>,
    pattern: Option<String>,
}

#[derive(Clone)]
enum Effect {
    Limit(Value),
    Concurrency(u64),
    Breaker(Value),
}

pub fn parse(text: &str) -> Result<Vec<Value>, String> {
    serde_json::from_str(text).map_err(|why| format!("expected a JSON array of Sentinel's rules: {why}"))
}

/// Returns the config, and a note for each rule that is left out or changed.
///
/// Without a `format`, each rule's fields say which kind it is. The names that it makes up include a hash of `source`,
/// so that the rules of two sources do not replace each other.
pub fn to_config(
    rules: Vec<Value>,
    format: Option<Format>,
    source: &str,
    routes: &[Outline],
) -> Result<(Value, Vec<String>), String> {
    let (mut config, mut notes) = (json!({}), Vec::new());
    let suffix =
        if source.is_empty() { String::new() } else { format!("-{:04x}", stable_hash(source.as_bytes()) as u16) };
    for (number, rule) in (1..).zip(rules) {
        if let Some(why) = other_kind(&rule) {
            notes.push(format!("rule {number} is left out: {why}"));
            continue;
        }
        let rule = Rule::deserialize(with_plain_numbers(rule)).map_err(|why| format!("rule {number}: {why}"))?;
        let effect = match format.unwrap_or(rule.kind()) {
            _ if rule.limit_app.as_ref().is_some_and(|app| !matches!(&**app, "" | "default")) => {
                Err("`limitApp` has no equivalent")
            }
            Format::SentinelDegrade => rule.breaker(),
            format => rule.flow(format == Format::SentinelGatewayFlow),
        };
        let is_alone = rule.cluster_mode == Some(true) && effect.is_ok();
        let name = format!("rule {number} ({})", rule.resource);
        notes.extend(is_alone.then(|| format!("{name}: `clusterMode` needs a `store`; each gateway counts by itself")));
        let added = effect.and_then(|effect| {
            let resource = Resource::new(&rule.resource, rule.regex == Some(true))?;
            apply(&mut config, &resource, routes, &suffix, effect)
        });
        notes.extend(added.err().map(|why| format!("{name} is left out: {why}")));
    }
    Ok((config, notes))
}

/// Sentinel reads `"20"` and `20.0` as 20.
fn with_plain_numbers(mut rule: Value) -> Value {
    const TEXTS: [&str; 4] = ["resource", "limitApp", "fieldName", "pattern"];
    for (_, value) in rule.as_object_mut().into_iter().flatten().filter(|(field, _)| !TEXTS.contains(&field.as_str())) {
        let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
        *value = match number {
            Some(whole) if whole == whole as u32 as f64 => (whole as u32).into(),
            Some(number) if value.is_string() && number.is_finite() => number.into(),
            _ => with_plain_numbers(value.take()),
        };
    }
    rule
}

/// Sentinel's other kinds, each known by a field that only it has.
fn other_kind(rule: &Value) -> Option<&'static str> {
    let has = |field: &str| !rule[field].is_null();
    match () {
        () if has("paramIdx") => Some("hot parameter rules have no equivalent; give a rate limit a `key`"),
        () if ["highestSystemLoad", "highestCpuUsage", "qps", "avgRt", "maxThread"].into_iter().any(has) => {
            Some("system rules have no equivalent; see `scale_with_load` and `concurrency: adaptive`")
        }
        () if has("limitApp") && has("strategy") && rule.get("count").is_none() => {
            Some("authority rules have no equivalent, so its callers are not kept out")
        }
        () => None,
    }
}

fn apply(
    config: &mut Value,
    resource: &Resource,
    routes: &[Outline],
    suffix: &str,
    effect: Effect,
) -> Result<(), &'static str> {
    let named: Vec<&Outline> = routes.iter().filter(|route| resource.is_name_of(route)).collect();
    let reached: Vec<&Outline> = routes.iter().filter(|route| resource.may_reach(route)).collect();
    let whole_routes = match effect.clone() {
        _ if !named.is_empty() => named,
        _ if reached.is_empty() => return Err("no route has this name or serves this path"),
        Effect::Limit(mut limit) => {
            limit["applies_to"] = resource.selector();
            add_limit(config, &format!("sentinel-{}{suffix}", resource.words()), limit, &reached);
            return Ok(());
        }
        _ => reached.into_iter().filter(|route| resource.is_path_of(route)).collect(),
    };
    if whole_routes.is_empty() {
        return Err("this kind of rule guards a whole route; give this path a route of its own");
    }
    let mut result = Ok(());
    for route in whole_routes {
        result = result.and(add(config, route, suffix, effect.clone()));
    }
    result
}

fn add_limit(config: &mut Value, stem: &str, limit: Value, routes: &[&Outline]) {
    let numbered = (2..).map(|number| format!("{stem}-{number}"));
    let mut names = std::iter::once(stem.to_owned()).chain(numbered);
    let name = names.find(|name| config["rate_limits"].get(name).is_none()).unwrap_or_default();
    for route in routes {
        match &mut config["routes"][&route.name]["rate_limits"] {
            Value::Array(names) => names.push(name.clone().into()),
            none => *none = json!([name]),
        }
    }
    config["rate_limits"][name] = limit;
}

fn add(config: &mut Value, outline: &Outline, suffix: &str, effect: Effect) -> Result<(), &'static str> {
    let (name, route) = (format!("sentinel-{}{suffix}", outline.name), &mut config["routes"][&outline.name]);
    match effect {
        Effect::Concurrency(limit) => {
            let least = route["concurrency"]["limit"].as_u64().map_or(limit, |other| other.min(limit));
            route["concurrency"] = json!({"limit": least, "max_wait": "0s"});
        }
        Effect::Breaker(_) if !route["circuit_breaker"].is_null() => return Err("a route has one circuit breaker"),
        Effect::Breaker(breaker) => {
            route["circuit_breaker"] = name.clone().into();
            config["circuit_breakers"][name] = breaker;
        }
        Effect::Limit(limit) => add_limit(config, &name, limit, &[outline]),
    }
    Ok(())
}

impl Rule {
    fn kind(&self) -> Format {
        let is_gateway = self.interval_sec.or(self.interval).or(self.burst).is_some()
            || self.param_item.is_some()
            || self.resource_mode.is_some();
        match self.time_window {
            Some(_) => Format::SentinelDegrade,
            None if is_gateway => Format::SentinelGatewayFlow,
            None => Format::SentinelFlow,
        }
    }

    fn flow(&self, is_gateway: bool) -> Result<Effect, &'static str> {
        let (behavior, key) =
            (self.control_behavior.unwrap_or(0), self.param_item.as_ref().map(Param::key).transpose()?);
        let is_paced = behavior == 2 || (behavior == 3 && !is_gateway);
        if self.strategy.unwrap_or(0) != 0 || self.resource_mode.unwrap_or(0) != 0 {
            return Err(
                "only rules on the route itself have an equivalent, not those on relations, chains or API groups",
            );
        }
        if self.count < if is_paced { 0.001 } else { 1.0 } {
            return Err("this count admits nothing; switch the route off with a flag");
        }
        match (self.grade.unwrap_or(1), &key) {
            (0, None) => return Ok(Effect::Concurrency((self.count as u64).min(1_000_000))),
            (1, _) if behavior <= 3 => {}
            _ => return Err("this `grade` or `controlBehavior` has no equivalent here"),
        }
        let seconds = self.seconds().filter(|seconds| *seconds > 0).ok_or("its interval is not valid")?;
        let stretch = if is_paced && self.count.fract() != 0.0 { 1_000 } else { 1 };
        let count = ((self.count * stretch as f64) as u64).min(MAX_COUNT);
        let period = if seconds * stretch == 1 { String::new() } else { (seconds * stretch).to_string() };
        let algorithm = if is_paced {
            "leaky_bucket"
        } else if is_gateway {
            "token_bucket"
        } else {
            "sliding_window"
        };
        let mut limit = json!({"algorithm": algorithm, "rate": format!("{count}/{period}s")});
        if is_paced {
            limit["max_wait"] = format!("{}ms", self.max_queueing_time_ms.unwrap_or(500)).into();
        } else if is_gateway {
            limit["burst"] = (count + u64::from(self.burst.unwrap_or(0))).min(MAX_COUNT).into();
        }
        if matches!(behavior, 1 | 3) && !is_gateway {
            let seconds = Some(self.warm_up_period_sec.unwrap_or(10)).filter(|seconds| *seconds > 0);
            limit["warm_up"] = format!("{}s", seconds.ok_or("its `warmUpPeriodSec` is 0")?).into();
        }
        if let Some(key) = key {
            // Sentinel passes a request that lacks the parameter.
            if key.contains(':') {
                limit["skip_missing_key"] = true.into();
            }
            limit["key"] = key.into();
        }
        Ok(Effect::Limit(limit))
    }

    fn seconds(&self) -> Option<u64> {
        let unit = [1, 60, 3_600, 86_400].get(self.interval_unit.unwrap_or(0))?;
        Some(self.interval_sec.map_or(u64::from(self.interval.unwrap_or(1)) * unit, u64::from))
    }

    fn breaker(&self) -> Result<Effect, &'static str> {
        let mut breaker = json!({
            "scope": "route",
            "timeout": format!("{}s", self.time_window.filter(|seconds| *seconds > 0).ok_or("it has no `timeWindow`")?),
            "window": format!("{}ms", Some(self.stat_interval_ms.unwrap_or(1_000)).filter(|length| *length > 0).ok_or("its `statIntervalMs` is 0")?),
            "min_requests": self.min_request_amount.unwrap_or(5).max(1),
        });
        // Sentinel opens above a threshold, and Tidegate at it.
        let share = |share: f64| Value::from((((share * 1e6).round() + 1.0) / 1e6).clamp(1e-6, 1.0));
        match self.grade.unwrap_or(0) {
            0 => {
                breaker["response_time_threshold"] = format!("{}ms", self.count.round().max(1.0)).into();
                breaker["error_rate_threshold"] = share(self.slow_ratio_threshold.unwrap_or(1.0));
            }
            1 => breaker["error_rate_threshold"] = share(self.count),
            2 => breaker["error_count_threshold"] = (self.count as u64).saturating_add(1).into(),
            _ => return Err("unknown `grade`"),
        }
        Ok(Effect::Breaker(breaker))
    }
}

impl Param {
    fn key(&self) -> Result<String, &'static str> {
        let named = |kind| {
            self.field_name.as_ref().map(|name| format!("{kind}:{name}")).ok_or("its `paramItem` has no `fieldName`")
        };
        match self.parse_strategy {
            _ if self.pattern.as_ref().is_some_and(|pattern| !pattern.is_empty()) => {
                Err("a `pattern` has no equivalent; see `tiers`")
            }
            0 => Ok("ip".to_owned()),
            1 => Ok("host".to_owned()),
            2 => named("header"),
            3 => named("query"),
            4 => named("cookie"),
            _ => Err("unknown `parseStrategy`"),
        }
    }
}
