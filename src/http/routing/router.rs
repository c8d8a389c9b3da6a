//! Finds the most specific route: by host first, then segment by segment from the left, where a literal beats a
//! parameter and a parameter beats "everything below". A route that does not take the request is passed over for the
//! next most specific one. On one path, the route with more conditions on headers and the query comes first. The work
//! follows the path's length, not the number of routes.
//!
//! Routes with `match` are the exception: those of a host are tried before its others, one by one in the file's order.
//!
//! Each listener of a Kubernetes Gateway has routes of its own, which follow the Gateway API's rules of precedence.
//!
//! A request is refused if its route depends on a client's address that is not known, or if another reading of its
//! path, headers or query would take it past a guard.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::net::IpAddr;
use std::ops::ControlFlow;
use std::sync::Arc;

use foldhash::HashMap;
use http::Method;
use percent_encoding::percent_decode_str;

use super::client::Standing;
use super::conditions::{self, Verdict};
use super::readings::{self, Readings};
use super::{Request, guards, path, rewrite, text};
use crate::config::matching::Match;
use crate::config::pattern::{Ending, Pattern, Segment, covering};
use crate::config::routes::{Conditions, Route};
use crate::http::Cause;

#[derive(Default)]
pub struct Router {
    hosts: Hosts,
    by_gateway_listener: HashMap<String, Hosts>,
    routes: Vec<Needs>,
    configs: Vec<Arc<Route>>,
}

#[derive(Default)]
struct Hosts {
    /// A wildcard is kept as `.example.com`.
    by_host: HashMap<String, Box<Node>>,
    any_host: Node,
}

/// What must be unambiguous in a request for this route to take it.
struct Needs {
    client_address: bool,
    /// The route builds a key or a new path from the segments.
    segments: bool,
    /// The route fills a new path with text from the request.
    rewrite: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Miss {
    NoRoute,
    /// With the methods that the path is served for.
    WrongMethod(Vec<Method>),
    AmbiguousPath,
    AmbiguousValue,
    UnknownClient,
    Misdirected,
}

impl Miss {
    pub fn cause(&self) -> Cause {
        match self {
            Self::NoRoute => Cause::NoRoute,
            Self::WrongMethod(_) => Cause::WrongMethod,
            Self::AmbiguousPath => Cause::AmbiguousPath,
            Self::AmbiguousValue => Cause::AmbiguousValue,
            Self::UnknownClient => Cause::UnknownClient,
            Self::Misdirected => Cause::Misdirected,
        }
    }
}

#[derive(Default)]
struct Node {
    literals: HashMap<Vec<u8>, Node>,
    param: Option<Box<Node>>,
    /// Routes that end here, and routes for what is below; the most specific first.
    exact: Vec<Leaf>,
    below: Vec<Leaf>,
    /// Only at a host's root.
    in_order: Vec<(Match, Leaf)>,
}

struct Leaf {
    route: usize,
    config: Arc<Route>,
    needs_more: bool,
    is_strict: bool,
    has_conditions: bool,
}

impl Leaf {
    fn new(index: usize, route: &Arc<Route>) -> Self {
        let has_pattern = route.matching.is_none();
        Self {
            route: index,
            config: route.clone(),
            needs_more: has_pattern && matches!(route.pattern.ending, Ending::Rest(_)),
            is_strict: has_pattern && route.strict,
            has_conditions: !route.conditions.is_empty(),
        }
    }

    /// The least is tried first. A route that names HEAD goes before one that only covers it by GET.
    fn rank(&self) -> impl Ord + use<> {
        let conditions = self.has_conditions.then_some(&self.config.conditions);
        let of_gateway_api = conditions.and_then(|Conditions { headers, query, seniority, .. }| {
            Some((Reverse((!self.config.methods.is_empty(), headers.len(), query.len())), seniority.clone()?))
        });
        (
            of_gateway_api,
            !self.needs_more,
            Reverse(conditions.map(Conditions::specificity)),
            !self.is_strict,
            self.config.methods.is_empty(),
            !self.config.methods.contains(&Method::HEAD),
            conditions.map(|conditions| conditions.order),
        )
    }

    fn serves(&self, method: &Method) -> bool {
        self.config.methods.is_empty()
            || self.config.methods.contains(method)
            || (method == Method::HEAD && self.config.methods.contains(&Method::GET) && !self.is_of_gateway_api())
    }

    fn is_exact(&self) -> bool {
        self.is_strict && matches!(self.config.pattern.ending, Ending::Exact { .. })
    }

    fn is_of_gateway_api(&self) -> bool {
        self.has_conditions && self.config.conditions.seniority.is_some()
    }
}

impl Router {
    /// Routes are known by their position in `routes`.
    pub fn new<'a>(routes: impl Iterator<Item = &'a Arc<Route>>) -> Self {
        let mut router = Self::default();
        for (index, route) in routes.enumerate() {
            router.routes.push(Needs {
                client_address: route.matching.as_ref().is_some_and(|conditions| conditions.clients.is_some()),
                segments: route.replace_prefix.is_some() || route.pattern.params().next().is_some(),
                rewrite: route.rewrite.is_some(),
            });
            router.configs.push(route.clone());
            if route.conditions.seniority.is_none() {
                router.hosts.insert(index, route);
                continue;
            }
            for listener in &route.conditions.listeners {
                router.by_gateway_listener.entry(listener.clone()).or_default().insert(index, route);
            }
        }
        router
    }

    /// `method` is the request's own, except for a CORS preflight.
    pub fn find(&self, request: &Request, method: &Method) -> Result<usize, Miss> {
        let path = request.target.path();
        let route = self.find_as(request, method, path, None)?;
        // Only a proxy's address is known. Skipping the route would let any client past a route that denies it.
        if request.client.standing != Standing::Own && self.routes[route].client_address {
            return Err(Miss::UnknownClient);
        }
        if readings::may_differ(path) && self.is_ambiguous(request, method, route) {
            return Err(Miss::AmbiguousPath);
        }
        if self.routes[route].rewrite && rewrite::target(&self.configs[route], request) == Err(Cause::AmbiguousPath) {
            return Err(Miss::AmbiguousPath);
        }
        Ok(route)
    }

    fn is_ambiguous(&self, request: &Request, method: &Method, route: usize) -> bool {
        let (readings, has_dots) = match readings::of(request.target.path()) {
            Readings::OfSegments(readings) => (readings, false),
            Readings::WithDots(readings) if !self.routes[route].segments => (readings, true),
            Readings::WithDots(_) | Readings::TooMany => return true,
        };
        readings.iter().any(|reading| match self.find_as(request, method, &reading.path, Some(&reading.text)) {
            Ok(other) if other == route => false,
            Ok(_) if has_dots => true,
            Ok(other) if reading.path == request.target.path() => {
                !guards::allow_parameters(&self.configs[route], &self.configs[other])
            }
            Ok(other) => !guards::allow_slash_in_parameter(&self.configs[route], &self.configs[other]),
            // A parameter may hold a slash, as a package's name does, where that takes it to no other route.
            Err(Miss::NoRoute) => has_dots,
            Err(_) => true,
        })
    }

    /// The routes of the listener that the request came to.
    fn hosts_for(&self, request: &Request) -> Result<&Hosts, Miss> {
        let Some(connection) = &request.peer.gateway else { return Ok(&self.hosts) };
        let listeners = connection.port.listeners();
        let listener = listeners.find(&request.host_name()).ok_or(Miss::NoRoute)?;
        // A browser reuses a connection for every host that its certificate covers.
        if request.peer.https && listeners.find(&connection.server_name).is_none_or(|own| own.name != listener.name) {
            return Err(Miss::Misdirected);
        }
        self.by_gateway_listener.get(&listener.name).ok_or(Miss::NoRoute)
    }

    /// `text` is what routes with `match` see; by default, the plain form of `path`.
    fn find_as(&self, request: &Request, method: &Method, path: &str, text: Option<&[u8]>) -> Result<usize, Miss> {
        let hosts = self.hosts_for(request)?;
        let (client, mut allowed, mut unclear) = (request.client.address, Vec::new(), Vec::new());
        let mut choose = |leaves: &[Leaf], has_more: bool| {
            let fitting = leaves.iter().filter(|leaf| {
                (has_more || !leaf.needs_more) && (!leaf.is_strict || fits_strictly(&leaf.config.pattern, path))
            });
            for leaf in fitting {
                let verdict = if leaf.has_conditions {
                    conditions::judge(&leaf.config, request, *method != request.method)
                } else {
                    Verdict::Met
                };
                match verdict {
                    Verdict::Met if leaf.serves(method) => return ControlFlow::Break(leaf.route),
                    Verdict::Met if leaf.is_of_gateway_api() => {}
                    Verdict::Met => allowed.extend(leaf.config.methods.iter().cloned()),
                    Verdict::Unclear if leaf.serves(method) => unclear.push(leaf.route),
                    Verdict::Unclear | Verdict::Unmet => {}
                }
            }
            ControlFlow::Continue(())
        };
        if !hosts.by_host.is_empty() {
            let host = request.host_name();
            for node in covering(&host).filter_map(|host| hosts.by_host.get(host)) {
                if let ControlFlow::Break(route) = node.search_all(path, text, client, &mut choose) {
                    return self.unless_unclear(route, &unclear);
                }
            }
        }
        if let ControlFlow::Break(route) = hosts.any_host.search_all(path, text, client, &mut choose) {
            return self.unless_unclear(route, &unclear);
        }
        allowed.extend(allowed.contains(&Method::GET).then_some(Method::HEAD));
        allowed.sort_by(|a, b| a.as_str().cmp(b.as_str()));
        allowed.dedup();
        Err(if allowed.is_empty() { Miss::NoRoute } else { Miss::WrongMethod(allowed) })
    }

    /// `unclear` are the routes that were passed over for `route`, although an upstream may find their conditions met.
    fn unless_unclear(&self, route: usize, unclear: &[usize]) -> Result<usize, Miss> {
        let is_allowed = |other: &usize| guards::allow_unclear_value(&self.configs[route], &self.configs[*other]);
        if unclear.iter().all(is_allowed) { Ok(route) } else { Err(Miss::AmbiguousValue) }
    }
}

impl Hosts {
    fn insert(&mut self, index: usize, route: &Arc<Route>) {
        if route.hosts.is_empty() {
            self.any_host.insert(index, route);
        }
        for host in &route.hosts {
            self.by_host.entry(host.clone()).or_default().insert(index, route);
        }
    }
}

impl Node {
    fn insert(&mut self, index: usize, route: &Arc<Route>) {
        if let Some(conditions) = &route.matching {
            let leaf = Leaf::new(index, route);
            let is_before = |(other, its_leaf): &(Match, Leaf)| {
                other.order < conditions.order
                    || (other.order == conditions.order && leaf.is_of_gateway_api() && its_leaf.rank() <= leaf.rank())
            };
            return self.in_order.insert(self.in_order.partition_point(is_before), (Match::clone(conditions), leaf));
        }
        let node = route.pattern.segments.iter().fold(self, |node, segment| match segment {
            Segment::Literal(text) => node.literals.entry(text.to_ascii_lowercase()).or_default(),
            Segment::Param(_) => node.param.get_or_insert_default(),
        });
        let leaves =
            if matches!(route.pattern.ending, Ending::Exact { .. }) { &mut node.exact } else { &mut node.below };
        let leaf = Leaf::new(index, route);
        // Most paths have one route, and a list would otherwise make room for four.
        leaves.reserve_exact(1);
        leaves.insert(leaves.partition_point(|other| other.rank() <= leaf.rank()), leaf);
    }

    fn search_all(
        &self,
        path: &str,
        text: Option<&[u8]>,
        client: IpAddr,
        choose: &mut impl FnMut(&[Leaf], bool) -> ControlFlow<usize>,
    ) -> ControlFlow<usize> {
        if let Some((_, first)) = self.in_order.first() {
            // In the Gateway API, an exact path comes before all else.
            if first.is_of_gateway_api() {
                self.search(path, &mut |leaves, has_more| match leaves.first() {
                    Some(leaf) if leaf.is_exact() => choose(leaves, has_more),
                    _ => ControlFlow::Continue(()),
                })?;
            }
            let plain = text.map_or_else(|| text::plain(path), Cow::Borrowed);
            for (conditions, leaf) in &self.in_order {
                if text::fits(conditions, &plain, client) {
                    choose(std::slice::from_ref(leaf), true)?;
                }
            }
        }
        self.search(path, choose)
    }

    fn search(&self, rest: &str, choose: &mut impl FnMut(&[Leaf], bool) -> ControlFlow<usize>) -> ControlFlow<usize> {
        let Some((segment, after)) = path::split_first(rest) else {
            choose(&self.exact, false)?;
            return choose(&self.below, false);
        };
        let literal = if self.literals.is_empty() { None } else { self.literals.get(&*path::canonical(segment)) };
        for child in literal.into_iter().chain(self.param.as_deref()) {
            child.search(after, choose)?;
        }
        choose(&self.below, true)
    }
}

/// For a path that matches leniently: whether letter case, parameters and the final slash agree too.
fn fits_strictly(pattern: &Pattern, path: &str) -> bool {
    let literals_agree = pattern.segments.iter().zip(path::segments(path)).all(|(expected, sent)| match expected {
        Segment::Literal(text) => percent_decode_str(sent).eq(text.iter().copied()),
        Segment::Param(_) => true,
    });
    let tail = path::skip(path, pattern.segments.len());
    literals_agree
        && match pattern.ending {
            Ending::Exact { slash } => slash != tail.is_empty() && !tail.contains(';'),
            Ending::Rest(_) | Ending::Prefix => true,
        }
}
