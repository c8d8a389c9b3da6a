//! Writes a request. Its framing comes from its body alone, whatever its headers say.

use std::io::{Cursor, Write};
use std::task::{Context, Poll, ready};

use bytes::buf::Chain;
use bytes::{Buf, Bytes};
use http::header::{self, CONTENT_LENGTH, TRAILER, TRANSFER_ENCODING};
use http::request::Parts;
use http::{Extensions, HeaderMap, HeaderName};
use http_body::Body;

use super::{Error, header_case};
use crate::http::headers;
use crate::http::request_body::Reader;
use crate::net::socket::spare;

/// These decide how a message is framed, routed or authenticated, so they are not sent as trailers (RFC 9110, 6.5.1).
static NOT_TRAILERS: [HeaderName; 12] = [
    header::AUTHORIZATION,
    header::CACHE_CONTROL,
    header::CONTENT_ENCODING,
    header::CONTENT_LENGTH,
    header::CONTENT_RANGE,
    header::CONTENT_TYPE,
    header::HOST,
    header::MAX_FORWARDS,
    header::SET_COOKIE,
    header::TE,
    header::TRAILER,
    header::TRANSFER_ENCODING,
];

/// Some framing, a piece of the body, and the framing that follows it.
pub type Unsent = Chain<Chain<Cursor<Vec<u8>>, Bytes>, &'static [u8]>;

pub struct Encoder {
    /// Write all of it before asking for more.
    pub unsent: Unsent,
    /// `None` once it has ended.
    body: Option<Box<Upload>>,
}

struct Upload {
    reader: Reader,
    /// `None` for a chunked body.
    bytes_left: Option<u64>,
    /// The trailers that the head announces. No others are sent.
    trailers: Vec<HeaderName>,
}

impl Encoder {
    pub fn new(mut head: Parts, reader: Reader, header_case: Option<&Extensions>) -> Self {
        let (length, mut text) = (reader.size_hint().exact(), spare::take());
        write_head(&mut head, length, header_case, &mut text);
        let body = (!reader.is_end_stream()).then(|| {
            let announced = headers::items(&head.headers, &TRAILER).filter_map(|name| name.try_into().ok());
            let trailers = announced.filter(|name| !NOT_TRAILERS.contains(name)).collect();
            Box::new(Upload { reader, bytes_left: length, trailers })
        });
        headers::recycle(head.headers);
        Self { unsent: unsent(text, Bytes::new(), b""), body }
    }

    /// Puts the next piece of the body in `unsent`. False if the request has ended.
    pub fn poll_refill(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, Error>> {
        // A request that waits for its client holds no buffer.
        let sent = std::mem::replace(&mut self.unsent, unsent(Vec::new(), Bytes::new(), b""));
        spare::give_back(&mut sent.into_inner().0.into_inner().0.into_inner());
        let Some(upload) = &mut self.body else { return Poll::Ready(Ok(false)) };
        let frame = ready!(std::pin::Pin::new(&mut upload.reader).poll_frame(cx));
        let (data, trailers) = match frame.transpose().map_err(|_| Error::RequestBody)?.map(|frame| frame.into_data()) {
            Some(Ok(data)) => (Some(data), None),
            Some(Err(frame)) => (None, frame.into_trailers().ok()),
            None => (None, None),
        };
        let is_last = data.is_none() || upload.reader.is_end_stream();
        let (data, mut text) = (data.unwrap_or_default(), Vec::new());
        let after: &[u8] = match &mut upload.bytes_left {
            Some(left) => {
                *left = left.checked_sub(data.len() as u64).ok_or(Error::RequestBody)?;
                if is_last && *left > 0 {
                    return Poll::Ready(Err(Error::RequestBody));
                }
                b""
            }
            None if !data.is_empty() => {
                text = spare::take();
                _ = write!(text, "{:X}\r\n", data.len());
                if is_last { b"\r\n0\r\n\r\n" } else { b"\r\n" }
            }
            None if is_last => {
                text = last_chunk(&trailers.unwrap_or_default(), &upload.trailers);
                b"\r\n"
            }
            None => b"",
        };
        if is_last || upload.bytes_left == Some(0) {
            self.body = None;
        }
        self.unsent = unsent(text, data, after);
        Poll::Ready(Ok(true))
    }
}

fn unsent(before: Vec<u8>, data: Bytes, after: &'static [u8]) -> Unsent {
    Cursor::new(before).chain(data).chain(after)
}

fn write_head(head: &mut Parts, length: Option<u64>, header_case: Option<&Extensions>, text: &mut Vec<u8>) {
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    for part in [head.method.as_str(), " ", target, " HTTP/1.1\r\n"] {
        text.extend_from_slice(part.as_bytes());
    }
    let spellings = header_case.map(|record| header_case::spellings(record, &mut head.headers));
    let mut length_name = None;
    for (position, (name, value)) in head.headers.iter().enumerate() {
        let spelled = spellings.as_ref().and_then(|all| all.get(position)).map_or(name.as_str(), String::as_str);
        if name == CONTENT_LENGTH {
            length_name = Some(spelled);
        } else if name != TRANSFER_ENCODING {
            write_field(spelled, value.as_bytes(), text);
        }
    }
    let own = |lower_case, title_case| if header_case.is_some() { title_case } else { lower_case };
    match length {
        Some(0) if length_name.is_none() => {}
        Some(length) => {
            let name = length_name.unwrap_or(own("content-length", "Content-Length"));
            write_field(name, itoa::Buffer::new().format(length).as_bytes(), text);
        }
        None => write_field(own("transfer-encoding", "Transfer-Encoding"), b"chunked", text),
    }
    text.extend_from_slice(b"\r\n");
}

fn last_chunk(trailers: &HeaderMap, announced: &[HeaderName]) -> Vec<u8> {
    let mut text = spare::take();
    text.extend_from_slice(b"0\r\n");
    for (name, value) in trailers.iter().filter(|(name, _)| announced.contains(name)) {
        write_field(name.as_str(), value.as_bytes(), &mut text);
    }
    text
}

#[inline]
fn write_field(name: &str, value: &[u8], text: &mut Vec<u8>) {
    text.extend_from_slice(name.as_bytes());
    text.extend_from_slice(b": ");
    text.extend_from_slice(value);
    text.extend_from_slice(b"\r\n");
}
