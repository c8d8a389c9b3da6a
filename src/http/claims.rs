//! The headers that only a proxy may send, because an upstream takes them for facts about the client.

use http::HeaderMap;

/// Whether the gateway drops a header of this name from a request.
pub fn is_forged(name: &str, peer_is_trusted: bool) -> bool {
    is_own_claim(name) || is_disguised_claim(name) || (is_proxy_claim(name) && !peer_is_trusted)
}

/// Some servers merge a request's trailers into its headers. No proxy makes its claims there, so none is believed.
pub fn without_claims(mut trailers: HeaderMap) -> HeaderMap {
    let forged: Vec<_> = trailers.keys().filter(|name| is_forged(name.as_str(), false)).cloned().collect();
    for name in forged {
        trailers.remove(name);
    }
    trailers
}

/// Believed from a trusted proxy and from nobody else.
pub fn is_proxy_claim(name: &str) -> bool {
    name.starts_with("x-forwarded-") || matches!(name, "forwarded" | "x-real-ip")
}

/// Set by this gateway alone.
fn is_own_claim(name: &str) -> bool {
    name.starts_with("tidegate-") || matches!(name, "client-cert" | "client-cert-chain")
}

/// CGI and WSGI servers read `X_Forwarded_For` as `X-Forwarded-For`.
fn is_disguised_claim(name: &str) -> bool {
    name.bytes().any(|byte| byte == b'_')
        && Some(name.replace('_', "-")).is_some_and(|name| is_proxy_claim(&name) || is_own_claim(&name))
}
