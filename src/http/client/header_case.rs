//! `preserve_header_case`. The listener's library, hyper, keeps the spelling of header names in a record that only
//! hyper can read or make. So the record is translated by passing a head through hyper in memory.

use std::pin::pin;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::TRANSFER_ENCODING;
use http::{Extensions, HeaderMap, Method, Request};
use http_body_util::Empty;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::http::headers;

/// The name of each of `fields` as the client spelled it, in their order. Others are in `Title-Case`.
pub fn spellings(record: &Extensions, fields: &mut HeaderMap) -> Vec<String> {
    // hyper would leave this one out.
    fields.remove(TRANSFER_ENCODING);
    let mut request = Request::default();
    request.headers_mut().clone_from(fields);
    request.extensions_mut().clone_from(record);
    let Some((written, _)) = exchange(request, b"HTTP/1.1 200 OK\r\n\r\n") else { return Vec::new() };
    let lines = written.split(|byte| *byte == b'\n').skip(1);
    lines.filter_map(|line| Some(String::from_utf8_lossy(&line[..memchr::memchr(b':', line)?]).into())).collect()
}

/// The record from which the listener spells the names as they are in `head`.
pub fn record_of(head: &[u8]) -> Option<Extensions> {
    Some(exchange(Request::default(), head)?.1)
}

/// What hyper writes for `request`, and the extensions that it gives `answer`.
#[cold]
fn exchange(mut request: Request<Empty<Bytes>>, answer: &[u8]) -> Option<(Vec<u8>, Extensions)> {
    *request.method_mut() = Method::HEAD;
    // Nothing here has to wait, so long as tokio does not ask the task to yield.
    let steps = async {
        let (near, mut far) = tokio::io::duplex(usize::MAX);
        let mut builder = http1::Builder::new();
        builder.max_headers(headers::MAX_COUNT).preserve_header_case(true).title_case_headers(true);
        let (mut sender, connection) = builder.handshake(TokioIo::new(near)).await.ok()?;
        let (mut connection, response, mut written) = (pin!(connection), sender.send_request(request), Vec::new());
        _ = connection.as_mut().now_or_never();
        _ = far.read_to_end(&mut written).now_or_never();
        far.write_all(answer).await.ok()?;
        _ = connection.now_or_never();
        Some((written, response.await.ok()?.into_parts().0.extensions))
    };
    tokio::task::unconstrained(steps).now_or_never()?
}
