//! Resolves conflicts over hosts and paths. The config file always wins. Otherwise a host belongs to the namespace that
//! used it first. A host in `kubernetes.hosts` is shared by the namespaces listed there, and rules with no host are
//! shared by all. On a shared host, a namespace cannot add a path under one that another namespace serves.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::api::networking::v1::{Ingress, IngressBackend};
use kube::ResourceExt;

use super::endpoints::Backend;
use super::{closing, nginx};
use crate::config::Config;
use crate::config::pattern::{Ending, Pattern, Segment, covering, parse_host};

/// One path of an Ingress.
pub struct Claim {
    /// The Ingress's index in the list of all Ingresses.
    pub ingress: usize,
    pub namespace: String,
    /// Empty for any host; a leading dot stands for `*.`.
    pub host: String,
    pub path: String,
    pub pattern: Pattern,
    /// The path is plain text, so `pattern` matches exactly what it should.
    pub is_plain: bool,
    /// Its Ingress tells ingress-nginx to read its paths as regular expressions.
    pub may_be_regex: bool,
    /// `Err` is why the path cannot be served.
    pub backend: Result<Backend, &'static str>,
}

impl std::fmt::Display for Claim {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}{}{}", if self.host.starts_with('.') { "*" } else { "" }, self.host, self.path)
    }
}

/// A claim for each of the Ingress's paths, or an error if its host is invalid.
pub fn of(ingress: &Ingress, place: usize) -> Vec<Result<Claim, String>> {
    let Some(spec) = &ingress.spec else { return Vec::new() };
    let may_be_regex = nginx::uses_regex(ingress.annotations());
    let claim = |host: &str, path: &str, is_prefix: bool, backend: &IngressBackend| {
        let parse = || {
            let pattern = Pattern::parse(path, is_prefix).ok().filter(|pattern| pattern.params().next().is_none());
            let pattern = pattern.filter(|_| !(may_be_regex && closing::looks_like_regex(path)));
            let backend = match pattern {
                Some(_) => Backend::of(backend).ok_or("a backend must be a Service"),
                None => Err("a path is plain text, without a wildcard or a regular expression"),
            };
            Ok(Claim {
                ingress: place,
                namespace: ingress.metadata.namespace.clone().unwrap_or_default(),
                host: if host.is_empty() { String::new() } else { parse_host(host)? },
                path: path.to_owned(),
                is_plain: pattern.is_some(),
                may_be_regex: may_be_regex || pattern.is_none(),
                pattern: pattern.unwrap_or_else(|| as_written(path)),
                backend,
            })
        };
        parse().map_err(|why: &str| format!("{host}{path}: {why}"))
    };
    let (mut claims, mut hosts) = (Vec::new(), Vec::new());
    for rule in spec.rules.iter().flatten() {
        let host = rule.host.as_deref().unwrap_or_default();
        hosts.push(host);
        for each in rule.http.iter().flat_map(|http| &http.paths) {
            let path = each.path.as_deref().filter(|path| !path.is_empty()).unwrap_or("/");
            claims.push(claim(host, path, each.path_type != "Exact", &each.backend));
        }
    }
    for backend in spec.default_backend.iter() {
        for host in if hosts.is_empty() { &[""][..] } else { &hosts } {
            let rest = claim(host, "/", true, backend);
            let is_taken = |rest: &Claim| claims.iter().flatten().any(|own| own.is_same_as(rest));
            if !rest.as_ref().is_ok_and(is_taken) {
                claims.push(rest);
            }
        }
    }
    claims
}

/// A literal pattern for a path that cannot be parsed. It is used only to compare claims.
fn as_written(path: &str) -> Pattern {
    let segments = path.split('/').filter(|segment| !segment.is_empty());
    Pattern { segments: segments.map(|segment| Segment::Literal(segment.into())).collect(), ending: Ending::Prefix }
}

impl Claim {
    fn is_same_as(&self, other: &Self) -> bool {
        self.host == other.host && self.pattern == other.pattern
    }
}

/// Records the translation in which each claim first appeared, so that editing an old Ingress cannot take a host from a
/// newer one.
#[derive(Default)]
pub struct Seniority {
    round: u64,
    since: HashMap<[String; 3], u64>,
}

impl Seniority {
    /// Returns each claim with the reason why it is refused, if it is. `claims` must be ordered by the age of their
    /// Ingress, oldest first, which breaks ties.
    pub fn settle(&mut self, claims: Vec<Claim>, config: &Config) -> Vec<(Claim, Option<&'static str>)> {
        let no_pins = BTreeMap::new();
        let pins = config.kubernetes.as_ref().map_or(&no_pins, |kubernetes| &kubernetes.hosts);
        let pin = |host: &str| covering(host).find_map(|name| pins.get(name));
        let is_shared = |claim: &Claim| claim.host.is_empty() || pin(&claim.host).is_some();
        let key = |claim: &Claim| {
            [&*claim.namespace, &claim.host, if is_shared(claim) { &claim.path } else { "" }].map(str::to_owned)
        };
        self.round += 1;
        self.since =
            claims.iter().map(key).map(|key| (key.clone(), *self.since.get(&key).unwrap_or(&self.round))).collect();
        let mut claims = claims;
        claims.sort_by_cached_key(|claim| self.since[&key(claim)]);

        let mut granted = HashMap::<&str, Vec<&Claim>>::new();
        let mut verdicts = Vec::new();
        for claim in &claims {
            let of_file = config.routes.values().any(|route| {
                if claim.host.is_empty() {
                    route.hosts.is_empty() && takes_from(&claim.pattern, &route.pattern)
                } else {
                    covering(&claim.host).any(|name| route.hosts.iter().any(|host| host == name))
                }
            });
            let mut earlier = covering(&claim.host).filter_map(|host| granted.get(host)).flatten();
            let is_in_the_way = |other: &&&Claim| match (other.namespace == claim.namespace, is_shared(claim)) {
                (true, _) => other.is_same_as(claim),
                (false, true) if other.host != claim.host => false,
                (false, true) => takes_from(&claim.pattern, &other.pattern),
                (false, false) => true,
            };
            let refusal = if of_file {
                Some("the gateway's file serves this")
            } else if pin(&claim.host).is_some_and(|namespaces| !namespaces.contains(&claim.namespace)) {
                Some("`kubernetes.hosts` gives this host to other namespaces")
            } else {
                earlier.find(is_in_the_way).map(|other| {
                    if other.namespace == claim.namespace {
                        "an earlier rule in this namespace has the same host and path"
                    } else {
                        "an Ingress in another namespace had this first"
                    }
                })
            };
            if refusal.is_none() {
                granted.entry(&claim.host).or_default().push(claim);
            }
            verdicts.push(refusal);
        }
        claims.into_iter().zip(verdicts).collect()
    }
}

/// Whether the router would give `new` any request that `old` gets now.
fn takes_from(new: &Pattern, old: &Pattern) -> bool {
    let mut beats_a_parameter = false;
    for pair in new.segments.iter().zip(&old.segments) {
        match pair {
            (Segment::Literal(a), Segment::Literal(b)) if !a.eq_ignore_ascii_case(b) => return false,
            (_, Segment::Param(_)) => beats_a_parameter = true,
            _ => {}
        }
    }
    match new.segments.len().cmp(&old.segments.len()) {
        std::cmp::Ordering::Less => beats_a_parameter && new.ending == Ending::Prefix,
        std::cmp::Ordering::Equal => true,
        std::cmp::Ordering::Greater => !matches!(old.ending, Ending::Exact { .. }),
    }
}
