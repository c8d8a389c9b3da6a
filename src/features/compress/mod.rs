//! The response filter for a route's `compress`. It decides whether to compress, and with which encoding.

mod body;
mod encoder;

use std::sync::Arc;

use http::header::{ACCEPT_RANGES, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, ETAG, VARY};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Version};
use http_body::Body as _;
use prometheus::IntCounter;

use crate::base::system::budget::{self, Purpose};
use crate::config::compress::{self as config, Encoding};
use crate::features::phases::{Exchange, ResponseFilter};
use crate::http::{Response, content, headers};
use crate::net::pressure;
use crate::telemetry::metrics::METRICS;
use encoder::Settings;

/// These headers describe the bytes as the upstream sent them.
static OUTDATED: [HeaderName; 6] = [
    CONTENT_LENGTH,
    ACCEPT_RANGES,
    HeaderName::from_static("content-md5"),
    HeaderName::from_static("content-digest"),
    HeaderName::from_static("repr-digest"),
    HeaderName::from_static("digest"),
];

pub struct Compress {
    config: Arc<config::Compress>,
    /// One for each of the config's encodings.
    compressed: Vec<IntCounter>,
    skipped: IntCounter,
}

impl Compress {
    pub fn new(route: &str, config: &Arc<config::Compress>) -> Self {
        let counter = |result| METRICS.compression.with_label_values(&[route, result]);
        let compressed = config.encodings.iter().map(|encoding| counter(encoding.name())).collect();
        Self { config: config.clone(), compressed, skipped: counter("skipped") }
    }

    /// Whether some client would get this response compressed.
    fn is_compressible(&self, response: &Response, method: &Method) -> bool {
        let head = response.headers();
        let length = if method == Method::HEAD {
            head.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok())
        } else {
            response.body().size_hint().exact()
        };
        let is_listed = |media_type: &str| {
            let is_stream = media_type == content::EVENT_STREAM || media_type.starts_with("application/grpc");
            !is_stream && self.config.types.iter().any(|range| range.contains(media_type))
        };
        !matches!(response.status().as_u16(), ..200 | 204..=206)
            && length.is_none_or(|length| length >= self.config.min_size.max(1))
            && content::media_type(head).is_some_and(|media_type| is_listed(&media_type))
            && content::coding(head).is_none()
            && !head.contains_key(CONTENT_RANGE)
            && !headers::has_item(head, &CACHE_CONTROL, "no-transform")
    }
}

impl ResponseFilter for Compress {
    fn on_response(&self, exchange: &Exchange, response: &mut Response) {
        let request = exchange.request;
        if response.status() == StatusCode::NOT_MODIFIED {
            return match_compressed_copy(&request.headers, response.headers_mut());
        }
        if !self.is_compressible(response, &request.method) {
            return;
        }
        add_vary(response.headers_mut());
        // HTTP/1.0 has no chunks, so a body of unknown length would cost the client its connection.
        if request.method == Method::HEAD || request.version == Version::HTTP_10 {
            return;
        }
        let Some(chosen) = negotiate(&self.config.encodings, &request.headers) else { return };
        let encoding = self.config.encodings[chosen];
        let settings = Settings { encoding, level: self.config.levels.of(encoding) };
        let length = response.body().size_hint().exact();
        let reservation = budget::reserve(Purpose::SpareCopy, settings.memory(length));
        let Some(reservation) = reservation.filter(|_| !pressure::is_short_of_cpu()) else {
            return self.skipped.inc();
        };
        self.compressed[chosen].inc();

        let head = response.headers_mut();
        for name in &OUTDATED {
            head.remove(name);
        }
        head.insert(CONTENT_ENCODING, HeaderValue::from_static(encoding.name()));
        weaken_tag(head);
        response.body_mut().wrap(|plain| body::compressed(plain, settings, reservation));
    }
}

/// The position in `offered` of the encoding that the client likes best (RFC 9110, 12.5.3).
fn negotiate(offered: &[Encoding], request: &HeaderMap) -> Option<usize> {
    let accepted: smallvec::SmallVec<[_; 8]> = content::weighted_codings(request).collect();
    let weight_of =
        |name: &str| accepted.iter().find(|(coding, _)| coding.eq_ignore_ascii_case(name)).map(|(_, weight)| *weight);
    let (mut best, mut best_weight) = (None, 0.0);
    for (position, encoding) in offered.iter().enumerate() {
        let weight = weight_of(encoding.name()).or_else(|| weight_of("*")).unwrap_or(0.0);
        if weight > best_weight {
            (best, best_weight) = (Some(position), weight);
        }
    }
    best.filter(|_| weight_of("identity").is_none_or(|weight| weight <= best_weight))
}

/// A 304 must repeat the `Vary` and `ETag` of the response that the client holds, which may be a compressed one.
fn match_compressed_copy(request: &HeaderMap, response: &mut HeaderMap) {
    add_vary(response);
    let held = response.get(ETAG).and_then(|tag| content::matching_tag(request, tag));
    if held.is_some_and(|tag| tag.starts_with(b"W/")) {
        weaken_tag(response);
    }
}

fn add_vary(response: &mut HeaderMap) {
    if !headers::has_item(response, &VARY, "accept-encoding") {
        response.append(VARY, const { HeaderValue::from_static("accept-encoding") });
    }
}

/// A strong tag promises the same bytes, which would let a client resume a compressed download with plain ones.
fn weaken_tag(response: &mut HeaderMap) {
    if let Some(tag) = response.get_mut(ETAG) {
        *tag = headers::value(|text| {
            text.extend_from_slice(b"W/");
            text.extend_from_slice(content::opaque_tag(tag.as_bytes()));
        });
    }
}
