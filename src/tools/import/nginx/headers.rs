//! What nginx adds to, and keeps out of, the messages that it passes on.

use serde_json::{Value, json};

use super::Obstacle;
use super::notes::Notes;
use super::scope::Scope;
use super::syntax::Directive;

/// Headers that Tidegate sets or passes on by itself.
const AUTOMATIC: [&str; 6] =
    ["connection", "upgrade", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-request-id"];
/// Directives that hide or harden part of a message and have no equivalent, each with the value that turns it off.
const LOST_EDITS: [(&str, &str); 19] = [
    ("proxy_pass_request_headers", "on"),
    ("proxy_pass_request_body", "on"),
    ("proxy_set_body", "$request_body"),
    ("proxy_method", "$request_method"),
    ("proxy_cookie_path", "off"),
    ("proxy_cookie_domain", "off"),
    ("proxy_cookie_flags", "off"),
    ("set_cookie_flag", "off"),
    ("more_set_headers", "off"),
    ("more_set_input_headers", "off"),
    ("more_clear_input_headers", "off"),
    ("more_clear_headers", "off"),
    ("security_headers", "off"),
    ("header_filter_by_lua", "off"),
    ("body_filter_by_lua", "off"),
    ("js_header_filter", "off"),
    ("js_body_filter", "off"),
    ("proxy_ssl_crl", "off"),
    ("proxy_ssl_conf_command", "off"),
];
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
/// Up to this many dashes, every mix of dashes and underscores in a name is removed. Beyond it, the only variant
/// removed is the one with underscores throughout.
const MAX_DASHES_VARIED: usize = 4;

/// A directive without which the upstream or the client would get something that nginx kept from it.
pub fn lost_edit<'a>(scope: &Scope<'a>) -> Option<&'a Directive> {
    for name in scope.names() {
        let Some((_, idle)) = LOST_EDITS.iter().find(|(start, _)| name.starts_with(start)) else { continue };
        if let Some(edit) = scope.all(name).iter().find(|edit| edit.arg(0) != *idle) {
            return Some(edit);
        }
    }
    None
}

pub fn add_request_edits(scope: &Scope, route: &mut Value, notes: &Notes) {
    let mut removed = Vec::new();
    // nginx drops a client's `X_User`, which a CGI or WSGI server would read as `X-User`.
    let drops_underscores = scope.one("underscores_in_headers").is_none_or(|allowed| allowed.arg(0) != "on");
    for header in scope.all("proxy_set_header") {
        let (name, value) = (header.arg(0).to_ascii_lowercase(), header.arg(1));
        if name == "host" || name == "connection" || (AUTOMATIC.contains(&&*name) && value.starts_with('$')) {
            continue;
        }
        if value == format!("$http_{}", name.replace('-', "_")) {
            continue;
        }
        if value.contains('$') {
            notes.add(header, format_args!("{name} holds a variable; it is removed, so that no client sets it"));
        }
        // The gateway itself drops such spellings of the forwarding headers.
        if drops_underscores && name != "x-real-ip" && !name.starts_with("x-forwarded-") {
            removed.extend(spellings_with_underscores(&name));
        }
        if value.is_empty() || value.contains('$') {
            removed.push(name);
        } else {
            route["request_headers"]["set"][name] = value.into();
        }
    }
    if !removed.is_empty() {
        route["request_headers"]["remove"] = removed.into();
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

/// The upstream's headers that the client does not get.
pub fn hide_response_headers(scope: &Scope, route: &mut Value) {
    let mut hidden: Vec<&str> = scope.all("proxy_hide_header").iter().map(|header| header.arg(0)).collect();
    let is_passed =
        |name: &str| scope.all("proxy_pass_header").iter().any(|line| line.arg(0).eq_ignore_ascii_case(name));
    if scope.one("server_tokens").is_some_and(|tokens| tokens.arg(0) == "off") && !is_passed("Server") {
        hidden.push("Server");
    }
    let is_internal = |location: &&Directive| location.block.iter().any(|inner| inner.name == "internal");
    if scope.of_server("location").iter().any(is_internal) && !is_passed("X-Accel-Redirect") {
        hidden.push("X-Accel-Redirect");
    }
    if !hidden.is_empty() {
        route["response_headers"]["remove"] = hidden.into();
    }
}

pub fn add_response_headers<'a>(scope: &Scope<'a>, route: &mut Value) -> Result<(), Obstacle<'a>> {
    if let Some(expires) = scope.one("expires") {
        // An upstream's `no-store` or `private` is replaced in nginx too.
        let forbids_reuse = expires.arg(0) == "epoch" || expires.arg(0).starts_with('-');
        expires.is_handled.set(forbids_reuse);
        if forbids_reuse {
            route["response_headers"]["set"]["cache-control"] = json!(["no-cache"]);
        }
    }
    for header in scope.all("add_header") {
        let (name, has_variable) = (header.arg(0).to_ascii_lowercase(), header.arg(1).contains('$'));
        if has_variable && PROTECTIVE.iter().any(|start| name.starts_with(start)) {
            return Err(Obstacle::new(
                header,
                format!("{name} protects the client, and its variable has no equivalent"),
            ));
        }
        if has_variable || name == "content-length" {
            header.is_handled.set(false);
            continue;
        }
        match &mut route["response_headers"]["set"][name] {
            Value::Array(values) => values.push(header.arg(1).into()),
            unset => *unset = json!([header.arg(1)]),
        }
    }
    Ok(())
}
