//! The request filter that verifies a JSON Web Token, on routes whose keys read a claim. It refuses nobody.

use std::sync::Arc;

use super::providers::jwt::Verifier;
use crate::config::keys::KeyPart;
use crate::features::phases::{Components, Filtering, Flow, RequestFilter};
use crate::http::request_body::RequestBody;
use crate::http::routing::Request;

pub struct TokenClaims(Arc<Verifier>);

impl TokenClaims {
    /// `None` if none of `key_parts` comes from a token.
    pub fn new(key_parts: &[&KeyPart], components: &Components) -> Option<Self> {
        let is_needed = key_parts.iter().any(|part| part.is_in_token());
        components.verifier.clone().filter(|_| is_needed).map(Self)
    }
}

impl RequestFilter for TokenClaims {
    fn on_request<'a>(&'a self, request: &'a mut Request, _: &'a RequestBody) -> Filtering<'a> {
        // The route's `auth` has verified the token.
        if request.claims.is_some() {
            return Filtering::Done(Flow::Continue(()));
        }
        Filtering::wait(async move {
            request.claims = self.0.claims(request).await;
            Flow::Continue(())
        })
    }
}
