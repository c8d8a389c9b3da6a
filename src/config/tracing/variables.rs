//! OpenTelemetry's standard environment variables. As its specification asks, an empty one counts as unset, and one
//! that cannot be read gets a warning and is ignored. No message quotes a value, since some are secret.

use std::collections::BTreeMap;

use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;

use super::{DEFAULT_COLLECTOR, with_traces_path};
use crate::config::syntax::Field;
use crate::config::upstreams::Origin;
use crate::policy::{MILLISECOND, Micros};

const MAX_COUNT: usize = 1_000_000;

/// Problems are reported on this field.
pub struct Variables<'a>(pub &'a Field);

fn value_of(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn is(name: &str, word: &str) -> bool {
    value_of(name).is_some_and(|value| value.eq_ignore_ascii_case(word))
}

/// The variable for traces if that is set, and otherwise the one for all kinds of data.
fn exporter_variable(setting: &str) -> String {
    let for_traces = format!("OTEL_EXPORTER_OTLP_TRACES_{setting}");
    if value_of(&for_traces).is_some() { for_traces } else { format!("OTEL_EXPORTER_OTLP_{setting}") }
}

/// Reads `a=1,b=2`, with percent-encoded values.
fn pairs(list: &str) -> Option<Vec<(String, String)>> {
    let pair = |item: &str| {
        let (name, value) = item.split_once('=')?;
        Some((name.trim().to_owned(), percent_decode_str(value.trim()).decode_utf8().ok()?.into_owned()))
    };
    list.split(',').filter(|item| !item.trim().is_empty()).map(pair).collect()
}

impl Variables<'_> {
    fn read<T>(&self, name: &str, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let parsed = parse(&value_of(name)?);
        if parsed.is_none() {
            self.0.warn(format!("the environment variable {name} is ignored: expected {expected}"));
        }
        parsed
    }

    pub fn turn_tracing_off(&self) -> bool {
        is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none")
    }

    /// A mistake here is an error, because the spans and the credentials would otherwise go to the wrong place.
    pub fn collector(&self) -> Option<(Origin, PathAndQuery)> {
        let (endpoint, protocol) = (exporter_variable("ENDPOINT"), exporter_variable("PROTOCOL"));
        if is(&protocol, "grpc") {
            return self.0.error(format!("{protocol} is grpc, but traces are sent over HTTP; set `otlp` to that URL"));
        }
        let url = Origin::of_url(value_of(&endpoint).as_deref().unwrap_or(DEFAULT_COLLECTOR));
        let url = self.0.ok_or_report(url.map_err(|why| format!("the environment variable {endpoint}: {why}")))?;
        // The variable for traces holds the whole URL.
        if endpoint.contains("TRACES") { Some(url) } else { with_traces_path(url) }
    }

    /// The share of requests to trace, and whether a caller's decision comes first.
    pub fn sampler(&self) -> (f64, bool) {
        let ratio = || {
            let parse = |text: &str| text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
            self.read("OTEL_TRACES_SAMPLER_ARG", "a number from 0 to 1", parse).unwrap_or(1.0)
        };
        let expected = "always_on, always_off or traceidratio, with or without parentbased_ in front";
        let sampler = self.read("OTEL_TRACES_SAMPLER", expected, |name| {
            let name = name.to_ascii_lowercase();
            let share = match name.trim_start_matches("parentbased_") {
                "always_on" => 1.0,
                "always_off" => 0.0,
                "traceidratio" => ratio(),
                _ => return None,
            };
            Some((share, name.starts_with("parentbased_")))
        });
        sampler.unwrap_or((1.0, true))
    }

    pub fn headers(&self) -> HeaderMap {
        let header = |(name, value): (String, String)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
        };
        let parse = |list: &str| pairs(list)?.into_iter().map(header).collect();
        self.read(&exporter_variable("HEADERS"), "headers such as a=1,b=2", parse).unwrap_or_default()
    }

    pub fn resource(&self) -> BTreeMap<String, String> {
        let attributes = self.read("OTEL_RESOURCE_ATTRIBUTES", "attributes such as a=1,b=2", pairs);
        let name = value_of("OTEL_SERVICE_NAME").map(|name| ("service.name".to_owned(), name));
        attributes.into_iter().flatten().chain(name).collect()
    }

    pub fn asks_for_gzip(&self) -> bool {
        is(&exporter_variable("COMPRESSION"), "gzip")
    }

    pub fn timeout(&self) -> Option<Micros> {
        self.milliseconds(&exporter_variable("TIMEOUT"))
    }

    pub fn batch_delay(&self) -> Option<Micros> {
        self.milliseconds("OTEL_BSP_SCHEDULE_DELAY")
    }

    fn milliseconds(&self, name: &str) -> Option<Micros> {
        self.count(name).map(|count| count as Micros * MILLISECOND)
    }

    pub fn count(&self, name: &str) -> Option<usize> {
        let expected = format!("a whole number from 1 to {MAX_COUNT}");
        self.read(name, &expected, |text| text.parse().ok().filter(|count| (1..=MAX_COUNT).contains(count)))
    }
}
