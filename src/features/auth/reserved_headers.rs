//! The request filter that removes the headers which auth services set, when a client sends them.
//!
//! Every route has it, because an open route may lead to the same upstream as a protected one.

use http::HeaderName;

use super::providers::Method;
use crate::config::auth::is_credential;
use crate::features::phases::{Components, Filtering, Flow, RequestFilter};
use crate::http::request_body::RequestBody;
use crate::http::routing::{Request, keys};

pub struct ReservedHeaders(Vec<HeaderName>);

impl ReservedHeaders {
    pub fn new(components: &Components) -> Option<Self> {
        let mut names = Vec::new();
        for provider in components.auth.values() {
            if let Method::Forward(service) = &provider.method
                && service.config.reserves_headers
            {
                names.extend(service.config.headers.iter().filter(|name| !is_credential(name)).cloned());
            }
        }
        (!names.is_empty()).then_some(Self(names))
    }
}

impl RequestFilter for ReservedHeaders {
    fn on_request<'a>(&'a self, request: &'a mut Request, _: &'a RequestBody) -> Filtering<'a> {
        for name in &self.0 {
            keys::remove_header(&mut request.headers, name);
        }
        Filtering::Done(Flow::Continue(()))
    }
}
