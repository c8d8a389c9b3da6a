//! Edits the headers of each request that is sent to an upstream. This works on a copy for each try, because keys
//! read the client's own headers, and a fallback's upstream must not get the values that are set for the main one.

use std::rc::Rc;

use http::header::{CONTENT_LENGTH, HOST};
use http::{HeaderMap, HeaderName, HeaderValue, Method};

use super::prefix::{X_FORWARDED_PREFIX, forwarded_prefix};
use super::{forwarded, request_values};
use crate::config::header_edits::RequestValue;
use crate::config::routes::Route;
use crate::features::phases::{Exchange, Role, Validators};
use crate::http::client::HeadWriter;
use crate::http::headers;
use crate::http::routing::Request;
use crate::upstream::AddHeaders;

static TIDEGATE_FLAGS: HeaderName = HeaderName::from_static("tidegate-flags");

/// The headers that a request is sent with, before its upstream's own edits.
struct RequestHeaders<'a, V> {
    request: &'a Request,
    route: &'a Route,
    role: Role<'a>,
    method: &'a Method,
    flags: Option<HeaderValue>,
    validators: Option<Rc<Validators>>,
    values: V,
    is_main: bool,
}

pub fn headers_for<'a>(exchange: &Exchange<'a>, is_main: bool) -> impl AddHeaders + use<'a> {
    RequestHeaders {
        request: exchange.request,
        route: &exchange.route.config,
        role: exchange.role,
        method: exchange.method(),
        flags: flags_header(exchange),
        validators: exchange.cache.validators.clone(),
        values: request_values(exchange),
        is_main,
    }
}

impl<V: Fn(&RequestValue) -> Option<HeaderValue>> AddHeaders for RequestHeaders<'_, V> {
    fn can_write(&self) -> bool {
        let Self { request, route, .. } = *self;
        matches!(self.role, Role::Live)
            && service_headers(request).is_none()
            && self.validators.is_none()
            && self.flags.is_none()
            && route.replace_prefix.is_none()
            && route.pass_request_headers
            && route.request_headers.is_empty()
    }

    fn write(&self, head: &mut HeadWriter) {
        forwarded::add_headers(self.request, head);
    }

    fn add_to(&self, headers: &mut HeaderMap) {
        let Self { request, route, role, method, ref flags, ref validators, ref values, is_main } = *self;
        forwarded::add_headers(request, headers);
        // These come after the client's own headers, so that `Connection` cannot remove them.
        if let Some(set_by_service) = service_headers(request) {
            headers.extend(set_by_service.clone());
        }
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
            headers::edit_request(&route.request_headers, method, values, headers);
        } else {
            headers::withhold(&route.request_headers, headers);
        }
    }
}

fn service_headers(request: &Request) -> Option<&HeaderMap> {
    request.caller.as_ref().map(|caller| &caller.headers).filter(|headers| !headers.is_empty())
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
