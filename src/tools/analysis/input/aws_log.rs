//! The access logs of AWS's Application Load Balancer and Classic Load Balancer.

use super::record::{Record, Reply, Wanted};
use super::spent::Measure;
use super::words;
use crate::base::dates::{self, DateOrder};
use crate::policy::{Micros, SECOND};

/// Where `request_creation_time` is, counted from the field after the request.
const CREATION_TIME: usize = 8;
/// The load balancer's status for a client that left.
const CLIENT_LEFT: &[u8] = b"460";

pub fn parse(line: &[u8], wanted: &Wanted) -> Option<Box<Record>> {
    let words = words::of(line);
    // An Application Load Balancer starts with the protocol. A Classic one starts with the time.
    let is_classic = line.first()?.is_ascii_digit();
    let [logged_at, _, client, _, sending, waiting, answering, status, _, received, sent, request, more @ ..] =
        words.get(usize::from(!is_classic)..)?
    else {
        return None;
    };
    let logged_at = dates::parse(logged_at, DateOrder::DayFirst).filter(|_| logged_at.ends_with(b"Z"))?;
    // An IPv6 address has no brackets here, so the port has to be cut off first.
    let client = &client[..memchr::memrchr(b':', client)?];
    // These are -1 if the target did not answer.
    let latency: Option<Micros> =
        [sending, waiting, answering].into_iter().map(|part| words::duration(part, SECOND as f64)).sum();

    // A Classic Load Balancer logs when the request arrived, and an Application Load Balancer when it was answered.
    let arrived = match more.get(CREATION_TIME).and_then(|created| dates::parse(created, DateOrder::DayFirst)) {
        Some(created) => created,
        None if is_classic => logged_at,
        None => logged_at.saturating_sub(latency.unwrap_or(0)),
    };
    let mut record = Record::at(arrived);
    record.set_client(client);
    record.set_request_line(request);
    if *status != CLIENT_LEFT {
        record.reply = Reply::of_status(status);
    }
    record.latency = latency.or(logged_at.checked_sub(arrived).filter(|_| !is_classic));
    if let Some(user_agent) = more.first() {
        record.add_header(wanted, "user-agent", user_agent);
    }
    if wanted.has_costs {
        record.set_spent(Measure::BytesReceived, received);
        record.set_spent(Measure::BytesSent, sent);
    }
    Some(record)
}
