//! The request filter for routes whose limits count a model's tokens. It reads the request's size, and makes sure that
//! the answer will say what it cost.

use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH};
use http::{HeaderValue, Method};
use indexmap::IndexMap;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};

use super::decoder::{Bounded, Decoder, KNOWN_CODINGS};
use crate::config::plan::RoutePlan;
use crate::features::phases::{Filtering, Flow, RequestFilter};
use crate::http::request_body::RequestBody;
use crate::http::routing::{Request, path};
use crate::http::{Answer, content, headers};
use crate::policy::metering::ModelRequest;

/// The largest request that is read. It is the most that Anthropic's API takes.
pub const MAX_BODY_BYTES: usize = 32 << 20;

pub struct ReadModelRequest;

impl ReadModelRequest {
    pub fn new(plan: &RoutePlan) -> Option<Self> {
        plan.counts_model_tokens.then_some(Self)
    }
}

impl RequestFilter for ReadModelRequest {
    fn on_request<'a>(&'a self, request: &'a mut Request, body: &'a RequestBody) -> Filtering<'a> {
        if !calls_model(request) {
            return Filtering::Done(Flow::Continue(()));
        }
        Filtering::wait(async move {
            // A gRPC body may be a stream that does not end until it is answered.
            let read = if request.is_grpc { Ok(None) } else { body.inspect(|bytes| read(request, bytes)).await };
            let (call, rewritten) = match read {
                Ok(read) => read.unwrap_or_else(|| (ModelRequest::unread(body.size()), None)),
                Err(cause) => return Flow::Break(Err(cause.into())),
            };
            if let Some(rewritten) = rewritten {
                request.headers.remove(CONTENT_ENCODING);
                request.headers.insert(CONTENT_LENGTH, headers::number(rewritten.len() as u64));
                body.replace(rewritten);
            }
            accept_only_known_codings(request);
            request.model_call = Some(Box::new(call));
            Flow::Continue(())
        })
    }

    fn on_redelivery(&self, request: &mut Request, body: &[u8]) {
        request.model_call = Some(Box::new(read(request, body).0));
    }

    fn body_bytes_needed(&self) -> usize {
        MAX_BODY_BYTES
    }
}

/// Fetching a stored answer costs nothing, although the answer shows its usage again.
pub fn calls_model(request: &Request) -> bool {
    !matches!(request.method, Method::GET | Method::HEAD | Method::DELETE) || request.upgrade.is_some()
}

/// Also returns the body to send in its place, if that must change.
fn read(request: &Request, body: &[u8]) -> (ModelRequest, Option<Vec<u8>>) {
    let mut decoder =
        Decoder::for_message(&request.headers, Bounded::default()).filter(|decoder| !decoder.is_identity());
    let body = match &mut decoder {
        Some(decoder) => {
            if decoder.decode(body).is_err() {
                return (ModelRequest::unread(decoder.output().0.len().max(body.len()) as u64), None);
            }
            &decoder.output().0[..]
        }
        None => body,
    };
    let mut call = ModelRequest::read(body);
    let endpoint = path::segments(request.target.path()).last().map(path::canonical).unwrap_or_default();
    let is_endpoint = |names: &[&str]| names.iter().any(|name| endpoint.ends_with(name.as_bytes()));
    if is_endpoint(&["count_tokens", "input_tokens", ":counttokens"]) {
        call = ModelRequest { max_output: Some(0), ..ModelRequest::default() };
    } else if is_endpoint(&["embeddings", "embedcontent", "embedcontents"]) {
        call.max_output = Some(0);
    }
    // Gemini asks for a stream by its path.
    call.is_streamed |= is_endpoint(&[":streamgeneratecontent"]);
    // Only OpenAI's chat and completions APIs must be asked for usage. The others would refuse the option.
    let must_ask = call.is_streamed && is_endpoint(&["completions"]);
    let rewritten = must_ask.then(|| asking_for_usage(body)).flatten();
    call.hides_usage = rewritten.is_some();
    (call, rewritten)
}

/// `None` if the request asks already. Every other value keeps its exact bytes.
fn asking_for_usage(body: &[u8]) -> Option<Vec<u8>> {
    let mut fields: IndexMap<String, &RawValue> = serde_json::from_slice(body).ok()?;
    let written = fields.get("stream_options").and_then(|options| serde_json::from_str(options.get()).ok());
    let mut options: Map<String, Value> = written.unwrap_or_default();
    if options.insert("include_usage".to_owned(), true.into()) == Some(true.into()) {
        return None;
    }
    let options = to_raw_value(&options).ok()?;
    fields.insert("stream_options".to_owned(), &options);
    serde_json::to_vec(&fields).ok()
}

/// An answer in a coding that we cannot read would hide its usage.
fn accept_only_known_codings(request: &mut Request) {
    let is_known = |(coding, _): &(&str, f32)| KNOWN_CODINGS.iter().any(|known| coding.eq_ignore_ascii_case(known));
    // An item that is not read as a coding here may still be read as one by the provider.
    let known = content::weighted_codings(&request.headers).filter(is_known).count();
    if known < headers::items(&request.headers, &ACCEPT_ENCODING).count() {
        request.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
}

/// Whether a model's provider has said that it is too busy, and so has done no work. 529 is Anthropic's "overloaded".
pub fn is_declined(request: &Request, answer: &Answer) -> bool {
    request.model_call.is_some()
        && answer.as_ref().is_ok_and(|response| matches!(response.status().as_u16(), 429 | 503 | 529))
}
