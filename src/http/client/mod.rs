//! The clients for upstreams: `http2`, and HTTP/1 in the other files. A request is written, and its answer read, inside the request's own task, so an
//! HTTP/1 connection needs no task or channel. `request` and `response` are the framing, and do no I/O.

mod connection;
mod header_case;
pub mod http2;
mod request;
pub mod response;

use std::{fmt, io};

pub use connection::{Connection, Incoming, Options, Reads, ResponseFuture};
pub use request::{Encoder, HeadWriter};

#[derive(Debug)]
pub enum Error {
    /// The answer is not valid HTTP, or could be read in two ways.
    Malformed(&'static str),
    /// The server closed the connection before its answer was complete.
    Closed,
    /// The request's body failed, or did not have its stated length.
    RequestBody,
    Io(io::Error),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed(reason) => write!(f, "its answer is not valid HTTP: {reason}"),
            Self::Closed => f.write_str("it closed the connection before its answer was complete"),
            Self::RequestBody => f.write_str("the request's body broke off"),
            Self::Io(error) => error.fmt(f),
        }
    }
}
