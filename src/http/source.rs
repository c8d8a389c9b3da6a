//! Where a body's bytes come from. Only the listeners and the upstream pools see hyper's `Incoming`; they turn it into
//! a [`Source`], and everything between them uses that.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

use super::Cause;

pub enum Source {
    /// A client's or an upstream's connection.
    Connection(Incoming),
    /// Any other stream, such as a filter's wrapper around another body.
    Custom(Pin<Box<dyn Body<Data = Bytes, Error = Cause>>>),
}

impl From<Incoming> for Source {
    fn from(incoming: Incoming) -> Self {
        Self::Connection(incoming)
    }
}

impl Body for Source {
    type Data = Bytes;
    type Error = Cause;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Cause>>> {
        match self.get_mut() {
            Self::Connection(incoming) => Pin::new(incoming).poll_frame(cx).map_err(|_| Cause::ConnectionLost),
            Self::Custom(body) => body.as_mut().poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Connection(incoming) => incoming.is_end_stream(),
            Self::Custom(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Connection(incoming) => incoming.size_hint(),
            Self::Custom(body) => body.size_hint(),
        }
    }
}
