//! A span's place in a trace, as the `traceparent` header of W3C Trace Context carries it.

use http::{HeaderMap, HeaderName};

pub static TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
pub static TRACESTATE: HeaderName = HeaderName::from_static("tracestate");

pub type SpanId = [u8; 8];

const LENGTH: usize = 55;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceContext {
    pub trace_id: [u8; 16],
    pub span_id: SpanId,
    pub is_sampled: bool,
}

pub fn new_span_id() -> SpanId {
    fastrand::u64(1..).to_be_bytes()
}

impl TraceContext {
    /// A new span in the trace of `parent`, or in a new trace.
    pub fn under(parent: Option<&Self>, is_sampled: bool) -> Self {
        let new_trace_id = || (u128::from(fastrand::u64(..)) << 64 | u128::from(fastrand::u64(1..))).to_be_bytes();
        let trace_id = parent.map_or_else(new_trace_id, |parent| parent.trace_id);
        Self { trace_id, span_id: new_span_id(), is_sampled }
    }

    /// `None` unless there is exactly one `traceparent`, and it is valid.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let mut values = headers.get_all(&TRACEPARENT).iter();
        match (values.next(), values.next()) {
            (Some(value), None) => Self::parse(value.as_bytes()),
            _ => None,
        }
    }

    fn parse(text: &[u8]) -> Option<Self> {
        let mut fields = text.split(|byte| *byte == b'-');
        let [version] = from_hex(fields.next()?)?;
        let (trace_id, span_id) = (from_hex(fields.next()?)?, from_hex(fields.next()?)?);
        let [flags] = from_hex(fields.next()?)?;
        // Later versions may add fields.
        let is_whole = version != 0 || fields.next().is_none();
        let is_valid = is_whole && version != 0xff && trace_id != [0; 16] && span_id != [0; 8];
        is_valid.then_some(Self { trace_id, span_id, is_sampled: flags & 1 == 1 })
    }

    pub fn traceparent(&self) -> [u8; LENGTH] {
        let mut text = *b"00-00000000000000000000000000000000-0000000000000000-00";
        _ = hex::encode_to_slice(self.trace_id, &mut text[3..35]);
        _ = hex::encode_to_slice(self.span_id, &mut text[36..52]);
        text[LENGTH - 1] += u8::from(self.is_sampled);
        text
    }
}

/// The standard allows only lower case.
fn from_hex<const N: usize>(text: &[u8]) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    hex::decode_to_slice(text, &mut bytes).ok()?;
    (!text.iter().any(u8::is_ascii_uppercase)).then_some(bytes)
}
