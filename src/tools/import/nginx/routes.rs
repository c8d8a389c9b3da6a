//! Converts one location into a route, or into several if it depends on the client's address or the method.

use serde_json::{Value, json};

use super::locations::{Kind, Location, LocationMatch};
use super::scope::Scope;
use super::syntax::Directive;
use super::{Importer, Obstacle, access, headers, merged, respond};

impl<'a> Importer<'a> {
    /// `place` holds the hosts. `root` is the location's server.
    pub(super) fn add_location(&mut self, entry: &LocationMatch<'a>, root: &Location<'a>, place: &Value) {
        let location = &*entry.location;
        let text = &*location.text;
        let conditions = match location.kind {
            _ if entry.adds_slash => json!({"equals": text.strip_suffix('/')}),
            Kind::Exact => json!({"equals": text}),
            Kind::Regex if entry.under.len() > 1 => json!({"starts_with": entry.under, "regex": text}),
            Kind::Regex => json!({"regex": text}),
            _ => json!({"starts_with": if text.is_empty() { "/" } else { text }}),
        };
        let (place, name) = (merged(place, &json!({"match": conditions})), format!("{} {text}", self.server_label));
        let routes = if entry.adds_slash {
            Ok(vec![json!({"respond": {"status": 301, "headers": {"location": text}}})])
        } else {
            self.routes_of(location, root)
        };
        let added = routes.and_then(|routes| {
            let routes: Vec<_> = routes.iter().map(|route| merged(&place, route)).collect();
            let name = if entry.adds_slash { format!("{name} slash") } else { name.clone() };
            self.output.add_routes(&name, routes).map_err(|why| Obstacle::new(location.directive, why))
        });
        if let Err(obstacle) = added {
            self.close(&name, &place, &obstacle, location.directive);
        }
    }

    pub(super) fn close(&mut self, name: &str, place: &Value, obstacle: &Obstacle, block: &Directive) {
        let Obstacle { directive, why, status } = obstacle;
        let what =
            if directive.at == block.at { "it".to_owned() } else { format!("the {} at {}", block.name, block.at) };
        self.notes.add(directive, format_args!("{why}; {what} is closed, and answers {status}"));
        self.output.add_route(&format!("{name} closed"), merged(place, &respond(*status)));
    }

    fn routes_of(&mut self, location: &Location<'a>, root: &Location<'a>) -> Result<Vec<Value>, Obstacle<'a>> {
        let (scope, lost) = (&location.scope, |guard| Obstacle::guard(guard, "this rule cannot be applied"));
        if let Some(condition) = access::lost_condition(scope) {
            return Err(lost(condition));
        }
        if location.is_widened || (location.kind == Kind::Regex && !location.inner.is_empty()) {
            location.directive.handle_whole();
            let why = "look-around, back-references and locations inside a regular expression have no equivalent";
            return Err(Obstacle::guard(location.directive, why));
        }
        if scope.one("internal").is_some() {
            location.directive.block.iter().filter(|inner| inner.name != "location").for_each(Directive::handle_whole);
            return Ok(vec![respond(404)]);
        }
        // `return` answers before any limit or access rule.
        if let Some(answer) = scope.own("return").first().filter(|_| scope.own("rewrite").is_empty()) {
            let mut route = fixed_answer(answer, scope)?;
            headers::add_response_headers(scope, &mut route)?;
            return Ok(vec![route]);
        }
        if let Some(guard) = access::lost_guard(scope) {
            return Err(lost(guard));
        }
        let (verdicts, mut limited) =
            (access::by_address(scope, self.real_ip.holds_in(scope)).map_err(lost)?, json!({}));
        self.add_limits(scope, &mut limited)?;
        let (refused, mut routes) = (merged(&respond(403), &limited), Vec::new());
        let served = if verdicts.iter().any(|verdict| verdict.is_allowed) {
            merged(&self.target(location, root)?, &limited)
        } else {
            refused.clone()
        };
        let only = scope.own("limit_except").first().copied();
        if let Some(only) = only {
            only.handle_whole();
            if !matches!(&only.block[..], [rule] if rule.name == "deny" && rule.arg(0) == "all") {
                self.notes.add(only, "the other methods are closed to everyone");
            }
        }
        for verdict in verdicts {
            let whom = verdict.clients.map_or_else(|| json!({}), |clients| json!({"match": {"clients": clients}}));
            if verdict.is_allowed {
                let methods = only.map_or_else(|| json!({}), |only| json!({"methods": only.args}));
                routes.push(merged(&merged(&whom, &methods), &served));
            }
            routes.extend((!verdict.is_allowed || only.is_some()).then(|| merged(&whom, &refused)));
        }
        Ok(routes)
    }

    fn target(&mut self, location: &Location<'a>, root: &Location<'a>) -> Result<Value, Obstacle<'a>> {
        let scope = &self.named_fallback(location, root).unwrap_or(location).scope;
        let Some(pass) = scope.own("proxy_pass").first() else {
            let serves_files = scope.names().any(|name| matches!(name, "root" | "alias" | "try_files"));
            return if location.text.is_empty() && !serves_files {
                Ok(respond(404))
            } else {
                Err(Obstacle::new(location.directive, "only `proxy_pass` and `return` can answer"))
            };
        };
        if let Some(answer) = location.scope.own("return").first() {
            return Err(Obstacle::guard(answer, "it cannot be applied beside a `rewrite`"));
        }
        if let Some(try_files) = scope.own("try_files").first() {
            return Err(Obstacle::new(try_files, "it lets only requests for existing files through"));
        }
        let mut route = json!({});
        self.add_proxying(location, scope, pass, &mut route)?;
        headers::add_response_headers(scope, &mut route)?;
        Ok(route)
    }

    /// The `@app` of `try_files $uri @app`, if it does nothing but proxy.
    fn named_fallback<'l>(&self, location: &Location<'a>, root: &'l Location<'a>) -> Option<&'l Location<'a>> {
        let try_files = location.directive.block.iter().find(|directive| directive.name == "try_files")?;
        let name = try_files.args.last()?.strip_prefix('@')?;
        let named = root.inner.iter().find(|named| named.kind == Kind::Named && named.text == name)?;
        let is_guarded = |scope: &Scope| access::lost_guard(scope).is_some() || !scope.all("allow").is_empty();
        let decides = |inner: &Directive| access::restricts(inner) || inner.name.starts_with("limit_");
        if named.directive.block.iter().any(decides) || (is_guarded(&named.scope) && overrides_access(location)) {
            return None;
        }
        named.directive.is_handled.set(true);
        self.notes.add(try_files, format_args!("no file is served; every request goes to @{name}"));
        Some(named)
    }
}

/// Whether the location replaces its server's access rules with its own.
fn overrides_access(location: &Location) -> bool {
    let first_at = |rules: &[&Directive]| rules.first().map(|rule| rule.at.clone());
    let mut kinds = location.scope.names().filter(|name| *name == "allow" || name.starts_with("auth_"));
    kinds.any(|name| first_at(location.scope.all(name)) != first_at(location.scope.of_server(name)))
}

pub fn fixed_answer<'a>(answer: &'a Directive, scope: &Scope) -> Result<Value, Obstacle<'a>> {
    let (status, text) = answer.arg(0).parse().map_or((302, answer.arg(0)), |status: u16| (status, answer.arg(1)));
    if status == 444 {
        return Err(Obstacle::guard(answer, "closing the connection has no equivalent"));
    }
    if text.contains('$') {
        return Err(Obstacle::new(answer, "variables have no equivalent"));
    }
    let mut route = respond(status);
    if matches!(status, 301..=303 | 307 | 308) {
        route["respond"]["headers"]["location"] = text.into();
    } else if !text.is_empty() && !matches!(status, 204 | 205 | 304) {
        route["respond"]["body"] = text.into();
        if let Some(media) = scope.one("default_type") {
            route["respond"]["headers"]["content-type"] = media.arg(0).into();
        }
    }
    Ok(route)
}
