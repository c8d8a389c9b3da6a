//! The response filters for a route's `response_headers` and `success_headers`.

use super::request_values;
use crate::config::header_edits::HeaderEdits;
use crate::features::phases::{Exchange, ResponseFilter};
use crate::http::Response;

pub struct EditResponseHeaders(HeaderEdits);

impl EditResponseHeaders {
    /// `None` if there is nothing to edit.
    pub fn new(edits: &HeaderEdits) -> Option<Self> {
        (!edits.is_empty()).then(|| Self(edits.clone()))
    }
}

impl ResponseFilter for EditResponseHeaders {
    fn on_response(&self, exchange: &Exchange, response: &mut Response) {
        self.0.apply(&request_values(exchange), response.headers_mut());
    }
}

pub struct EditSuccessHeaders(pub EditResponseHeaders);

impl ResponseFilter for EditSuccessHeaders {
    fn on_response(&self, exchange: &Exchange, response: &mut Response) {
        if response.status().is_success() || response.status().is_redirection() {
            self.0.on_response(exchange, response);
        }
    }
}
