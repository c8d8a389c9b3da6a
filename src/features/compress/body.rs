//! A body that is compressed as it streams.

use bytes::Bytes;
use futures_util::stream;
use http::HeaderMap;
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};

use super::encoder::{Encoder, Settings, Then};
use crate::base::clock;
use crate::base::system::budget::Reservation;
use crate::http::{Body, Cause};
use crate::policy::{MILLISECOND, Micros};

/// How long the encoder may hold bytes back while it waits for more. Flushing after each small piece would undo most
/// of the compression.
const FLUSH_AFTER: Micros = MILLISECOND;
/// After compressing this much, the worker turns to its other connections.
const BYTES_PER_TURN: usize = 64 << 10;

pub fn compressed(
    plain: Body,
    settings: Settings,
    reservation: Reservation,
) -> impl http_body::Body<Data = Bytes, Error = Cause> {
    let compressor = Compressor {
        length: plain.size_hint().exact(),
        plain: Some(plain),
        unread: Bytes::new(),
        trailers: None,
        settings,
        encoder: None,
        flush_at: None,
        bytes_this_turn: 0,
        is_finished: false,
        _reservation: reservation,
    };
    StreamBody::new(stream::try_unfold(Box::new(compressor), async |mut compressor| {
        Ok(compressor.next_frame().await?.map(|frame| (frame, compressor)))
    }))
}

struct Compressor {
    /// `None` once it has ended.
    plain: Option<Body>,
    length: Option<u64>,
    /// What is left of the latest piece of `plain`.
    unread: Bytes,
    trailers: Option<HeaderMap>,
    settings: Settings,
    /// Taken when the first bytes arrive, so that a response that is still waiting holds none.
    encoder: Option<Encoder>,
    /// Set while the encoder may be holding bytes back.
    flush_at: Option<Micros>,
    bytes_this_turn: usize,
    is_finished: bool,
    _reservation: Reservation,
}

impl Compressor {
    async fn next_frame(&mut self) -> Result<Option<Frame<Bytes>>, Cause> {
        let is_small = self.length.is_some_and(|length| length <= BYTES_PER_TURN as u64);
        if is_small && self.encoder.is_none() && !self.is_finished {
            self.gather().await?;
        }
        while !self.is_finished {
            if self.bytes_this_turn >= BYTES_PER_TURN {
                self.bytes_this_turn = 0;
                tokio::task::yield_now().await;
            }
            let is_flush_due = self.unread.is_empty() && !self.read().await?;
            let input = self.unread.split_to(self.unread.len().min(BYTES_PER_TURN));
            let then = if is_flush_due {
                Then::Flush
            } else if self.plain.is_none() && self.unread.is_empty() {
                Then::Finish
            } else {
                Then::Continue
            };
            let output = self.encode(&input, then).map_err(|_| Cause::BadAnswer)?;
            if !output.is_empty() {
                return Ok(Some(Frame::data(output.into())));
            }
        }
        Ok(self.trailers.take().map(Frame::trailers))
    }

    /// Waits a moment for the whole body, since that is compressed more quickly in one piece.
    async fn gather(&mut self) -> Result<(), Cause> {
        self.read().await?;
        self.flush_at = Some(clock::now() + FLUSH_AFTER);
        while self.plain.is_some() {
            let start = std::mem::take(&mut self.unread);
            let has_arrived = self.read().await?;
            self.unread = [start, std::mem::take(&mut self.unread)].concat().into();
            if !has_arrived {
                break;
            }
        }
        Ok(())
    }

    /// Takes the next piece of the plain body. False if the time to flush comes first.
    async fn read(&mut self) -> Result<bool, Cause> {
        let Some(plain) = &mut self.plain else { return Ok(true) };
        let frame = match self.flush_at {
            None => plain.frame().await,
            Some(due) => match clock::within(due.saturating_sub(clock::now()), plain.frame()).await {
                Some(frame) => frame,
                None => return Ok(false),
            },
        };
        let has_more = frame.is_some() && !plain.is_end_stream();
        match frame.transpose()?.map(Frame::into_data) {
            Some(Ok(data)) => self.unread = data,
            Some(Err(frame)) => self.trailers = frame.into_trailers().ok(),
            None => {}
        }
        if !has_more || self.trailers.is_some() {
            self.plain = None;
        }
        Ok(true)
    }

    fn encode(&mut self, input: &[u8], then: Then) -> std::io::Result<Vec<u8>> {
        let new = || Encoder::new(self.settings, self.length, then == Then::Finish);
        let mut encoder = self.encoder.take().map_or_else(new, Ok)?;
        let output = encoder.write(input, then)?;
        if then == Then::Finish {
            self.is_finished = true;
            encoder.recycle();
            return Ok(output);
        }
        self.encoder = Some(encoder);
        self.bytes_this_turn += input.len();
        // An encoder that has just put bytes out is being fed quickly, so it gets the full time again.
        let earlier = self.flush_at.filter(|_| output.is_empty());
        self.flush_at = (then == Then::Continue).then(|| earlier.unwrap_or_else(|| clock::now() + FLUSH_AFTER));
        Ok(output)
    }
}
