//! Envoy's default format, and Istio's, which adds fields before the sizes and at the end.

use super::record::{Record, Reply, Wanted};
use super::spent::Measure;
use super::words::{self, is_filled};
use crate::base::dates::{self, DateOrder};
use crate::policy::MILLISECOND;

/// Where Istio puts the client's address, counted from the field after the host.
const ISTIO_CLIENT: usize = 4;

pub fn parse(line: &[u8], wanted: &Wanted) -> Option<Box<Record>> {
    let (start, rest) = words::split_at(b']', line.strip_prefix(b"[")?)?;
    let words = words::of(rest.strip_prefix(b" ")?);
    let [request, status, rest @ ..] = &words[..] else { return None };
    // The bytes received, the bytes sent and the duration are the first three numbers in a row.
    let is_number = |word: &&[u8]| word.first().is_some_and(u8::is_ascii_digit);
    let sizes = rest.windows(3).position(|three| three.iter().all(is_number))?;
    let [received, sent, duration, _, forwarded_for, user_agent, request_id, host, more @ ..] = &rest[sizes..] else {
        return None;
    };
    // A TCP connection is logged with dashes in place of a request.
    if request.starts_with(b"- ") {
        return None;
    }

    let mut record = Record::at(dates::parse(start, DateOrder::DayFirst)?);
    record.set_request_line(request);
    record.reply = Reply::of_status(status);
    record.latency = words::duration(duration, MILLISECOND as f64);
    record.host = is_filled(host).then(|| (*host).into());
    if is_filled(forwarded_for) {
        // An Envoy at the edge appends the address that the connection came from.
        let (client, earlier) = words::split_last(forwarded_for);
        record.set_client(client);
        record.add_header(wanted, "x-forwarded-for", earlier);
    } else if let Some(client) = more.get(ISTIO_CLIENT).filter(|client| is_filled(client)) {
        record.set_client(client);
    }
    record.add_header(wanted, "user-agent", user_agent);
    record.add_header(wanted, "x-request-id", request_id);
    if wanted.has_costs {
        record.set_spent(Measure::BytesReceived, received);
        record.set_spent(Measure::BytesSent, sent);
    }
    Some(record)
}
