//! Follows a request from location to location, through `rewrite`, `try_files` and `error_page`, to what answers it.

use std::rc::Rc;

use super::comparisons::{always_matches, may_match};
use super::locations::{Kind, Location, LocationMatch};
use super::request::Request;
use super::scope::Scope;
use super::script::{Answer, Outcome};
use super::syntax::Directive;
use super::{Obstacle, access};
use crate::config::nginx_text::Text;

/// nginx answers 500 after this many changes of location.
const MAX_HOPS: usize = 10;

/// One server's locations.
pub struct Site<'a> {
    pub root: Rc<Location<'a>>,
    /// In the order in which they are tried.
    pub entries: Vec<LocationMatch<'a>>,
}

pub struct Journey<'a> {
    /// The location that answers.
    pub location: Rc<Location<'a>>,
    /// Its settings, with those of the `if` that held.
    pub scope: Scope<'a>,
    /// `None` if the location's content answers, such as its `proxy_pass`.
    pub answer: Option<Answer<'a>>,
    /// The location itself rewrote the path.
    pub has_new_path: bool,
    /// The locations whose limits and access rules the request met on its way.
    pub checkpoints: Vec<Scope<'a>>,
    /// The last location that was found by the path. nginx compares `Content-Length` with this one's limit.
    pub found: Scope<'a>,
}

impl<'a> Journey<'a> {
    /// That of the `if` that held, or else the location's.
    pub fn proxy_pass(&self) -> Option<&'a Directive> {
        self.scope.own("proxy_pass").first().or(self.location.scope.own("proxy_pass").first()).copied()
    }
}

impl<'a> Site<'a> {
    pub fn follow(&self, request: &mut Request<'a>, first: &Rc<Location<'a>>) -> Result<Journey<'a>, Obstacle<'a>> {
        let (mut location, mut found, mut checkpoints) = (first.clone(), first.scope.clone(), Vec::new());
        for _ in 0..MAX_HOPS {
            let outcome = self.enter(request, &location)?;
            let scope = outcome.branch.map_or(location.scope.clone(), |branch| location.scope.enter(&branch.block));
            let next = match (&outcome.answer, outcome.restart) {
                (Some(answer), _) => self.error_location(&scope, answer)?,
                (None, Some(rewrite)) => {
                    let next = self.find(request, rewrite)?;
                    found = next.scope.clone();
                    Some(next)
                }
                (None, None) => {
                    checkpoints.push(checkpoint(request, &location)?);
                    self.after_files(request, &location)?
                }
            };
            let Some(next) = next else {
                let Outcome { answer, has_new_path, .. } = outcome;
                return Ok(Journey { location, scope, answer, has_new_path, checkpoints, found });
            };
            location = next;
        }
        Err(Obstacle::new(first.directive, "its requests go round in a circle"))
    }

    fn enter(&self, request: &mut Request<'a>, location: &Location<'a>) -> Result<Outcome<'a>, Obstacle<'a>> {
        access::check_readable(&location.scope)?;
        if location.is_unusable() {
            let why = "look-around, back-references and prefixes inside a regular expression have no equivalent";
            return Err(Obstacle::guard(location.directive, why));
        }
        location.is_reached.set(true);
        // The server's own lines have been run before any location was chosen.
        if location.text.is_empty() { Ok(Outcome::default()) } else { request.run(&location.directive.block) }
    }

    /// The location for a path that `cause` has changed.
    pub fn find(&self, request: &mut Request<'a>, cause: &'a Directive) -> Result<Rc<Location<'a>>, Obstacle<'a>> {
        let unclear = || Obstacle::new(cause, "the location that it leads to depends on the rest of the path");
        for entry in &self.entries {
            let split = |request: &mut Request| {
                let (text, is_whole) = entry.plain_path()?;
                request.rewritten_path_has(text, is_whole)
            };
            if takes(entry, &request.path).or_else(|| split(request)).ok_or_else(unclear)? {
                if entry.adds_slash {
                    return Err(unclear());
                }
                entry.location.capture(request);
                return Ok(entry.location.clone());
            }
        }
        Err(unclear())
    }

    /// The `@app` of `error_page 418 = @app; return 418;`.
    fn error_location(&self, scope: &Scope<'a>, answer: &Answer) -> Result<Option<Rc<Location<'a>>>, Obstacle<'a>> {
        let is_for_status = |page: &&&Directive| page.has(&answer.status.to_string()) && answer.text.is_empty();
        let Some(page) = scope.peek("error_page").iter().find(is_for_status).filter(|page| page.has("=")) else {
            return Ok(None);
        };
        let named = self.named(page)?;
        page.is_handled.set(named.is_some());
        Ok(named)
    }

    /// The `@app` of `try_files $uri @app`.
    fn after_files(
        &self,
        request: &Request,
        location: &Location<'a>,
    ) -> Result<Option<Rc<Location<'a>>>, Obstacle<'a>> {
        let Some(try_files) = location.scope.own("try_files").first() else { return Ok(None) };
        let Some(named) = self.named(try_files)? else {
            return Err(Obstacle::new(try_files, "Tidegate serves no files"));
        };
        // The usual way to go straight to a named location is to try a file that cannot exist.
        if !matches!(&try_files.args[..], [file, _] if matches!(&**file, "/dev/null" | "/nonexistent" | "")) {
            request.notes.add(try_files, format_args!("no file is served; every request goes to @{}", named.text));
        }
        Ok(Some(named))
    }

    /// The location that the directive's last argument names, if that starts with `@`.
    pub fn named(&self, directive: &'a Directive) -> Result<Option<Rc<Location<'a>>>, Obstacle<'a>> {
        let Some(name) = directive.args.last().and_then(|name| name.strip_prefix('@')) else { return Ok(None) };
        let named = self.root.inner.iter().find(|named| named.kind == Kind::Named && named.text == name);
        named.cloned().map(Some).ok_or_else(|| Obstacle::new(directive, format!("there is no location @{name}")))
    }
}

/// The access rules of `location` for this class. `limit_except` has its own for the methods that it does not list.
fn checkpoint<'a>(request: &mut Request<'a>, location: &Location<'a>) -> Result<Scope<'a>, Obstacle<'a>> {
    let mut scope = location.scope.clone();
    if let Some(except) = location.scope.own("limit_except").first() {
        let is_listed = |method: &str| except.args.iter().any(|listed| listed.eq_ignore_ascii_case(method));
        if !request.has_method(|method| is_listed(method) || (method == "HEAD" && is_listed("GET"))) {
            if let Some(pass) = except.block.iter().find(|line| line.name.ends_with("_pass")) {
                return Err(access::cannot_apply(pass));
            }
            scope = scope.enter(&except.block);
        }
    }
    access::check_guards(&scope)?;
    Ok(scope)
}

/// Whether the entry matches `path`. `None` if that depends on the variables in it.
fn takes(entry: &LocationMatch, path: &Text) -> Option<bool> {
    let (start, whole) = (path.start(), path.as_literal());
    let starts_with = |text: &str| match start.starts_with(text) {
        false if whole.is_none() && text.starts_with(start) => None,
        holds => Some(holds),
    };
    let equals = |text: &str| (whole.is_some() || !text.starts_with(start)).then_some(whole == Some(text));
    let matches = |regex: &String| match whole {
        Some(whole) => regex_lite::Regex::new(regex).ok().map(|regex| regex.is_match(whole)),
        None if always_matches(regex, start) => Some(true),
        None => (!may_match(regex, start)).then_some(false),
    };
    match entry.plain_path() {
        Some((text, true)) => equals(text),
        Some(("/", false)) => Some(true),
        Some((text, false)) => starts_with(text),
        None => {
            let verdicts: Vec<_> =
                entry.location.regexes.iter().map(matches).chain([starts_with(&entry.under)]).collect();
            if verdicts.contains(&Some(false)) { Some(false) } else { verdicts.into_iter().min().flatten() }
        }
    }
}
