//! `enable-cors` and `cors-*`.

use http::{HeaderName, Method};
use serde_json::json;

use super::{Nginx, items};
use crate::config::cors::{AllowedOrigin, Cors};
use crate::config::provider;
use crate::policy::{Micros, SECOND};

pub const NAMES: [&str; 7] = [
    "cors-allow-credentials",
    "cors-allow-headers",
    "cors-allow-methods",
    "cors-allow-origin",
    "cors-expose-headers",
    "cors-max-age",
    "enable-cors",
];
const USUAL_METHODS: &str = "GET, PUT, POST, DELETE, PATCH, OPTIONS";
const USUAL_HEADERS: &str =
    "DNT,Keep-Alive,User-Agent,X-Requested-With,If-Modified-Since,Cache-Control,Content-Type,Range,Authorization";
const USUAL_MAX_AGE: u32 = 1_728_000;

impl Nginx<'_> {
    pub(super) fn cors(&self) -> Option<Cors> {
        if !self.is_on("enable-cors") {
            return None;
        }
        let origins = self.list("cors-allow-origin").unwrap_or(vec!["*"]);
        let origins: Vec<AllowedOrigin> = origins.into_iter().filter_map(|origin| self.origin(origin)).collect();
        // Browsers refuse credentials for `*`, so ingress-nginx's default has no effect there.
        let credentials =
            self.switch("cors-allow-credentials").unwrap_or(true) && !origins.contains(&AllowedOrigin::Any);
        let mut methods: Vec<Method> = self.names("cors-allow-methods", USUAL_METHODS);
        if methods.iter().any(|method| method == "*") {
            methods = parse_all(USUAL_METHODS)?;
        }
        // Browsers allow these whatever the list says.
        for always in [Method::GET, Method::HEAD, Method::POST] {
            if !methods.contains(&always) {
                methods.push(always);
            }
        }
        let mut headers: Vec<HeaderName> = self.names("cors-allow-headers", USUAL_HEADERS);
        if headers.iter().any(|name| name == "*") {
            headers.clear();
        }
        Some(Cors {
            origins,
            methods,
            headers,
            expose: self.names("cors-expose-headers", ""),
            credentials,
            max_age: Micros::from(self.number("cors-max-age").unwrap_or(USUAL_MAX_AGE)) * SECOND,
        })
    }

    fn origin(&self, text: &str) -> Option<AllowedOrigin> {
        match provider::cors(&json!({"origins": text})).map(|mut cors| cors.origins.pop()) {
            Ok(Some(AllowedOrigin::Subdomains(scheme, domain))) => Some(AllowedOrigin::OneLabel(scheme, domain)),
            Ok(origin) => origin,
            Err(why) => {
                self.warn("cors-allow-origin", why);
                None
            }
        }
    }

    fn names<T: std::str::FromStr>(&self, annotation: &str, usual: &str) -> Vec<T> {
        let written = self.lenient(annotation, "names with commas between them", parse_all);
        written.or_else(|| parse_all(usual)).unwrap_or_default()
    }
}

fn parse_all<T: std::str::FromStr>(list: &str) -> Option<Vec<T>> {
    let names: Option<Vec<T>> = items(list).into_iter().map(|name| name.parse().ok()).collect();
    names.filter(|names| !names.is_empty())
}
