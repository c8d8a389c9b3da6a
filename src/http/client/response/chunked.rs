//! The chunked coding. Every line must end in CRLF: readers differ on a bare CR or LF, which is how messages are smuggled.

use bytes::{Buf, Bytes};
use http::HeaderMap;

use super::body::take_data;
use super::{Error, Step, append_field};
use crate::http::headers;

/// For a chunk's size with its extensions, and for all trailers together.
const MAX_LINE_BYTES: usize = 16 << 10;
/// Chunks that have arrived together are passed on as one piece, up to this size. Copying them costs less than
/// taking each through the gateway by itself.
const MAX_JOINED_BYTES: usize = 16 << 10;

/// What comes next.
pub enum Chunked {
    Size,
    Data {
        left: u64,
    },
    EndOfData,
    /// This many bytes of them are known to be whole lines.
    Trailers {
        checked: usize,
    },
}

impl Chunked {
    pub fn next(&mut self, received: &mut Bytes) -> Result<Step, Error> {
        loop {
            match self {
                Self::Size => {
                    let Some(line) = line_at(received, 0)? else { return Ok(Step::NeedsMore) };
                    let left = chunk_size(line).ok_or(Error::Malformed("a bad chunk size"))?;
                    received.advance(line.len() + 2);
                    *self = if left == 0 { Self::Trailers { checked: 0 } } else { Self::Data { left } };
                }
                Self::Data { .. } if received.is_empty() => return Ok(Step::NeedsMore),
                Self::Data { left } => {
                    let data = take_data(received, left);
                    if *left > 0 {
                        return Ok(Step::Data(data));
                    }
                    *self = Self::EndOfData;
                    return Ok(Step::Data(join_following(data, received)));
                }
                Self::EndOfData => {
                    match &received[..] {
                        [] | [b'\r'] => return Ok(Step::NeedsMore),
                        [b'\r', b'\n', ..] => received.advance(2),
                        _ => return Err(Error::Malformed("a chunk that is longer than its size")),
                    }
                    *self = Self::Size;
                }
                Self::Trailers { checked } => {
                    let Some(line) = line_at(received, *checked)? else { return Ok(Step::NeedsMore) };
                    *checked += line.len() + 2;
                    if line.is_empty() {
                        return trailers(&received.split_to(*checked));
                    }
                }
            }
        }
    }
}

/// Adds the whole chunks at the front of `received` to `data`. Whatever is malformed stays there.
fn join_following(data: Bytes, received: &mut Bytes) -> Bytes {
    let (mut joined, mut rest) = (Vec::new(), &received[..]);
    while let Some((next, after)) = whole_chunk(rest)
        && joined.len().max(data.len()) + next.len() <= MAX_JOINED_BYTES
    {
        if joined.is_empty() {
            joined.reserve_exact(MAX_JOINED_BYTES.min(data.len() + received.len()));
            joined.extend_from_slice(&data);
        }
        joined.extend_from_slice(next);
        rest = after;
    }
    received.advance(received.len() - rest.len());
    if joined.is_empty() { data } else { joined.into() }
}

/// `text` follows a chunk's data. Returns the next chunk's data, and what follows that.
fn whole_chunk(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let text = text.strip_prefix(b"\r\n")?;
    let line = line_at(text, 0).ok()??;
    let size = usize::try_from(chunk_size(line)?).ok().filter(|size| *size > 0)?;
    text[line.len() + 2..].split_at_checked(size)
}

/// The line that begins at `start`, without its CRLF, once it has arrived.
fn line_at(received: &[u8], start: usize) -> Result<Option<&[u8]>, Error> {
    let allowed = &received[start..received.len().min(MAX_LINE_BYTES)];
    match memchr::memchr2(b'\r', b'\n', allowed).map(|end| allowed.split_at(end)) {
        Some((line, [b'\r', b'\n', ..])) => Ok(Some(line)),
        None | Some((_, [b'\r'])) if received.len() < MAX_LINE_BYTES => Ok(None),
        None => Err(Error::Malformed("a chunk's size line or the trailers are too long")),
        Some(_) => Err(Error::Malformed("a line in a chunked body that does not end in CRLF")),
    }
}

fn chunk_size(line: &[u8]) -> Option<u64> {
    let (digits, rest) = line.split_at(line.iter().take_while(|byte| byte.is_ascii_hexdigit()).count());
    let after_spaces = rest.iter().find(|byte| !matches!(byte, b' ' | b'\t'));
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok().filter(|_| matches!(after_spaces, None | Some(b';')))
}

/// `lines` ends with the empty line.
fn trailers(lines: &Bytes) -> Result<Step, Error> {
    let count = memchr::memchr_iter(b'\n', lines).count() - 1;
    if count == 0 {
        return Ok(Step::End);
    }
    let (mut room, mut fields) = (vec![httparse::EMPTY_HEADER; count.min(headers::MAX_COUNT)], HeaderMap::new());
    let Ok(httparse::Status::Complete((_, parsed))) = httparse::parse_headers(lines, &mut room) else {
        return Err(Error::Malformed("a bad trailer"));
    };
    for field in parsed {
        append_field(&mut fields, field, lines)?;
    }
    Ok(Step::Trailers(fields))
}
