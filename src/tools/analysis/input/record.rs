//! One recorded request, whichever format it came from.

use std::hash::BuildHasher;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use http::header::COOKIE;
use http::{Method, StatusCode};

use super::spent::{Measure, Spent};
use super::table::simplified;
use super::words::is_filled;
use crate::config::keys::KeyPart;
use crate::config::{Config, limits};
use crate::http::headers::X_FORWARDED_FOR;
use crate::http::routing::client;
use crate::http::{Answer, Body, Cause, Response};
use crate::policy::Micros;

/// What the rules read of a request. Readers keep nothing else.
#[derive(Clone)]
pub struct Wanted {
    /// The first is `X-Forwarded-For`.
    pub parts: Vec<KeyPart>,
    pub limits: Vec<String>,
    /// Some limit has `counts`.
    pub has_costs: bool,
}

impl Wanted {
    pub fn by(configs: &[&Config]) -> Self {
        let mut wanted =
            Self { parts: vec![KeyPart::Header(X_FORWARDED_FOR.clone())], limits: Vec::new(), has_costs: false };
        for (name, limit) in configs.iter().flat_map(|config| &config.rate_limits) {
            wanted.limits.extend((!wanted.limits.contains(name)).then(|| name.clone()));
            wanted.has_costs |= limit.counts.is_some();
            for part in limit.parts() {
                wanted.parts.extend((!wanted.parts.contains(part)).then(|| part.clone()));
            }
        }
        if wanted.parts.iter().any(|part| matches!(part, KeyPart::Cookie(_))) && wanted.header("cookie").is_none() {
            wanted.parts.push(KeyPart::Header(COOKIE));
        }
        wanted
    }

    pub fn header(&self, name: &str) -> Option<usize> {
        self.parts.iter().position(|part| matches!(part, KeyPart::Header(header) if header == name))
    }
}

/// What a log may call a part of a key, in simplified form: `header:X-Api-Key` as the config writes it, the name
/// alone, or nginx's `http_x_api_key`.
pub fn titles_of(part: &KeyPart) -> Vec<String> {
    let written = part.to_string();
    let name = written.split_once(':').map(|(_, name)| simplified(name)).unwrap_or_default();
    if name.is_empty() || matches!(part, KeyPart::Param(_)) {
        return Vec::new();
    }
    vec![simplified(&written), name.clone(), format!("http{name}")]
}

pub struct Record {
    pub time: Micros,
    pub client: IpAddr,
    /// What the log calls a client for which it has no address.
    pub client_name: Option<Box<str>>,
    pub method: Method,
    /// Empty if the request was malformed.
    pub target: Box<[u8]>,
    pub host: Option<Box<[u8]>>,
    /// By position in [`Wanted::parts`].
    pub values: Vec<(usize, Box<[u8]>)>,
    /// `None` unless it is from Tidegate's own log.
    pub charges: Option<Vec<LoggedCharge>>,
    pub reply: Reply,
    pub latency: Option<Micros>,
    /// Only if it is wanted.
    pub spent: Option<Box<Spent>>,
}

pub struct LoggedCharge {
    /// A position in [`Wanted::limits`].
    pub limit: usize,
    pub key: u64,
    pub tier: Option<Box<str>>,
    pub was_delayed: bool,
}

/// What the upstream made of the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    /// The log does not say, or the request never got that far.
    Unknown,
    Status(StatusCode),
    /// A failure whatever the breaker's `failure_statuses`.
    Failed(StatusCode),
}

impl Reply {
    pub fn of_status(text: &[u8]) -> Self {
        match StatusCode::from_bytes(text.strip_suffix(b".0").unwrap_or(text)) {
            // nginx's code for a client that left.
            Ok(status) if status != 499 => Self::Status(status),
            _ => Self::Unknown,
        }
    }

    /// An answer that means the same to a breaker.
    pub fn answer(self) -> Answer {
        match self {
            Self::Unknown => Err(Cause::ClientLeft.into()),
            Self::Failed(_) => Err(Cause::BadAnswer.into()),
            Self::Status(status) => {
                let mut response = Response::new(Body::default());
                *response.status_mut() = status;
                Ok(response)
            }
        }
    }

    /// Whether `limit` gives its charge back for this answer. One that is not known stays charged.
    pub fn is_free_under(self, limit: &limits::Limit) -> bool {
        limit.count_statuses.as_ref().is_some_and(|counted| match self {
            Self::Unknown => false,
            Self::Status(status) | Self::Failed(status) => !counted.contains(status),
        })
    }
}

impl Record {
    /// Boxed, since it is moved many times before it is read.
    pub fn at(time: Micros) -> Box<Self> {
        Box::new(Self {
            time,
            client: Ipv4Addr::UNSPECIFIED.into(),
            client_name: None,
            method: Method::GET,
            target: Box::default(),
            host: None,
            values: Vec::new(),
            charges: None,
            reply: Reply::Unknown,
            latency: None,
            spent: None,
        })
    }

    /// A name in place of an address gets a private network of its own, so that it counts as one client.
    pub fn set_client(&mut self, text: &[u8]) {
        self.client = client::parse(text).unwrap_or_else(|| {
            self.client_name = Some(String::from_utf8_lossy(text).into());
            let network = 0xfd << 56 | foldhash::quality::FixedState::default().hash_one(text) >> 8;
            Ipv6Addr::from(u128::from(network) << 64).into()
        });
    }

    pub fn set_spent(&mut self, measure: Measure, text: &[u8]) {
        self.spent.get_or_insert_default().set(measure, text);
    }

    /// Keeps a header if the rules read it.
    pub fn add_header(&mut self, wanted: &Wanted, name: &str, value: &[u8]) {
        if let Some(part) = wanted.header(name).filter(|_| is_filled(value)) {
            self.values.push((part, value.into()));
        }
    }

    /// The logged latency, less the wait for a turn that it includes; `wait` stands in for that.
    pub fn upstream_latency(&self, wait: Micros) -> Micros {
        self.latency.unwrap_or(0).saturating_sub(if self.was_delayed() { wait } else { 0 })
    }

    pub fn was_delayed(&self) -> bool {
        self.charges.iter().flatten().any(|charge| charge.was_delayed)
    }

    /// From a line such as `GET /path HTTP/1.1`.
    pub fn set_request_line(&mut self, line: &[u8]) {
        let Some(space) = memchr::memchr(b' ', line) else { return };
        if let Ok(method) = Method::from_bytes(&line[..space]) {
            let rest = &line[space + 1..];
            (self.method, self.target) = (method, rest[..memchr::memchr(b' ', rest).unwrap_or(rest.len())].into());
        }
    }
}

/// What a file records beyond the time.
#[derive(Default)]
pub struct Fields {
    pub client: bool,
    pub path: bool,
    pub query: bool,
    pub host: bool,
    pub status: bool,
    pub latency: bool,
    pub charges: bool,
    pub others: Vec<KeyPart>,
    /// One example of each amount that it has.
    pub spent: Spent,
    /// The title of a column that looks like a count of requests.
    pub counts: Option<String>,
}

impl Fields {
    /// Notes what `record` has, for a format in which any field may be missing.
    pub fn add(&mut self, record: &Record, wanted: &Wanted) {
        self.client |= !record.client.is_unspecified();
        self.path = true;
        self.query = self.query || record.target.contains(&b'?');
        self.host |= record.host.is_some() || record.target.starts_with(b"http");
        self.status |= record.reply != Reply::Unknown;
        self.latency |= record.latency.is_some();
        for (part, _) in &record.values {
            if !self.others.contains(&wanted.parts[*part]) {
                self.others.push(wanted.parts[*part].clone());
            }
        }
    }

    pub fn has(&self, part: &KeyPart) -> bool {
        self.others.contains(part)
            || match part {
                KeyPart::Route | KeyPart::Method => true,
                KeyPart::Ip => self.client,
                KeyPart::Host => self.host,
                KeyPart::Param(_) => self.path,
                KeyPart::Query(_) => self.query,
                KeyPart::Cookie(_) => self.others.contains(&KeyPart::Header(COOKIE)),
                KeyPart::Header(_)
                | KeyPart::Jwt(_)
                | KeyPart::Consumer
                | KeyPart::ConsumerAttribute(_)
                | KeyPart::Json(_)
                | KeyPart::Form(_) => false,
            }
    }
}
