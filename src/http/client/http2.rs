//! A request over HTTP/2, on the h2 library. It is sent, and its answer read, inside the request's own task.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use h2::client::SendRequest;
use h2::{Reason, RecvStream, SendStream};
use http::header::CONTENT_LENGTH;
use http::{Method, Request, Response};
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use tokio::task::AbortHandle;

use crate::http::headers;
use crate::http::request_body::Reader;

/// Gives the answer's head. Dropping it cancels the stream.
pub struct ResponseFuture {
    head: h2::client::ResponseFuture,
    is_head_request: bool,
    upload: Upload,
}

/// An answer's body. Dropping it before its end cancels the stream.
pub struct Incoming {
    stream: RecvStream,
    bytes_left: Option<u64>,
    upload: Upload,
}

/// The task that sends the request's body, if that could not be sent at once.
#[derive(Default)]
struct Upload(Option<AbortHandle>);

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(task) = &self.0 {
            task.abort();
        }
    }
}

/// Nothing has been sent if this fails.
pub fn send(connection: &SendRequest<Bytes>, request: Request<Reader>) -> Result<ResponseFuture, h2::Error> {
    let (mut head, body) = request.into_parts();
    let expects_body = matches!(head.method, Method::POST | Method::PUT | Method::PATCH);
    if let Some(length) = body.size_hint().exact().filter(|length| *length > 0 || expects_body) {
        head.headers.insert(CONTENT_LENGTH, headers::number(length));
    }
    let is_head_request = head.method == Method::HEAD;
    // A handle may have only one stream that waits for the server's leave, so each request takes its own.
    let (head, stream) = connection.clone().send_request(Request::from_parts(head, ()), body.is_end_stream())?;
    let mut upload = Upload::default();
    if !body.is_end_stream() {
        let mut sending = Box::pin(send_body(body, stream));
        if sending.as_mut().now_or_never().is_none() {
            upload.0 = Some(tokio::task::spawn_local(sending).abort_handle());
        }
    }
    Ok(ResponseFuture { head, is_head_request, upload })
}

/// A failure shows where the answer is read.
async fn send_body(mut body: Reader, mut stream: SendStream<Bytes>) -> Option<()> {
    while !body.is_end_stream() {
        let mut next = pin!(body.frame());
        let frame = poll_fn(|cx| match stream.poll_reset(cx) {
            Poll::Ready(_) => Poll::Ready(None),
            Poll::Pending => next.as_mut().poll(cx).map(Some),
        });
        let data = match frame.await?.transpose().map(|frame| frame.map(Frame::into_data)) {
            Ok(Some(Ok(data))) => data,
            Ok(Some(Err(frame))) => return stream.send_trailers(frame.into_trailers().ok()?).ok(),
            Ok(None) => Bytes::new(),
            Err(_) => {
                stream.send_reset(Reason::INTERNAL_ERROR);
                return None;
            }
        };
        // The library would queue any amount, so a piece waits until those before it have mostly left.
        if !data.is_empty() {
            stream.reserve_capacity(1);
            while stream.capacity() == 0 {
                poll_fn(|cx| stream.poll_capacity(cx)).await?.ok()?;
            }
        }
        stream.send_data(data, body.is_end_stream()).ok()?;
    }
    Some(())
}

impl Future for ResponseFuture {
    type Output = Result<Response<Incoming>, h2::Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let response = ready!(Pin::new(&mut self.head).poll(cx))?;
        // The library checks the body against this.
        let stated = || response.headers().get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
        let (bytes_left, upload) =
            (if self.is_head_request { Some(0) } else { stated() }, std::mem::take(&mut self.upload));
        Poll::Ready(Ok(response.map(|stream| Incoming { stream, bytes_left, upload })))
    }
}

impl Incoming {
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let Some(data) = ready!(self.stream.poll_data(cx)?) else {
            return self.stream.poll_trailers(cx).map(|trailers| Some(trailers.transpose()?.map(Frame::trailers)));
        };
        _ = self.stream.flow_control().release_capacity(data.len());
        self.bytes_left = self.bytes_left.map(|left| left.saturating_sub(data.len() as u64));
        Poll::Ready(Some(Ok(Frame::data(data))))
    }

    pub fn has_ended(&self) -> bool {
        self.stream.is_end_stream()
    }

    pub fn bytes_left(&self) -> Option<u64> {
        self.bytes_left
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        // A server that has answered in full may still want the rest of the upload. If not, it resets the stream.
        if self.upload.0.is_some() && self.has_ended() {
            self.upload.0 = None;
        }
    }
}
