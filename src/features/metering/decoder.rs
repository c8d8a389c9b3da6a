//! Undoes a `Content-Encoding`, piece by piece.

use std::io::{self, Write};

use http::HeaderMap;

use crate::http::content;

pub const KNOWN_CODINGS: [&str; 5] = ["identity", "gzip", "deflate", "br", "zstd"];
const BROTLI_BUFFER_BYTES: usize = 8 << 10;

/// Writes the decoded bytes to `W`.
pub enum Decoder<W: Write> {
    Identity(W),
    Gzip(Box<flate2::write::MultiGzDecoder<W>>),
    Deflate(Box<flate2::write::ZlibDecoder<W>>),
    Brotli(Box<brotli::DecompressorWriter<W>>),
    Zstd(Box<zstd::stream::write::Decoder<'static, W>>),
}

impl<W: Write> Decoder<W> {
    /// `None` if the message's coding is unknown.
    pub fn for_message(headers: &HeaderMap, out: W) -> Option<Self> {
        let Some(coding) = content::coding(headers) else { return Some(Self::Identity(out)) };
        Some(match coding.to_ascii_lowercase().as_slice() {
            b"gzip" | b"x-gzip" => Self::Gzip(Box::new(flate2::write::MultiGzDecoder::new(out))),
            b"deflate" => Self::Deflate(Box::new(flate2::write::ZlibDecoder::new(out))),
            b"br" => Self::Brotli(Box::new(brotli::DecompressorWriter::new(out, BROTLI_BUFFER_BYTES))),
            b"zstd" => Self::Zstd(Box::new(zstd::stream::write::Decoder::new(out).ok()?)),
            _ => return None,
        })
    }

    /// Passes on all that can be decoded so far.
    pub fn decode(&mut self, bytes: &[u8]) -> io::Result<()> {
        let writer: &mut dyn Write = match self {
            Self::Identity(out) => return out.write_all(bytes),
            Self::Gzip(decoder) => decoder,
            Self::Deflate(decoder) => decoder,
            Self::Brotli(decoder) => decoder,
            Self::Zstd(decoder) => decoder,
        };
        writer.write_all(bytes).and_then(|()| writer.flush())
    }

    pub fn output(&mut self) -> &mut W {
        match self {
            Self::Identity(out) => out,
            Self::Gzip(decoder) => decoder.get_mut(),
            Self::Deflate(decoder) => decoder.get_mut(),
            Self::Brotli(decoder) => decoder.get_mut(),
            Self::Zstd(decoder) => decoder.get_mut(),
        }
    }

    pub fn is_identity(&self) -> bool {
        matches!(self, Self::Identity(_))
    }
}

/// A buffer that fails when it would grow past [`MAX_BODY_BYTES`](super::model_call::MAX_BODY_BYTES), or when memory is short.
#[derive(Default)]
pub struct Bounded(pub Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let fits = self.0.len() + bytes.len() <= super::model_call::MAX_BODY_BYTES
            && crate::http::body::append(crate::base::system::budget::Purpose::NormalRequest, &mut self.0, bytes);
        if fits { Ok(bytes.len()) } else { Err(io::ErrorKind::OutOfMemory.into()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
