//! The fields of OpenTelemetry's protocol (`opentelemetry.proto.trace.v1`) that the gateway writes or reads.

use prost::Message;

pub const INTERNAL: i32 = 1;
pub const SERVER: i32 = 2;
pub const CLIENT: i32 = 3;
pub const CONSUMER: i32 = 5;
const ERROR: i32 = 2;

/// Longer text is cut, so that a client cannot make a span large.
const MAX_TEXT_BYTES: usize = 512;

#[derive(Message)]
pub struct ExportRequest {
    #[prost(message, repeated, tag = "1")]
    pub resource_spans: Vec<ResourceSpans>,
}

#[derive(Message)]
pub struct ExportResponse {
    #[prost(message, optional, tag = "1")]
    pub partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
pub struct PartialSuccess {
    #[prost(uint64, tag = "1")]
    pub rejected_spans: u64,
}

#[derive(Message)]
pub struct ResourceSpans {
    #[prost(message, optional, tag = "1")]
    pub resource: Option<Resource>,
    #[prost(message, repeated, tag = "2")]
    pub scope_spans: Vec<ScopeSpans>,
}

#[derive(Clone, Message)]
pub struct Resource {
    #[prost(message, repeated, tag = "1")]
    pub attributes: Vec<Attribute>,
}

#[derive(Message)]
pub struct ScopeSpans {
    #[prost(message, optional, tag = "1")]
    pub scope: Option<Scope>,
    /// Each is an encoded [`Span`]. On the wire, that is the same as a nested message.
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub spans: Vec<Vec<u8>>,
}

#[derive(Message)]
pub struct Scope {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub version: String,
}

#[derive(Message)]
pub struct Span {
    #[prost(bytes = "vec", tag = "1")]
    pub trace_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub span_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    pub parent_span_id: Vec<u8>,
    #[prost(string, tag = "5")]
    pub name: String,
    #[prost(int32, tag = "6")]
    pub kind: i32,
    #[prost(fixed64, tag = "7")]
    pub start_time_unix_nano: u64,
    #[prost(fixed64, tag = "8")]
    pub end_time_unix_nano: u64,
    #[prost(message, repeated, tag = "9")]
    pub attributes: Vec<Attribute>,
    #[prost(message, optional, tag = "15")]
    pub status: Option<Status>,
}

#[derive(Message)]
pub struct Status {
    #[prost(int32, tag = "3")]
    pub code: i32,
}

#[derive(Clone, Message)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, optional, tag = "2")]
    value: Option<Value>,
}

/// Exactly one of the fields is set.
#[derive(Clone, Message)]
pub struct Value {
    #[prost(string, optional, tag = "1")]
    text: Option<String>,
    #[prost(bool, optional, tag = "2")]
    flag: Option<bool>,
    #[prost(uint64, optional, tag = "3")]
    number: Option<u64>,
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self { text: Some(text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned()), ..Self::default() }
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self { flag: Some(flag), ..Self::default() }
    }
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        Self { number: Some(number), ..Self::default() }
    }
}

impl Attribute {
    pub fn new(key: &str, value: impl Into<Value>) -> Self {
        Self { key: key.to_owned(), value: Some(value.into()) }
    }
}

impl Span {
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.attributes.push(Attribute::new(key, value));
    }

    pub fn set_if_some(&mut self, key: &str, value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            self.set(key, value);
        }
    }

    /// Only the first failure counts.
    pub fn fail(&mut self, error_type: &str) {
        if self.status.replace(Status { code: ERROR }).is_none() {
            self.set("error.type", error_type);
        }
    }
}
