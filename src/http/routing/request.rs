//! A request's head, checked and in one form whichever HTTP version brought it.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv6Addr};
use std::rc::Rc;
use std::sync::Arc;

use http::header::{CONNECTION, HOST, MAX_FORWARDS, UPGRADE};
use http::request::Parts;
use http::{Extensions, HeaderMap, HeaderValue, Method, Uri, Version};

use super::client::{self, Client, Standing};
use super::identity::{Caller, Identity};
use super::path;
use crate::config::Networks;
use crate::config::keys::KeyPart;
use crate::config::listeners::GatewayPort;
use crate::http::{Cause, grpc, headers};
use crate::policy::metering::ModelRequest;
use crate::upstream::pool::{PrivatePools, SignIn};
use crate::upstream::timeline::Timeline;

/// The other end of a connection.
pub struct Peer {
    pub address: IpAddr,
    pub address_text: HeaderValue,
    pub https: bool,
    /// As a `Client-Cert` header (RFC 9440).
    pub certificate: Option<HeaderValue>,
    /// The name of the listener, or empty for one without. `None` where it cannot be known, as in a log.
    pub listener: Option<Arc<str>>,
    /// Set if the listener redirects to HTTPS.
    pub redirect_port: Option<u16>,
    /// Set if the listener belongs to a Kubernetes Gateway.
    pub gateway: Option<Box<GatewayConnection>>,
    pub private_pools: PrivatePools,
}

pub struct GatewayConnection {
    pub port: Arc<GatewayPort>,
    /// What the client asked for in the TLS handshake, or else empty.
    pub server_name: String,
}

impl Peer {
    pub fn new(address: IpAddr, https: bool, certificate: Option<HeaderValue>) -> Self {
        let address = address.to_canonical();
        let address_text = address.to_string().try_into().unwrap_or(HeaderValue::from_static("unknown"));
        Self {
            address,
            address_text,
            https,
            certificate,
            listener: None,
            redirect_port: None,
            gateway: None,
            private_pools: PrivatePools::default(),
        }
    }
}

pub struct Request {
    pub method: Method,
    /// The path, with its dot segments resolved, and the query.
    pub target: Uri,
    pub version: Version,
    /// As the client sent them.
    pub headers: HeaderMap,
    pub host: Option<HeaderValue>,
    pub peer: Rc<Peer>,
    pub peer_is_trusted: bool,
    pub client: Client,
    pub id: Option<HeaderValue>,
    /// Only if the request is logged or sampled.
    pub timeline: Option<Box<Timeline>>,
    pub is_grpc: bool,
    pub is_websocket: bool,
    pub expects_continue: bool,
    /// The protocol that it asks to switch to, once its route has allowed that.
    pub upgrade: Option<HeaderValue>,
    /// hyper's record of how the headers' names were spelled, if that is to be kept.
    pub header_case: Option<Extensions>,
    asks_for_upgrade: bool,
    signs_in_connection: bool,
    /// Why it cannot be served, whatever its route.
    pub defect: Option<Cause>,
    /// Filled in only on routes that have `auth`, or that have refused its address.
    pub caller: Option<Box<Caller>>,
    /// Filled in only on routes that read them.
    pub claims: Option<Arc<serde_json::Value>>,
    pub model_call: Option<Box<ModelRequest>>,
    pub body_fields: Vec<(KeyPart, Vec<u8>)>,
}

impl Request {
    pub fn new(head: Parts, peer: Rc<Peer>, trusted_proxies: &Networks) -> Self {
        let mut request = Self {
            method: head.method,
            target: head.uri,
            version: head.version,
            headers: head.headers,
            host: None,
            peer_is_trusted: trusted_proxies.contains(peer.address),
            client: Client { address: peer.address, standing: Standing::Own },
            peer,
            id: None,
            timeline: None,
            is_grpc: false,
            is_websocket: false,
            expects_continue: false,
            upgrade: None,
            header_case: None,
            asks_for_upgrade: false,
            signs_in_connection: false,
            defect: None,
            caller: None,
            claims: None,
            model_call: None,
            body_fields: Vec::new(),
        };
        request.defect = request.read_headers(trusted_proxies).and_then(|()| request.settle_target()).err();
        request
    }

    /// A copy for a mirror. It is not logged or traced, and its body has already arrived.
    pub fn copy(&self) -> Self {
        Self {
            method: self.method.clone(),
            target: self.target.clone(),
            headers: self.headers.clone(),
            host: self.host.clone(),
            peer: self.peer.clone(),
            id: self.id.clone(),
            timeline: None,
            expects_continue: false,
            upgrade: None,
            header_case: self.header_case.clone(),
            caller: self.caller.clone(),
            claims: self.claims.clone(),
            body_fields: self.body_fields.clone(),
            model_call: self.model_call.clone(),
            ..*self
        }
    }

    /// One pass over the names costs less than looking each of these up.
    fn read_headers(&mut self, trusted_proxies: &Networks) -> Result<(), Cause> {
        let mut is_forwarded = false;
        for (name, value) in &self.headers {
            match name.as_str() {
                "host" if self.host.is_some() => return Err(Cause::BadHost),
                "host" => self.host = Some(value.clone()),
                "x-forwarded-for" | "x-real-ip" | "forwarded" => is_forwarded = true,
                "x-request-id" if is_usable_id(value.as_bytes()) => self.id = Some(value.clone()),
                "content-type" => self.is_grpc = self.version == Version::HTTP_2 && grpc::is_grpc(value),
                "transfer-encoding" if !headers::is_only_chunked(&self.headers) => return Err(Cause::Unsupported),
                "authorization" => self.signs_in_connection |= headers::is_connection_based(value),
                "expect" if self.version == Version::HTTP_11 => {
                    self.expects_continue = value.as_bytes().eq_ignore_ascii_case(b"100-continue");
                }
                "upgrade" if self.version == Version::HTTP_11 => {
                    self.asks_for_upgrade = headers::has_item(&self.headers, &CONNECTION, "upgrade");
                    self.is_websocket = self.asks_for_upgrade
                        && self.method == Method::GET
                        && headers::has_item(&self.headers, &UPGRADE, "websocket");
                }
                _ => {}
            }
        }
        if is_forwarded {
            self.client = client::behind(self.peer.address, &self.headers, trusted_proxies);
        }
        Ok(())
    }

    fn settle_target(&mut self) -> Result<(), Cause> {
        if self.method == Method::CONNECT {
            return Err(Cause::Unsupported);
        }
        if let Some(authority) = self.target.authority() {
            // In HTTP/1.1 an absolute URL overrides Host; in HTTP/2 the two must agree.
            let sent = self.headers.get(HOST).filter(|_| self.version == Version::HTTP_2);
            if sent.is_some_and(|host| !host.as_bytes().eq_ignore_ascii_case(authority.as_str().as_bytes())) {
                return Err(Cause::BadHost);
            }
            self.host = Some(headers::value(|text| text.extend_from_slice(authority.as_str().as_bytes())));
            self.target =
                std::mem::take(&mut self.target).into_parts().path_and_query.map_or_else(Uri::default, Uri::from);
        }
        if self.host.as_ref().map_or(self.version == Version::HTTP_11, |host| !is_valid_host(host.as_bytes())) {
            return Err(Cause::BadHost);
        }
        self.host.take_if(|host| host.is_empty());
        if !self.target.path().starts_with('/') {
            return Err(Cause::NoRoute);
        }
        if let Some(path) = path::resolve_dots(self.target.path()) {
            self.target = self.with_path(&path);
        } else if self.target.path_and_query().is_some_and(|target| target.as_str().starts_with('?')) {
            // `http://host?query` has no path, and a request line needs one.
            self.target = self.with_path("/");
        }
        Ok(())
    }

    /// WebSocket, or else the client's first choice of those `allowed`, where a name alone allows all its versions.
    /// Other upgrades, h2c above all, would carry requests past the limits.
    pub fn upgrade_among(&self, allowed: &[String]) -> Option<HeaderValue> {
        if !self.asks_for_upgrade {
            return None;
        }
        if self.is_websocket {
            return Some(HeaderValue::from_static("websocket"));
        }
        let is_listed = |text: &str| allowed.iter().any(|listed| listed.eq_ignore_ascii_case(text));
        let mut offered = headers::items(&self.headers, &UPGRADE).filter_map(|item| str::from_utf8(item).ok());
        offered
            .find(|protocol| is_listed(protocol) || protocol.split_once('/').is_some_and(|(name, _)| is_listed(name)))?
            .parse()
            .ok()
    }

    /// An upstream might then read another one than the gateway does.
    pub fn has_several_authorizations(&self) -> bool {
        // Few requests repeat any header, and counting them costs less than looking this one up.
        self.headers.len() > self.headers.keys_len()
            && self.headers.get_all(http::header::AUTHORIZATION).iter().nth(1).is_some()
    }

    pub fn identity(&self) -> Option<&Identity> {
        self.caller.as_ref()?.identity.as_ref()
    }

    pub fn consumer(&self) -> Option<&str> {
        self.identity()?.consumer()
    }

    /// Why `auth`, `require`, `allow` or `deny` has refused it.
    pub fn auth_refusal(&self) -> Option<&'static str> {
        self.caller.as_ref()?.refusal
    }

    pub fn sign_in(&self) -> Option<SignIn<'_>> {
        let (pools, has_credentials) = (&self.peer.private_pools, self.signs_in_connection);
        (has_credentials || !pools.is_empty()).then_some(SignIn { pools, client: self.client.address, has_credentials })
    }

    /// How many more proxies an OPTIONS or a TRACE may pass (RFC 9110, 7.6.2).
    pub fn max_forwards(&self) -> Option<u64> {
        if !matches!(self.method, Method::OPTIONS | Method::TRACE) {
            return None;
        }
        self.headers.get(MAX_FORWARDS)?.to_str().ok()?.parse().ok()
    }

    /// It asks about the gateway itself: `OPTIONS *`, or a request that may be forwarded no further.
    pub fn is_for_gateway(&self) -> bool {
        match self.defect {
            None => self.max_forwards() == Some(0),
            Some(cause) => cause == Cause::NoRoute && self.method == Method::OPTIONS && self.target.path() == "*",
        }
    }

    /// The request's query, on another path. A path with a query of its own keeps that one in front.
    pub fn with_path(&self, path: &str) -> Uri {
        let path = if path.is_empty() { "/" } else { path };
        let target = match self.target.query() {
            Some(query) => format!("{path}{}{query}", if path.contains('?') { '&' } else { '?' }),
            None => path.to_owned(),
        };
        http::uri::PathAndQuery::try_from(target).map_or_else(|_| Uri::default(), Uri::from)
    }

    /// The scheme that the client used, which a trusted proxy may have changed since.
    pub fn scheme(&self) -> &'static str {
        let claimed = self.headers.get("x-forwarded-proto").filter(|_| self.peer_is_trusted);
        let first = claimed.and_then(|schemes| schemes.to_str().ok()?.split(',').next());
        let is_https = |scheme: &str| ["https", "wss"].iter().any(|secure| scheme.trim().eq_ignore_ascii_case(secure));
        if first.map_or(self.peer.https, is_https) { "https" } else { "http" }
    }

    /// In lower case, with neither port nor final dot.
    pub fn host_name(&self) -> Cow<'_, str> {
        host_name(self.host.as_ref().and_then(|host| host.to_str().ok()).unwrap_or_default())
    }
}

/// A `Host` in the form that routes and keys use.
pub fn host_name(host: &str) -> Cow<'_, str> {
    let end = if host.starts_with('[') { host.find(']').map(|end| end + 1) } else { host.find(':') };
    let name = host[..end.unwrap_or(host.len())].trim_end_matches('.');
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) { name.to_ascii_lowercase().into() } else { name.into() }
}

/// Brackets are for IPv6 alone: Go's servers, for one, read `[shop.example]:80` as `shop.example`.
fn is_valid_host(host: &[u8]) -> bool {
    let is_name_byte = |byte: &u8| matches!(byte, b'a'..=b'z' | b'0'..=b':' | b'.' | b'-' | b'A'..=b'Z' | b'_');
    let Some(bracketed) = host.strip_prefix(b"[") else { return host.iter().all(is_name_byte) };
    let parts = std::str::from_utf8(bracketed).ok().and_then(|text| text.split_once(']'));
    parts.is_some_and(|(address, port)| address.parse::<Ipv6Addr>().is_ok() && port.as_bytes().iter().all(is_name_byte))
}

fn is_usable_id(id: &[u8]) -> bool {
    (1..=200).contains(&id.len()) && id.iter().all(u8::is_ascii_graphic)
}

impl Drop for Request {
    fn drop(&mut self) {
        headers::recycle(std::mem::take(&mut self.headers));
    }
}
