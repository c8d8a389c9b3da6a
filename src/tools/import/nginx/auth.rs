//! `auth_basic` and `auth_request`.

use serde_json::{Value, json};

use super::directives::is_among;
use super::journey::Site;
use super::proxying::{Destination, sent_url};
use super::request::Request;
use super::scope::Scope;
use super::syntax::Directive;
use super::variables::{name_of, unknown};
use super::{Importer, Obstacle, absolute_path, access};
use crate::config::nginx_text::Text;

/// Tidegate describes each request to an auth service in these headers.
const DESCRIBING: &str = "x-forwarded-for x-forwarded-host x-forwarded-proto x-forwarded-uri x-forwarded-method
    x-original-uri x-original-url x-original-method x-real-ip x-request-id content-length connection upgrade";
/// These repeat a part of that description, or are about the connection.
const REDUNDANT: &str = "host x-forwarded-ssl x-forwarded-server x-forwarded-port x-forwarded-scheme x-scheme
    x-auth-request-redirect early-data proxy";

impl<'a> Importer<'a> {
    /// The route's `auth`. This also defines the variables that hold what the check found out.
    pub(super) fn auth_of(
        &mut self,
        site: &Site<'a>,
        scope: &Scope<'a>,
        request: &mut Request<'a>,
    ) -> Result<Value, Obstacle<'a>> {
        let [basic, service] = access::CREDENTIALS.map(|name| scope.one(name).filter(|rule| rule.arg(0) != "off"));
        if let Some(second) = basic.and(service).filter(|_| !scope.is("satisfy", "any")) {
            return Err(Obstacle::guard(second, "a route cannot ask for both a password and a service's consent"));
        }
        let mut names = Vec::new();
        if let Some(rule) = basic {
            let provider = self.basic(rule, scope, request)?;
            names.push(self.define_provider(rule, provider)?);
        }
        if let Some(rule) = service {
            let provider = self.forward(rule, site, scope, request)?;
            names.push(self.define_provider(rule, provider)?);
        }
        Ok(names.into())
    }

    fn define_provider(&mut self, rule: &'a Directive, provider: Value) -> Result<String, Obstacle<'a>> {
        let name = self.output.define("auth", rule.arg(0), provider).0;
        let trial = json!({"auth": name, "respond": {}});
        self.output.check(&trial).map_err(|why| Obstacle::guard(rule, &why))?;
        Ok(name)
    }

    fn basic(&self, rule: &'a Directive, scope: &Scope<'a>, request: &mut Request<'a>) -> Result<Value, Obstacle<'a>> {
        let file = scope.one("auth_basic_user_file").filter(|file| !file.arg(0).contains('$'));
        let file = file.ok_or_else(|| Obstacle::guard(rule, "it needs an `auth_basic_user_file` without variables"))?;
        let realm = request.expand(rule.arg(0));
        // A variable may turn the check off, or may not.
        let realm = realm.as_literal().filter(|realm| *realm != "off");
        let realm = realm.ok_or_else(|| Obstacle::guard(rule, "its variable has no equivalent"))?;
        self.notes.add(rule, "the upstream gets the user's name in Tidegate-Consumer, and no Authorization header");
        request.variables.insert("remote_user".to_owned(), Text::variable(CONSUMER));
        Ok(json!({"basic": {"file": absolute_path(self.folder, file), "realm": realm}}))
    }

    fn forward(
        &self,
        rule: &'a Directive,
        site: &Site<'a>,
        scope: &Scope<'a>,
        request: &mut Request<'a>,
    ) -> Result<Value, Obstacle<'a>> {
        // nginx takes all of this as a path, with no query and no variables.
        if rule.arg(0).contains(['?', '$']) {
            return Err(Obstacle::guard(rule, "only a plain path is carried over"));
        }
        let mut question = request.clone();
        (question.path, question.is_rewritten) = (Text::literal(rule.arg(0)), true);
        (question.own_query, question.keeps_query) = (Text::default(), false);
        let services = question.classes(|question| self.service(rule, site, question)).unwrap_or_default();
        let mut services = services.into_iter().map(|(_, service)| service);
        let varies = || Obstacle::guard(rule, "the URL that it asks depends on the request");
        let mut service = services.next().ok_or_else(varies)?.map_err(|lost| Obstacle { status: 403, ..lost })?;
        if services.any(|other| other.ok().as_ref() != Some(&service)) {
            return Err(varies());
        }
        let copied = copied_headers(scope, request);
        if !copied.is_empty() {
            service["headers"] = copied.into();
        }
        if let Some(page) = scope.peek("error_page").iter().find(|page| page.has("401")) {
            if let Some(url) = sign_in(page, site) {
                self.notes
                    .add(page, "a browser is redirected there, with its own URL in `rd`; other clients get the 401");
                service["sign_in"] = url.into();
            } else {
                self.notes.add(page, "clients get the 401; to redirect browsers, give the auth provider a `sign_in`");
            }
        }
        Ok(json!({"forward": service}))
    }

    /// The keys of `forward` that say where `question` goes.
    fn service(&self, rule: &'a Directive, site: &Site<'a>, question: &mut Request<'a>) -> Result<Value, Obstacle<'a>> {
        let location = site.find(question, rule)?;
        let journey = site.follow(question, &location)?;
        let pass = journey.proxy_pass().filter(|_| journey.answer.is_none());
        let pass = pass.ok_or_else(|| Obstacle::new(rule, "the location that it asks has no `proxy_pass`"))?;
        self.check_headers(&journey.scope)?;
        let destination = Destination::read(pass, question)?;
        let upstream = self.upstream_of(&destination, &journey.scope, pass, question)?;
        let url = sent_url(&journey, pass, &destination.path, question);
        let path = url.as_ref().and_then(Text::as_literal);
        let path = path.ok_or_else(|| Obstacle::new(pass, "an auth service's URL cannot have variables"))?;
        let first = &upstream["servers"][0];
        let origin = first.as_str().or(first["url"].as_str()).unwrap_or_default();
        if upstream["servers"].get(1).is_some() {
            self.notes.add(rule, "only the first server of the auth service's `upstream` is asked");
        }
        let mut service = json!({"url": format!("{origin}{path}"), "timeout": upstream["idle_timeout"]});
        if let Some(tls) = upstream.get("tls") {
            service["tls"] = tls.clone();
        }
        Ok(service)
    }

    /// Tidegate sets no headers for an auth service but its own.
    fn check_headers(&self, scope: &Scope<'a>) -> Result<(), Obstacle<'a>> {
        for header in scope.all("proxy_set_header") {
            let (name, value) = (header.arg(0).to_ascii_lowercase(), header.arg(1));
            let is_fixed_address = !value.contains('$') && ["host", "uri", "url"].iter().any(|end| name.ends_with(end));
            let is_passed = value == format!("$http_{}", name.replace('-', "_")) && name != "host";
            if is_among(&name, REDUNDANT) && !is_fixed_address {
                let text =
                    "the auth service does not get this header, but gets X-Original-URL and the X-Forwarded headers";
                self.notes.add(header, text);
            } else if !is_passed && (is_fixed_address || !is_among(&name, DESCRIBING)) {
                return Err(Obstacle::new(
                    header,
                    "the auth service may decide by this header, which it would not get",
                ));
            }
        }
        Ok(())
    }
}

/// Stands for the user's name in a [`Text`]. No variable of nginx's can have this name.
pub const CONSUMER: &str = "tidegate consumer";

/// Tidegate copies the service's headers into the request, so the variables of `auth_request_set` are read from there.
fn copied_headers(scope: &Scope, request: &mut Request) -> Vec<String> {
    let mut copied = Vec::new();
    for line in scope.all("auth_request_set") {
        let value = match name_of(line.arg(1)).strip_prefix("upstream_http_") {
            // The service's cookies reach the client in any case, and its redirects do too.
            Some("set_cookie" | "location") => Text::default(),
            Some(header) => {
                copied.push(header.replace('_', "-"));
                Text::variable(&format!("http_{header}"))
            }
            None => unknown(),
        };
        request.variables.insert(name_of(line.arg(0)), value);
    }
    copied.dedup();
    copied
}

/// Where an `error_page` for 401 leads: to a path, to a URL, or to a named location that redirects.
fn sign_in<'a>(page: &'a Directive, site: &Site<'a>) -> Option<&'a str> {
    let target = match site.named(page).ok()? {
        Some(named) => {
            named.directive.block.iter().find(|line| line.name == "return" && line.arg(0).starts_with("30"))?
        }
        None if page.args.iter().any(|arg| arg.starts_with('=') || arg.starts_with("http")) => page,
        None => return None,
    };
    let url = target.args.last()?.split("?rd=").next()?;
    let on_own_host = ["://$http_host", "://$host"].iter().find_map(|host| Some(url.split_once(host)?.1));
    Some(on_own_host.unwrap_or(url)).filter(|url| !url.contains('$'))
}
