//! One interface to the compression libraries. Setting an encoder up can cost more than compressing a small
//! response, so each worker keeps a few finished ones.

use std::cell::RefCell;
use std::io::{self, Write};

use brotli::enc::BrotliEncoderParams;
use flate2::{Compression, FlushCompress, Status};
use zstd::stream::raw::{CParameter, InBuffer, Operation, OutBuffer};

use crate::config::compress::Encoding;
use crate::http::body::SMALL_BODY;

/// How far back zstd and brotli look for repeats, as a power of two. A slow client holds this much memory.
const WINDOW_BITS: u8 = 18;
/// The largest that gzip has.
const GZIP_WINDOW_BITS: u8 = 15;
/// flate2's level 1 leaves JSON a third larger than zlib's does. Its level 2 is what users of nginx know as 1.
const LOWEST_GZIP_LEVEL: u8 = 2;
const MAX_SPARES: usize = 4;
/// The least room that an encoder is given to write into.
const OUTPUT_BYTES: usize = 1 << 10;

thread_local!(static SPARES: RefCell<Vec<Encoder>> = const { RefCell::new(Vec::new()) });

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Settings {
    pub encoding: Encoding,
    pub level: u8,
}

impl Settings {
    /// Roughly what an encoder holds while its response waits for the upstream or the client.
    pub fn memory(self, length: Option<u64>) -> usize {
        match self.encoding {
            // So small a body arrives at once, and its encoder is free again before the next one is needed.
            _ if length.is_some_and(|length| length <= SMALL_BODY as u64) => 0,
            Encoding::Gzip => 400 << 10,
            Encoding::Zstd => 2 << 20,
            Encoding::Brotli => (1 << 20) + (64 << 10 << self.level),
        }
    }
}

/// What to do after taking in some bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Then {
    Continue,
    /// Puts out enough for the client to decode all that was taken in.
    Flush,
    Finish,
}

pub struct Encoder {
    settings: Settings,
    library: Library,
}

enum Library {
    Gzip(flate2::Compress),
    /// It is quicker than the other, but takes a body only in one piece.
    WholeGzip(libdeflater::Compressor),
    Zstd(zstd::stream::raw::Encoder<'static>),
    /// `None` once it has finished.
    Brotli(Option<Box<brotli::CompressorWriter<Vec<u8>>>>),
}

impl Encoder {
    /// With the body's `length`, zstd and brotli set up smaller tables for a small body.
    /// `is_whole` promises that the body is written in one piece.
    pub fn new(settings: Settings, length: Option<u64>, is_whole: bool) -> io::Result<Self> {
        let is_whole_gzip = is_whole && settings.encoding == Encoding::Gzip;
        let fits = |spare: &Self| {
            spare.settings == settings && matches!(spare.library, Library::WholeGzip(_)) == is_whole_gzip
        };
        let spare = SPARES.with_borrow_mut(|spares| Some(spares.remove(spares.iter().rposition(fits)?).library));
        let mut library = spare.map_or_else(|| Library::new(settings, length, is_whole), Ok)?;
        match &mut library {
            Library::Gzip(gzip) => gzip.reset(),
            Library::Zstd(zstd) => zstd.reinit().and_then(|()| zstd.set_pledged_src_size(length))?,
            Library::WholeGzip(_) | Library::Brotli(_) => {}
        }
        Ok(Self { settings, library })
    }

    /// Returns what is ready to be sent, which may be nothing.
    pub fn write(&mut self, input: &[u8], then: Then) -> io::Result<Vec<u8>> {
        match &mut self.library {
            Library::Gzip(gzip) => write_gzip(gzip, input, then),
            Library::WholeGzip(gzip) => write_whole_gzip(gzip, input),
            Library::Zstd(zstd) => write_zstd(zstd, input, then),
            Library::Brotli(brotli) => write_brotli(brotli, input, then),
        }
    }

    /// Keeps a finished encoder for the next response. Brotli's cannot be used again.
    pub fn recycle(self) {
        if self.settings.encoding == Encoding::Brotli {
            return;
        }
        SPARES.with_borrow_mut(|spares| {
            if spares.len() == MAX_SPARES {
                spares.remove(0);
            }
            spares.push(self);
        });
    }
}

impl Library {
    fn new(Settings { encoding, level }: Settings, length: Option<u64>, is_whole: bool) -> io::Result<Self> {
        Ok(match encoding {
            Encoding::Gzip if is_whole => {
                let level = libdeflater::CompressionLvl::new(level.into()).map_err(|_| io::ErrorKind::InvalidInput)?;
                Self::WholeGzip(libdeflater::Compressor::new(level))
            }
            Encoding::Gzip => Self::Gzip(flate2::Compress::new_gzip(
                Compression::new(level.max(LOWEST_GZIP_LEVEL).into()),
                GZIP_WINDOW_BITS,
            )),
            Encoding::Zstd => {
                let mut zstd = zstd::stream::raw::Encoder::new(level.into())?;
                zstd.set_parameter(CParameter::WindowLog(WINDOW_BITS.into()))?;
                // Otherwise the higher levels size their tables for a window of many megabytes.
                if level > 3 {
                    zstd.set_parameter(CParameter::HashLog(u32::from(WINDOW_BITS) - 1))?;
                    zstd.set_parameter(CParameter::ChainLog(u32::from(WINDOW_BITS) - 1))?;
                }
                Self::Zstd(zstd)
            }
            Encoding::Brotli => {
                let parameters = BrotliEncoderParams {
                    quality: level.into(),
                    lgwin: WINDOW_BITS.into(),
                    size_hint: length.unwrap_or(0).min(1 << WINDOW_BITS) as usize,
                    ..Default::default()
                };
                Self::Brotli(Some(Box::new(brotli::CompressorWriter::with_params(Vec::new(), 0, &parameters))))
            }
        })
    }
}

fn write_gzip(gzip: &mut flate2::Compress, mut input: &[u8], then: Then) -> io::Result<Vec<u8>> {
    let flush = match then {
        Then::Continue => FlushCompress::None,
        Then::Flush => FlushCompress::Sync,
        Then::Finish => FlushCompress::Finish,
    };
    let mut output = Vec::new();
    loop {
        output.reserve(OUTPUT_BYTES + input.len() / 4);
        let taken_before = gzip.total_in();
        let status = gzip.compress_vec(input, &mut output, flush)?;
        input = &input[(gzip.total_in() - taken_before) as usize..];
        let has_put_out_all = input.is_empty() && output.len() < output.capacity();
        if status == Status::StreamEnd || (has_put_out_all && then != Then::Finish) {
            return Ok(output);
        }
    }
}

fn write_whole_gzip(gzip: &mut libdeflater::Compressor, input: &[u8]) -> io::Result<Vec<u8>> {
    let mut output = vec![0; gzip.gzip_compress_bound(input.len())];
    let length = gzip.gzip_compress(input, &mut output).map_err(io::Error::other)?;
    output.truncate(length);
    Ok(output)
}

fn write_zstd(zstd: &mut zstd::stream::raw::Encoder, input: &[u8], then: Then) -> io::Result<Vec<u8>> {
    let (mut output, mut input) = (Vec::new(), InBuffer::around(input));
    loop {
        output.reserve(OUTPUT_BYTES + input.src.len() / 4);
        let written = output.len();
        let mut room = OutBuffer::around_pos(&mut output, written);
        if input.pos() < input.src.len() {
            zstd.run(&mut input, &mut room)?;
            continue;
        }
        let bytes_left = match then {
            Then::Continue => 0,
            Then::Flush => zstd.flush(&mut room)?,
            Then::Finish => zstd.finish(&mut room, true)?,
        };
        if bytes_left == 0 {
            return Ok(output);
        }
    }
}

fn write_brotli(
    brotli: &mut Option<Box<brotli::CompressorWriter<Vec<u8>>>>,
    input: &[u8],
    then: Then,
) -> io::Result<Vec<u8>> {
    let mut writer = brotli.take().ok_or(io::ErrorKind::BrokenPipe)?;
    writer.write_all(input)?;
    match then {
        Then::Continue => {}
        Then::Flush => writer.flush()?,
        Then::Finish => return Ok(writer.into_inner()),
    }
    Ok(std::mem::take(brotli.insert(writer).get_mut()))
}
