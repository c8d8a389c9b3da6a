//! `routes` and `defaults`.

mod checks;
mod conditions;
mod location;
mod paths;
mod redirect;
pub mod release;
mod variables;

use std::sync::Arc;

use http::{HeaderName, Method, StatusCode};

pub(super) use checks::{complete, excessive_costs};
pub use conditions::{Condition, Conditions, Seniority};
pub use location::{LocationReplacement, LocationRule};
pub use paths::Rewrite;
pub use redirect::{Redirect, UrlTemplate};
pub(super) use variables::check_upstream as check_upstream_variables;

use super::auth::{Access, AccessKeys};
use super::cache::Cache;
use super::compress::Compress;
use super::concurrency::{Concurrency, ConcurrencyKeys};
use super::cookies::CookieEdits;
use super::cors::Cors;
use super::degradation::{Part, Parts, Queue, Stale, Step, Steps};
use super::header_edits::HeaderEdits;
use super::keys::KeyPart;
use super::matching::{Match, MatchKeys};
use super::messages::{FixedAnswer, ResponseKeys};
use super::pattern::{self, Pattern};
use super::scope::{BreakerName, FlagName, InFlightLimitName, LimitName};
use super::syntax::{As, Boxed, Choice, Deserialize, Field, Group, JsonSchema, OneOf, Plain, Section, Switch, Syntax};
use super::template::Template;
use super::upstreams::UpstreamName;
use super::values::{Duration, Size, Status, Whole};
use crate::policy::Micros;
use crate::policy::concurrency::Priority;
use crate::policy::rate::MAX_COUNT;
use conditions::ConditionKeys;
use location::LocationRules;
use paths::{PathKeys, PrefixKeys, RewriteKeys};
use redirect::RedirectKeys;
use release::{Release, ReleaseKeys, Side, Split};

/// # Route
///
/// A route needs one of `upstream`, `split`, `respond` and `redirect`. It may have one of `prefix`, `path` and `match`;
/// with none of them it matches every path.
///
/// The most specific route wins, whatever the order in the file. Hosts are compared first, and then paths, segment by
/// segment, and then the number of conditions under `headers` and `query`. A route that does not serve the request's
/// method, or whose conditions are not met, is skipped.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Route {
    #[serde(with = "Group::<PathKeys>")]
    #[schemars(flatten)]
    pub pattern: Pattern,
    // When this is set, `pattern` matches every path.
    /// Matches by plain text, a regular expression or the client's address.
    #[serde(rename = "match", with = "As::<Option<Boxed<MatchKeys>>>")]
    pub matching: Option<Box<Match>>,
    // A leading dot stands for `*.`.
    /// Matches only these hosts. `*.example.com` matches subdomains. By default any host matches.
    #[serde(rename = "host", with = "As::<Vec<Host>>")]
    pub hosts: Vec<String>,
    /// Matches only these methods. `GET` includes `HEAD`. By default any method matches.
    #[serde(with = "As::<Vec<Method>>")]
    pub methods: Vec<Method>,
    #[serde(with = "Group::<ConditionKeys>")]
    #[schemars(flatten)]
    pub conditions: Conditions,
    /// Makes letter case, a final slash and `;parameters` count when the path is matched. By default they do not, so
    /// that `/LOGIN/` cannot avoid a limit on `/login`.
    #[serde(with = "As::<bool>")]
    #[schemars(extend("default" = false, "x-annotation" = true))]
    pub strict: bool,
    #[serde(with = "Group::<TargetKeys>")]
    #[schemars(flatten)]
    pub target: Target,
    #[serde(with = "Group::<ReleaseKeys>")]
    #[schemars(flatten)]
    pub release: Release,
    // `strip_prefix` is stored as a replacement by `/`.
    #[serde(rename = "new_prefix", with = "Group::<PrefixKeys>")]
    #[schemars(flatten)]
    pub replace_prefix: Option<String>,
    /// Replaces the whole path that the upstream gets, as in `/v2/users/{id}`. The groups of `match.regex` are `{1}`,
    /// `{2}` and so on.
    #[serde(with = "As::<Option<RewriteKeys>>")]
    pub rewrite: Option<Rewrite>,
    /// Which URLs in the upstream's `Location`, `Content-Location` and `Refresh` are turned into the client's, like
    /// `proxy_redirect` in nginx. The default is `upstream` if the route changes its prefix or a server's URL has a path,
    /// and `off` otherwise.
    #[serde(with = "As::<Option<LocationRules>>")]
    pub rewrite_location: Option<Vec<LocationRule>>,
    /// Overrides the upstream's `timeout` for this route.
    #[serde(with = "As::<Option<Duration>>")]
    pub timeout: Option<Micros>,
    /// The largest request body. A larger one gets a 413. By default a body of any size is streamed through.
    #[serde(with = "As::<Option<Size>>")]
    #[schemars(extend("x-annotation" = true))]
    pub max_body_size: Option<u64>,
    /// Receives the whole body before the upstream is called, and sends it with `Content-Length`. A body over 1 MiB is
    /// kept in `state_dir`, up to `max_body_size` or else 1 GiB. This is like `proxy_request_buffering` in nginx.
    #[serde(with = "As::<bool>")]
    #[schemars(extend("default" = false))]
    pub buffer_request: bool,
    /// Changes the request's headers. `set` applies only to the route's own upstream, because it often holds that
    /// service's key; fallbacks and parts get no header of those names. `remove` applies to all of them.
    #[serde(with = "As::<Plain<HeaderEdits>>")]
    #[schemars(extend("default" = {}, "x-annotation" = true))]
    pub request_headers: HeaderEdits,
    /// Changes the response's headers.
    #[serde(with = "As::<Plain<HeaderEdits>>")]
    #[schemars(extend("default" = {}, "x-annotation" = true))]
    pub response_headers: HeaderEdits,
    /// Changes the headers of 2xx and 3xx responses only, after `response_headers`. Put a long `Cache-Control` here, so
    /// that browsers do not keep an error. This is like `add_header` without `always` in nginx.
    #[serde(with = "As::<Plain<HeaderEdits>>")]
    #[schemars(extend("default" = {}))]
    pub success_headers: HeaderEdits,
    /// Changes the paths, domains and attributes of the cookies that a response sets.
    #[serde(with = "As::<Option<Boxed<Plain<CookieEdits>>>>")]
    pub response_cookies: Option<Box<CookieEdits>>,
    /// With `false`, the route's upstreams get only `Host`, the body's length and what `request_headers` sets. Use it
    /// for a third party that must learn nothing about the client.
    #[serde(with = "As::<bool>")]
    #[schemars(extend("default" = true))]
    pub pass_request_headers: bool,
    /// The protocols besides WebSocket that a client may switch to, such as `[tcp, SPDY/3.1]`. A name with no version
    /// allows every version. `h2`, `h2c`, `HTTP` and `TLS` are not allowed.
    #[serde(with = "As::<Vec<Upgrade>>")]
    pub upgrades: Vec<String>,
    /// Lets web pages on other origins call this route.
    #[serde(with = "As::<Option<Boxed<Cors>>>")]
    #[schemars(extend("x-annotation" = true))]
    pub cors: Option<Box<Cors>>,
    /// Answers GET and HEAD requests from copies of earlier responses, while those are fresh. Requests that miss
    /// together make one upstream call.
    #[serde(with = "As::<Option<Cache>>")]
    #[schemars(extend("x-annotation" = true))]
    pub cache: Option<Arc<Cache>>,
    /// Compresses responses with zstd, brotli or gzip, for clients that accept one of them.
    #[serde(with = "As::<Switch<Compress>>")]
    #[schemars(extend("default" = false, "x-annotation" = true))]
    pub compress: Option<Arc<Compress>>,
    #[serde(with = "Group::<AccessKeys>")]
    #[schemars(flatten)]
    pub access: Access,
    // After loading, this also holds those of `defaults`.
    /// The rate limits that apply, in addition to those under `defaults`.
    #[serde(with = "As::<Vec<LimitName>>")]
    pub rate_limits: Vec<String>,
    /// How many requests each request counts as, in each of its rate limits.
    #[serde(with = "As::<Whole<u64, 0, MAX_COUNT>>")]
    #[schemars(extend("default" = 1, "x-annotation" = true))]
    pub cost: u64,
    /// The in-flight limits that apply.
    #[serde(with = "As::<Vec<InFlightLimitName>>")]
    #[schemars(extend("x-annotation" = true))]
    pub in_flight_limits: Vec<String>,
    /// The status for a request that a rate limit or an in-flight limit refuses, instead of 429. This is like
    /// `limit_req_status` in nginx.
    #[serde(with = "As::<Option<Status<400>>>")]
    #[schemars(extend("x-annotation" = true))]
    pub rate_limited_status: Option<StatusCode>,
    /// The circuit breaker to use, instead of the one that has the upstream's name.
    #[serde(with = "As::<Option<BreakerName>>")]
    pub circuit_breaker: Option<String>,
    /// Limits the requests in flight on this route. The upstream's `concurrency` applies too.
    #[serde(with = "As::<Option<Boxed<ConcurrencyKeys>>>")]
    pub concurrency: Option<Box<Concurrency>>,
    /// Under overload, requests with a higher priority are served first. `low` requests are served whenever there is
    /// room.
    #[serde(with = "As::<OneOf<Priority>>")]
    #[schemars(extend("default" = "normal", "x-annotation" = true))]
    pub priority: Priority,
    /// Overrides `fair_by` under `concurrency` for this route's requests.
    #[serde(with = "As::<Vec<KeyPart>>")]
    pub fair_by: Vec<KeyPart>,
    /// While one of these flags is on, requests go straight to `fallback`. If no step can answer, they get a 503.
    #[serde(with = "As::<Vec<FlagName>>")]
    #[schemars(extend("x-annotation" = true))]
    pub degrade_on: Vec<String>,
    /// Optional pieces of a JSON response, which are fetched from other upstreams.
    #[serde(with = "As::<Parts>")]
    pub parts: Vec<Part>,
    /// What to try, in order, when a request fails. If no step can answer, the client gets the original response.
    #[serde(with = "As::<Steps>")]
    #[schemars(extend("x-annotation" = true))]
    pub fallback: Vec<Step>,
    /// The kinds of failure that lead to `fallback`.
    #[serde(with = "As::<Vec<OneOf<FallbackTrigger>>>")]
    #[schemars(extend("default" = ["error", "timeout", "breaker_open", "overloaded", "degraded"], "x-annotation" = true))]
    pub fallback_when: Vec<FallbackTrigger>,
    #[serde(skip)]
    pub https: HttpsRules,
}

/// How a route keeps its clients on HTTPS. Only Ingresses set it.
#[derive(Clone, Copy, Default)]
pub struct HttpsRules {
    pub redirects: bool,
    pub sends_hsts: bool,
}

impl Route {
    /// The upstreams that it may call for an answer, which leaves out its mirror.
    pub fn upstreams(&self) -> impl Iterator<Item = &String> {
        let steps =
            self.fallback.iter().filter_map(|step| if let Step::Target(target) = step { Some(target) } else { None });
        let others = steps.chain(self.parts.iter().map(|part| &part.target));
        self.main_upstreams().chain(others.filter_map(Target::upstream))
    }

    pub fn stale(&self) -> Option<&Stale> {
        self.fallback.iter().find_map(|step| if let Step::Stale(stale) = step { Some(stale) } else { None })
    }

    /// For a route with a limit that someone else has set. A fallback to an upstream would be a way round that limit.
    pub fn keep_limited_requests_from_upstreams(&mut self) {
        if self.fallback.iter().any(|step| matches!(step, Step::Target(target) if target.upstream().is_some())) {
            self.fallback_when.retain(|trigger| *trigger != FallbackTrigger::RateLimited);
        }
    }

    pub fn queue(&self) -> Option<&Queue> {
        self.fallback.iter().find_map(|step| if let Step::Queue(queue) = step { Some(queue) } else { None })
    }
}

/// # Defaults
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Defaults {
    #[serde(with = "Group::<AccessKeys>")]
    #[schemars(flatten)]
    pub access: Access,
    /// Rate limits that apply to every route, including those of Ingresses.
    #[serde(with = "As::<Vec<LimitName>>")]
    pub rate_limits: Vec<String>,
}

/// What answers: the route's own target, or a fallback step.
#[derive(Clone)]
pub enum Target {
    Upstream {
        name: String,
        path: Option<Template>,
    },
    Respond(FixedAnswer),
    Redirect(Redirect),
    /// It has at least one side.
    Split(Vec<Side>),
}

impl Target {
    /// For a split, this is the first side's.
    pub fn upstream(&self) -> Option<&String> {
        match self {
            Self::Upstream { name, .. } => Some(name),
            Self::Split(sides) => sides.first()?.target.upstream(),
            Self::Respond(_) | Self::Redirect(_) => None,
        }
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct TargetKeys {
    /// Where requests go: the name of an upstream, or the URL of one server. This is like `proxy_pass` in nginx.
    #[serde(with = "As::<Option<UpstreamName>>")]
    upstream: Option<String>,
    /// Shares the requests among several upstreams, by weight.
    #[serde(with = "As::<Option<Split>>")]
    split: Option<Vec<Side>>,
    /// Answers with a fixed response, instead of calling an upstream.
    #[serde(with = "As::<Option<ResponseKeys>>")]
    respond: Option<FixedAnswer>,
    /// Sends the client to another path or URL, instead of calling an upstream.
    #[serde(with = "As::<Option<RedirectKeys>>")]
    redirect: Option<Redirect>,
}

impl Section for TargetKeys {
    type Value = Target;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        match field.required_one_of(&["upstream", "split", "respond", "redirect"])?.0 {
            "upstream" => Some(Target::Upstream { name: self.upstream?, path: None }),
            "split" => self.split.map(Target::Split),
            "redirect" => self.redirect.map(Target::Redirect),
            _ => self.respond.map(Target::Respond),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FallbackTrigger {
    Error,
    Timeout,
    BreakerOpen,
    Overloaded,
    Degraded,
    RateLimited,
}

pub const TROUBLES: [(&str, FallbackTrigger); 6] = [
    ("error", FallbackTrigger::Error),
    ("timeout", FallbackTrigger::Timeout),
    ("breaker_open", FallbackTrigger::BreakerOpen),
    ("overloaded", FallbackTrigger::Overloaded),
    ("degraded", FallbackTrigger::Degraded),
    ("rate_limited", FallbackTrigger::RateLimited),
];

impl Choice for FallbackTrigger {
    fn choices() -> Vec<(&'static str, Self)> {
        TROUBLES.to_vec()
    }
}

pub(super) struct Host;

impl Syntax for Host {
    type Value = String;
    const NAME: &str = "host";

    fn read(field: &Field) -> Option<Self::Value> {
        field.parse(pattern::parse_host)
    }
}

pub(super) struct Upgrade;

impl Syntax for Upgrade {
    type Value = String;
    const NAME: &str = "protocol";

    fn read(field: &Field) -> Option<Self::Value> {
        field.parse(parse_upgrade)
    }
}

fn parse_upgrade(protocol: &str) -> Result<String, &'static str> {
    // A protocol's name and version have the syntax of a header's name.
    if !protocol.splitn(2, '/').all(|token| token.parse::<HeaderName>().is_ok()) {
        return Err("expected a protocol's name, such as tcp or SPDY/3.1");
    }
    let name = protocol.split('/').next().unwrap_or_default().to_ascii_lowercase();
    if matches!(&*name, "h2" | "h2c" | "http" | "tls") || name.starts_with("h2c-") {
        return Err("this protocol would carry further requests past the gateway's routes and limits");
    }
    Ok(protocol.to_owned())
}
