//! A queued request as it is stored. Both types are part of the stored format.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{CONNECTION, EXPECT, HOST, TRANSFER_ENCODING};
use http::{HeaderName, HeaderValue, Version};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::marks::{Marks, Scope};
use crate::base::random;
use crate::config::Networks;
use crate::http::headers::{IDEMPOTENCY_KEY, X_REQUEST_ID, has_idempotency_key, has_item};
use crate::http::routing::identity::StoredCaller;
use crate::http::routing::{Peer, Request};
use crate::policy::Micros;

/// The part that is stored unencrypted. It holds no credential and no query.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub route: String,
    pub method: String,
    pub path: String,
    pub accepted: Micros,
    pub max_age: Micros,
    /// When it was last put back from the dead-letter list; its age counts from then.
    pub retried: Option<Micros>,
    pub state: State,
    /// Why it is on the dead-letter list.
    pub reason: Option<String>,
    /// The upstream's answer, as the `Location` shows it.
    pub result: Option<Box<RawValue>>,
    /// A hash of the secret in its `Location`.
    pub(super) proof: String,
    #[serde(default)]
    pub(super) destination: Destination,
    /// How long the request had been at the gateway when the queue accepted it.
    #[serde(default)]
    pub(super) waited: Micros,
    /// A later write to the same resource has already succeeded.
    #[serde(default)]
    pub is_overtaken: bool,
}

/// Where a request is going.
#[derive(Default, Serialize, Deserialize)]
pub struct Destination {
    /// Its upstream, and the others that share a server with it.
    pub upstreams: Vec<String>,
    /// The path that the upstream gets, if the route rewrites it.
    pub path: Option<String>,
}

impl Record {
    /// A replacement for a record that is lost. It is a dead letter if the request itself can still be read.
    pub(super) fn of_lost(payload: Option<&QueuedRequest>, now: Micros) -> Self {
        let path = payload.and_then(|payload| payload.target.split('?').next());
        Self {
            route: "unknown".to_owned(),
            method: payload.map(|payload| payload.method.clone()).unwrap_or_default(),
            path: path.unwrap_or_default().to_owned(),
            accepted: now,
            max_age: 0,
            retried: None,
            state: if payload.is_some() { State::Dead } else { State::Dropped },
            reason: Some("it is lost to damage on disk".to_owned()),
            result: None,
            proof: String::new(),
            destination: Destination::default(),
            waited: 0,
            is_overtaken: false,
        }
    }

    pub(super) fn given_up(self, state: State, reason: &str) -> Self {
        Self { state, reason: Some(reason.to_owned()), ..self }
    }

    pub(super) fn is_finished(&self) -> bool {
        matches!(self.state, State::Delivered | State::Dropped)
    }

    pub(super) fn arrived(&self) -> Micros {
        self.accepted.saturating_sub(self.waited)
    }

    pub(super) fn result_bytes(&self) -> u64 {
        self.result.as_ref().map_or(0, |result| result.get().len() as u64)
    }

    pub(super) fn marks(&self) -> Marks {
        let mut marks = Marks::default();
        marks.add(Scope::Route, &self.route, &self.method, &self.path);
        for upstream in &self.destination.upstreams {
            marks.add(Scope::Upstream, upstream, &self.method, self.destination.path.as_ref().unwrap_or(&self.path));
        }
        marks
    }
}

/// The upstream's answer to a delivery.
#[derive(Clone, Serialize)]
pub struct Receipt {
    pub status: u16,
    pub content_type: Option<String>,
    pub location: Option<String>,
    /// A JSON body as it is, any other as text. `null` if it was too large, was cut off, or did not fit on the disk.
    pub body: Option<Box<RawValue>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Waiting,
    /// It may have been sent, and must not be sent twice.
    Sending,
    Delivered,
    Dead,
    Dropped,
}

/// The request itself. It is stored encrypted, as one line of JSON followed by the body.
#[derive(Serialize, Deserialize)]
pub struct QueuedRequest {
    method: String,
    target: String,
    is_http2: bool,
    /// The values are in Base64.
    headers: Vec<(String, String)>,
    peer: IpAddr,
    https: bool,
    certificate: Option<String>,
    /// The JWT claims that were verified on arrival. The token may have expired since.
    claims: Option<serde_json::Value>,
    /// Who the caller was on arrival. Its credential may have been revoked since.
    #[serde(default)]
    caller: Option<StoredCaller>,
    /// Limits that are not charged again at delivery.
    pub waived: Vec<String>,
    /// The upstream may have received the request before it was queued.
    pub was_sent: bool,
    #[serde(skip)]
    pub body: Vec<u8>,
}

impl QueuedRequest {
    pub fn new(request: &Request, body: Vec<u8>, waived: Vec<String>, was_sent: bool) -> Self {
        let mut headers = request.headers.clone();
        headers.extend(
            [(HOST, &request.host), (X_REQUEST_ID.clone(), &request.id)]
                .into_iter()
                .filter_map(|(name, value)| Some((name, value.clone()?))),
        );
        for name in [EXPECT, TRANSFER_ENCODING] {
            headers.remove(name);
        }
        if headers.get("prefer").is_some_and(|preference| preference == "respond-async") {
            headers.remove("prefer");
        }
        if let (false, Ok(key)) = (has_idempotency_key(&headers), hex::encode(random::bytes::<16>()).try_into()) {
            headers.insert(&IDEMPOTENCY_KEY, key);
            if has_item(&headers, &CONNECTION, IDEMPOTENCY_KEY.as_str()) {
                headers.remove(CONNECTION);
            }
        }
        Self {
            method: request.method.to_string(),
            target: request.target.to_string(),
            is_http2: request.version == Version::HTTP_2,
            headers: headers.iter().map(|(name, value)| (name.to_string(), BASE64_STANDARD.encode(value))).collect(),
            peer: request.peer.address,
            https: request.peer.https,
            certificate: request.peer.certificate.as_ref().and_then(|value| Some(value.to_str().ok()?.to_owned())),
            claims: request.claims.as_deref().cloned(),
            caller: request.caller.as_deref().map(StoredCaller::of),
            waived,
            was_sent,
            body,
        }
    }

    pub fn request(&self, trusted_proxies: &Networks) -> Option<Request> {
        let version = if self.is_http2 { Version::HTTP_2 } else { Version::HTTP_11 };
        let mut head =
            http::Request::builder().method(&*self.method).uri(&self.target).version(version).body(()).ok()?;
        for (name, value) in &self.headers {
            let value = HeaderValue::try_from(BASE64_STANDARD.decode(value).ok()?).ok()?;
            head.headers_mut().append(HeaderName::try_from(name).ok()?, value);
        }
        let peer = Peer::new(self.peer, self.https, self.certificate.as_ref().and_then(|text| text.parse().ok()));
        let mut request = Request::new(head.into_parts().0, Rc::new(peer), trusted_proxies);
        request.claims = self.claims.clone().map(Arc::new);
        request.caller = self.caller.as_ref().map(|caller| Box::new(caller.restore(&request.headers)));
        Some(request)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        [&serde_json::to_vec(self).unwrap_or_default(), &b"\n"[..], &self.body].concat()
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let (head, body) = bytes.split_at(bytes.iter().position(|byte| *byte == b'\n')?);
        Some(Self { body: body[1..].to_vec(), ..serde_json::from_slice(head).ok()? })
    }
}
