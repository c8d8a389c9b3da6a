//! The port's gRPC calls: one message in, and one out.

use std::rc::Rc;

use bytes::{BufMut, Bytes};
use http::HeaderValue;
use http::header::CONTENT_TYPE;
use prost::Message;

use super::messages::{self, HealthRequest, HealthResponse, NOT_SERVING, SERVING};
use super::{Decided, Decider};
use crate::http::activity::Activity;
use crate::http::request_body::{RequestBody, Rules};
use crate::http::source::Source;
use crate::http::{Cause, Response, grpc, headers};

const SERVICE: &str = "envoy.service.ratelimit.v3.RateLimitService";
const MAX_MESSAGE: usize = 64 << 10;
const MAX_ENTRIES: usize = 256;

/// A gRPC status and its message.
type Failure = (u8, &'static str);

const TOO_LARGE: Failure = (grpc::RESOURCE_EXHAUSTED, "A request holds at most 64 KiB and 256 entries.");
const MALFORMED: Failure = (grpc::INTERNAL, "The body is not one request of this method.");
const NO_SERVICE: Failure = (5, "This port has no such service.");
const NO_METHOD: Failure =
    (grpc::UNIMPLEMENTED, "Only ShouldRateLimit of API version 3 and the health service's Check are served.");

/// A front proxy passes its own clients' content type on, so that alone does not make a request a gRPC call.
pub(super) fn is_call(request: &http::Request<Source>) -> bool {
    request.headers().get(CONTENT_TYPE).is_some_and(grpc::is_grpc)
        && ["/envoy.", "/grpc."].iter().any(|start| request.uri().path().starts_with(start))
}

impl Decider<'_> {
    pub(super) async fn answer_grpc(self, request: http::Request<Source>, activity: &Rc<Activity>) -> Decided {
        let (mut response, mut out) = (Response::default(), headers::spare_map());
        out.insert(CONTENT_TYPE, const { HeaderValue::from_static("application/grpc") });
        let answer = self.call(request, activity).await;
        let owes_grpc_status = answer.is_ok();
        match answer {
            Ok(frame) => *response.body_mut() = frame.into(),
            Err((status, message)) => {
                out.insert(&grpc::STATUS, headers::number(status.into()));
                out.insert(&grpc::MESSAGE, HeaderValue::from_static(message));
            }
        }
        *response.headers_mut() = out;
        Decided { response, owes_grpc_status }
    }

    async fn call(self, request: http::Request<Source>, activity: &Rc<Activity>) -> Result<Bytes, Failure> {
        match request.uri().path().strip_prefix('/').and_then(|path| path.split_once('/')) {
            Some((SERVICE, "ShouldRateLimit")) => {
                let question: messages::Request = self.receive(request, activity).await?;
                let entries: usize = question.descriptors.iter().map(|each| each.entries.len().max(1)).sum();
                if entries > MAX_ENTRIES { Err(TOO_LARGE) } else { Ok(framed(&self.decide(&question).await)) }
            }
            Some(("grpc.health.v1.Health", "Check")) => {
                let HealthRequest { service } = self.receive(request, activity).await?;
                let status = if (self.is_ready)() { SERVING } else { NOT_SERVING };
                // Envoy's own rate limit service goes by `ratelimit`, and probes written for it ask for that.
                let is_known = matches!(&*service, "" | SERVICE | "ratelimit");
                if is_known { Ok(framed(&HealthResponse { status })) } else { Err(NO_SERVICE) }
            }
            _ => Err(NO_METHOD),
        }
    }

    async fn receive<M: Message + Default>(
        self,
        request: http::Request<Source>,
        activity: &Rc<Activity>,
    ) -> Result<M, Failure> {
        let rules =
            Rules { max_size: Some(MAX_MESSAGE as u64), keep: MAX_MESSAGE, timeout: self.config.clients.body_timeout };
        let failure = |cause| if cause == Cause::BodyTooLarge { TOO_LARGE } else { MALFORMED };
        let upload = RequestBody::from_client(request.into_body(), activity, rules).map_err(failure)?;
        let body = upload.inspect(Bytes::copy_from_slice).await.map_err(failure)?.ok_or(TOO_LARGE)?;
        match body.split_first_chunk::<5>() {
            Some(([0, length @ ..], rest)) if u32::from_be_bytes(*length) as usize == rest.len() => {
                M::decode(body.slice_ref(rest)).map_err(|_| MALFORMED)
            }
            Some(([1, _, _, _, _], _)) => Err((grpc::UNIMPLEMENTED, "Send the request uncompressed.")),
            _ => Err(MALFORMED),
        }
    }
}

fn framed(answer: &impl Message) -> Bytes {
    let length = answer.encoded_len();
    let mut frame = Vec::with_capacity(5 + length);
    frame.put_u8(0);
    frame.put_u32(length as u32);
    answer.encode_raw(&mut frame);
    frame.into()
}
