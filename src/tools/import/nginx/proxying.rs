//! `proxy_pass`: where a request goes, and with which path.

use serde_json::{Value, json};

use super::journey::Journey;
use super::request::Request;
use super::scope::Scope;
use super::syntax::Directive;
use super::{Importer, Obstacle, directives, headers, response_edits};
use crate::config::nginx_text::{Piece, Text};
use crate::config::parse_size;

/// The URL of a `proxy_pass`.
pub struct Destination {
    pub scheme: String,
    /// A host and port, the name of an `upstream`, or `unix:PATH`.
    pub host: String,
    /// What follows the host.
    pub path: Text,
}

impl Destination {
    pub fn read<'a>(pass: &'a Directive, request: &mut Request<'a>) -> Result<Self, Obstacle<'a>> {
        let url = request.expand(pass.arg(0));
        let unknown = || Obstacle::new(pass, "its server depends on the request in a way that no route can test");
        let (scheme, rest) = url.start().split_once("://").ok_or_else(unknown)?;
        let (host, separator) = match rest.strip_prefix("unix:") {
            Some(socket) => (socket.find(':').map(|end| &rest[..end + "unix:".len()]), ":"),
            None => (rest.find(['/', '?']).map(|end| &rest[..end]), ""),
        };
        let length = host.map_or(rest.len(), |host| host.len() + separator.len());
        let path = url.after(scheme.len() + "://".len() + length);
        if host.is_none() && !path.pieces().first().is_none_or(starts_path) {
            return Err(unknown());
        }
        Ok(Self { scheme: scheme.to_ascii_lowercase(), host: host.unwrap_or(rest).to_owned(), path })
    }

    /// nginx's `$proxy_host`.
    pub fn name(&self) -> &str {
        let default_port = if self.scheme == "https" { ":443" } else { ":80" };
        if self.host.starts_with("unix:") { "localhost" } else { self.host.trim_end_matches(default_port) }
    }

    fn port(&self) -> &str {
        let written = self.host.rsplit_once(':').map(|(_, port)| port).filter(|port| port.parse::<u16>().is_ok());
        written.unwrap_or(if self.scheme == "https" { "443" } else { "80" })
    }
}

/// Whether a variable right after the host is sure to be no part of it.
fn starts_path(piece: &Piece) -> bool {
    match piece {
        Piece::Literal(text) => text.starts_with('/'),
        Piece::Variable(name) => name == "request_uri" || name == "uri",
        Piece::Capture { regex, .. } => {
            let mut groups = regex.split('(').skip(1).filter(|group| !group.starts_with('?') || group.contains('>'));
            groups.all(|group| group.starts_with('/') || group.contains(">/"))
        }
    }
}

impl<'a> Importer<'a> {
    pub(super) fn add_proxying(
        &mut self,
        journey: &Journey<'a>,
        pass: &'a Directive,
        request: &mut Request<'a>,
        route: &mut Value,
    ) -> Result<(), Obstacle<'a>> {
        let scope = &journey.scope;
        if let Some(edit) = directives::lost_protection(scope) {
            return Err(Obstacle::new(edit, "it may protect something, and has no equivalent"));
        }
        check_method(scope, request)?;
        let destination = Destination::read(pass, request)?;
        request.variables.insert("proxy_host".to_owned(), Text::literal(destination.name()));
        request.variables.insert("proxy_port".to_owned(), Text::literal(destination.port()));
        let mut upstream = self.upstream_of(&destination, scope, pass, request)?;
        headers::set_host(&destination, scope, request, &mut upstream, route)?;
        route["upstream"] = self.output.define("upstreams", &destination.host, upstream).0.into();
        add_path(journey, pass, &destination.path, request, route)?;
        self.add_body_rules(journey, route);
        headers::add_request_edits(scope, self.real_ip, request, route);
        response_edits::hide_headers(scope, route);
        response_edits::rewrite_locations(scope, pass, request, route);
        response_edits::edit_cookies(scope, request, route)?;
        directives::note_defaults(scope, pass, self.notes);
        Ok(())
    }

    fn add_body_rules(&self, journey: &Journey, route: &mut Value) {
        let scope = &journey.scope;
        if let Some(withheld) = scope.one("proxy_pass_request_body").filter(|body| body.arg(0) == "off") {
            self.notes.add(withheld, "a request that has a body gets 413, instead of being sent on without it");
            route["max_body_size"] = 0.into();
            return;
        }
        // nginx holds a body of known length to the first of these limits, and a chunked one to the second.
        let [sized, chunked] = [&journey.found, scope].map(|scope| scope.one("client_max_body_size"));
        let written = |limit: Option<&'_ Directive>| limit.map_or("1m", |limit| limit.arg(0)).to_owned();
        let bytes = |limit| parse_size(&written(limit)).ok().filter(|bytes| *bytes > 0).unwrap_or(u64::MAX);
        let larger = if bytes(chunked) > bytes(sized) { chunked } else { sized };
        if let Some(limit) = chunked.filter(|_| bytes(chunked) > bytes(sized)) {
            self.notes.add(limit, "this applies to all bodies here; nginx applies it only to chunked ones");
        }
        if written(larger) != "0" {
            route["max_body_size"] = written(larger).into();
        }
        if !scope.is("proxy_request_buffering", "off") {
            route["buffer_request"] = true.into();
        }
    }
}

/// A route cannot change the method, so it takes only the requests whose method `proxy_method` would not change.
fn check_method<'a>(scope: &Scope<'a>, request: &mut Request<'a>) -> Result<(), Obstacle<'a>> {
    let Some(line) = scope.one("proxy_method").filter(|line| line.arg(0) != "$request_method") else { return Ok(()) };
    if request.has_method(|method| method == line.arg(0) || (method, line.arg(0)) == ("HEAD", "GET")) {
        return Ok(());
    }
    Err(Obstacle { status: 405, ..Obstacle::new(line, "Tidegate does not change a request's method") })
}

fn add_path<'a>(
    journey: &Journey<'a>,
    pass: &'a Directive,
    path: &Text,
    request: &mut Request<'a>,
    route: &mut Value,
) -> Result<(), Obstacle<'a>> {
    let lost = || Obstacle::new(pass, "the path that it sends has no equivalent");
    let replaces_prefix = !path.is_empty() && !pass.arg(0).contains('$') && !journey.has_new_path;
    if replaces_prefix && !request.is_rewritten {
        route["replace_prefix"] = path.start().into();
        return Ok(());
    }
    let url = match sent_url(journey, pass, path, request) {
        Some(url) if url.as_variable() == Some("request_uri") => return Ok(()),
        url => url.ok_or_else(lost)?,
    };
    let target = url.target(&mut request.captured).ok_or_else(lost)?;
    route["rewrite"] = if target == json!({"to": target["to"]}) { target["to"].clone() } else { target };
    Ok(())
}

/// The path and query that the upstream gets. `path` is the one in `pass`.
pub fn sent_url(journey: &Journey, pass: &Directive, path: &Text, request: &Request) -> Option<Text> {
    let has_variables = pass.arg(0).contains('$');
    if has_variables && !path.is_empty() {
        return Some(path.clone());
    }
    if path.is_empty() || journey.has_new_path {
        return Some(if request.is_rewritten { request.url() } else { Text::variable("request_uri") });
    }
    let prefix = &journey.location.text;
    request.path.start().starts_with(prefix).then(|| request.with_query(&path.then(&request.path.after(prefix.len()))))
}
