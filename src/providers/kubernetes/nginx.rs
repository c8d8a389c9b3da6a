//! Reads ingress-nginx's annotations. Limits are applied. An unsupported annotation that restricts access closes its
//! Ingress. Any other is ignored with a warning.

use serde_json::{Value, json};

use super::annotations::Annotations;

pub const REFUSAL_STATUS: u16 = 503;
const PREFIX: &str = "nginx.ingress.kubernetes.io/";
const USUAL_MULTIPLIER: u64 = 5;
/// The domains that Ingress controllers use in their annotations' prefixes.
const CONTROLLERS: [&str; 5] =
    ["ingress.kubernetes.io", "nginx.org", "nginx.com", "haproxy.org", "haproxy-ingress.github.io"];
const GUARD_STARTS: [&str; 12] = [
    "auth-",
    "basic-auth-",
    "jwt-",
    "modsecurity-",
    "enable-owasp-",
    "proxy-cookie-",
    "ssl-passthrough",
    "custom-headers",
    "limit-connections",
    "global-rate-limit",
    "permanent-redirect",
    "temporal-redirect",
];
const GUARD_ENDS: [&str; 8] = [
    "-source-range",
    "-snippet",
    "-snippets",
    "-modsecurity",
    "rewrite-target",
    "allow-list",
    "deny-list",
    "router.middlewares",
];
const HONOURED: [&str; 6] =
    ["proxy-body-size", "limit-rps", "limit-rpm", "limit-burst-multiplier", "limit-allowlist", "limit-whitelist"];

fn own(annotations: &Annotations) -> impl Iterator<Item = (&str, &str)> {
    annotations.iter().filter_map(|(key, value)| Some((key.strip_prefix(PREFIX)?, value.trim())))
}

fn get<'a>(annotations: &'a Annotations, name: &str) -> Option<&'a str> {
    own(annotations).find(|(key, _)| *key == name).map(|(_, value)| value)
}

/// Each limit, with the annotation that sets it.
pub fn limits(annotations: &Annotations) -> Result<Vec<(String, Value)>, String> {
    let number = |name| {
        let number = get(annotations, name).map(str::parse::<u32>).transpose();
        number.map(|number| number.map(u64::from)).map_err(|_| format!("{PREFIX}{name}: expected a whole number"))
    };
    let multiplier = number("limit-burst-multiplier")?.unwrap_or(USUAL_MULTIPLIER);
    let exempt = get(annotations, "limit-allowlist").or(get(annotations, "limit-whitelist")).unwrap_or_default();
    let exempt: Vec<&str> = exempt.split(',').map(str::trim).filter(|network| !network.is_empty()).collect();
    let mut limits = Vec::new();
    for (name, unit) in [("limit-rps", "s"), ("limit-rpm", "min")] {
        let Some(count) = number(name)?.filter(|count| *count > 0) else { continue };
        // nginx's `burst` counts the requests beyond the first.
        let (rate, burst) = (format!("{count}/{unit}"), count * multiplier + 1);
        let limit = json!({"rate": rate, "burst": burst, "key": "ip", "exempt": exempt});
        limits.push((format!("{PREFIX}{name}"), limit));
    }
    Ok(limits)
}

/// A canary repeats another Ingress's paths, and must never be taken for their owner.
pub fn is_canary(annotations: &Annotations) -> bool {
    is_on(annotations, "canary")
}

pub fn uses_regex(annotations: &Annotations) -> bool {
    is_on(annotations, "use-regex") || get(annotations, "rewrite-target").is_some()
}

/// ingress-nginx reads a switch with Go's `ParseBool`.
fn is_on(annotations: &Annotations, name: &str) -> bool {
    matches!(get(annotations, name), Some("1" | "t" | "T" | "true" | "True" | "TRUE"))
}

/// Finds an unsupported annotation without which the Ingress would expose more than its author meant. Other
/// controllers' annotations count too, because the Ingress may have been written for one of them.
pub fn lost_guard(annotations: &Annotations) -> Option<String> {
    let guards = |key: &str| {
        let Some((prefix, name)) = key.split_once('/') else { return false };
        CONTROLLERS.iter().any(|domain| prefix.ends_with(domain))
            && (GUARD_STARTS.iter().any(|start| name.starts_with(start))
                || GUARD_ENDS.iter().any(|end| name.ends_with(end)))
    };
    let is_off = |value: &str| matches!(value.trim(), "" | "0" | "f" | "F" | "false" | "False" | "FALSE" | "off");
    let needs_tls =
        matches!(get(annotations, "backend-protocol").map(str::to_ascii_uppercase).as_deref(), Some("HTTPS" | "GRPCS"));
    let found = annotations.iter().find(|(key, value)| guards(key) && !is_off(value)).map(|(key, _)| key.clone());
    let key = found.or_else(|| needs_tls.then(|| format!("{PREFIX}backend-protocol")))?;
    Some(format!("{key} is not supported, and the Ingress is not served without it"))
}

/// The most that a request's body may hold.
pub fn body_size(annotations: &Annotations) -> Option<(String, Value)> {
    let size = get(annotations, "proxy-body-size").filter(|size| size.starts_with(|c| matches!(c, '1'..='9')))?;
    Some((format!("{PREFIX}proxy-body-size"), size.into()))
}

pub fn ignored(annotations: &Annotations) -> impl Iterator<Item = String> {
    let is_usual = |name, value| name == "backend-protocol" && matches!(value, "HTTP" | "GRPC");
    let others = own(annotations).filter(move |(name, value)| !HONOURED.contains(name) && !is_usual(*name, *value));
    others.map(|(name, _)| format!("{PREFIX}{name} is not supported, and is ignored"))
}
