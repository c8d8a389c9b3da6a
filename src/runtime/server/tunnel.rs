//! A connection after its upgrade: bytes are copied both ways until either side closes or both fall silent.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use tokio_util::io::{InspectReader, InspectWriter};

use super::connection::Connection;
use super::rewind::{ClientStream, RewindStream};
use crate::base::clock;
use crate::http::{Body, Response};
use crate::proxy::OpenRecord;

pub struct Tunnel {
    /// Empty, but it holds the upstream's connection and the request's place on its server.
    body: Body,
    record: Option<Box<OpenRecord>>,
}

impl Tunnel {
    pub fn from(response: &mut Response, record: Option<Box<OpenRecord>>) -> Self {
        Self { body: std::mem::take(response.body_mut()), record }
    }

    pub async fn run(self, connection: &Connection, client: ClientStream) {
        let Self { body, mut record } = self;
        let (Some((upstream, unread)), Some(idle_timeout)) = (body.upgrade().await, body.idle_timeout()) else {
            return;
        };
        let bytes_sent = Cell::new(0);
        let client = InspectWriter::new(client, |bytes| bytes_sent.set(bytes_sent.get() + bytes.len() as u64));
        let mut client = InspectReader::new(client, |_| connection.activity.note_progress());
        let mut upstream = RewindStream::new(upstream, None);
        upstream.put_back(&{ unread });
        let mut copying = pin!(tokio::io::copy_bidirectional(&mut client, &mut upstream));
        poll_fn(|cx| {
            let is_silent =
                connection.poll_condition(cx).is_some() && clock::now() >= connection.last_progress() + idle_timeout;
            if is_silent { Poll::Ready(()) } else { copying.as_mut().poll(cx).map(drop) }
        })
        .await;
        if let Some(record) = &mut record {
            record.bytes_sent = bytes_sent.get();
        }
    }
}
