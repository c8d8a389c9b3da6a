//! Turns the URLs in an upstream's `Location`, `Content-Location` and `Refresh` into ones that its client can use.

use http::header::{CONTENT_LOCATION, LOCATION, REFRESH};
use http::uri::Authority;
use http::{HeaderMap, HeaderName};

use crate::config::routes::{LocationReplacement, LocationRule, Route};
use crate::features::headers::forwarded_prefix;
use crate::http::routing::template::{Variables, with_one_slash};
use crate::http::routing::{Request, rewrite};
use crate::upstream::{Address, Server, Upstream};

/// One request's way to an upstream, which its answer's URLs must retrace.
pub struct Locations<'a> {
    pub route: &'a Route,
    pub request: &'a Request,
    pub upstream: &'a Upstream,
}

struct Url<'a> {
    /// The scheme, host and port as written.
    origin: &'a str,
    https: bool,
    authority: Authority,
    /// The path, query and fragment.
    rest: &'a str,
}

impl Locations<'_> {
    pub fn rewrite(&self, rules: &[LocationRule], headers: &mut HeaderMap) {
        for name in [LOCATION, CONTENT_LOCATION, REFRESH] {
            let Some(value) = headers.get_mut(&name) else { continue };
            let Some((before, url)) = str::from_utf8(value.as_bytes()).ok().and_then(|text| split(&name, text)) else {
                continue;
            };
            let new_url = rules.iter().find_map(|rule| self.apply(rule, url));
            if let Some(Ok(new_value)) = new_url.map(|url| format!("{before}{url}").try_into()) {
                *value = new_value;
            }
        }
    }

    fn apply(&self, rule: &LocationRule, text: &str) -> Option<String> {
        let url = Url::parse(text);
        match rule {
            LocationRule::Upstream => {
                let url = url.filter(|url| !self.is_clients_site(url))?;
                let servers = self.upstream.servers();
                servers
                    .iter()
                    .filter(|server| self.names(&url, server))
                    .find_map(|server| self.outward(url.rest, server))
            }
            LocationRule::Paths => {
                let (origin, path) = match &url {
                    Some(url) if self.is_clients_site(url) => (url.origin, url.rest),
                    None if text.starts_with('/') && !text.starts_with("//") => ("", text),
                    _ => return None,
                };
                let path = self.upstream.servers().iter().find_map(|server| self.outward(path, server))?;
                Some(format!("{origin}{path}"))
            }
            LocationRule::Replace(LocationReplacement { from, to }) => {
                let variables = Variables::new(self.route, self.request);
                let filled = |template| String::from_utf8(variables.fill_text(template)).ok();
                let rest = text.strip_prefix(&filled(from)?)?;
                let url = filled(to)? + rest;
                Some(if url.starts_with('/') { with_one_slash(&url) } else { url })
            }
        }
    }

    fn is_clients_site(&self, url: &Url) -> bool {
        self.request.host.as_ref().is_some_and(|host| url.has_authority(host.as_bytes()))
    }

    fn names(&self, url: &Url, server: &Server) -> bool {
        // An upstream that moves its clients from HTTP to HTTPS would otherwise send them round in circles.
        if url.https != server.origin.https && url.https != (self.request.scheme() == "https") {
            return false;
        }
        let config = &self.upstream.config;
        let configured = [config.host.as_ref(), config.request_headers.host(), self.route.request_headers.host()];
        let mut sent_hosts = configured.into_iter().flatten();
        if sent_hosts.clone().any(|host| url.has_authority(host.as_bytes())) {
            return true;
        }
        let Address::Tcp(address) = &server.address else { return false };
        // Servers often put their own port after the name in `Host`.
        let has_name = |host: &[u8]| Authority::try_from(host).is_ok_and(|host| url.has_host(host.host()));
        url.has_authority(server.host.as_bytes())
            || (url.port() == address.port()
                && (url.has_host(server.origin.host())
                    || url.has_host(&address.ip().to_string())
                    || sent_hosts.any(|host| has_name(host.as_bytes()))
                    || (url.authority.port().is_some() && url.has_host(&self.request.host_name()))))
    }

    /// The path by which a client reaches `path` on `server`; `None` if this route does not lead there.
    fn outward(&self, path: &str, server: &Server) -> Option<String> {
        let outer = rewrite::removed_prefix(self.route, self.request).unwrap_or_default();
        let replacement = self.route.replace_prefix.as_deref().unwrap_or_default().trim_end_matches('/');
        let inner = format!("{}{replacement}", server.base_path);
        let rest = below(path, &inner);
        // An upstream that knows its public prefix has written it already.
        for known in forwarded_prefix(self.route, self.request).iter().chain([&outer]) {
            if !known.is_empty() && below(path, known).is_some() && (rest.is_none() || known.len() > inner.len()) {
                return Some(with_one_slash(path));
            }
        }
        Some(with_one_slash(&format!("{outer}{}", rest?)))
    }
}

/// What precedes the URL in a header, and the URL. `Refresh` is written as `5; url=/next`.
fn split<'a>(name: &HeaderName, value: &'a str) -> Option<(&'a str, &'a str)> {
    let start = if name == REFRESH { value.to_ascii_lowercase().find("url=")? + "url=".len() } else { 0 };
    Some(value.split_at(start))
}

/// What follows `prefix`, if it is made of whole segments of `path`.
fn below<'a>(path: &'a str, prefix: &str) -> Option<&'a str> {
    path.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#']))
}

impl<'a> Url<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (scheme, after) = text.split_once("://")?;
        let https = scheme.eq_ignore_ascii_case("https");
        if !https && !scheme.eq_ignore_ascii_case("http") {
            return None;
        }
        let (authority, rest) = after.split_at(after.find(['/', '?', '#']).unwrap_or(after.len()));
        Some(Self { origin: &text[..text.len() - rest.len()], https, authority: authority.parse().ok()?, rest })
    }

    fn default_port(&self) -> u16 {
        if self.https { 443 } else { 80 }
    }

    fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or(self.default_port())
    }

    fn has_host(&self, host: &str) -> bool {
        self.authority.host().trim_matches(['[', ']']).eq_ignore_ascii_case(host.trim_matches(['[', ']']))
    }

    fn has_authority(&self, authority: &[u8]) -> bool {
        Authority::try_from(authority).is_ok_and(|other| {
            self.has_host(other.host()) && self.port() == other.port_u16().unwrap_or(self.default_port())
        })
    }
}
