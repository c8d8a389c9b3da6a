//! Edits the headers of each request that is sent to an upstream. This works on a copy for each try, because keys
//! read the client's own headers, and a fallback's upstream must not get the values that are set for the main one.

use http::header::{CONTENT_LENGTH, HOST};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::prefix::{X_FORWARDED_PREFIX, forwarded_prefix};
use super::{forwarded, request_values};
use crate::features::phases::{Exchange, Role};
use crate::http::headers;

static TIDEGATE_FLAGS: HeaderName = HeaderName::from_static("tidegate-flags");

/// Writes the headers that the request is sent with, before its upstream's own edits.
pub fn headers_for<'a>(exchange: &Exchange<'a>, is_main: bool) -> impl Fn(&mut HeaderMap) + use<'a> {
    let (role, method, flags) = (exchange.role, exchange.method(), flags_header(exchange));
    let (request, route, values) = (exchange.request, &exchange.route.config, request_values(exchange));
    let validators = exchange.cache.validators.clone();
    move |headers| {
        forwarded::add_headers(request, headers);
        if let Some(validators) = &validators {
            validators.apply(headers);
        }
        forwarded::adapt_to_role(role, method, headers);
        if let Some(flags) = &flags {
            headers.insert(&TIDEGATE_FLAGS, flags.clone());
        }
        if route.replace_prefix.is_some()
            && let Some(Ok(prefix)) = forwarded_prefix(route, request).map(HeaderValue::try_from)
        {
            headers.insert(&X_FORWARDED_PREFIX, prefix);
        }
        if !route.pass_request_headers {
            keep_only_framing(headers);
        }
        if let Role::Mirror(upstream_edits) = role {
            // The real upstream gets neither what these edits remove nor what they replace.
            route.request_headers.remove_all_edited(headers);
            upstream_edits.remove_all_edited(headers);
        } else if is_main {
            headers::edit_request(&route.request_headers, method, &values, headers);
        } else {
            headers::withhold(&route.request_headers, headers);
        }
    }
}

fn keep_only_framing(headers: &mut HeaderMap) {
    let kept = [HOST, CONTENT_LENGTH].map(|name| headers.remove(&name).map(|value| (name, value)));
    headers.clear();
    headers.extend(kept.into_iter().flatten());
}

/// The flags that are on for this request, so that the upstream can drop features too.
fn flags_header(exchange: &Exchange) -> Option<HeaderValue> {
    let mut names =
        exchange.route.live_flags.iter().filter(|flag| exchange.is_flagged(flag)).map(|flag| &*flag.name).peekable();
    names.peek()?;
    Some(headers::list(names))
}
