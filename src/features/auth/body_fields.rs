//! The request filter that reads the body, on routes whose keys have a `json:` or `form:` part.

use crate::config::keys::KeyPart;
use crate::features::phases::{Filtering, Flow, RequestFilter};
use crate::http::request_body::RequestBody;
use crate::http::routing::{Request, keys};

const MAX_BODY_BYTES: usize = 1 << 20;

pub struct BodyFields(Vec<KeyPart>);

impl BodyFields {
    /// `None` if none of `key_parts` comes from the body.
    pub fn new(key_parts: &[&KeyPart]) -> Option<Self> {
        let in_body: Vec<KeyPart> = key_parts.iter().copied().filter(|part| part.is_in_body()).cloned().collect();
        (!in_body.is_empty()).then_some(Self(in_body))
    }
}

impl RequestFilter for BodyFields {
    fn on_request<'a>(&'a self, request: &'a mut Request, body: &'a RequestBody) -> Filtering<'a> {
        // A gRPC body may be a stream that does not end until it is answered.
        if request.is_grpc {
            return Filtering::Done(Flow::Continue(()));
        }
        Filtering::wait(async move {
            match body.inspect(|bytes| keys::body_fields(request, bytes, &self.0)).await {
                Ok(fields) => request.body_fields = fields.unwrap_or_default(),
                Err(cause) => return Flow::Break(Err(cause.into())),
            }
            Flow::Continue(())
        })
    }

    fn on_redelivery(&self, request: &mut Request, body: &[u8]) {
        request.body_fields = keys::body_fields(request, body, &self.0);
    }

    fn body_bytes_needed(&self) -> usize {
        MAX_BODY_BYTES
    }
}
