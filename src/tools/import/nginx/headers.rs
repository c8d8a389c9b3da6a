//! The headers that an upstream gets: `proxy_set_header` and `proxy_pass_request_headers`.

use serde_json::{Value, json};

use super::Obstacle;
use super::auth::CONSUMER;
use super::proxying::Destination;
use super::real_ip::RealIp;
use super::request::Request;
use super::scope::Scope;
use super::syntax::Directive;
use crate::config::nginx_text::Text;

/// The gateway sets these to suit its own connection. `Host` is dealt with apart.
const NOT_EDITED: [&str; 6] = ["host", "connection", "upgrade", "content-length", "transfer-encoding", "te"];
/// Rails and others hand a file over to nginx when they get these. Without them they send it themselves.
const FILE_OFFERS: [&str; 2] = ["x-sendfile-type", "x-accel-mapping"];
/// Up to this many dashes, every mix of dashes and underscores in a name is removed. Beyond it, the only variant
/// removed is the one with underscores throughout.
const MAX_DASHES_VARIED: usize = 4;

/// A value in a route's `request_headers` or `response_headers`. `None` if a variable has no equivalent.
pub fn header_value(text: &Text, request: &mut Request) -> Option<Value> {
    if let Some(literal) = text.as_literal() {
        return Some(literal.into());
    }
    let name = text.as_variable().unwrap_or_default();
    let part = match (name, name.split_once('_')) {
        ("remote_addr", _) => "ip".to_owned(),
        ("request_method", _) => "method".to_owned(),
        (CONSUMER, _) => "consumer".to_owned(),
        (_, Some(("http", header))) if header != "host" => format!("header:{}", header.replace('_', "-")),
        (_, Some(("arg", field))) => format!("query:{field}"),
        (_, Some(("cookie", cookie))) => format!("cookie:{cookie}"),
        _ => return Some(json!({"template": text.template(&mut request.captured)?})),
    };
    Some(json!({"from": part}))
}

pub fn set_host<'a>(
    destination: &Destination,
    scope: &Scope<'a>,
    request: &mut Request<'a>,
    upstream: &mut Value,
    route: &mut Value,
) -> Result<(), Obstacle<'a>> {
    let Some(header) = scope.all("proxy_set_header").iter().find(|line| line.arg(0).eq_ignore_ascii_case("host"))
    else {
        upstream["host"] = destination.name().into();
        return Ok(());
    };
    let host = request.expand(header.arg(1));
    // This is what an http:// server gets anyway.
    if host.as_variable() == Some("http_host") && destination.scheme != "https" {
        return Ok(());
    }
    match header_value(&host, request) {
        Some(Value::String(host)) => upstream["host"] = host.into(),
        Some(value) => route["request_headers"]["set"]["host"] = value,
        None => return Err(Obstacle::new(header, "without it the upstream would get whatever Host the client sends")),
    }
    Ok(())
}

pub fn add_request_edits(scope: &Scope, real_ip: &RealIp, request: &mut Request, route: &mut Value) {
    let passes_headers = !scope.is("proxy_pass_request_headers", "off");
    if !passes_headers {
        route["pass_request_headers"] = false.into();
    }
    let mut removed = Vec::new();
    // nginx drops a client's `X_User`, which a CGI or WSGI server would read as `X-User`.
    let drops_underscores = !scope.is("underscores_in_headers", "on");
    for header in scope.all("proxy_set_header") {
        let name = header.arg(0).to_ascii_lowercase();
        if NOT_EDITED.contains(&&*name) || (passes_headers && is_automatic(&name, header, real_ip, request)) {
            continue;
        }
        let value = request_value(&name, header, request);
        if value.as_ref().is_some_and(|value| value["from"] == "ip") && !real_ip.holds_in(scope) {
            request.notes.add(header, "the address may differ, because this `set_real_ip_from` is not carried over");
        }
        // The gateway itself drops such spellings of the forwarding headers, and of those that it fills in.
        let is_fixed = value.as_ref().is_none_or(Value::is_string);
        if drops_underscores && is_fixed && name != "x-real-ip" && !name.starts_with("x-forwarded-") {
            removed.extend(spellings_with_underscores(&name));
        }
        match value {
            Some(value) => append(&mut route["request_headers"]["set"][name], value),
            None => removed.push(name),
        }
    }
    if route.get("replace_prefix").is_some() && passes_headers {
        removed.push("x-forwarded-prefix".to_owned());
    }
    if !removed.is_empty() {
        route["request_headers"]["remove"] = removed.into();
    }
}

/// `None` if the header is not to be sent.
fn request_value(name: &str, header: &Directive, request: &mut Request) -> Option<Value> {
    if FILE_OFFERS.contains(&name) {
        request.notes.add(header, "it is removed, so that the upstream sends files itself and not by X-Accel-Redirect");
        return None;
    }
    let text = request.expand(header.arg(1));
    let value = header_value(&text, request);
    if value.is_none() {
        request.notes.add(header, format_args!("the variable in {name} has no equivalent, so the header is removed"));
    }
    value.filter(|_| !text.is_empty())
}

/// Whether the gateway sends this header by itself.
fn is_automatic(name: &str, header: &Directive, real_ip: &RealIp, request: &Request) -> bool {
    let value = header.arg(1);
    match (name, value) {
        ("x-forwarded-for", "$proxy_add_x_forwarded_for") | ("x-request-id", "$request_id") => true,
        ("x-forwarded-proto", "$scheme") => !real_ip.trusts_any(),
        ("x-forwarded-for" | "x-forwarded-proto" | "x-forwarded-host", _)
            if value.starts_with("$http_x_forwarded_") || request.definitions.is_map(value) =>
        {
            request.notes.add(header, format_args!("{name} is passed on only from the proxies in `trusted_proxies`"));
            true
        }
        _ => false,
    }
}

/// Adds a value to a header, which has one or a list.
pub fn append(values: &mut Value, value: Value) {
    match values {
        Value::Null => *values = value,
        Value::Array(earlier) => earlier.push(value),
        earlier => *earlier = json!([earlier.take(), value]),
    }
}

fn spellings_with_underscores(name: &str) -> Vec<String> {
    let dashes: Vec<usize> = name.match_indices('-').map(|(place, _)| place).collect();
    if dashes.len() > MAX_DASHES_VARIED {
        return vec![name.replace('-', "_")];
    }
    let mut spellings = vec![name.to_owned()];
    for dash in dashes {
        for mut spelling in spellings.clone() {
            spelling.replace_range(dash..=dash, "_");
            spellings.push(spelling);
        }
    }
    spellings.split_off(1)
}
