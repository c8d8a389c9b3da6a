//! Sends spans to the collector in batches, from the main thread. Workers only add to a bounded queue, so a slow or
//! dead collector costs nothing but spans.

use std::collections::{BTreeMap, VecDeque};
use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response};
use parking_lot::Mutex;
use prometheus::IntCounter;
use prost::Message;
use tokio::sync::Notify;

use super::otlp::{Attribute, ExportRequest, ExportResponse, Resource, ResourceSpans, Scope, ScopeSpans, Span};
use crate::base::clock;
use crate::config::tracing::Tracing;
use crate::features::resilience::retry_after;
use crate::http::{Body, Cause};
use crate::policy::{Micros, SECOND};
use crate::telemetry::logging::Throttle;
use crate::telemetry::metrics::METRICS;
use crate::upstream::Upstream;

/// A batch is dropped after this many failures.
const MAX_TRIES: u32 = 3;
const MAX_PAUSE: Micros = 30 * SECOND;
/// The statuses after which OTLP allows a retry.
const RETRYABLE: [u16; 4] = [429, 502, 503, 504];

pub struct Exporter {
    pub config: Tracing,
    pub dns_servers: Vec<SocketAddr>,
    collector: Arc<Upstream>,
    resource: Resource,
    /// Encoded spans.
    queue: Mutex<VecDeque<Vec<u8>>>,
    batch_is_full: Notify,
    /// Locked while sending. Between sends, it holds the batch that is to be tried again.
    unsent: tokio::sync::Mutex<Option<Batch>>,
    exported: IntCounter,
    dropped: IntCounter,
    warnings: Throttle,
}

struct Batch {
    body: Vec<u8>,
    spans: u64,
    tries: u32,
}

impl Exporter {
    /// Call this on a local runtime. The exporter runs until it has no other owner and nothing left to send.
    pub fn start(config: &Tracing, dns_servers: &[SocketAddr]) -> Arc<Self> {
        let exporter = Arc::new(Self {
            config: config.clone(),
            dns_servers: dns_servers.to_vec(),
            collector: Upstream::own("tracing", &config.collector, dns_servers),
            resource: resource(config),
            queue: Mutex::default(),
            batch_is_full: Notify::new(),
            unsent: Default::default(),
            exported: METRICS.spans.with_label_values(&["exported"]),
            dropped: METRICS.spans.with_label_values(&["dropped"]),
            warnings: Throttle::new(),
        });
        tokio::task::spawn_local(exporter.clone().run());
        exporter
    }

    /// Takes all the spans of one request, or none of them.
    pub fn push(&self, spans: &[Span]) {
        let encoded: Vec<_> = spans.iter().map(Message::encode_to_vec).collect();
        let mut queue = self.queue.lock();
        if queue.len() + encoded.len() > self.config.max_queued_spans {
            return self.dropped.inc_by(encoded.len() as u64);
        }
        queue.extend(encoded);
        if queue.len() >= self.config.max_batch_spans {
            self.batch_is_full.notify_one();
        }
    }

    async fn run(self: Arc<Self>) {
        loop {
            clock::within(self.config.batch_delay, self.batch_is_full.notified()).await;
            let is_last_owner = Arc::strong_count(&self) == 1;
            match self.flush().await {
                // A reload has replaced this collector, so its backlog is not worth waiting for.
                Err(_) if is_last_owner => {
                    let unsent = self.unsent.lock().await.take().map_or(0, |batch| batch.spans);
                    return self.dropped.inc_by(unsent + self.queue.lock().len() as u64);
                }
                Ok(()) if is_last_owner => return,
                Ok(()) => {}
                Err(pause) => clock::sleep(pause).await,
            }
        }
    }

    /// Sends what is queued. It stops at the first failure, and then says how long to leave the collector alone.
    pub async fn flush(&self) -> Result<(), Micros> {
        let mut unsent = self.unsent.lock().await;
        // Spans that come in meanwhile wait for a full batch, or steady traffic would be sent a few spans at a time.
        let batches = self.queue.lock().len().div_ceil(self.config.max_batch_spans) + usize::from(unsent.is_some());
        for _ in 0..batches {
            let mut batch = unsent.take().unwrap_or_else(|| self.next_batch());
            batch.tries += 1;
            let (failure, may_retry, asked_pause) = match self.post(&batch).await {
                Ok(response) if response.status().is_success() => {
                    self.count_accepted(batch.spans, response.body());
                    continue;
                }
                Ok(response) => {
                    let (status, pause) = (response.status(), retry_after(&response.map(Body::from)));
                    (format!("it answered {status}"), RETRYABLE.contains(&status.as_u16()), pause)
                }
                Err(cause) => (cause.to_string(), true, None),
            };
            self.warn(&failure);
            let pause = asked_pause.unwrap_or(self.config.batch_delay << (batch.tries - 1)).min(MAX_PAUSE);
            if may_retry && batch.tries < MAX_TRIES {
                *unsent = Some(batch);
            } else {
                self.dropped.inc_by(batch.spans);
            }
            return Err(pause);
        }
        Ok(())
    }

    fn next_batch(&self) -> Batch {
        let spans: Vec<_> = {
            let mut queue = self.queue.lock();
            let count = queue.len().min(self.config.max_batch_spans);
            queue.drain(..count).collect()
        };
        let count = spans.len() as u64;
        let scope = Some(Scope { name: "tidegate".into(), version: env!("CARGO_PKG_VERSION").into() });
        let (resource, scope_spans) = (Some(self.resource.clone()), vec![ScopeSpans { scope, spans }]);
        let body = ExportRequest { resource_spans: vec![ResourceSpans { resource, scope_spans }] }.encode_to_vec();
        Batch { body: if self.config.is_gzipped { gzipped(&body) } else { body }, spans: count, tries: 0 }
    }

    async fn post(&self, batch: &Batch) -> Result<Response<Bytes>, Cause> {
        let mut request = Request::new(batch.body.clone());
        (*request.method_mut(), *request.uri_mut()) = (Method::POST, self.config.path.clone().into());
        *request.headers_mut() = self.config.headers.clone();
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"));
        if self.config.is_gzipped {
            request.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        self.collector.fetch(request, self.config.timeout).await
    }

    fn count_accepted(&self, sent: u64, answer: &[u8]) {
        let partial_success = ExportResponse::decode(answer).ok().and_then(|answer| answer.partial_success);
        let rejected = partial_success.map_or(0, |partial| partial.rejected_spans.min(sent));
        if rejected > 0 {
            self.warn(&format!("it rejected {rejected} of {sent} spans"));
        }
        self.exported.inc_by(sent - rejected);
        self.dropped.inc_by(rejected);
    }

    fn warn(&self, failure: &str) {
        if self.warnings.is_due() {
            tracing::warn!("cannot send spans to the collector: {failure}");
        }
    }
}

fn resource(config: &Tracing) -> Resource {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let mut attributes = BTreeMap::from([
        ("service.name", "tidegate"),
        ("service.version", env!("CARGO_PKG_VERSION")),
        ("host.name", &host),
    ]);
    attributes.extend(config.resource.iter().map(|(key, value)| (key.as_str(), value.as_str())));
    Resource { attributes: attributes.into_iter().map(|(key, value)| Attribute::new(key, value)).collect() }
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap_or_default()
}
