//! Reads ingress-nginx's annotations, with the meanings and defaults that they have there. An unsupported annotation
//! that restricts access closes its Ingress. Any other is ignored with a warning.

mod auth;
mod canary;
mod cors;
mod keys;
mod targets;

use std::cell::RefCell;

pub use auth::Auth;
pub use canary::Canary;
pub use targets::Targets;

use super::annotations::Annotations;
use crate::config::Config;

pub const REFUSAL_STATUS: u16 = 503;
const PREFIX: &str = "nginx.ingress.kubernetes.io/";
/// The first one that is written counts.
const ALLOW_LISTS: [&str; 2] = ["allowlist-source-range", "whitelist-source-range"];
/// The domains that Ingress controllers use in their annotations' prefixes.
const CONTROLLERS: [&str; 5] =
    ["ingress.kubernetes.io", "nginx.org", "nginx.com", "haproxy.org", "haproxy-ingress.github.io"];
const GUARD_STARTS: [&str; 14] = [
    "auth-",
    "basic-auth-",
    "jwt-",
    "modsecurity-",
    "enable-owasp-",
    "proxy-cookie-",
    "proxy-ssl-secret",
    "proxy-ssl-verify",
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
/// These start like guards, but only tune something.
const TUNING_STARTS: [&str; 3] = ["auth-cache-", "auth-keepalive", "proxy-ssl-verify-depth"];
const SUPPORTED: [&[&str]; 5] = [&auth::NAMES, &canary::NAMES, &cors::NAMES, &keys::NAMES, &targets::NAMES];

/// The annotations of one Ingress.
pub struct Nginx<'a> {
    annotations: &'a Annotations,
    /// `kubernetes.nginx_defaults` is on.
    has_defaults: bool,
    /// `defaults` in the gateway's file has an `auth`.
    has_default_auth: bool,
    warnings: RefCell<Vec<String>>,
}

/// What the annotations ask for beyond the keys of a route and an upstream.
pub struct Rules {
    pub auth: Auth,
    pub targets: Targets,
    /// Redirects to HTTPS if the host has TLS.
    pub ssl_redirect: bool,
    /// Redirects to HTTPS in any case.
    pub force_ssl_redirect: bool,
    pub sends_hsts: bool,
    pub pods_use_tls: bool,
    /// An `ImplementationSpecific` path is a plain prefix.
    pub has_text_paths: bool,
}

impl Rules {
    pub fn has_guards(&self) -> bool {
        self.auth.is_set() || self.targets.is_set() || self.force_ssl_redirect
    }
}

impl<'a> Nginx<'a> {
    pub fn new(annotations: &'a Annotations, config: &Config) -> Self {
        Self {
            annotations,
            has_defaults: config.kubernetes.as_ref().is_some_and(|kubernetes| kubernetes.nginx_defaults),
            has_default_auth: !config.defaults.access.providers.is_empty() && !config.defaults.access.admits_anonymous,
            warnings: RefCell::default(),
        }
    }

    pub fn rules(&self) -> Result<Rules, String> {
        Ok(Rules {
            auth: self.auth()?,
            targets: self.targets()?,
            ssl_redirect: self.switch("ssl-redirect").unwrap_or(true),
            force_ssl_redirect: self.is_on("force-ssl-redirect"),
            sends_hsts: self.has_defaults,
            pods_use_tls: self.backend_protocol()?.uses_tls,
            has_text_paths: self.has_defaults || self.own().next().is_some(),
        })
    }

    /// Whether this path makes a regular expression of every path on its host.
    pub fn turns_on_regexes(&self, path: &str) -> bool {
        self.is_on("use-regex") || self.get("rewrite-target").is_some_and(|target| target != path)
    }

    /// Finds an unsupported annotation without which the Ingress would expose more than its author meant. Other
    /// controllers' annotations count too, because the Ingress may have been written for one of them.
    pub fn lost_guard(&self) -> Option<String> {
        let guards = |key: &str| {
            let Some((prefix, name)) = key.split_once('/') else { return false };
            CONTROLLERS.iter().any(|domain| prefix.ends_with(domain))
                && !key.strip_prefix(PREFIX).is_some_and(is_supported)
                && !TUNING_STARTS.iter().any(|start| name.starts_with(start))
                && (GUARD_STARTS.iter().any(|start| name.starts_with(start))
                    || GUARD_ENDS.iter().any(|end| name.ends_with(end)))
        };
        let is_off = |value: &str| matches!(value, "" | "off") || parse_switch(value) == Some(false);
        let (key, _) = self.annotations.iter().find(|(key, value)| guards(key) && !is_off(value.trim()))?;
        Some(format!("{key} is not supported, and the Ingress is not served without it"))
    }

    pub fn into_warnings(self) -> Vec<String> {
        for (name, _) in self.own().filter(|(name, _)| !is_supported(name)) {
            self.warnings.borrow_mut().push(format!("{PREFIX}{name} is not supported, and is ignored"));
        }
        self.warnings.into_inner()
    }

    fn own(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        self.annotations.iter().filter_map(|(key, value)| Some((key.strip_prefix(PREFIX)?, value.trim())))
    }

    /// An empty value counts as none.
    fn get(&self, name: &str) -> Option<&'a str> {
        self.own().find(|(key, value)| *key == name && !value.is_empty()).map(|(_, value)| value)
    }

    /// The items of a list with commas.
    fn list(&self, name: &str) -> Option<Vec<&'a str>> {
        self.get(name).map(items)
    }

    /// For the annotations that ingress-nginx gives their default when they are invalid.
    fn lenient<T>(&self, name: &str, expected: &str, parse: impl FnOnce(&'a str) -> Option<T>) -> Option<T> {
        let value = parse(self.get(name)?);
        if value.is_none() {
            self.warn(name, format_args!("expected {expected}, so the default applies"));
        }
        value
    }

    fn number(&self, name: &str) -> Option<u32> {
        self.lenient(name, "a whole number", |text| text.parse().ok())
    }

    fn switch(&self, name: &str) -> Option<bool> {
        self.lenient(name, "true or false", parse_switch)
    }

    fn is_on(&self, name: &str) -> bool {
        self.switch(name) == Some(true)
    }

    fn warn(&self, name: &str, why: impl std::fmt::Display) {
        self.warnings.borrow_mut().push(about(name, why));
    }
}

pub fn is_limit(key: &str) -> bool {
    key.strip_prefix(PREFIX).is_some_and(|name| name.starts_with("limit-"))
}

fn is_supported(name: &str) -> bool {
    SUPPORTED.iter().any(|names| names.contains(&name))
}

fn about(name: &str, why: impl std::fmt::Display) -> String {
    format!("{PREFIX}{name}: {why}")
}

fn items(list: &str) -> Vec<&str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
}

/// ingress-nginx reads a switch with Go's `ParseBool`.
fn parse_switch(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}
