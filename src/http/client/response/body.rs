//! Finds the end of an answer's body.

use bytes::Bytes;
use http::HeaderMap;

use super::Error;
use super::chunked::Chunked;

pub enum Decoder {
    /// This many bytes are left. Every body that has ended becomes `Length(0)`.
    Length(u64),
    Chunked(Chunked),
    UntilClose,
}

#[derive(Debug)]
pub enum Step {
    Data(Bytes),
    /// The body has ended with these.
    Trailers(HeaderMap),
    End,
    NeedsMore,
}

impl Decoder {
    pub(super) fn chunked() -> Self {
        Self::Chunked(Chunked::Size)
    }

    /// Takes the next piece off the front of `received`.
    pub fn next(&mut self, received: &mut Bytes) -> Result<Step, Error> {
        match self {
            Self::Length(0) => Ok(Step::End),
            _ if received.is_empty() => Ok(Step::NeedsMore),
            Self::Length(left) => Ok(Step::Data(take_data(received, left))),
            Self::UntilClose => Ok(Step::Data(std::mem::take(received))),
            Self::Chunked(chunked) => {
                let step = chunked.next(received)?;
                if matches!(step, Step::End | Step::Trailers(_)) {
                    *self = Self::Length(0);
                }
                Ok(step)
            }
        }
    }

    /// The server has closed the connection in an orderly way.
    pub fn close(&mut self) -> Result<(), Error> {
        if !matches!(self, Self::UntilClose) {
            return Err(Error::Closed);
        }
        *self = Self::Length(0);
        Ok(())
    }

    pub fn bytes_left(&self) -> Option<u64> {
        if let Self::Length(left) = self { Some(*left) } else { None }
    }
}

/// Takes what has arrived of `left` bytes.
pub(super) fn take_data(received: &mut Bytes, left: &mut u64) -> Bytes {
    let length = (*left).min(received.len() as u64);
    *left -= length;
    if length == received.len() as u64 { std::mem::take(received) } else { received.split_to(length as usize) }
}
