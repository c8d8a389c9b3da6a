//! The simple kinds of value, as people write them.

use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::str::FromStr;

use http::{HeaderName, HeaderValue, Method, StatusCode};
use ipnet::IpNet;

use super::reader::Field;
use crate::policy::{DAY, MILLISECOND, Micros};

pub fn boolean(field: &Field) -> Option<bool> {
    field.parse(|text| match &*text.to_ascii_lowercase() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err("expected true or false"),
    })
}

pub fn whole<T: FromStr + PartialOrd + Display>(range: RangeInclusive<T>) -> impl Fn(&Field) -> Option<T> {
    move |field| {
        field.parse(|text| {
            let number = text.replace('_', "").parse().ok().filter(|number| range.contains(number));
            number.ok_or_else(|| format!("expected a whole number from {} to {}", range.start(), range.end()))
        })
    }
}

/// `0.5` or `50%`.
pub fn share(field: &Field) -> Option<f64> {
    field.parse(|text| {
        let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number.trim(), 100.0));
        let share =
            number.parse::<f64>().ok().map(|number| number / whole).filter(|share| *share > 0.0 && *share <= 1.0);
        share.ok_or("expected a share above 0 and up to 1, such as 0.5 or 50%")
    })
}

pub fn duration(field: &Field) -> Option<Micros> {
    field.parse(parse_duration)
}

pub fn duration_or_zero(field: &Field) -> Option<Micros> {
    field.parse(|text| duration_from(0, text))
}

pub fn parse_duration(text: &str) -> Result<Micros, &'static str> {
    duration_from(MILLISECOND, text)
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

pub fn size(field: &Field) -> Option<u64> {
    field.parse(|text| {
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
    })
}

pub fn socket_address(field: &Field) -> Option<SocketAddr> {
    field.parse(parse_socket_address)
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

#[derive(Clone, Debug, Default)]
pub struct Networks {
    members: Vec<IpNet>,
    /// For proxies: how many of them in a row may each name the one before.
    pub hops: Option<usize>,
}

impl Networks {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.members.iter().any(|network| network.contains(&address))
    }
}

pub fn networks(field: &Field) -> Option<Networks> {
    let network = |text: &str| {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(|address| address.to_canonical().into()));
        network.map_err(|_| "expected an address or a network, such as 10.0.0.0/8")
    };
    Some(Networks { members: field.list(|item| item.parse(network)), hops: None })
}

pub fn status(field: &Field) -> Option<StatusCode> {
    StatusCode::from_u16(whole(200..=599)(field)?).ok()
}

/// A set of statuses, written as codes and as classes such as `5xx`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statuses(Vec<RangeInclusive<u16>>);

impl Statuses {
    pub fn contains(&self, status: StatusCode) -> bool {
        self.0.iter().any(|range| range.contains(&status.as_u16()))
    }
}

pub fn statuses(field: &Field) -> Option<Statuses> {
    let range = |text: &str| {
        let bound = |digits| {
            text.to_ascii_lowercase().replace("xx", digits).parse().ok().filter(|code| (100..600).contains(code))
        };
        bound("00").zip(bound("99")).map(|(low, high)| low..=high).ok_or("expected a status such as 503, or 5xx")
    };
    Some(Statuses(field.list(|item| item.parse(range))))
}

pub fn method(field: &Field) -> Option<Method> {
    const KNOWN: [&str; 20] = [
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
    field.choice(&KNOWN.map(|name| (name, name)))?.parse().ok()
}

pub fn header_name(field: &Field) -> Option<HeaderName> {
    field.parse(|text| text.parse().map_err(|_| "not a header name"))
}

pub fn header_value(field: &Field) -> Option<HeaderValue> {
    field
        .parse_secret(|text| text.parse().map_err(|_| "a header's value cannot hold line breaks or control characters"))
}

/// Text that never shows in a log or a message.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

pub fn secret(field: &Field) -> Option<Secret> {
    field.parse_secret(|text| if text.is_empty() { Err("must not be empty") } else { Ok(Secret(text.to_owned())) })
}
