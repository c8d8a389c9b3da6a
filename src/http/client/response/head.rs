//! An answer's head, and what it says about the body and the connection.

use std::mem::MaybeUninit;

use bytes::{Buf, Bytes};
use http::header::CONTENT_LENGTH;
use http::{Response, StatusCode, Version};
use httparse::{ParserConfig, Status};
use hyper::ext::ReasonPhrase;
use memchr::memmem;

use super::{Decoder, Error, append_field};
use crate::http::headers;

const MAX_HEAD_BYTES: usize = 408 << 10;
/// Room for this many headers is made on the stack.
const USUAL_COUNT: usize = 64;

pub struct Head {
    /// It has no `Transfer-Encoding`, and a `Content-Length` only if that is true.
    pub response: Response<()>,
    pub body: Decoder,
    /// Another request may follow on the connection once the body has ended.
    pub keeps_alive: bool,
}

impl Head {
    /// Another head follows it.
    pub fn is_interim(&self) -> bool {
        self.response.status().is_informational() && self.response.status() != StatusCode::SWITCHING_PROTOCOLS
    }
}

#[derive(Default)]
pub struct HeadParser {
    /// This many bytes hold no whole head. A head that arrives slowly is not parsed again for each piece.
    searched: usize,
}

/// What the headers say about framing.
#[derive(Default)]
struct Framing {
    length: Option<u64>,
    /// The length was given more than once, each time the same.
    is_length_repeated: bool,
    has_bad_length: bool,
    codings: usize,
    is_chunked: bool,
    says_close: bool,
    says_keep_alive: bool,
}

impl HeadParser {
    /// Takes a head off the front of `received`, which may be an interim one. `None` if more bytes are needed.
    pub fn parse(&mut self, received: &mut Bytes, is_for_head_request: bool) -> Result<Option<Head>, Error> {
        let unsearched = &received[self.searched.saturating_sub(2)..];
        let has_empty_line = || [&b"\n\r\n"[..], b"\n\n"].iter().any(|end| memmem::find(unsearched, end).is_some());
        let parsed = if self.searched == 0 || has_empty_line() {
            match parse(received, &mut [MaybeUninit::uninit(); USUAL_COUNT], is_for_head_request) {
                Err(Error::Malformed(TOO_MANY)) => {
                    parse(received, &mut vec![MaybeUninit::uninit(); headers::MAX_COUNT], is_for_head_request)
                }
                parsed => parsed,
            }?
        } else {
            None
        };
        if parsed.as_ref().map_or(received.len(), |(_, length)| *length) > MAX_HEAD_BYTES {
            return Err(Error::Malformed("its head is too large"));
        }
        let Some((head, length)) = parsed else {
            self.searched = received.len();
            return Ok(None);
        };
        self.searched = 0;
        received.advance(length);
        Ok(Some(head))
    }
}

const TOO_MANY: &str = "it has too many headers";

/// The head and its length.
fn parse<'a>(
    received: &'a Bytes,
    room: &mut [MaybeUninit<httparse::Header<'a>>],
    is_for_head_request: bool,
) -> Result<Option<(Head, usize)>, Error> {
    let mut parsed = httparse::Response::new(&mut []);
    let length = match ParserConfig::default().parse_response_with_uninit_headers(&mut parsed, received, room) {
        Ok(Status::Complete(length)) => length,
        Ok(Status::Partial) => return Ok(None),
        Err(httparse::Error::TooManyHeaders) => return Err(Error::Malformed(TOO_MANY)),
        Err(httparse::Error::HeaderName) => return Err(Error::Malformed("a bad header name")),
        Err(httparse::Error::HeaderValue) => return Err(Error::Malformed("a bad header value")),
        Err(_) => return Err(Error::Malformed("a bad status line")),
    };
    let status = StatusCode::from_u16(parsed.code.unwrap_or(0)).map_err(|_| Error::Malformed("a bad status"))?;
    let is_http10 = parsed.version == Some(0);

    let (mut fields, mut framing) = (headers::spare_map(), Framing::default());
    for field in &*parsed.headers {
        if framing.note(field) {
            append_field(&mut fields, field, received)?;
        }
    }
    if framing.codings > 0 || framing.has_bad_length {
        fields.remove(CONTENT_LENGTH);
    } else if let Some(length) = framing.length.filter(|_| framing.is_length_repeated) {
        fields.insert(CONTENT_LENGTH, headers::number(length));
    }
    let has_no_body = is_for_head_request || matches!(status.as_u16(), ..200 | 204 | 304);
    let body = if has_no_body { Decoder::Length(0) } else { framing.decoder(is_http10)? };
    let keeps_alive = framing.allows_reuse(status, is_http10) && !matches!(body, Decoder::UntilClose);

    let mut response = Response::new(());
    *response.status_mut() = status;
    *response.version_mut() = if is_http10 { Version::HTTP_10 } else { Version::HTTP_11 };
    *response.headers_mut() = fields;
    if parsed.reason != status.canonical_reason()
        && let Some(Ok(reason)) = parsed.reason.map(|reason| ReasonPhrase::try_from(reason.as_bytes()))
    {
        response.extensions_mut().insert(reason);
    }
    Ok(Some((Head { response, body, keeps_alive }, length)))
}

impl Framing {
    /// False if the field says nothing more than what is noted here, and can be left out.
    fn note(&mut self, field: &httparse::Header) -> bool {
        let items = field.value.split(|byte| *byte == b',').map(<[u8]>::trim_ascii);
        if field.name.eq_ignore_ascii_case("content-length") {
            for item in items {
                let length = decimal(item);
                self.is_length_repeated |= self.length.is_some();
                self.has_bad_length |= length.is_none() || (self.length.is_some() && self.length != length);
                self.length = length;
            }
        } else if field.name.eq_ignore_ascii_case("transfer-encoding") {
            for item in items {
                self.codings += 1;
                self.is_chunked = item.eq_ignore_ascii_case(b"chunked");
            }
            return false;
        } else if field.name.eq_ignore_ascii_case("connection") {
            let mut names_others = false;
            for item in items {
                if item.eq_ignore_ascii_case(b"keep-alive") {
                    self.says_keep_alive = true;
                } else if item.eq_ignore_ascii_case(b"close") {
                    self.says_close = true;
                } else {
                    names_others = true;
                }
            }
            return names_others;
        }
        true
    }

    fn decoder(&self, is_http10: bool) -> Result<Decoder, Error> {
        match self.codings {
            0 if self.has_bad_length => Err(Error::Malformed("a bad Content-Length")),
            0 => Ok(self.length.map_or(Decoder::UntilClose, Decoder::Length)),
            _ if is_http10 => Err(Error::Malformed("Transfer-Encoding in HTTP/1.0")),
            1 if self.is_chunked => Ok(Decoder::chunked()),
            _ => Err(Error::Malformed("a transfer coding other than chunked")),
        }
    }

    fn allows_reuse(&self, status: StatusCode, is_http10: bool) -> bool {
        let has_two_framings = self.codings > 0 && self.length.is_some();
        // Such a body might follow after all, and be taken for the next answer.
        let promises_forbidden_body =
            status == StatusCode::NO_CONTENT && (self.codings > 0 || self.length.is_some_and(|length| length > 0));
        (self.says_keep_alive || !is_http10)
            && !(self.says_close || self.has_bad_length || has_two_framings || promises_forbidden_body)
            && status != StatusCode::SWITCHING_PROTOCOLS
    }
}

/// Digits alone: `str::parse` would also take a sign.
fn decimal(digits: &[u8]) -> Option<u64> {
    let number = str::from_utf8(digits).ok()?.parse::<i64>().ok()?;
    digits[0].is_ascii_digit().then_some(number.cast_unsigned())
}
