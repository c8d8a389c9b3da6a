//! Where a body's bytes come from. The listeners and the upstream pools turn their own body types into a [`Source`], and
//! everything between them uses that.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

use super::{Cause, client};

pub enum Source {
    /// A client's connection.
    Client(Incoming),
    /// An upstream's connection.
    Http1(client::Incoming),
    Http2(client::http2::Incoming),
    /// Any other stream, such as a filter's wrapper around another body.
    Custom(Pin<Box<dyn Body<Data = Bytes, Error = Cause>>>),
}

impl From<Incoming> for Source {
    fn from(incoming: Incoming) -> Self {
        Self::Client(incoming)
    }
}

impl Body for Source {
    type Data = Bytes;
    type Error = Cause;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Cause>>> {
        match self.get_mut() {
            Self::Client(incoming) => Pin::new(incoming).poll_frame(cx).map_err(|_| Cause::ConnectionLost),
            Self::Http1(incoming) => incoming.poll_frame(cx).map_err(|_| Cause::ConnectionLost),
            Self::Http2(incoming) => incoming.poll_frame(cx).map_err(|_| Cause::ConnectionLost),
            Self::Custom(body) => body.as_mut().poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Client(incoming) => incoming.is_end_stream(),
            Self::Http1(incoming) => incoming.bytes_left() == Some(0),
            Self::Http2(incoming) => incoming.has_ended(),
            Self::Custom(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Client(incoming) => incoming.size_hint(),
            Self::Http1(incoming) => incoming.bytes_left().map_or_else(SizeHint::default, SizeHint::with_exact),
            Self::Http2(incoming) => incoming.bytes_left().map_or_else(SizeHint::default, SizeHint::with_exact),
            Self::Custom(body) => body.size_hint(),
        }
    }
}
