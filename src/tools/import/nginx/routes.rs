//! Converts one location into routes: one for each class of requests that it treats differently.

use std::rc::Rc;

use serde_json::{Value, json};

use super::journey::{Journey, Site};
use super::locations::{Kind, Location, LocationMatch};
use super::request::{MAX_CLASSES, Request};
use super::scope::Scope;
use super::script::Answer;
use super::syntax::Directive;
use super::{Importer, Obstacle, access, caching, merged, respond, response_edits};
use crate::config::nginx_text::Text;

pub type Routes<'a> = Result<Vec<Value>, Obstacle<'a>>;

/// What the routes of one block share.
pub struct Origin<'a> {
    pub block: &'a Directive,
    pub name: String,
    /// The keys that select the block's hosts and paths.
    pub selection: Value,
}

impl<'a> Importer<'a> {
    pub(super) fn add_location(
        &mut self,
        entry: &LocationMatch<'a>,
        site: &Site<'a>,
        start: &Request<'a>,
        hosts: &Value,
    ) {
        let (location, mut request) = (&entry.location, start.clone());
        let text = &*location.text;
        let conditions = match entry.plain_path() {
            Some((path, true)) => json!({"equals": path}),
            Some((start, false)) => json!({"starts_with": start}),
            None if entry.under.len() > 1 => json!({"starts_with": entry.under}),
            None => json!({}),
        };
        if let Some(start) = conditions["starts_with"].as_str() {
            start.clone_into(&mut request.conditions.start);
        }
        if location.kind == Kind::Exact {
            request.path = Text::literal(text);
        }
        request.conditions.regexes.extend(location.regexes.iter().cloned());
        location.capture(&mut request);
        let name = format!("{} {text}{}", self.server_label, if entry.adds_slash { " slash" } else { "" });
        let origin =
            Origin { block: location.directive, name, selection: merged(hosts, &json!({"match": conditions})) };
        self.add_classes(&origin, &request, |importer, request| {
            if entry.adds_slash {
                let mut route = json!({"redirect": {"to": text.replace('{', "%7B"), "status": 301}});
                response_edits::add_headers(&location.scope, request, &mut route)?;
                Ok(vec![route])
            } else if location.scope.one("internal").is_some() {
                Ok(vec![respond(404)])
            } else {
                importer.routes_of(site, location, request)
            }
        });
    }

    /// Adds what `routes_of` gives for each class of the requests in `start`. A class that has no route is closed.
    pub(super) fn add_classes(
        &mut self,
        origin: &Origin<'a>,
        start: &Request<'a>,
        mut routes_of: impl FnMut(&mut Self, &mut Request<'a>) -> Routes<'a>,
    ) {
        let classes = start.classes(|request| routes_of(self, request));
        let classes = classes.unwrap_or_else(|| vec![(start.clone(), Err(too_many_classes(origin.block)))]);
        let mut kept: Vec<(Value, Routes)> = Vec::new();
        for (request, routes) in classes {
            let selection = merged(&origin.selection, &request.selection(self.output.listeners()));
            // A class needs no routes of its own if the next one is wider and is treated in the same way.
            while kept.pop_if(|(own, earlier)| *earlier == routes && merged(own, &selection) == *own).is_some() {}
            kept.push((selection, routes));
        }
        let is_whole = kept.len() == 1;
        for (selection, routes) in kept {
            let added = routes.and_then(|routes| {
                let routes = routes.iter().map(|route| merged(&selection, route)).collect();
                self.output.add_routes(&origin.name, routes).map_err(|why| Obstacle::new(origin.block, why))
            });
            if let Err(obstacle) = added {
                self.close(origin, &selection, &obstacle, is_whole);
            }
        }
    }

    fn close(&mut self, origin: &Origin, selection: &Value, obstacle: &Obstacle, is_whole: bool) {
        let (Obstacle { directive, why, status }, block) = (obstacle, origin.block);
        let place = if block.contains(directive) { String::new() } else { format!(" at {}", block.at) };
        let extent = if is_whole { "" } else { " to some requests" };
        self.notes
            .add(directive, format_args!("{why}; the {}{place} is closed{extent}, and answers {status}", block.name));
        if is_whole && block.name == "location" {
            block.handle_own_lines();
        }
        let name = format!("{} closed", origin.name);
        if self.output.add_routes(&name, vec![merged(selection, &respond(*status))]).is_err() {
            // The class's own conditions are at fault, so all of the block's requests are refused.
            let mut wider = merged(&origin.selection, &respond(*status));
            wider["match"] = selection["match"].clone();
            if let Some(listeners) = selection.get("listeners") {
                wider["listeners"] = listeners.clone();
            }
            self.output.add_route(&name, wider);
        }
    }

    pub(super) fn routes_of(
        &mut self,
        site: &Site<'a>,
        first: &Rc<Location<'a>>,
        request: &mut Request<'a>,
    ) -> Routes<'a> {
        let journey = site.follow(request, first)?;
        // The request passes each checkpoint, but a route has one set of rules.
        let mut limits = json!({});
        if let Some(scope) = journey.checkpoints.iter().find(|scope| scope.has_any(&["limit_req", "limit_conn"])) {
            self.add_limits(scope, &mut limits)?;
        }
        let guarded = access::the_one_with(&journey.checkpoints, &access::CREDENTIALS)?;
        let is_either = guarded.and_then(|scope| scope.one("satisfy")).is_some_and(|satisfy| satisfy.arg(0) == "any");
        let mut routes = Vec::new();
        for verdict in access::by_address(&journey.checkpoints, self.real_ip, is_either)? {
            let mut route = json!({});
            if let Some(clients) = verdict.clients {
                route["match"]["clients"] = clients.into();
            }
            // With `satisfy any`, an allowed address needs no credentials, and credentials make up for the address.
            if verdict.is_allowed || is_either {
                let variables = request.variables.clone();
                if let Some(scope) = guarded.filter(|_| !(is_either && verdict.is_allowed)) {
                    route["auth"] = self.auth_of(site, scope, request)?;
                }
                route = merged(&route, &self.target(&journey, request)?);
                request.variables = variables;
            } else {
                route = merged(&route, &respond(403));
                response_edits::add_headers(&journey.found, request, &mut route)?;
            }
            routes.push(merged(&route, &limits));
        }
        Ok(routes)
    }

    fn target(&mut self, journey: &Journey<'a>, request: &mut Request<'a>) -> Result<Value, Obstacle<'a>> {
        let (scope, location) = (&journey.scope, &journey.location);
        if let Some(answer) = &journey.answer {
            return answer_route(answer, scope, request);
        }
        let Some(pass) = journey.proxy_pass() else { return without_proxy(location) };
        let mut route = json!({});
        self.add_proxying(journey, pass, request, &mut route)?;
        response_edits::add_headers(scope, request, &mut route)?;
        caching::add_cache(scope, self.notes, &mut route);
        caching::add_compression(scope, &mut route);
        Ok(route)
    }
}

pub fn too_many_classes(block: &Directive) -> Obstacle<'_> {
    Obstacle::new(block, format!("its conditions would need more than {MAX_CLASSES} routes"))
}

fn without_proxy<'a>(location: &Location<'a>) -> Result<Value, Obstacle<'a>> {
    if location.text.is_empty() && !location.scope.has_any(&["root", "alias"]) {
        return Ok(respond(404));
    }
    if let Some(pass) = location.directive.block.iter().find(|line| line.name.ends_with("_pass")) {
        return Err(Obstacle::new(pass, "only `proxy_pass` is carried over"));
    }
    let why = match &location.text {
        path if path.contains("acme-challenge") => "Tidegate serves no files, but gets certificates with `tls: acme`",
        _ => "it has no `proxy_pass` or `return`, and Tidegate serves no files",
    };
    Err(Obstacle::new(location.directive, why))
}

pub fn answer_route<'a>(
    answer: &Answer<'a>,
    scope: &Scope<'a>,
    request: &mut Request<'a>,
) -> Result<Value, Obstacle<'a>> {
    let Answer { directive, status, text } = answer;
    if *status == 444 {
        return Err(Obstacle::guard(directive, "closing the connection has no equivalent"));
    }
    let lost = || Obstacle::new(directive, "its variables have no equivalent");
    let mut route = respond(*status);
    if matches!(status, 301..=303 | 307 | 308) {
        if let Some(url) = text.as_literal() {
            route["respond"]["headers"]["location"] = url.into();
        } else {
            route = json!({"redirect": text.target(&mut request.captured).ok_or_else(lost)?});
            route["redirect"]["status"] = json!(status);
        }
    } else if !text.is_empty() && !matches!(status, 204 | 205 | 304) {
        route["respond"]["body"] = text.as_literal().ok_or_else(lost)?.into();
        if let Some(media) = scope.one("default_type") {
            route["respond"]["headers"]["content-type"] = media.arg(0).into();
        }
    }
    response_edits::add_headers(scope, request, &mut route)?;
    Ok(route)
}
