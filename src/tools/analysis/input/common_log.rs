//! The common and combined formats of nginx and Apache, with their usual additions: a virtual host in front, and
//! `X-Forwarded-For` and nginx's `$request_time` behind.

use super::record::{Record, Reply, Wanted};
use super::spent::Measure;
use super::words::split_at;
use crate::base::dates::{self, DateOrder};
use crate::http::routing::client;
use crate::policy::{MILLISECOND, Micros};

/// What the quoted fields after the size hold.
const QUOTED: [&str; 3] = ["referer", "user-agent", "x-forwarded-for"];

pub struct CommonLog {
    /// Each of `QUOTED` as a wanted part.
    quoted: [Option<usize>; 3],
    wants_size: bool,
    /// Most lines have the time of the one before.
    last_time: (Vec<u8>, Option<Micros>),
}

impl CommonLog {
    pub fn new(wanted: &Wanted) -> Self {
        Self {
            quoted: QUOTED.map(|name| wanted.header(name)),
            wants_size: wanted.has_costs,
            last_time: (Vec::new(), None),
        }
    }

    pub fn parse(&mut self, line: &[u8]) -> Option<Box<Record>> {
        let (first, rest) = split_at(b' ', line)?;
        let (names, rest) = split_at(b'[', rest)?;
        let (time, rest) = split_at(b']', rest)?;
        let (request, rest) = until_quote(rest.strip_prefix(b" \"")?)?;
        let (status, rest) = rest.strip_prefix(b" ")?.split_at_checked(3)?;
        if !status.iter().all(u8::is_ascii_digit) {
            return None;
        }
        if self.last_time.0 != time {
            self.last_time = (time.to_vec(), dates::parse(time, DateOrder::DayFirst));
        }
        let mut record = Record::at(self.last_time.1?);
        match split_at(b' ', names).filter(|(second, _)| *second != b"-" && client::parse(second).is_some()) {
            Some((client, _)) => {
                record.host = Some(first.into());
                record.set_client(client);
            }
            None => record.set_client(first),
        }
        record.set_request_line(request);
        record.reply = Reply::of_status(status);
        if self.wants_size {
            // Apache writes a dash for an empty body.
            let size = rest.trim_ascii_start().split(|byte| *byte == b' ').next().filter(|size| *size != b"-");
            record.set_spent(Measure::BytesSent, size.unwrap_or(b"0"));
        }
        self.read_additions(rest, &mut record);
        Some(record)
    }

    fn read_additions(&self, mut rest: &[u8], record: &mut Record) {
        let mut quoted = self.quoted.iter();
        while let Some((first, after)) = rest.trim_ascii_start().split_first() {
            if *first == b'"' {
                let Some((value, after)) = until_quote(after) else { return };
                // Other formats put other things where nginx's own has X-Forwarded-For.
                let fits = |part: &usize| {
                    *part != 0 || value.rsplit(|byte| *byte == b' ').next().and_then(client::parse).is_some()
                };
                let part = quoted.next().copied().flatten().filter(|_| value != b"-").filter(fits);
                record.values.extend(part.map(|part| (part, value.into())));
                rest = after;
            } else {
                let word = rest.trim_ascii_start();
                let (word, after) = split_at(b' ', word).unwrap_or((word, b""));
                record.latency = record.latency.or_else(|| request_time(word));
                rest = after;
            }
        }
    }
}

/// nginx writes seconds with three decimals.
pub fn request_time(word: &[u8]) -> Option<Micros> {
    let word = word.strip_prefix(b"rt=").or_else(|| word.strip_prefix(b"request_time=")).unwrap_or(word);
    let [whole @ .., b'.', tenths, hundredths, thousandths] = word else { return None };
    let mut digits = whole.iter().chain([tenths, hundredths, thousandths]);
    let milliseconds =
        digits.try_fold(0u32, |sum, digit| sum.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?));
    milliseconds.map(|milliseconds| Micros::from(milliseconds) * MILLISECOND)
}

/// Apache escapes a quote, and a backslash, with a backslash.
fn until_quote(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let is_escaped = |at: &usize| text[..*at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
    memchr::memchr_iter(b'"', text).find(|at| !is_escaped(at)).map(|at| (&text[..at], &text[at + 1..]))
}
