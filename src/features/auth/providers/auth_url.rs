//! How forward auth differs for a service that ingress-nginx's `auth-url` names.

use http::header::{CACHE_CONTROL, LOCATION, SET_COOKIE, WWW_AUTHENTICATE};
use http::uri::PathAndQuery;
use http::{HeaderValue, StatusCode};

use super::Reason;
use super::forward::Decision;
use crate::config::auth::AuthUrl;
use crate::config::nginx_text::{Piece, Text};
use crate::http::Response;
use crate::http::routing::{Request, readings};

pub fn adapt(settings: &AuthUrl, request: &Request, question: &mut http::Request<Vec<u8>>) -> Result<(), Reason> {
    let target = PathAndQuery::try_from(fill(&settings.target, request)).map_err(|_| Reason::ServiceFailed)?;
    // A client's path could otherwise lead to a page of the service that always answers 200.
    if readings::hides_dots(target.path()) {
        return Err(Reason::ServiceFailed);
    }
    (*question.method_mut(), *question.uri_mut()) = (settings.method.clone(), target.into());
    let return_to = header_value(&settings.return_to, request)?;
    question.headers_mut().insert("x-auth-request-redirect", return_to);
    Ok(())
}

/// Only 401 and 403 are refusals. The client gets no body, so an Ingress cannot be used to read from other services.
pub fn refusal(settings: &AuthUrl, request: &Request, answer: &Response) -> Result<Decision, Reason> {
    let mut response = Response::default();
    *response.status_mut() = match (answer.status(), &settings.sign_in) {
        (StatusCode::UNAUTHORIZED, Some(sign_in)) => {
            response.headers_mut().insert(LOCATION, header_value(sign_in, request)?);
            StatusCode::FOUND
        }
        (status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN), _) => status,
        _ => return Err(Reason::ServiceFailed),
    };
    for name in [WWW_AUTHENTICATE, SET_COOKIE] {
        for value in answer.headers().get_all(&name) {
            response.headers_mut().append(&name, value.clone());
        }
    }
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(Decision::Refused(response))
}

fn header_value(text: &Text, request: &Request) -> Result<HeaderValue, Reason> {
    fill(text, request).try_into().map_err(|_| Reason::ServiceFailed)
}

fn fill(text: &Text, request: &Request) -> String {
    let uri = request.target.path_and_query().map_or("/", PathAndQuery::as_str);
    let mut out = String::new();
    for piece in text.pieces() {
        match piece {
            Piece::Literal(literal) => out += literal,
            Piece::Variable(name) => match name.as_str() {
                "scheme" => out += request.scheme(),
                "host" => out += &request.host_name(),
                "http_host" => out += request.host.as_ref().and_then(|host| host.to_str().ok()).unwrap_or_default(),
                "request_method" => out += request.method.as_str(),
                "request_uri" => out += uri,
                "escaped_request_uri" => out.extend(form_urlencoded::byte_serialize(uri.as_bytes())),
                _ => {}
            },
            Piece::Capture { .. } => {}
        }
    }
    out
}
