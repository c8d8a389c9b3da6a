//! Writes a request. Its framing comes from its body alone, whatever its headers say.

use std::io::{Cursor, Write};
use std::task::{Context, Poll, ready};

use bytes::buf::Chain;
use bytes::{Buf, Bytes};
use http::{Extensions, HeaderMap, HeaderName, HeaderValue, Method, Uri, header};
use http_body::Body;

use super::{Error, header_case};
use crate::http::headers::{self, Fields};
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
    pub(super) unsent: Unsent,
    pub(super) is_head_request: bool,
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

/// Writes a head, one header at a time.
pub struct HeadWriter {
    text: Vec<u8>,
    is_head_request: bool,
    has_length: bool,
    has_te: bool,
    trailers: Vec<HeaderName>,
    /// For the names that are added here.
    uses_title_case: bool,
}

impl HeadWriter {
    pub fn new(method: &Method, target: &Uri) -> Self {
        let mut text = spare::take();
        text.extend_from_slice(method.as_str().as_bytes());
        text.push(b' ');
        text.extend_from_slice(target.path_and_query().map_or("/", |target| target.as_str()).as_bytes());
        text.extend_from_slice(b" HTTP/1.1\r\n");
        let is_head_request = method == Method::HEAD;
        Self { text, is_head_request, has_length: false, has_te: false, trailers: Vec::new(), uses_title_case: false }
    }

    /// `header_case` is hyper's record of how the client spelled the names, if that is to be kept.
    pub fn add_all(&mut self, mut fields: HeaderMap, header_case: Option<&Extensions>) {
        let spellings = header_case.map(|record| header_case::spellings(record, &mut fields)).unwrap_or_default();
        self.uses_title_case = header_case.is_some();
        for (position, (name, value)) in fields.iter().enumerate() {
            self.add_spelled(name, spellings.get(position).map_or(name.as_str(), String::as_str), value.as_bytes());
        }
        headers::recycle(fields);
    }

    #[inline]
    fn add_spelled(&mut self, name: &HeaderName, spelling: &str, value: &[u8]) {
        match name.as_str() {
            "content-length" => return self.has_length = true,
            "transfer-encoding" => return,
            "te" => self.has_te = true,
            "trailer" => self.note_trailers(value),
            _ => {}
        }
        write_field(spelling, value, &mut self.text);
    }

    #[cold]
    fn note_trailers(&mut self, announced: &[u8]) {
        let names = announced.split(|byte| *byte == b',').filter_map(|name| name.trim_ascii().try_into().ok());
        self.trailers.extend(names.filter(|name| !NOT_TRAILERS.contains(name)));
    }

    /// Adds the headers that describe the body and the connection.
    pub fn finish(mut self, reader: Reader) -> Encoder {
        let mut add = |lower_case, title_case, value: &str| {
            write_field(if self.uses_title_case { title_case } else { lower_case }, value.as_bytes(), &mut self.text);
        };
        let bytes_left = reader.size_hint().exact();
        match bytes_left {
            Some(0) if !self.has_length => {}
            Some(length) => add("content-length", "Content-Length", itoa::Buffer::new().format(length)),
            None => add("transfer-encoding", "Transfer-Encoding", "chunked"),
        }
        if self.has_te {
            add("connection", "Connection", "TE");
        }
        self.text.extend_from_slice(b"\r\n");
        let body = (!reader.is_end_stream()).then(|| Box::new(Upload { reader, bytes_left, trailers: self.trailers }));
        Encoder { unsent: unsent(self.text, Bytes::new(), b""), is_head_request: self.is_head_request, body }
    }
}

impl Fields for HeadWriter {
    fn add(&mut self, name: &HeaderName, value: &HeaderValue) {
        self.add_spelled(name, name.as_str(), value.as_bytes());
    }

    fn add_text(&mut self, name: &HeaderName, text: &str) {
        self.add_spelled(name, name.as_str(), text.as_bytes());
    }
}

impl Encoder {
    /// Puts the next piece of the body in `unsent`. False if the request has ended.
    pub(super) fn poll_refill(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, Error>> {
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
    text.reserve(name.len() + value.len() + 4);
    text.extend_from_slice(name.as_bytes());
    text.extend_from_slice(b": ");
    text.extend_from_slice(value);
    text.extend_from_slice(b"\r\n");
}
