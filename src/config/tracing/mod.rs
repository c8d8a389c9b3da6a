//! `tracing`.

mod variables;

use std::collections::BTreeMap;
use std::fmt;

use http::HeaderMap;
use http::uri::PathAndQuery;

use super::messages::Headers;
use super::syntax::{As, Deserialize, Field, JsonSchema, Schema, SchemaGenerator, Section, Switch, Syntax};
use super::tls::{ClientTls, ClientTlsKeys};
use super::upstreams::{Origin, Upstream, Url};
use super::values::{Share, Whole};
use crate::policy::{Micros, SECOND};
use variables::Variables;

const DEFAULT_COLLECTOR: &str = "http://localhost:4318";
const TRACES_PATH: &str = "/v1/traces";

#[derive(Clone, PartialEq)]
pub struct Tracing {
    pub sampling: Sampling,
    pub collector: Upstream,
    pub path: PathAndQuery,
    pub headers: HeaderMap,
    pub is_gzipped: bool,
    pub timeout: Micros,
    /// The longest that a span waits for its batch to fill.
    pub batch_delay: Micros,
    pub max_batch_spans: usize,
    pub max_queued_spans: usize,
    /// The attributes that say which gateway this is.
    pub resource: BTreeMap<String, String>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Sampling {
    pub share: f64,
    pub is_parent_based: bool,
    pub max_parent_sampled: u64,
}

/// # Tracing
///
/// Sends [traces](tracing.md) to an OpenTelemetry collector. A key that is left out takes its value from the standard
/// `OTEL_*` environment variables, if they are set.
#[derive(Deserialize, JsonSchema)]
struct TracingKeys {
    /// The collector's URL for OTLP over HTTP. `/v1/traces` is added unless the URL ends with it. The default is
    /// `http://localhost:4318`.
    #[serde(with = "As::<Option<Url>>")]
    otlp: Option<(Origin, PathAndQuery)>,
    /// The share of requests to trace. The default is all of them.
    #[serde(with = "As::<Option<ShareOrZero>>")]
    sample: Option<f64>,
    /// Whether a request that has a `traceparent` follows the sampling decision in it, instead of `sample`. The default
    /// is `true`.
    #[serde(with = "As::<Option<bool>>")]
    parent_based: Option<bool>,
    /// The most requests each second that are traced only because their `traceparent` asks for it. Raise it if all
    /// callers are your own services.
    #[serde(with = "As::<Whole<u64, 0, 1_000_000>>")]
    #[schemars(extend("default" = 1))]
    max_parent_sampled: u64,
    /// The gateway's `service.name`. The default is `tidegate`.
    #[serde(with = "As::<Option<String>>")]
    service_name: Option<String>,
    /// Headers to send to the collector, such as `Authorization`.
    #[serde(with = "As::<Headers>")]
    headers: HeaderMap,
    /// TLS settings for an `https://` URL.
    #[serde(with = "As::<ClientTlsKeys>")]
    #[schemars(extend("default" = {}))]
    tls: ClientTls,
}

impl Section for TracingKeys {
    /// `None` if the environment turns tracing off.
    type Value = Option<Tracing>;

    fn validate(self, field: &Field) -> Option<Self::Value> {
        let variables = Variables(field);
        if variables.turn_tracing_off() {
            return Some(None);
        }
        let (origin, path) = match self.otlp {
            Some(url) => with_traces_path(url)?,
            None => variables.collector()?,
        };
        if origin.port() == 4317 {
            field.warn("port 4317 is usually OTLP over gRPC; the gateway sends OTLP over HTTP, usually to port 4318");
        }
        let (share, is_parent_based) = variables.sampler();
        let mut headers = variables.headers();
        headers.extend(self.headers);
        let mut resource = variables.resource();
        resource.extend(self.service_name.map(|name| ("service.name".to_owned(), name)));
        Some(Some(Tracing {
            sampling: Sampling {
                share: self.sample.unwrap_or(share),
                is_parent_based: self.parent_based.unwrap_or(is_parent_based),
                max_parent_sampled: self.max_parent_sampled,
            },
            collector: Upstream { tls: self.tls, ..Upstream::at(origin) },
            path,
            headers,
            is_gzipped: variables.asks_for_gzip(),
            timeout: variables.timeout().unwrap_or(10 * SECOND),
            batch_delay: variables.batch_delay().unwrap_or(SECOND),
            max_batch_spans: variables.count("OTEL_BSP_MAX_EXPORT_BATCH_SIZE").unwrap_or(512),
            max_queued_spans: variables.count("OTEL_BSP_MAX_QUEUE_SIZE").unwrap_or(16_384),
            resource,
        }))
    }
}

/// Tracing is off if the file or the environment says so.
pub(super) struct TracingSwitch;

impl Syntax for TracingSwitch {
    type Value = Option<Tracing>;
    const IS_REQUIRED: bool = false;

    fn read(field: &Field) -> Option<Self::Value> {
        field.read::<Switch<TracingKeys>>().map(Option::flatten)
    }

    fn absent() -> Option<Self::Value> {
        Some(None)
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        Switch::<TracingKeys>::schema(generator)
    }
}

fn with_traces_path((origin, path): (Origin, PathAndQuery)) -> Option<(Origin, PathAndQuery)> {
    let base = path.path().trim_end_matches('/').trim_end_matches(TRACES_PATH);
    let query = path.query().map(|query| format!("?{query}")).unwrap_or_default();
    Some((origin, format!("{base}{TRACES_PATH}{query}").parse().ok()?))
}

/// It leaves out the collector's path, which may hold a secret.
impl fmt::Display for Tracing {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}% of requests", (self.sampling.share * 100.0) as f32)?;
        self.collector.servers.iter().try_for_each(|server| write!(out, ", to {}", server.origin))
    }
}

struct ShareOrZero;

impl Syntax for ShareOrZero {
    type Value = f64;
    const NAME: &str = "share, or 0";

    fn read(field: &Field) -> Option<f64> {
        let is_zero = field.text()?.trim_end_matches('%').trim().parse() == Ok(0.0);
        if is_zero { Some(0.0) } else { field.read::<Share>() }
    }
}
