//! A request reserves memory before it starts, and again when its answer turns out to be large or of unknown length.

use crate::base::system::budget::{self, Purpose, Reservation};
use crate::features::phases::{Exchange, RouteInfo};
use crate::http::body::SMALL_BODY;
use crate::http::routing::Request;
use crate::http::{Answer, Cause, Response};
use crate::net::pressure;
use crate::policy::Micros;

/// A request's own state, and the buffers of an upstream connection.
const REQUEST_BYTES: usize = 48 << 10;
/// A header's entries in the client's request and in the upstream's.
const HEADER_BYTES: usize = 256;
/// What is queued of an upload that its upstream is slow to take.
const UPLOAD_BYTES: u64 = 256 << 10;

/// `None` if the request is shed.
pub fn reserve_request(route: &RouteInfo, request: &Request, body_length: u64, now: Micros) -> Option<Reservation> {
    let priority = route.config.priority;
    // Such a route can answer cheaply, and the stage before its upstream still sheds by priority.
    let needs_no_upstream = !route.config.fallback.is_empty() || route.config.target.upstream().is_none();
    let bytes = REQUEST_BYTES + request.headers.len() * HEADER_BYTES;
    let reservation = if body_length > SMALL_BODY as u64 {
        budget::reserve_transfer(priority.into(), bytes + body_length.min(UPLOAD_BYTES) as usize)
    } else {
        budget::reserve(if needs_no_upstream { Purpose::to_finish(priority) } else { priority.into() }, bytes)
    };
    if reservation.is_none() {
        pressure::SHEDDING.note(priority, now);
    }
    reservation
}

/// The answer to a write goes out even without room, or the client would repeat what has been done.
pub fn reserve_answer(mut response: Response, exchange: &Exchange) -> Answer {
    let priority = exchange.attempt.priority;
    if !exchange.request.method.is_safe() {
        response.body_mut().reserve(Purpose::to_finish(priority));
    } else if !response.body_mut().reserve(priority.into()) {
        pressure::SHEDDING.note(priority, exchange.now());
        return Err(Cause::Overloaded.into());
    }
    Ok(response)
}
