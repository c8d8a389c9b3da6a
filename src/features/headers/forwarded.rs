//! The headers that an upstream is sent: the client's, less those that belong to its connection or that only a
//! proxy may claim, plus the gateway's own.

use http::header::{ACCEPT_ENCODING, CONNECTION, COOKIE, MAX_FORWARDS, TE, VIA};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Version};

use crate::features::phases::Role;
use crate::http::claims::{is_forged, is_proxy_claim};
use crate::http::headers::{self, X_FORWARDED_FOR, X_REQUEST_ID};
use crate::http::routing::Request;

static X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
static X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static CLIENT_CERT: HeaderName = HeaderName::from_static("client-cert");

pub fn add_headers(request: &Request, out: &mut HeaderMap) {
    let (mut has_connection, mut has_te, mut cookies) = (false, false, 0);
    for (name, value) in &request.headers {
        match name.as_str() {
            "connection" => has_connection |= value != "keep-alive",
            "te" => has_te = true,
            // `Expect` depends on the connection that the request is sent on.
            "host" | "expect" | "x-forwarded-for" => {}
            "x-request-id" if request.id.is_some() => {}
            text if headers::is_hop_by_hop(text) || is_forged(text, request.peer_is_trusted) => {}
            text => {
                cookies += usize::from(text == "cookie");
                out.append(name, value.clone());
            }
        }
    }
    if has_connection {
        let named = headers::items(&request.headers, &CONNECTION).filter_map(|name| str::from_utf8(name).ok());
        // A client must not be able to strike out what its load balancer said about it.
        for name in
            named.filter(|name| !name.eq_ignore_ascii_case("host") && !is_proxy_claim(&name.to_ascii_lowercase()))
        {
            out.remove(name);
        }
    }
    if cookies > 1 && request.version == Version::HTTP_2 {
        out.insert(COOKIE, joined(request.headers.get_all(COOKIE).iter(), b"; "));
    }
    if has_te && headers::has_item(&request.headers, &TE, "trailers") {
        out.insert(TE, HeaderValue::from_static("trailers"));
    }
    if let Some(hops) = request.max_forwards() {
        out.insert(MAX_FORWARDS, headers::number(hops.saturating_sub(1)));
    }
    add_own(request, out);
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

fn add_own(request: &Request, out: &mut HeaderMap) {
    let peer = &request.peer;
    let chain = if request.peer_is_trusted {
        joined(request.headers.get_all(&X_FORWARDED_FOR).iter().chain([&peer.address_text]), b", ")
    } else {
        peer.address_text.clone()
    };
    out.insert(&X_FORWARDED_FOR, chain);
    let scheme = if peer.https {
        const { HeaderValue::from_static("https") }
    } else {
        const { HeaderValue::from_static("http") }
    };
    out.entry(&X_FORWARDED_PROTO).or_insert(scheme);
    if let Some(host) = &request.host {
        out.entry(&X_FORWARDED_HOST).or_insert_with(|| host.clone());
    }
    let via = match request.version {
        Version::HTTP_2 => const { HeaderValue::from_static("2 tidegate") },
        Version::HTTP_10 => const { HeaderValue::from_static("1.0 tidegate") },
        _ => const { HeaderValue::from_static("1.1 tidegate") },
    };
    out.append(VIA, via);
    if let Some(id) = &request.id {
        out.insert(&X_REQUEST_ID, id.clone());
    }
    if let Some(caller) = &request.caller {
        caller.add_headers(out);
    }
    if let Some(certificate) = &peer.certificate {
        out.insert(&CLIENT_CERT, certificate.clone());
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
