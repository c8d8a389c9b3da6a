//! The parts of gRPC that a gateway needs: statuses and deadlines.

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::headers;
use crate::policy::{MILLISECOND, MINUTE, Micros, SECOND};

pub static STATUS: HeaderName = HeaderName::from_static("grpc-status");
pub static MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
pub static TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
pub static RETRY_PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");

pub const CANCELLED: u8 = 1;
pub const DEADLINE_EXCEEDED: u8 = 4;
pub const PERMISSION_DENIED: u8 = 7;
pub const RESOURCE_EXHAUSTED: u8 = 8;
pub const UNIMPLEMENTED: u8 = 12;
pub const INTERNAL: u8 = 13;
pub const UNAVAILABLE: u8 = 14;
pub const UNAUTHENTICATED: u8 = 16;

pub fn is_grpc(content_type: &HeaderValue) -> bool {
    matches!(content_type.as_bytes().strip_prefix(b"application/grpc"), Some([] | [b'+' | b';', ..]))
}

/// The HTTP equivalent of the `grpc-status` in `headers`. UNIMPLEMENTED counts as 404, not 501: any caller can
/// provoke it with a method that does not exist.
pub fn http_status(headers: &HeaderMap) -> Option<StatusCode> {
    const BY_CODE: [u16; 17] = [200, 499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 404, 500, 503, 500, 401];
    let code: usize = headers.get(&STATUS)?.to_str().ok()?.parse().ok()?;
    StatusCode::from_u16(BY_CODE.get(code).copied().unwrap_or(500)).ok()
}

/// The units of `grpc-timeout` from the microsecond up.
const UNITS: [(u8, Micros); 5] = [(b'u', 1), (b'm', MILLISECOND), (b'S', SECOND), (b'M', MINUTE), (b'H', 60 * MINUTE)];
/// A `grpc-timeout` has at most eight digits.
const MAX_COUNT: u64 = 99_999_999;

/// When a caller stops waiting, by its `grpc-timeout`.
#[derive(Clone, Copy)]
pub struct Deadline {
    pub due: Micros,
    /// Servers give up a little early. From this time on, a failure is blamed on the caller's deadline.
    pub nearly_due: Micros,
}

impl Deadline {
    pub fn of(request: &HeaderMap, arrived: Micros) -> Option<Self> {
        let (unit, digits) = request.get(&TIMEOUT)?.as_bytes().split_last()?;
        let count: u64 = str::from_utf8(digits).ok()?.parse().ok()?;
        let timeout = match unit {
            b'n' => count.div_ceil(1_000),
            _ => count.checked_mul(UNITS.iter().find(|(letter, _)| letter == unit)?.1)?,
        };
        let due = arrived.checked_add(timeout)?;
        Some(Self { due, nearly_due: due.saturating_sub((timeout / 5).clamp(50 * MILLISECOND, SECOND)) })
    }

    /// The time that is left, as a `grpc-timeout`.
    pub fn header(self, now: Micros) -> HeaderValue {
        let left = self.due.saturating_sub(now).max(1);
        let mut counts = UNITS.iter().map(|(letter, unit)| (left / unit, *letter));
        let (count, letter) = counts.find(|(count, _)| *count <= MAX_COUNT).unwrap_or((MAX_COUNT, b'H'));
        headers::value(|text| {
            headers::put_number(text, count);
            text.extend_from_slice(&[letter]);
        })
    }
}
