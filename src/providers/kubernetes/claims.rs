//! Resolves conflicts over hosts and paths. The config file always wins. Otherwise a host belongs to the namespace that
//! used it first. A host in `kubernetes.hosts` is shared by the namespaces listed there, and rules with no host are
//! shared by all. On a shared host, a namespace cannot add a path under one that another namespace serves.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::api::networking::v1::{Ingress, IngressBackend};

use super::endpoints::Backend;
use super::paths::{self, Reading};
use crate::config::Config;
use crate::config::pattern::{Ending, Pattern, Segment, covering, parse_host};
use crate::config::routes::Redirect;

/// One path of an Ingress.
pub struct Claim {
    /// The Ingress's index in the list of all Ingresses.
    pub ingress: usize,
    pub namespace: String,
    /// Empty for any host; a leading dot stands for `*.`.
    pub host: String,
    pub path: String,
    /// For a regular expression, this is its literal start, by which it is compared with other claims.
    pub pattern: Pattern,
    pub reading: Reading,
    /// Letter case counts in `pattern`.
    pub is_strict: bool,
    /// `Err` is why the path cannot be served.
    pub target: Result<Destination, &'static str>,
}

pub enum Destination {
    Service(Backend),
    Redirect(Redirect),
}

impl std::fmt::Display for Claim {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}{}{}", if self.host.starts_with('.') { "*" } else { "" }, self.host, self.path)
    }
}

/// One path as an Ingress writes it.
pub struct Rule<'a> {
    pub host: &'a str,
    pub path: &'a str,
    pub path_type: &'a str,
    pub backend: &'a IngressBackend,
}

/// The Ingress's paths, and then a `/` for its default backend on each host that has none.
pub fn rules_of(ingress: &Ingress) -> Vec<Rule<'_>> {
    let Some(spec) = &ingress.spec else { return Vec::new() };
    let (mut rules, mut hosts) = (Vec::new(), Vec::new());
    for rule in spec.rules.iter().flatten() {
        let host = rule.host.as_deref().unwrap_or_default();
        hosts.push(host);
        for each in rule.http.iter().flat_map(|http| &http.paths) {
            let path = each.path.as_deref().filter(|path| !path.is_empty()).unwrap_or("/");
            rules.push(Rule { host, path, path_type: &each.path_type, backend: &each.backend });
        }
    }
    if let Some(backend) = &spec.default_backend {
        for host in if hosts.is_empty() { vec![""] } else { hosts } {
            if !rules.iter().any(|own| own.host == host && own.path == "/" && own.path_type != "Exact") {
                rules.push(Rule { host, path: "/", path_type: "Prefix", backend });
            }
        }
    }
    rules
}

impl Claim {
    /// It fails if the host is invalid.
    pub fn new(rule: &Rule, reading: Reading, ingress: &Ingress, place: usize) -> Result<Self, String> {
        let Rule { host, path, .. } = *rule;
        let (pattern, reading) = paths::parse(path, rule.path_type == "Exact", reading);
        let target = match reading {
            Reading::Unusable(why) => Err(why),
            _ => Backend::of(rule.backend).map(Destination::Service).ok_or("a backend must be a Service"),
        };
        let parsed_host = if host.is_empty() { Ok(String::new()) } else { parse_host(host) };
        Ok(Self {
            ingress: place,
            namespace: ingress.metadata.namespace.clone().unwrap_or_default(),
            host: parsed_host.map_err(|why| format!("{host}{path}: {why}"))?,
            path: path.to_owned(),
            pattern,
            reading,
            is_strict: true,
            target,
        })
    }

    pub fn is_exact(&self) -> bool {
        matches!(self.pattern.ending, Ending::Exact { .. })
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        let are_plain = self.reading == Reading::Segments && other.reading == Reading::Segments;
        self.host == other.host && self.pattern == other.pattern && (are_plain || self.path == other.path)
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
pub fn takes_from(new: &Pattern, old: &Pattern) -> bool {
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
