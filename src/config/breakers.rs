//! `circuit_breakers`.

use std::collections::HashSet;
use std::marker::PhantomData;

use super::problem::nearest;
use super::root::Config;
use super::syntax::{
    As, Choice, Deserialize, Field, JsonSchema, OneOf, Schema, SchemaGenerator, Section, Syntax, schema,
};
use super::values::{Duration, Share, Statuses, Whole};
use crate::policy::Micros;
use crate::policy::auto_thresholds::{ERROR_RATE_BOUNDS, RESPONSE_TIME_BOUNDS};
use crate::policy::breaker::Settings;

#[derive(Clone, Debug, PartialEq)]
pub struct Breaker {
    pub settings: Settings,
    pub scope: BreakerScope,
    pub response_time_threshold: Option<Micros>,
    /// A threshold that is `auto` has its most lenient value until it is learned.
    pub learns_error_rate: bool,
    pub learns_response_time: bool,
    /// `None` for the default statuses.
    pub failure_statuses: Option<Statuses>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BreakerScope {
    Upstream,
    Route,
    Server,
}

impl Choice for BreakerScope {
    fn choices() -> Vec<(&'static str, Self)> {
        vec![("upstream", Self::Upstream), ("route", Self::Route), ("server", Self::Server)]
    }
}

type Count = Whole<u32, 1, 1_000_000>;

/// # Circuit breaker
///
/// A breaker opens when an upstream fails too much. While it is open, requests get a 503 or a fallback at once. A
/// breaker guards the upstream that has the same name, and any route that names it in `circuit_breaker`.
///
/// A failure is a connection error, a timeout, a broken body, or a failing status or its gRPC equivalent. Only the
/// thresholds that you write are active. If you write none of the first three, `error_rate_threshold` is 0.5.
#[derive(Deserialize, JsonSchema)]
pub(super) struct BreakerKeys {
    /// Opens after this many failures in a row.
    #[serde(with = "As::<Option<Count>>")]
    failure_threshold: Option<u32>,
    /// Opens after this many failures within `window`.
    #[serde(with = "As::<Option<Count>>")]
    error_count_threshold: Option<u32>,
    /// Opens when this share of the requests within `window` fail. `auto` is four times the upstream's normal error
    /// rate, kept between 0.2 and 0.5.
    #[serde(with = "As::<Option<OrAuto<Share>>>")]
    error_rate_threshold: Option<Threshold<f64>>,
    /// A response that takes longer than this counts as a failure. `auto` is four times the upstream's normal 99th
    /// percentile, kept between 250 ms and 30 s.
    #[serde(with = "As::<Option<OrAuto<Duration>>>")]
    response_time_threshold: Option<Threshold<Micros>>,
    /// The statuses that count as failures, such as `[502, 503, 429]`. By default, every 5xx except 501 and 505.
    #[serde(with = "As::<Option<Statuses>>")]
    failure_statuses: Option<Statuses>,
    /// The rolling period in which failures are counted.
    #[serde(with = "As::<Duration>")]
    #[schemars(extend("default" = "60s"))]
    window: Micros,
    /// How many requests `window` must hold before its failures can open the breaker.
    #[serde(with = "As::<Count>")]
    #[schemars(extend("default" = 20))]
    min_requests: u32,
    /// How long the breaker stays open before it lets a test request, called a probe, through.
    #[serde(with = "As::<Duration>")]
    #[schemars(extend("default" = "30s"))]
    timeout: Micros,
    /// How many probes may be in flight at once.
    #[serde(with = "As::<Count>")]
    #[schemars(extend("default" = 1))]
    half_open_probes: u32,
    /// How many probes must succeed to close the breaker. One failed probe opens it again.
    #[serde(with = "As::<Count>")]
    #[schemars(extend("default" = 1))]
    success_threshold: u32,
    /// Whether each upstream, each route or each server has its own state. With `server`, a failing server is taken out
    /// of use until it passes its probes.
    #[serde(with = "As::<OneOf<BreakerScope>>")]
    #[schemars(extend("default" = "upstream"))]
    scope: BreakerScope,
    /// Lets one gateway send the probes for all. It needs a top-level `fleet`.
    #[serde(with = "As::<bool>")]
    #[schemars(extend("default" = false))]
    single_probe: bool,
}

impl Section for BreakerKeys {
    type Value = Breaker;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        if self.single_probe && !field.scope().has_fleet {
            field.child("single_probe")?.report("this needs a top-level `fleet`");
        }
        let has_count_threshold = self.failure_threshold.or(self.error_count_threshold).is_some();
        let error_rate = self.error_rate_threshold.map(|rate| rate.fixed_or(*ERROR_RATE_BOUNDS.end()));
        Some(Breaker {
            settings: Settings {
                failure_threshold: self.failure_threshold,
                error_count_threshold: self.error_count_threshold,
                error_rate_threshold: if has_count_threshold { error_rate } else { error_rate.or(Some(0.5)) },
                single_probe: self.single_probe,
                forced: None,
                window: self.window,
                min_requests: self.min_requests.into(),
                timeout: self.timeout,
                half_open_probes: self.half_open_probes,
                success_threshold: self.success_threshold,
            },
            scope: self.scope,
            response_time_threshold: self
                .response_time_threshold
                .map(|time| time.fixed_or(*RESPONSE_TIME_BOUNDS.end())),
            learns_error_rate: self.error_rate_threshold == Some(Threshold::Auto),
            learns_response_time: self.response_time_threshold == Some(Threshold::Auto),
            failure_statuses: self.failure_statuses,
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Threshold<T> {
    Auto,
    Fixed(T),
}

impl<T> Threshold<T> {
    fn fixed_or(self, if_auto: T) -> T {
        if let Self::Fixed(value) = self { value } else { if_auto }
    }
}

struct OrAuto<S>(PhantomData<S>);

impl<S: Syntax> Syntax for OrAuto<S> {
    type Value = Threshold<S::Value>;

    fn read(field: &Field) -> Option<Self::Value> {
        if field.text()?.eq_ignore_ascii_case("auto") {
            return Some(Threshold::Auto);
        }
        S::read(field).map(Threshold::Fixed)
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        schema::or_scalar(S::schema(generator), "`auto`")
    }
}

/// An unused breaker gets a warning. It is an error if its name looks like a typo of an upstream that has no breaker.
pub(super) fn check_use(config: &Config, file: &Field) {
    let scope = file.scope();
    let named_by_routes: HashSet<&String> = config.routes.values().flat_map(|route| &route.circuit_breaker).collect();
    for (name, field) in file.entries_of("circuit_breakers") {
        if scope.upstreams.contains(&name) || named_by_routes.contains(&name) {
            continue;
        }
        let unguarded = scope.upstreams.difference(&scope.circuit_breakers).map(String::as_str);
        let message = "no upstream has this name and no route names it, so it guards nothing";
        match nearest(&name, unguarded).filter(|near| strsim::damerau_levenshtein(near, &name) <= 2) {
            Some(upstream) => field.report(format_args!("{message}; did you mean `{upstream}`?")),
            None => field.warn(message),
        }
    }
}
