//! The response filter for a route's `response_cookies`.

use http::HeaderValue;
use http::header::{Entry, SET_COOKIE};

use crate::config::cookies::CookieEdits;
use crate::features::phases::{Exchange, ResponseFilter};
use crate::http::Response;

pub struct EditCookies(pub CookieEdits);

impl ResponseFilter for EditCookies {
    fn on_response(&self, _: &Exchange, response: &mut Response) {
        let Entry::Occupied(mut cookies) = response.headers_mut().entry(SET_COOKIE) else { return };
        for cookie in cookies.iter_mut() {
            if let Ok(edited) = HeaderValue::from_bytes(&self.edit(cookie.as_bytes())) {
                *cookie = edited;
            }
        }
    }
}

impl EditCookies {
    /// Works on bytes, because a cookie's value need not be UTF-8.
    fn edit(&self, cookie: &[u8]) -> Vec<u8> {
        let mut parts = cookie.split(|byte| *byte == b';').map(<[u8]>::trim_ascii);
        let mut edited = vec![parts.next().unwrap_or_default().to_vec()];
        for attribute in parts.filter(|attribute| !attribute.is_empty()) {
            let (name, value) = split(attribute);
            if self.0.attributes.iter().any(|own| split(own.as_bytes()).0.eq_ignore_ascii_case(name)) {
                continue;
            }
            edited.push(match self.replace(name, value) {
                Some(value) => [name, b"=", &value].concat(),
                None => attribute.to_vec(),
            });
        }
        edited.extend(self.0.attributes.iter().map(|own| own.as_bytes().to_vec()));
        edited.join(&b"; "[..])
    }

    fn replace(&self, name: &[u8], value: &[u8]) -> Option<Vec<u8>> {
        if name.eq_ignore_ascii_case(b"path") {
            let mut rules = self.0.path.iter();
            return rules
                .find_map(|rule| Some([rule.to.as_bytes(), value.strip_prefix(rule.from.as_bytes())?].concat()));
        }
        let domain = value.strip_prefix(b".").unwrap_or(value);
        let mut rules = self.0.domain.iter().filter(|_| name.eq_ignore_ascii_case(b"domain"));
        let rule = rules.find(|rule| domain.eq_ignore_ascii_case(rule.from.trim_start_matches('.').as_bytes()))?;
        Some(rule.to.clone().into())
    }
}

/// An attribute's name and value.
fn split(attribute: &[u8]) -> (&[u8], &[u8]) {
    let mut halves = attribute.splitn(2, |byte| *byte == b'=').map(<[u8]>::trim_ascii);
    (halves.next().unwrap_or_default(), halves.next().unwrap_or_default())
}
