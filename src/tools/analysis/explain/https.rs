//! What `explain` says of a listener's redirect, and of a host's certificate.

use http::header::LOCATION;

use super::Explanation;
use crate::config::Config;
use crate::http::Answer;
use crate::http::routing::Request;

impl Explanation {
    pub(super) fn certificate(&mut self, config: &Config, request: &Request) {
        let host = request.host_name();
        if request.peer.https && config.acme_hosts.contains(&*host) {
            self.line("certificate", format!("for {host}, ordered and renewed through `acme`"));
        }
    }

    pub(super) fn redirect_to_https(&mut self, answer: Answer) {
        let response = match answer {
            Ok(response) => response,
            Err(refusal) => return self.refusal(refusal.cause),
        };
        // The query may hold a credential.
        let location = String::from_utf8_lossy(response.headers()[LOCATION].as_bytes());
        let url = location.split('?').next().unwrap_or_default();
        self.line(
            "answer",
            format!("{}: the listener redirects to {url}, before any route", response.status().as_u16()),
        );
    }
}
