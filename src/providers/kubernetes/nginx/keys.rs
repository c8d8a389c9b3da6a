//! The annotations that become keys of a route or an upstream.

use serde_json::{Map, Value, json};

use super::{ALLOW_LISTS, Nginx, PREFIX, about};
use crate::config::parse_size;
use crate::config::provider::{Template, TemplateKeys};
use crate::config::tls::ClientTls;

pub const NAMES: [&str; 21] = [
    "allowlist-source-range",
    "backend-protocol",
    "denylist-source-range",
    "force-ssl-redirect",
    "limit-allowlist",
    "limit-burst-multiplier",
    "limit-rpm",
    "limit-rps",
    "limit-whitelist",
    "preserve-trailing-slash",
    "proxy-body-size",
    "proxy-connect-timeout",
    "proxy-cookie-domain",
    "proxy-cookie-path",
    "proxy-read-timeout",
    "proxy-send-timeout",
    "ssl-redirect",
    "upstream-vhost",
    "use-regex",
    "whitelist-source-range",
    "x-forwarded-prefix",
];
const USUAL_MULTIPLIER: u64 = 5;
const USUAL_BODY_BYTES: u64 = 1 << 20;
const USUAL_CONNECT_SECONDS: u32 = 5;
const USUAL_READ_SECONDS: u64 = 60;
/// The longest duration that a config may have. Users write larger numbers to mean "never".
const MAX_SECONDS: u64 = 366 * 24 * 3600;

pub struct BackendProtocol {
    pub uses_tls: bool,
    /// The upstream's `protocol`, if the annotation decides it.
    version: Option<&'static str>,
}

/// Adds keys, and notes which annotation set each one.
struct Writer<'a> {
    section: &'static str,
    keys: &'a mut Map<String, Value>,
    places: &'a mut Vec<(String, String)>,
}

impl Writer<'_> {
    /// A key that a `tidegate/` annotation has set stays as it is.
    fn put(&mut self, key: &str, value: impl Into<Value>, annotation: &str) {
        if !self.keys.contains_key(key) {
            self.keys.insert(key.to_owned(), value.into());
            self.places.push((format!("{}.{key}", self.section), format!("{PREFIX}{annotation}")));
        }
    }
}

impl Nginx<'_> {
    /// Each limit, with the annotation that sets it.
    pub fn limits(&self) -> Result<Vec<(String, Value)>, String> {
        let number = |name| {
            let number = self.get(name).map(str::parse::<u32>).transpose();
            number.map(|number| number.map(u64::from)).map_err(|_| about(name, "expected a whole number"))
        };
        let multiplier = number("limit-burst-multiplier")?.unwrap_or(USUAL_MULTIPLIER);
        let exempt = self.list("limit-allowlist").or(self.list("limit-whitelist")).unwrap_or_default();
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

    /// Returns each key that an annotation has set, with that annotation.
    pub fn add_keys(&self, keys: &mut TemplateKeys) -> Result<Vec<(String, String)>, String> {
        let mut places = Vec::new();
        let mut route = Writer { section: "route", keys: &mut keys.route, places: &mut places };
        self.add_source_ranges(&mut route)?;
        self.add_body_size(&mut route);
        self.add_cookie_edits(&mut route)?;
        let mut upstream = Writer { section: "upstream", keys: &mut keys.upstream, places: &mut places };
        self.add_timeouts(&mut upstream);
        let protocol = self.backend_protocol()?;
        if let Some(version) = protocol.version {
            upstream.put("protocol", version, "backend-protocol");
        }
        self.add_headers(&mut upstream, protocol.uses_tls);
        Ok(places)
    }

    /// Sets what no key can express.
    pub fn complete(&self, template: &mut Template) {
        if self.backend_protocol().is_ok_and(|protocol| protocol.uses_tls) {
            template.upstream.tls = ClientTls::unverified();
        }
        if template.route.cors.is_none() {
            template.route.cors = self.cors().map(Box::new);
        }
    }

    pub(super) fn backend_protocol(&self) -> Result<BackendProtocol, String> {
        let (uses_tls, version) = match &*self.get("backend-protocol").unwrap_or("HTTP").to_ascii_uppercase() {
            "HTTP" => (false, None),
            "HTTPS" => (true, Some("http1")),
            "GRPC" => (false, Some("http2")),
            "GRPCS" => (true, Some("http2")),
            _ => return Err(about("backend-protocol", "only HTTP, HTTPS, GRPC and GRPCS are supported")),
        };
        Ok(BackendProtocol { uses_tls, version })
    }

    fn add_source_ranges(&self, route: &mut Writer) -> Result<(), String> {
        for name in ALLOW_LISTS {
            if let Some(networks) = self.list(name) {
                route.put("allow", networks, name);
            }
        }
        // A list that a template has left empty must not open the Ingress to everyone.
        if let Some((name, _)) =
            self.own().find(|(name, _)| ALLOW_LISTS.contains(name) && !route.keys.contains_key("allow"))
        {
            return Err(about(name, "it lists no network"));
        }
        if let Some(networks) = self.list("denylist-source-range") {
            route.put("deny", networks, "denylist-source-range");
        }
        Ok(())
    }

    fn add_body_size(&self, route: &mut Writer) {
        const NAME: &str = "proxy-body-size";
        match self.lenient(NAME, "a size such as 8m", |text| parse_size(text).ok()) {
            Some(0) => {}
            Some(bytes) => route.put("max_body_size", bytes, NAME),
            None if self.get(NAME).is_some() => route.put("max_body_size", USUAL_BODY_BYTES, NAME),
            None if self.has_defaults => _ = route.keys.entry("max_body_size").or_insert(USUAL_BODY_BYTES.into()),
            None => {}
        }
    }

    fn add_cookie_edits(&self, route: &mut Writer) -> Result<(), String> {
        let mut edits = Map::new();
        for (key, name) in [("domain", "proxy-cookie-domain"), ("path", "proxy-cookie-path")] {
            let Some(text) = self.get(name).filter(|text| *text != "off") else { continue };
            match text.split_whitespace().collect::<Vec<_>>()[..] {
                [from, to] if !text.contains(['~', '$', '"', '\'']) => {
                    edits.insert(key.to_owned(), json!({"from": from, "to": to}));
                }
                _ => return Err(about(name, "expected two words, without quotes, variables or a regular expression")),
            }
        }
        if !edits.is_empty() {
            route.put("response_cookies", edits, "proxy-cookie-*");
        }
        Ok(())
    }

    fn add_timeouts(&self, upstream: &mut Writer) {
        let seconds = |name| {
            self.lenient(name, "a number of seconds", |text| {
                text.parse::<u64>().ok().filter(|count| *count > 0).map(|count| count.min(MAX_SECONDS))
            })
        };
        if let Some(connect) = seconds("proxy-connect-timeout") {
            upstream.put("connect_timeout", format!("{connect}s"), "proxy-connect-timeout");
        } else if self.has_defaults {
            upstream.keys.insert("connect_timeout".to_owned(), format!("{USUAL_CONNECT_SECONDS}s").into());
        }
        let (read, send) = (seconds("proxy-read-timeout"), seconds("proxy-send-timeout"));
        if let Some(read) = read {
            upstream.put("timeout", format!("{read}s"), "proxy-read-timeout");
        }
        // One timeout covers silence in both directions.
        if read.is_some() || send.is_some() {
            let longest = read.unwrap_or(USUAL_READ_SECONDS).max(send.unwrap_or(0));
            let name = if send == Some(longest) { "proxy-send-timeout" } else { "proxy-read-timeout" };
            upstream.put("idle_timeout", format!("{longest}s"), name);
        }
    }

    fn add_headers(&self, upstream: &mut Writer, uses_tls: bool) {
        let mut set = Map::new();
        match self.lenient("upstream-vhost", "a host without variables", |host| (!host.contains('$')).then_some(host)) {
            Some(host) => upstream.put("host", host, "upstream-vhost"),
            // An `https://` server would get its own address.
            None if uses_tls => _ = set.insert("Host".to_owned(), json!({"template": "{authority}"})),
            None => {}
        }
        if self.has_defaults {
            set.insert("X-Real-IP".to_owned(), json!({"from": "ip"}));
            for name in ["X-Forwarded-Scheme", "X-Scheme"] {
                set.insert(name.to_owned(), json!({"template": "{scheme}"}));
            }
        }
        let prefix = self.lenient("x-forwarded-prefix", "a path without variables", |prefix| {
            prefix.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'$').then_some(prefix)
        });
        if let Some(prefix) = prefix.filter(|_| self.get("rewrite-target").is_some()) {
            set.insert("X-Forwarded-Prefix".to_owned(), prefix.into());
        }
        if !set.is_empty() {
            upstream.keys.insert("request_headers".to_owned(), json!({"set": set}));
        }
    }
}
