//! The simple kinds of value: numbers, durations, sizes, addresses and so on.

use std::marker::PhantomData;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use http::{HeaderName, HeaderValue, Method, StatusCode};
use ipnet::IpNet;

use super::syntax::{Field, Schema, SchemaGenerator, Syntax, schema};
use crate::policy::{DAY, MILLISECOND, Micros};

impl Syntax for String {
    type Value = Self;

    fn read(field: &Field) -> Option<Self> {
        field.string()
    }
}

impl Syntax for PathBuf {
    type Value = Self;
    const NAME: &str = "file path";

    fn read(field: &Field) -> Option<Self> {
        field.file_path()
    }
}

/// A whole number from `MIN` to `MAX`.
pub(super) struct Whole<T, const MIN: u64, const MAX: u64>(PhantomData<T>);

impl<T: TryFrom<u64>, const MIN: u64, const MAX: u64> Syntax for Whole<T, MIN, MAX> {
    type Value = T;

    fn read(field: &Field) -> Option<T> {
        field.parse(|text| {
            let number = text.replace('_', "").parse().ok().filter(|number| (MIN..=MAX).contains(number));
            let number = number.and_then(|number| T::try_from(number).ok());
            number.ok_or_else(|| format!("expected a whole number from {MIN} to {MAX}"))
        })
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        schema::scalar(&if MAX < HUGE { format!("{MIN} to {MAX}") } else { format!("{MIN} or more") })
    }
}

/// The upper bound of a count that has no real limit. It leaves room for arithmetic.
pub(super) const HUGE: u64 = u64::MAX >> 16;

/// `0.5` or `50%`.
pub(super) struct Share;

impl Syntax for Share {
    type Value = f64;
    const NAME: &str = "share";

    fn read(field: &Field) -> Option<Self::Value> {
        field.parse(|text| {
            let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number.trim(), 100.0));
            let share =
                number.parse::<f64>().ok().map(|number| number / whole).filter(|share| *share > 0.0 && *share <= 1.0);
            share.ok_or("expected a share above 0 and up to 1, such as 0.5 or 50%")
        })
    }
}

/// At least a millisecond.
pub(super) struct Duration;

impl Syntax for Duration {
    type Value = Micros;
    const NAME: &str = "duration";

    fn read(field: &Field) -> Option<Self::Value> {
        field.parse(parse_duration)
    }
}

pub(super) struct DurationOrZero;

impl Syntax for DurationOrZero {
    type Value = Micros;
    const NAME: &str = "duration, or `0s`";

    fn read(field: &Field) -> Option<Self::Value> {
        field.parse(parse_duration_or_zero)
    }
}

pub fn parse_duration(text: &str) -> Result<Micros, &'static str> {
    duration_from(MILLISECOND, text)
}

pub fn parse_duration_or_zero(text: &str) -> Result<Micros, &'static str> {
    duration_from(0, text)
}

fn duration_from(least: Micros, text: &str) -> Result<Micros, &'static str> {
    // Lower case, or `5M` would be five months.
    let duration = humantime::parse_duration(&text.to_ascii_lowercase());
    let duration = duration.map_err(|_| "expected a duration with a unit, such as 500ms, 30s or 5m")?;
    match Micros::try_from(duration.as_micros()) {
        Ok(length) if length < least => Err("must be at least 1ms"),
        Ok(length) if length <= 366 * DAY => Ok(length),
        _ => Err("must be at most 366 days"),
    }
}

/// In bytes.
pub(super) struct Size;

impl Syntax for Size {
    type Value = u64;
    const NAME: &str = "size";

    fn read(field: &Field) -> Option<Self::Value> {
        field.parse(parse_size)
    }
}

pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let text = text.to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let unit: Option<u64> = match unit {
        "" | "b" => Some(1),
        "kb" => Some(1_000),
        "mb" => Some(1_000_000),
        "gb" => Some(1_000_000_000),
        "k" | "kib" => Some(1 << 10),
        "m" | "mib" => Some(1 << 20),
        "g" | "gib" => Some(1 << 30),
        _ => None,
    };
    let number = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0);
    let bytes = number.zip(unit).map(|(number, unit)| (number * unit as f64) as u64);
    bytes.ok_or("expected a size such as 512kB, 10MB or 1GiB")
}

impl Syntax for SocketAddr {
    type Value = Self;
    const NAME: &str = "address";

    fn read(field: &Field) -> Option<Self> {
        field.parse(parse_socket_address)
    }
}

/// `IP:PORT`. A bare port, or `localhost`, is on the loopback address; `:PORT` is on every IPv4 address.
pub fn parse_socket_address(text: &str) -> Result<SocketAddr, &'static str> {
    let with_ip = |ip: Ipv4Addr, port: &str| port.parse().map(|port| SocketAddr::from((ip, port))).ok();
    let address = match text.rsplit_once(':') {
        None => with_ip(Ipv4Addr::LOCALHOST, text),
        Some(("localhost", port)) => with_ip(Ipv4Addr::LOCALHOST, port),
        Some(("", port)) => with_ip(Ipv4Addr::UNSPECIFIED, port),
        Some(_) => text.parse().ok(),
    };
    address.ok_or("expected an IP address and a port, such as 0.0.0.0:8080 or \"[::]:8080\"")
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Networks {
    /// Sorted, and without overlaps.
    members: std::sync::Arc<[IpNet]>,
    /// For trusted proxies: how many addresses at the end of `X-Forwarded-For` are believed.
    pub hops: Option<usize>,
}

impl Networks {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        let after = self.members.partition_point(|network| network.network() <= address);
        self.members[..after].last().is_some_and(|network| network.contains(&address))
    }

    /// The addresses that are in both.
    pub fn intersection(&self, other: &Self) -> Self {
        let is_within = |network: &&IpNet, all: &Self| all.members.iter().any(|wider| wider.contains(*network));
        let own = self.members.iter().filter(|network| is_within(network, other));
        let others = other.members.iter().filter(|network| is_within(network, self));
        Self { members: IpNet::aggregate(&own.chain(others).copied().collect()).into(), hops: None }
    }
}

impl Syntax for IpNet {
    type Value = Self;
    const NAME: &str = "network";

    fn read(field: &Field) -> Option<Self> {
        field.parse(|text| {
            let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(|address| address.to_canonical().into()));
            network.map_err(|_| "expected an address or a network, such as 10.0.0.0/8")
        })
    }
}

impl Syntax for Networks {
    type Value = Self;
    const IS_REQUIRED: bool = false;

    fn read(field: &Field) -> Option<Self> {
        Some(Self { members: IpNet::aggregate(&field.read::<Vec<IpNet>>()?).into(), hops: None })
    }

    fn absent() -> Option<Self> {
        Some(Self::default())
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        Vec::<IpNet>::schema(generator)
    }
}

/// An HTTP status from `MIN` to 599.
pub(super) struct Status<const MIN: u64>;

impl<const MIN: u64> Syntax for Status<MIN> {
    type Value = StatusCode;

    fn read(field: &Field) -> Option<StatusCode> {
        StatusCode::from_u16(field.read::<Whole<u16, MIN, 599>>()?).ok()
    }

    fn schema(generator: &mut SchemaGenerator) -> Schema {
        Whole::<u16, MIN, 599>::schema(generator)
    }
}

/// A set of statuses, written as codes and as classes such as `5xx`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statuses(Vec<RangeInclusive<u16>>);

impl Statuses {
    pub fn of(codes: &[u16]) -> Self {
        Self(codes.iter().map(|code| *code..=*code).collect())
    }

    pub fn contains(&self, status: StatusCode) -> bool {
        self.0.iter().any(|range| range.contains(&status.as_u16()))
    }
}

impl Syntax for Statuses {
    type Value = Self;

    fn read(field: &Field) -> Option<Self> {
        let range = |text: &str| {
            let bound = |digits| {
                text.to_ascii_lowercase().replace("xx", digits).parse().ok().filter(|code| (100..600).contains(code))
            };
            bound("00").zip(bound("99")).map(|(low, high)| low..=high).ok_or("expected a status such as 503, or 5xx")
        };
        Some(Self(field.items().iter().filter_map(|item| item.parse(range)).collect()))
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        schema::list(schema::scalar("status"))
    }
}

pub const KNOWN_METHODS: [&str; 20] = [
    "GET",
    "HEAD",
    "POST",
    "PUT",
    "PATCH",
    "DELETE",
    "OPTIONS",
    "TRACE",
    "QUERY",
    "PURGE",
    "PROPFIND",
    "PROPPATCH",
    "MKCOL",
    "MKCALENDAR",
    "COPY",
    "MOVE",
    "LOCK",
    "UNLOCK",
    "REPORT",
    "SEARCH",
];

impl Syntax for Method {
    type Value = Self;
    const NAME: &str = "method";

    fn read(field: &Field) -> Option<Self> {
        field.choice(&KNOWN_METHODS.map(|name| (name, name)))?.parse().ok()
    }
}

impl Syntax for HeaderName {
    type Value = Self;
    const NAME: &str = "header name";

    fn read(field: &Field) -> Option<Self> {
        field.parse(|text| text.parse().map_err(|_| "not a header name"))
    }
}

impl Syntax for HeaderValue {
    type Value = Self;

    fn read(field: &Field) -> Option<Self> {
        field.parse_secret(|text| {
            text.parse().map_err(|_| "a header's value cannot hold line breaks or control characters")
        })
    }
}

/// Text that never shows in a log or a message.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl Syntax for Secret {
    type Value = Self;

    fn read(field: &Field) -> Option<Self> {
        field.parse_secret(|text| if text.is_empty() { Err("must not be empty") } else { Ok(Secret(text.to_owned())) })
    }
}
