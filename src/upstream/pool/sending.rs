//! A request on its way over either protocol, and how it can fail.

use std::error::Error as _;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::http::client;
use crate::http::source::Source;

pub type Sent = Result<http::Response<Source>, SendError>;

/// Gives the answer's head.
pub enum Sending {
    Http1(client::ResponseFuture),
    Http2(Pin<Box<dyn Future<Output = Sent>>>),
}

pub enum SendError {
    Http1(client::Error),
    Http2 { error: hyper::Error, is_unsent: bool },
}

impl Future for Sending {
    type Output = Sent;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Sent> {
        match self.get_mut() {
            Self::Http1(future) => {
                Pin::new(future).poll(cx).map_ok(|response| response.map(Source::Http1)).map_err(SendError::Http1)
            }
            Self::Http2(future) => future.as_mut().poll(cx),
        }
    }
}

impl SendError {
    pub fn is_malformed_answer(&self) -> bool {
        match self {
            Self::Http1(error) => matches!(error, client::Error::Malformed(_)),
            Self::Http2 { error, .. } => error.is_parse(),
        }
    }

    /// The request was not sent, or HTTP/2 promises that it was not acted on (RFC 9113, 8.7).
    pub fn is_unprocessed(&self) -> bool {
        let is_refusal = |error: &h2::Error| {
            let refusal = if error.is_go_away() { h2::Reason::NO_ERROR } else { h2::Reason::REFUSED_STREAM };
            error.is_remote() && error.reason() == Some(refusal)
        };
        matches!(self, Self::Http2 { is_unsent: true, .. }) || self.h2_error().is_some_and(is_refusal)
    }

    /// Why the server reset this one stream, if it did.
    pub fn stream_reset(&self) -> Option<h2::Reason> {
        self.h2_error().filter(|error| error.is_reset() && error.is_remote())?.reason()
    }

    fn h2_error(&self) -> Option<&h2::Error> {
        let Self::Http2 { error, .. } = self else { return None };
        error.source()?.downcast_ref()
    }
}

impl fmt::Display for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http1(error) => error.fmt(f),
            Self::Http2 { error, .. } => match error.source() {
                Some(source) => write!(f, "{error}: {source}"),
                None => error.fmt(f),
            },
        }
    }
}
