//! Whose fault a failed request is. One client's request must not count against an upstream that is well.

use http::StatusCode;

use super::Outgoing;
use crate::base::system::budget::{self, Purpose};
use crate::http::{Answer, Cause};
use crate::policy::{MILLISECOND, Micros};
use crate::upstream::breaker::effective_status;
use crate::upstream::pool::SendError;

/// A server that has waited this long for a body may have lost patience with the client.
const SLOW_UPLOAD: Micros = 500 * MILLISECOND;

pub(super) fn cause_of(error: &SendError, request: &Outgoing<'_>, now: Micros) -> Cause {
    // With no memory left, it is the gateway that has stopped reading.
    if budget::is_used_up(Purpose::Reading) {
        return Cause::Overloaded;
    }
    let upload = request.upload;
    let is_slow_or_large = || upload.time_on_client() >= SLOW_UPLOAD || !upload.can_send();
    let is_out_of_time = request.grpc_deadline.is_some_and(|deadline| now >= deadline.nearly_due);
    match error.stream_reset() {
        Some(h2::Reason::CANCEL) if is_out_of_time => Cause::DeadlinePassed,
        // This is how a server refuses a request that it finds malformed (RFC 9113, 8.1.1).
        Some(h2::Reason::PROTOCOL_ERROR) => Cause::RequestDropped,
        _ if error.is_malformed_answer() => Cause::BadAnswer,
        _ if upload.is_arriving() && is_slow_or_large() => Cause::RequestDropped,
        _ => Cause::ConnectionLost,
    }
}

/// Turns a failure that comes of the caller's own deadline into a refusal that says so.
pub(super) fn excuse_missed_deadline(answer: &mut Answer, request: &Outgoing<'_>, now: Micros) {
    let (Some(deadline), Ok(response)) = (request.grpc_deadline, &mut *answer) else { return };
    let status = effective_status(response);
    let from = if status == StatusCode::GATEWAY_TIMEOUT { deadline.nearly_due } else { deadline.due };
    if status.is_server_error() && now >= from {
        *answer = Err(Cause::DeadlinePassed.into());
    } else {
        response.body_mut().excuse_from(deadline.nearly_due);
    }
}
