//! The request filter for a route's `allow` and `deny`.

use std::net::IpAddr;

use http::HeaderName;
use http::header::FORWARDED;

use super::providers::Reason;
use super::refusal::refuse;
use crate::config::auth::Access;
use crate::features::phases::{Filtering, Flow, RequestFilter};
use crate::http::headers::{self, X_FORWARDED_FOR};
use crate::http::request_body::RequestBody;
use crate::http::routing::Request;
use crate::http::routing::client::{self, Standing};

static X_REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");

pub struct AddressRules(Access);

impl AddressRules {
    pub fn new(access: &Access) -> Option<Self> {
        access.checks_address().then(|| Self(access.clone()))
    }
}

impl RequestFilter for AddressRules {
    fn on_request<'a>(&'a self, request: &'a mut Request, _: &'a RequestBody) -> Filtering<'a> {
        Filtering::Done(check(&self.0, request).map_or_else(|reason| refuse(request, reason), Flow::Continue))
    }
}

pub fn check(access: &Access, request: &Request) -> Result<(), Reason> {
    check_address(access, request.client.address).and_then(|()| match request.client.standing {
        Standing::Own => Ok(()),
        Standing::UnknownBehindProxy => Err(Reason::AddressUnknown),
        // The peer may be a load balancer that was left out of `trusted_proxies`, and must not let the world in under
        // its own address. So every address that it names must pass too. A forged one can then only hurt its forger.
        Standing::UntrustedProxy => {
            let mut claimed = claimed_addresses(request).peekable();
            claimed.peek().ok_or(Reason::AddressUnknown)?;
            claimed.try_for_each(|text| check_address(access, client::parse(text).ok_or(Reason::AddressUnknown)?))
        }
    })
}

/// A proxy that is not trusted gets no exemption for the clients behind it.
pub fn is_exempt(access: &Access, request: &Request) -> bool {
    let is_listed = access.exempt.as_ref().is_some_and(|exempt| exempt.contains(request.client.address));
    is_listed && request.client.standing == Standing::Own
}

fn check_address(access: &Access, address: IpAddr) -> Result<(), Reason> {
    if access.deny.iter().any(|denied| denied.contains(address)) {
        Err(Reason::AddressDenied)
    } else if access.allow.as_ref().is_some_and(|allowed| !allowed.contains(address)) {
        Err(Reason::AddressNotAllowed)
    } else {
        Ok(())
    }
}

fn claimed_addresses(request: &Request) -> impl Iterator<Item = &[u8]> {
    let pairs = headers::items(&request.headers, &FORWARDED).flat_map(|element| element.split(|byte| *byte == b';'));
    let in_forwarded = pairs.filter_map(|pair| {
        let (name, value) = pair.trim_ascii().split_at_checked(4)?;
        let unquoted = value.strip_prefix(b"\"").and_then(|value| value.strip_suffix(b"\""));
        name.eq_ignore_ascii_case(b"for=").then_some(unquoted.unwrap_or(value))
    });
    headers::items(&request.headers, &X_FORWARDED_FOR)
        .chain(headers::items(&request.headers, &X_REAL_IP))
        .chain(in_forwarded)
}
