//! Conditional requests (RFC 9111, 4.3): those that clients make of the cache, and those that it makes of upstreams.

use http::header::{
    AGE, CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, DATE, ETAG,
    IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED,
};
use http::{HeaderMap, StatusCode};

use crate::features::fallback::stale::terms::date;
use crate::features::phases::Validators;
use crate::http::{Body, Response, content, headers};

pub fn validators(response: &HeaderMap) -> Validators {
    Validators { tag: response.get(ETAG).cloned(), last_modified: response.get(LAST_MODIFIED).cloned() }
}

/// Gives a stored response the headers of the 304 that confirmed it.
pub fn refresh(stored: &mut HeaderMap, confirmation: &HeaderMap) {
    stored.remove(AGE);
    stored.remove(DATE);
    // The stored body has not changed, so neither may the headers that describe its bytes.
    let fixed = [CONTENT_LENGTH, CONTENT_ENCODING, CONTENT_RANGE, ETAG];
    for name in confirmation.keys().filter(|name| !fixed.contains(name) && *name != "content-md5") {
        stored.remove(name);
        for value in confirmation.get_all(name) {
            stored.append(name, value.clone());
        }
    }
}

/// Turns the response into a 304 if the client says that it has it already.
pub fn answer_conditions(request: &HeaderMap, response: &mut Response) {
    if response.status().is_success() && is_held_by_client(request, response.headers()) {
        *response.status_mut() = StatusCode::NOT_MODIFIED;
        *response.body_mut() = Body::default();
        for name in [CONTENT_LENGTH, CONTENT_TYPE, CONTENT_ENCODING, CONTENT_LANGUAGE] {
            response.headers_mut().remove(name);
        }
    }
}

fn is_held_by_client(request: &HeaderMap, response: &HeaderMap) -> bool {
    if request.contains_key(IF_NONE_MATCH) {
        return response.get(ETAG).is_some_and(|tag| content::matching_tag(request, tag).is_some())
            || headers::has_item(request, &IF_NONE_MATCH, "*");
    }
    let modified = || date(response, LAST_MODIFIED).or_else(|| date(response, DATE));
    date(request, IF_MODIFIED_SINCE).is_some_and(|held| modified().is_some_and(|modified| modified <= held))
}
