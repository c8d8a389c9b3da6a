//! `X-Request-Id`. Every request gets one, even if it has no route.

use http::HeaderValue;

use crate::http::Response;
use crate::http::headers::{self, X_REQUEST_ID};
use crate::http::routing::Request;

pub fn generate() -> HeaderValue {
    let mut digits = [0; 32];
    _ = hex::encode_to_slice(fastrand::u128(..).to_le_bytes(), &mut digits);
    headers::value(|text| text.extend_from_slice(&digits))
}

pub fn echo(request: &Request, response: &mut Response) {
    if let Some(id) = &request.id {
        response.headers_mut().insert(&X_REQUEST_ID, id.clone());
    }
}
