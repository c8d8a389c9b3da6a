//! Finds a request's API key in the key file.

use http::header::AUTHORIZATION;

use super::Reason;
use crate::base::clock;
use crate::config::auth::key_file::NEVER;
use crate::config::auth::{ApiKeys, KeySource};
use crate::http::headers::bearer_token;
use crate::http::routing::Request;
use crate::http::routing::identity::Identity;
use crate::http::routing::keys::{self, Reading};
use crate::policy::SECOND;

pub fn verify(config: &ApiKeys, request: &Request) -> Result<Identity, Reason> {
    let mut reason = Reason::NoCredential;
    for source in &config.from {
        let sent = match source {
            KeySource::Bearer => {
                request.headers.get(AUTHORIZATION).and_then(bearer_token).map_or(Reading::Absent, Reading::of)
            }
            KeySource::Field(part) => keys::field(request, part),
        };
        let sent = match sent {
            Reading::Absent => continue,
            Reading::Unclear => return Err(Reason::AmbiguousCredential),
            Reading::Value(sent) => sent,
        };
        let table = config.file.current();
        reason = match table.find(&sent) {
            None => Reason::UnknownKey,
            Some(key) if has_passed(key.expires) => Reason::ExpiredKey,
            Some(key) => return Ok(Identity::Key { table: table.clone(), key }),
        };
    }
    Err(reason)
}

fn has_passed(expires: u32) -> bool {
    expires != NEVER && clock::wall_time(clock::now()) / SECOND >= u64::from(expires)
}
