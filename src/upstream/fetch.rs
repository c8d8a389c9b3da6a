//! The gateway's own requests, such as for a key set, over the same pools and name look-ups as its clients'.

use bytes::Bytes;
use http::header::USER_AGENT;
use http::{HeaderMap, HeaderValue, Request, Response};

use super::timeline::Recorder;
use super::{AddHeaders, Attempt, Outgoing, Upstream};
use crate::base::clock;
use crate::http::Cause;
use crate::http::request_body::RequestBody;
use crate::policy::Micros;

const MAX_BODY_BYTES: usize = 32 << 20;

impl Upstream {
    /// The whole answer within `timeout`. The request's URI is a path and query.
    pub async fn fetch(&self, request: Request<Vec<u8>>, timeout: Micros) -> Result<Response<Bytes>, Cause> {
        let (head, body) = request.into_parts();
        let upload = RequestBody::whole(body);
        let add_headers = |headers: &mut HeaderMap| {
            add_user_agent(headers);
            headers.extend(head.headers.clone());
        };
        let request = Outgoing::own(&head.method, &head.uri, &add_headers, &upload);
        let whole = async {
            let mut attempt = Attempt::started(timeout);
            let (head, mut body) =
                self.send(&request, None, &mut attempt).await.map_err(|refusal| refusal.cause)?.into_parts();
            Ok(Response::from_parts(head, body.gather(MAX_BODY_BYTES).await?.ok_or(Cause::BadAnswer)?))
        };
        clock::within(timeout, whole).await.unwrap_or(Err(Cause::Timeout))
    }
}

impl<'a> Outgoing<'a> {
    pub(super) fn own(
        method: &'a http::Method,
        target: &'a http::Uri,
        add_headers: &'a dyn AddHeaders,
        upload: &'a RequestBody,
    ) -> Self {
        let is_repeatable = method.is_safe();
        Self {
            method,
            target,
            client_host: None,
            add_headers,
            request_values: &|_| None,
            is_under_base_path: false,
            upload,
            is_repeatable,
            is_grpc: false,
            grpc_deadline: None,
            header_case: None,
            expects_continue: false,
            upgrade: None,
            sign_in: None,
            route: 0,
            affinity: 0,
            recorder: Recorder::default(),
        }
    }
}

pub(super) fn add_user_agent(headers: &mut HeaderMap) {
    headers.insert(USER_AGENT, HeaderValue::from_static(concat!("tidegate/", env!("CARGO_PKG_VERSION"))));
}
