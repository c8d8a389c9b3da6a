//! Reads a response into the cache at the upstream's pace. If it were read at its client's pace, one slow client would
//! hold up every request that waits for the copy.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::sync::mpsc;

use super::collapse::{Leader, Outcome};
use crate::base::clock;
use crate::features::fallback::stale::{CopyWriter, Sharing};
use crate::http::{Body, Cause};
use crate::policy::{Micros, SECOND};

/// A body of unknown length that takes longer than this may be a stream with no end, so nobody waits for it.
const STREAM_AFTER: Micros = 2 * SECOND;

/// The channel holds no more than the copy does, because the rest of a larger body is passed on unread.
enum Piece {
    Frame(Result<Frame<Bytes>, Cause>),
    Rest(Body),
}

enum Progress {
    Complete,
    Broken,
    /// It is too large, or has trailers.
    Unstorable,
}

/// The client still gets each piece of `body` as soon as it arrives.
pub fn start(body: &mut Body, writer: CopyWriter, leader: Option<Leader>) {
    body.wrap(|body| {
        let (sender, pieces) = mpsc::unbounded_channel();
        let bytes_left = body.size_hint().exact();
        tokio::task::spawn_local(async move {
            let outcome = fill(body, writer, sender).await;
            if let Some(leader) = leader {
                leader.finish(outcome);
            }
        });
        ReadAhead { pieces, rest: None, bytes_left }
    });
}

async fn fill(mut body: Body, mut writer: CopyWriter, client: mpsc::UnboundedSender<Piece>) -> Outcome {
    let has_length = body.size_hint().exact().is_some();
    let reading = read(&mut body, &mut writer, &client);
    let progress = if has_length { Some(reading.await) } else { clock::within(STREAM_AFTER, reading).await };
    match progress {
        Some(Progress::Complete) => {
            writer.note_sharing(writer.sharing());
            writer.finish();
            return Outcome::Stored;
        }
        Some(Progress::Broken) => return Outcome::NotStored,
        Some(Progress::Unstorable) => {
            writer.note_sharing(Sharing::Nobody);
            writer.give_up();
        }
        None => {
            writer.note_sharing(Sharing::Nobody);
            body.watch(writer);
        }
    }
    _ = client.send(Piece::Rest(body));
    Outcome::NotStored
}

/// Goes on if the client leaves, since others may be waiting.
async fn read(body: &mut Body, writer: &mut CopyWriter, client: &mpsc::UnboundedSender<Piece>) -> Progress {
    while !body.is_end_stream()
        && let Some(frame) = body.frame().await
    {
        let stop = match &frame {
            Ok(frame) if frame.data_ref().is_some_and(|data| writer.append(data)) => None,
            Ok(_) => Some(Progress::Unstorable),
            Err(_) => Some(Progress::Broken),
        };
        _ = client.send(Piece::Frame(frame));
        if let Some(progress) = stop {
            return progress;
        }
    }
    Progress::Complete
}

struct ReadAhead {
    pieces: mpsc::UnboundedReceiver<Piece>,
    rest: Option<Body>,
    bytes_left: Option<u64>,
}

impl http_body::Body for ReadAhead {
    type Data = Bytes;
    type Error = Cause;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Cause>>> {
        let frame = loop {
            if let Some(rest) = &mut self.rest {
                break ready!(Pin::new(rest).poll_frame(cx));
            }
            match ready!(self.pieces.poll_recv(cx)) {
                Some(Piece::Rest(rest)) => self.rest = Some(rest),
                Some(Piece::Frame(frame)) => break Some(frame),
                None => break None,
            }
        };
        if let (Some(Ok(frame)), Some(bytes_left)) = (&frame, &mut self.bytes_left) {
            *bytes_left = bytes_left.saturating_sub(frame.data_ref().map_or(0, Bytes::len) as u64);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.bytes_left == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.bytes_left.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}
