//! A request on its way over either protocol, and how it can fail.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::http::client;
use crate::http::source::Source;

pub type Sent = Result<http::Response<Source>, SendError>;

/// Gives the answer's head.
pub enum Sending {
    Http1(client::ResponseFuture),
    Http2(client::http2::ResponseFuture),
    /// The HTTP/2 connection takes no more requests.
    Unsent(Option<h2::Error>),
}

pub enum SendError {
    Http1(client::Error),
    Http2 { error: h2::Error, is_unsent: bool },
}

impl Future for Sending {
    type Output = Sent;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Sent> {
        match self.get_mut() {
            Self::Http1(future) => {
                Pin::new(future).poll(cx).map_ok(|response| response.map(Source::Http1)).map_err(SendError::Http1)
            }
            Self::Http2(future) => {
                let polled = Pin::new(future).poll(cx).map_ok(|response| response.map(Source::Http2));
                polled.map_err(|error| SendError::Http2 { error, is_unsent: false })
            }
            Self::Unsent(error) => error
                .take()
                .map_or(Poll::Pending, |error| Poll::Ready(Err(SendError::Http2 { error, is_unsent: true }))),
        }
    }
}

impl SendError {
    pub fn is_malformed_answer(&self) -> bool {
        matches!(self, Self::Http1(client::Error::Malformed(_)))
    }

    /// The request was not sent, or HTTP/2 promises that it was not acted on (RFC 9113, 8.7).
    pub fn is_unprocessed(&self) -> bool {
        let Self::Http2 { error, is_unsent } = self else { return false };
        let refusal = if error.is_go_away() { h2::Reason::NO_ERROR } else { h2::Reason::REFUSED_STREAM };
        *is_unsent || (error.is_remote() && error.reason() == Some(refusal))
    }

    /// Why the server reset this one stream, if it did.
    pub fn stream_reset(&self) -> Option<h2::Reason> {
        let Self::Http2 { error, .. } = self else { return None };
        error.reason().filter(|_| error.is_reset() && error.is_remote())
    }
}

impl fmt::Display for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http1(error) => error.fmt(f),
            Self::Http2 { error, .. } => write!(f, "HTTP/2: {error}"),
        }
    }
}
