//! A collector that keeps the spans that it is sent.

use std::collections::BTreeMap;
use std::io::Read;

use prost::Message as _;
use serde_json::Value;

use crate::support::*;

pub struct Collector(pub Upstream);

#[derive(Clone, Debug)]
pub struct Span {
    pub trace: String,
    pub id: String,
    pub parent: String,
    pub name: String,
    pub kind: i32,
    pub start: u64,
    pub end: u64,
    pub is_error: bool,
    /// Its own and its resource's.
    attributes: BTreeMap<String, Value>,
}

impl std::ops::Index<&str> for Span {
    type Output = Value;

    fn index(&self, key: &str) -> &Value {
        self.attributes.get(key).unwrap_or(&Value::Null)
    }
}

impl Span {
    pub fn milliseconds(&self) -> u64 {
        (self.end - self.start) / 1_000_000
    }

    pub fn traceparent(&self) -> String {
        format!("00-{}-{}-01", self.trace, self.id)
    }
}

impl Collector {
    pub fn new() -> Self {
        Self(Upstream::named(""))
    }

    /// `keys` go in the `tracing` section, and `config` beside it.
    pub fn gateway(&self, keys: &str, config: &str) -> Gateway {
        let tracing = format!("tracing: {{otlp: '{}', {keys}}}\n", self.0);
        start_with_variables(&(completed(config) + &tracing), &[])
    }

    pub fn spans(&self) -> Vec<Span> {
        self.0.requests().iter().flat_map(spans_in).collect()
    }

    /// The span that is called `name`, and its children in the order in which they started.
    #[track_caller]
    pub fn trace(&self, name: &str) -> (Span, Vec<Span>) {
        self.trace_where(|span| span.name == name)
    }

    #[track_caller]
    pub fn trace_where(&self, is_wanted: impl Fn(&Span) -> bool) -> (Span, Vec<Span>) {
        eventually("the span arrives", || self.spans().iter().any(&is_wanted));
        let spans = self.spans();
        let own = spans.iter().find(|span| is_wanted(span)).unwrap().clone();
        // A loaded machine can make any request filter take long enough for a span.
        let is_child = |span: &Span| span.parent == own.id && span.name != "wait for request filters";
        let mut children: Vec<_> = spans.into_iter().filter(is_child).collect();
        children.sort_by_key(|span| (span.start, span.end));
        (own, children)
    }
}

pub fn start_with_variables(config: &str, variables: &[(&str, &str)]) -> Gateway {
    let folder = Folder::new();
    let mut command = folder.write("tidegate.yaml", completed(config)).command(BINARY, &["run"]);
    command.env("OTEL_BSP_SCHEDULE_DELAY", "20").envs(variables.iter().copied());
    folder.launch(command)
}

fn spans_in(request: &Message) -> Vec<Span> {
    assert_eq!(request.header("content-type"), Some("application/x-protobuf"));
    let mut body = request.body.clone();
    if request.header("content-encoding") == Some("gzip") {
        body.clear();
        flate2::read::GzDecoder::new(&request.body[..]).read_to_end(&mut body).unwrap();
    }
    let [resource_spans] = &ExportRequest::decode(&body[..]).unwrap().resource_spans[..] else { panic!() };
    let resource = &resource_spans.resource.as_ref().unwrap().attributes;
    let span = |span: &WireSpan| Span {
        trace: hex::encode(&span.trace_id),
        id: hex::encode(&span.span_id),
        parent: hex::encode(&span.parent_span_id),
        name: span.name.clone(),
        kind: span.kind,
        start: span.start,
        end: span.end,
        is_error: span.status.as_ref().is_some_and(|status| status.code == 2),
        attributes: span.attributes.iter().chain(resource).map(Attribute::pair).collect(),
    };
    resource_spans.scope_spans.iter().flat_map(|scope| &scope.spans).map(span).collect()
}

#[derive(prost::Message)]
struct ExportRequest {
    #[prost(message, repeated, tag = "1")]
    resource_spans: Vec<ResourceSpans>,
}

#[derive(prost::Message)]
struct ResourceSpans {
    #[prost(message, optional, tag = "1")]
    resource: Option<Resource>,
    #[prost(message, repeated, tag = "2")]
    scope_spans: Vec<ScopeSpans>,
}

#[derive(prost::Message)]
struct Resource {
    #[prost(message, repeated, tag = "1")]
    attributes: Vec<Attribute>,
}

#[derive(prost::Message)]
struct ScopeSpans {
    #[prost(message, repeated, tag = "2")]
    spans: Vec<WireSpan>,
}

#[derive(prost::Message)]
struct WireSpan {
    #[prost(bytes = "vec", tag = "1")]
    trace_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    span_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    parent_span_id: Vec<u8>,
    #[prost(string, tag = "5")]
    name: String,
    #[prost(int32, tag = "6")]
    kind: i32,
    #[prost(fixed64, tag = "7")]
    start: u64,
    #[prost(fixed64, tag = "8")]
    end: u64,
    #[prost(message, repeated, tag = "9")]
    attributes: Vec<Attribute>,
    #[prost(message, optional, tag = "15")]
    status: Option<Status>,
}

#[derive(prost::Message)]
struct Status {
    #[prost(int32, tag = "3")]
    code: i32,
}

#[derive(prost::Message)]
struct Attribute {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, optional, tag = "2")]
    value: Option<AnyValue>,
}

#[derive(prost::Message)]
struct AnyValue {
    #[prost(string, optional, tag = "1")]
    text: Option<String>,
    #[prost(bool, optional, tag = "2")]
    flag: Option<bool>,
    #[prost(int64, optional, tag = "3")]
    number: Option<i64>,
}

impl Attribute {
    fn pair(&self) -> (String, Value) {
        let AnyValue { text, flag, number } = self.value.as_ref().unwrap();
        let value = text.clone().map(Value::from).or(flag.map(Value::from)).or(number.map(Value::from));
        (self.key.clone(), value.unwrap())
    }
}
