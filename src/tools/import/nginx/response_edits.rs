//! What nginx adds to a response, hides from it and rewrites in it.

use serde_json::{Value, json};

use super::headers::{append, header_value};
use super::request::Request;
use super::scope::Scope;
use super::syntax::Directive;
use super::{Obstacle, times};
use crate::policy::SECOND;

/// The name prefixes of response headers that protect the client.
const PROTECTIVE: [&str; 9] = [
    "content-security-policy",
    "strict-transport-security",
    "x-frame-options",
    "x-content-type-options",
    "content-disposition",
    "referrer-policy",
    "permissions-policy",
    "cross-origin-",
    "cache-control",
];
/// Of the headers that nginx hides by default, these tell a client something about the upstream.
const HIDDEN_BY_DEFAULT: [&str; 2] = ["Server", "X-Accel-Redirect"];
const TEN_YEARS_IN_SECONDS: u64 = 315_360_000;

pub fn hide_headers(scope: &Scope, route: &mut Value) {
    let is_passed =
        |name: &&str| scope.all("proxy_pass_header").iter().any(|line| line.arg(0).eq_ignore_ascii_case(name));
    let listed = scope.all("proxy_hide_header").iter().map(|header| header.arg(0));
    let hidden: Vec<&str> = HIDDEN_BY_DEFAULT.into_iter().chain(listed).filter(|name| !is_passed(name)).collect();
    if !hidden.is_empty() {
        route["response_headers"]["remove"] = hidden.into();
    }
}

/// `add_header` and `expires`.
pub fn add_headers<'a>(scope: &Scope<'a>, request: &mut Request<'a>, route: &mut Value) -> Result<(), Obstacle<'a>> {
    let is_error = route["respond"]["status"].as_u64().is_some_and(|status| status >= 400);
    if let Some(expires) = scope.one("expires").filter(|_| !is_error) {
        add_expiry(expires, request, route);
    }
    for header in scope.all("add_header").iter().filter(|header| !is_error || header.arg(2) == "always") {
        let (name, text) = (header.arg(0).to_ascii_lowercase(), request.expand(header.arg(1)));
        if text.is_empty() || name == "content-length" {
            continue;
        }
        let key = if header.arg(2) == "always" { "response_headers" } else { "success_headers" };
        match header_value(&text, request).filter(|_| !matches!(&*name, "connection" | "upgrade")) {
            Some(value) => append(&mut route[key]["add"][name], value),
            None if PROTECTIVE.iter().any(|start| name.starts_with(start)) => {
                let why = format!("{name} protects the client, and its variable has no equivalent");
                return Err(Obstacle::new(header, why));
            }
            None => request.notes.add(header, format_args!("{name} has no equivalent, so it is not added")),
        }
    }
    Ok(())
}

/// nginx also writes an `Expires` date, but clients go by `Cache-Control`.
fn add_expiry(expires: &Directive, request: &mut Request, route: &mut Value) {
    let time = request.expand(expires.arg(0));
    let lifetime = match time.as_literal() {
        Some("off" | "") => return,
        Some("epoch") => Some("no-cache".to_owned()),
        Some("max") => Some(format!("max-age={TEN_YEARS_IN_SECONDS}")),
        Some(time) if time.starts_with('-') => Some("no-cache".to_owned()),
        Some(time) => times::parse(time.trim_start_matches('+')).map(|time| format!("max-age={}", time / SECOND)),
        None => None,
    };
    let Some(lifetime) = lifetime else {
        request.notes.add(expires, "only a fixed time is carried over, so the upstream's Cache-Control stays");
        return;
    };
    route["success_headers"] = json!({"remove": "Expires", "set": {"cache-control": lifetime}});
}

/// `proxy_redirect`, which is on by default unless `pass` has a variable.
pub fn rewrite_locations(scope: &Scope, pass: &Directive, request: &mut Request, route: &mut Value) {
    let (lines, mut rules) = (scope.all("proxy_redirect"), Vec::new());
    if lines.is_empty() && !pass.arg(0).contains('$') {
        rules.push(json!("upstream"));
    }
    for line in lines.iter().filter(|line| line.arg(0) != "off") {
        if line.arg(0) == "default" {
            rules.push(json!("upstream"));
            continue;
        }
        let [from, to] = [0, 1].map(|index| request.expand(line.arg(index)).template(&mut request.captured));
        match from.filter(|_| !line.arg(0).starts_with('~')).zip(to) {
            Some((from, to)) => rules.push(json!({"from": from, "to": to})),
            None => request.notes.add(line, "its pattern has no equivalent, so it does not rewrite any Location"),
        }
    }
    if !rules.is_empty() {
        route["rewrite_location"] = rules.into();
    } else if route.get("replace_prefix").is_some() {
        route["rewrite_location"] = "off".into();
    }
}

/// `proxy_cookie_path`, `proxy_cookie_domain` and `proxy_cookie_flags`.
pub fn edit_cookies<'a>(scope: &Scope<'a>, request: &mut Request<'a>, route: &mut Value) -> Result<(), Obstacle<'a>> {
    let lost = |line| Obstacle::new(line, "it may protect a cookie, and this form of it has no equivalent");
    let lines_of = |name| scope.all(name).iter().copied().filter(|line| line.arg(0) != "off");
    let mut attributes = Vec::new();
    for (key, name) in [("path", "proxy_cookie_path"), ("domain", "proxy_cookie_domain")] {
        for line in lines_of(name) {
            let (from, to) = (request.expand(line.arg(0)), request.expand(line.arg(1)));
            let texts = from.as_literal().filter(|from| !from.starts_with('~')).zip(to.as_literal());
            let (from, to) = texts.ok_or_else(|| lost(line))?;
            // Before `proxy_cookie_flags`, the way to add attributes was `proxy_cookie_path / "/; Secure"`.
            let (to, added) = to.split_once(';').filter(|_| from == "/").unwrap_or((to, ""));
            attributes.extend(added.split(';').map(str::trim).filter(|added| !added.is_empty()).map(str::to_owned));
            if from != to {
                append(&mut route["response_cookies"][key], json!({"from": from, "to": to}));
            }
        }
    }
    // nginx uses the first line that matches a cookie, so only one for all cookies can be carried over.
    if let Some(line) = lines_of("proxy_cookie_flags").next() {
        if !matches!(line.arg(0), "~" | "~.*" | "~^" | "~.") {
            return Err(lost(line));
        }
        for flag in &line.args[1..] {
            attributes.push(attribute_of(flag).ok_or_else(|| lost(line))?.to_owned());
        }
    }
    if !attributes.is_empty() {
        route["response_cookies"]["attributes"] = attributes.into();
    }
    Ok(())
}

fn attribute_of(flag: &str) -> Option<&'static str> {
    let attributes = ["Secure", "HttpOnly", "SameSite=Strict", "SameSite=Lax", "SameSite=None"];
    attributes.into_iter().find(|attribute| attribute.eq_ignore_ascii_case(flag))
}
