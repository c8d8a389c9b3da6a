//! A listener's `redirect_to_https`.

use super::Listener;
use crate::config::syntax::{Field, Syntax};
use crate::config::values::Whole;

pub const USUAL_HTTPS_PORT: u16 = 443;
const KEY: &str = "redirect_to_https";

/// The port to redirect to, if any. For `true` it is the usual one, until `complete` has seen the other listeners.
pub(in crate::config) struct HttpsPort;

impl Syntax for HttpsPort {
    type Value = Option<u16>;
    const NAME: &str = "boolean, or a port";

    fn read(field: &Field) -> Option<Self::Value> {
        if is_number(field) {
            return field.read::<Whole<u16, 1, 65_535>>().map(Some);
        }
        Some(field.read::<bool>()?.then_some(USUAL_HTTPS_PORT))
    }
}

fn is_number(field: &Field) -> bool {
    field.text().is_some_and(|text| text.starts_with(|first: char| first.is_ascii_digit()))
}

/// Points each `redirect_to_https: true` at a TLS listener, and refuses the key where it cannot work.
pub(super) fn complete(listeners: &mut [(Field, Listener)], of_limit_service: &[(Field, Listener)]) {
    let tls_listeners = listeners.iter().filter(|(_, listener)| listener.tls.is_some());
    let ports = tls_listeners.map(|(_, listener)| listener.address.port()).filter(|port| *port != 0);
    let tls_port = ports.min_by_key(|port| *port != USUAL_HTTPS_PORT).unwrap_or(USUAL_HTTPS_PORT);
    for (field, listener) in listeners.iter_mut().filter(|(_, listener)| listener.redirect_port.is_some()) {
        if listener.tls.is_some() {
            field.forbid(&[KEY], "this listener already serves HTTPS; put this on the one without `tls`");
        } else if !field.child(KEY).is_some_and(|written| is_number(&written)) {
            listener.redirect_port = Some(tls_port);
        }
    }
    for (field, _) in of_limit_service {
        field.forbid(&[KEY], "the rate limit service does not redirect");
    }
}

/// A listener redirects before it looks for a route.
pub(super) fn warn_of_unreachable_routes(listeners: &[(Field, Listener)], file: &Field) {
    let only_redirects = |name: &Field| {
        let name = name.string().unwrap_or_default();
        let mut named = listeners.iter().filter(|(_, listener)| *listener.name == *name).peekable();
        named.peek().is_some() && named.all(|(_, listener)| listener.redirect_port.is_some())
    };
    // Requests that a trusted proxy received over HTTPS are not redirected.
    if file.scope().has_trusted_proxies {
        return;
    }
    for names in file.entries_of("routes").iter().filter_map(|(_, route)| route.child("listeners")) {
        if !names.items().is_empty() && names.items().iter().all(only_redirects) {
            names.warn("these listeners redirect every request to HTTPS, so the route is never used");
        }
    }
}
