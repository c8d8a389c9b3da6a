//! The gateway as the service that hyper calls for each request on a connection.

use std::convert::Infallible;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::{CONNECTION, DATE};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, Version};
use http_body::{Frame, SizeHint};
use hyper::body::Incoming;

use super::connection::Connection;
use super::tunnel::Tunnel;
use crate::base::clock;
use crate::base::system::budget::{self, Purpose};
use crate::http::activity::Serving;
use crate::http::client::Reads;
use crate::http::routing::Peer;
use crate::http::source::Source;
use crate::http::{Body, Cause, grpc, headers};
use crate::net::socket::SocketKey;
use crate::policy::Micros;
use crate::proxy::decision::Decided;
use crate::proxy::{Handled, OpenRecord};

/// An HTTP/2 stream's task, which a few bytes from the client start.
const STREAM_BYTES: usize = 4 << 10;
/// Over HTTP/1, hyper takes pieces for as long as they are ready, and only then writes. It is stopped at this much.
const FLUSH_BYTES: usize = 8 << 10;

pub struct Proxy {
    connection: Rc<Connection>,
    peer: Rc<Peer>,
}

impl Proxy {
    pub fn on(connection: &Rc<Connection>) -> Self {
        Self {
            connection: connection.clone(),
            peer: connection.peer.borrow().clone().expect("the handshake comes first"),
        }
    }
}

impl hyper::service::Service<Request<Incoming>> for Proxy {
    type Response = Response<Reply>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Reply>, Infallible>>>>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        let (connection, peer, version) = (self.connection.clone(), self.peer.clone(), request.version());
        connection.is_http10.set(version == Version::HTTP_10);
        if version == Version::HTTP_2 {
            budget::charge(STREAM_BYTES);
        }
        connection.activity.has_left.set(own_socket(&connection, version).is_some_and(SocketKey::has_closed));
        let serving = Serving::begin(&connection.activity);
        if connection.decides {
            return super::boxed(|| async move {
                let snapshot = connection.worker.snapshot();
                let Decided { mut response, owes_grpc_status } =
                    snapshot.decider().handle(request.map(Source::from), &connection.activity).await;
                announce_close(&connection, version, &mut response);
                add_date(&mut response, clock::now());
                Ok(response.map(|body| Reply { owes_grpc_status, ..Reply::new(body, serving, &connection, version) }))
            });
        }
        super::boxed(|| async move {
            let snapshot = connection.worker.snapshot();
            let Handled { mut response, mut record, answered } =
                snapshot.frontend.handle(request.map(Source::from), peer, &connection.activity).await;
            if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                connection.tunnel.set(Some(Box::new(Tunnel::from(&mut response, record.take()))));
            } else {
                announce_close(&connection, version, &mut response);
            }
            add_date(&mut response, answered);
            Ok(response.map(|body| Reply { record, ..Reply::new(body, serving, &connection, version) }))
        })
    }
}

/// The plain socket that a request has to itself. Over HTTP/2, hyper frames the bytes, and a request can outlive its socket.
fn own_socket(connection: &Connection, version: Version) -> Option<SocketKey> {
    connection.plain_socket.filter(|_| version != Version::HTTP_2)
}

fn add_date(response: &mut Response<Body>, now: Micros) {
    // A look through the names costs less than hashing this one.
    if !response.headers().keys().any(|name| name == DATE) {
        response.headers_mut().insert(DATE, headers::date(now));
    }
}

/// A client that is told to close cannot have a request on its way when the gateway closes.
fn announce_close(connection: &Connection, version: Version, response: &mut Response<Body>) {
    // A crowd that has been shed would otherwise keep its buffers for another second or two.
    let frees_memory =
        response.status() == StatusCode::SERVICE_UNAVAILABLE && budget::is_used_up(Purpose::NormalRequest);
    if version != Version::HTTP_2 && (connection.worker.is_leaving.get() || connection.should_end() || frees_memory) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
}

/// A body on its way to the client. The request counts as in flight, and its record stays open, until it ends.
pub struct Reply {
    body: Body,
    serving: Serving,
    is_http2: bool,
    plain_socket: Option<SocketKey>,
    record: Option<Box<OpenRecord>>,
    owes_grpc_status: bool,
    /// The bytes that hyper has taken since it was last made to write.
    unflushed: usize,
}

impl Reply {
    fn new(body: Body, serving: Serving, connection: &Connection, version: Version) -> Self {
        let (is_http2, plain_socket) = (version == Version::HTTP_2, own_socket(connection, version));
        Self { body, serving, is_http2, plain_socket, record: None, owes_grpc_status: false, unflushed: 0 }
    }
}

impl http_body::Body for Reply {
    type Data = Bytes;
    type Error = Cause;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Cause>>> {
        if self.owes_grpc_status && self.body.is_end_stream() {
            self.owes_grpc_status = false;
            let trailers = HeaderMap::from_iter([(grpc::STATUS.clone(), const { HeaderValue::from_static("0") })]);
            return Poll::Ready(Some(Ok(Frame::trailers(trailers))));
        }
        // hyper would queue 400 kB behind a blocked write. It asks again once it has written what it holds.
        if !self.is_http2 && self.serving.is_write_blocked() {
            self.body.note_client_blocked();
            return Poll::Pending;
        }
        if !self.is_http2 && self.unflushed >= FLUSH_BYTES {
            self.unflushed = 0;
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let reads = if self.serving.is_client_quick() {
            self.plain_socket.map_or(Reads::Large, Reads::Spliced)
        } else {
            Reads::Small
        };
        self.body.allow(reads);
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        self.serving.set_unsent(polled.is_ready());
        match &polled {
            Poll::Ready(Some(Ok(frame))) => {
                let length = frame.data_ref().map_or(0, Bytes::len);
                self.unflushed += length;
                self.serving.note_piece(length);
                if let Some(record) = &mut self.record {
                    record.bytes_sent += length as u64;
                }
            }
            Poll::Ready(Some(Err(cause))) => {
                if let Some(record) = &mut self.record {
                    record.body_error = Some(*cause);
                }
            }
            Poll::Ready(None) | Poll::Pending => self.unflushed = 0,
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream() && !self.owes_grpc_status
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
