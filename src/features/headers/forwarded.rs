//! The headers that an upstream is sent: the client's, less those that belong to its connection or that only a
//! proxy may claim, plus the gateway's own.

use foldhash::HashSet;
use http::header::{ACCEPT_ENCODING, CONNECTION, COOKIE, MAX_FORWARDS, TE, VIA};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Version};

use crate::features::phases::Role;
use crate::http::claims::{is_forged, is_proxy_claim};
use crate::http::headers::{self, Fields, X_FORWARDED_FOR, X_REQUEST_ID};
use crate::http::routing::Request;

static X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
static X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static CLIENT_CERT: HeaderName = HeaderName::from_static("client-cert");

/// It leaves out the headers that an auth service has set.
pub fn add_headers(request: &Request, out: &mut impl Fields) {
    let (mut has_te, mut has_cookies_to_join, mut has_proto, mut has_host) = (false, false, false, false);
    let (struck_out, max_forwards) = (named_by_connection(request), request.max_forwards());
    for (name, value) in &request.headers {
        match name.as_str() {
            "te" => has_te = true,
            // `Expect` depends on the connection that the request is sent on.
            "host" | "expect" | "x-forwarded-for" => {}
            "x-request-id" if request.id.is_some() => {}
            "max-forwards" if max_forwards.is_some() => {}
            text if headers::is_hop_by_hop(text) || is_forged(text, request.peer_is_trusted) => {}
            _ if struck_out.as_ref().is_some_and(|names| names.contains(name)) => {}
            "cookie" if request.version == Version::HTTP_2 => has_cookies_to_join = true,
            text => {
                has_proto |= text == "x-forwarded-proto";
                has_host |= text == "x-forwarded-host";
                out.add(name, value);
            }
        }
    }
    if has_cookies_to_join {
        out.add(&COOKIE, &joined(request.headers.get_all(COOKIE).iter(), b"; "));
    }
    if has_te && headers::has_item(&request.headers, &TE, "trailers") {
        out.add(&TE, &HeaderValue::from_static("trailers"));
    }
    if let Some(hops) = max_forwards {
        out.add(&MAX_FORWARDS, &headers::number(hops.saturating_sub(1)));
    }
    add_own(request, has_proto, has_host, out);
}

/// The headers that the client has marked as its connection's own, if there are any.
fn named_by_connection(request: &Request) -> Option<HashSet<HeaderName>> {
    // A look through the names costs less than hashing this one.
    request.headers.iter().find(|(name, value)| *name == CONNECTION && *value != "keep-alive")?;
    let named = headers::items(&request.headers, &CONNECTION).filter_map(|name| HeaderName::from_bytes(name).ok());
    // A client must not be able to strike out what its load balancer said about it.
    Some(named.filter(|name| !is_proxy_claim(name.as_str())).collect())
}

/// An answer that the gateway reads itself must be whole and uncompressed.
pub fn adapt_to_role(role: Role, method: &Method, out: &mut HeaderMap) {
    if matches!(role, Role::Live | Role::Mirror(_)) {
        return;
    }
    out.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    let is_unwanted = |name: &str| match role {
        Role::Part if name.starts_with("content-") || name.starts_with("if-") || name == "idempotency-key" => true,
        _ => method.is_safe() && matches!(name, "range" | "if-range" | "if-none-match" | "if-modified-since"),
    };
    let unwanted: Vec<HeaderName> = out.keys().filter(|name| is_unwanted(name.as_str())).cloned().collect();
    for name in &unwanted {
        out.remove(name);
    }
}

/// `has_proto` and `has_host` say that a trusted proxy has given those already.
fn add_own(request: &Request, has_proto: bool, has_host: bool, out: &mut impl Fields) {
    static SCHEMES: [HeaderValue; 2] = [HeaderValue::from_static("http"), HeaderValue::from_static("https")];
    static VIA_10: HeaderValue = HeaderValue::from_static("1.0 tidegate");
    static VIA_11: HeaderValue = HeaderValue::from_static("1.1 tidegate");
    static VIA_2: HeaderValue = HeaderValue::from_static("2 tidegate");
    let peer = &request.peer;
    if request.peer_is_trusted {
        let chain = request.headers.get_all(&X_FORWARDED_FOR).iter().chain([&peer.address_text]);
        out.add(&X_FORWARDED_FOR, &joined(chain, b", "));
    } else {
        out.add(&X_FORWARDED_FOR, &peer.address_text);
    }
    if !has_proto {
        out.add(&X_FORWARDED_PROTO, &SCHEMES[usize::from(peer.https)]);
    }
    if let Some(host) = request.host.as_ref().filter(|_| !has_host) {
        out.add(&X_FORWARDED_HOST, host);
    }
    let via = match request.version {
        Version::HTTP_2 => &VIA_2,
        Version::HTTP_10 => &VIA_10,
        _ => &VIA_11,
    };
    out.add(&VIA, via);
    if let Some(id) = &request.id {
        out.add(&X_REQUEST_ID, id);
    }
    if let Some(caller) = &request.caller {
        caller.add_consumer(out);
    }
    if let Some(certificate) = &peer.certificate {
        out.add(&CLIENT_CERT, certificate);
    }
}

fn joined<'a>(values: impl Iterator<Item = &'a HeaderValue>, separator: &[u8]) -> HeaderValue {
    headers::value(|text| {
        for value in values.filter(|value| !value.is_empty()) {
            text.extend_from_slice(if text.is_empty() { b"" } else { separator });
            text.extend_from_slice(value.as_bytes());
        }
    })
}
