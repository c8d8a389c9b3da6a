//! HTTP/2 on a client's connection.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;

use hyper::server::conn::http2;
use hyper_util::rt::TokioIo;

use super::connection::{Condition, Connection};
use super::rewind::ClientStream;
use super::service::Proxy;
use crate::base::clock;
use crate::base::system::budget::{self, Purpose};
use crate::policy::{Micros, SECOND};

/// What a client may send ahead of what its upstreams have taken.
const STREAM_WINDOW: u32 = 1 << 20;
const CONNECTION_WINDOW: u32 = 8 << 20;
/// When memory runs out, a connection is closed if more than this of what it sent is waiting, or more than
/// this many answers wait for it.
const SMALL_BACKLOG: u32 = 32 << 10;
const FEW_UNSENT: u32 = 32;
/// A stream's next piece is not queued until less than this is left of the one before.
const SEND_BUFFER: usize = 4 << 10;
/// What hyper allocates for a connection.
const BUFFER_BYTES: usize = 48 << 10;
/// How long an idle client gets to acknowledge a GOAWAY.
const GOODBYE: Micros = 2 * SECOND;

/// Runs hyper's HTTP/2 tasks on the worker that started them.
#[derive(Clone, Copy)]
struct LocalExecutor;

impl<F: Future + 'static> hyper::rt::Executor<F> for LocalExecutor {
    fn execute(&self, task: F) {
        tokio::task::spawn_local(task);
    }
}

pub async fn serve(connection: &Rc<Connection>, stream: ClientStream) {
    let (limits, socket) = (connection.limits(), stream.socket().key());
    budget::charge(BUFFER_BYTES);
    let mut serving = http2::Builder::new(LocalExecutor)
        .auto_date_header(false)
        .max_concurrent_streams(limits.max_streams)
        // A browser that leaves a page resets all its streams at once; more than that is a rapid-reset flood.
        .max_pending_accept_reset_streams(limits.max_streams as usize)
        .max_header_list_size(limits.max_header_size as u32)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buf_size(SEND_BUFFER)
        .serve_connection(TokioIo::new(stream), Proxy::on(connection));
    connection.watch(clock::now());
    let mut has_said_goodbye = false;
    poll_fn(|cx| {
        if let Some(condition) = connection.poll_condition(cx) {
            let patience =
                if connection.activity.has_served.get() { limits.idle_timeout } else { limits.header_timeout };
            match condition {
                Condition::Stuck => return Poll::Ready(()),
                Condition::Idle(quiet) if has_said_goodbye && socket.holds_bytes() && quiet < limits.send_timeout => {}
                Condition::Idle(quiet) if has_said_goodbye && quiet >= GOODBYE => return Poll::Ready(()),
                _ if has_said_goodbye => {}
                Condition::Idle(quiet) if quiet >= patience => has_said_goodbye = true,
                Condition::Idle(1..) if budget::is_used_up(Purpose::LowRequest) => has_said_goodbye = true,
                _ => has_said_goodbye = connection.should_end(),
            }
            if has_said_goodbye {
                Pin::new(&mut serving).graceful_shutdown();
            }
        }
        socket.set_gathering(connection.activity.is_client_quick());
        let polled = Pin::new(&mut serving).poll(cx).map(drop);
        // A window cannot be taken back, so only a close stops the client from filling it.
        if has_backlog(connection) && budget::is_used_up(Purpose::Finishing) { Poll::Ready(()) } else { polled }
    })
    .await;
}

fn has_backlog(connection: &Connection) -> bool {
    let activity = &connection.activity;
    // During a download the count grows by window updates, which are not kept.
    let is_only_downloading = activity.requests.get() > 0 && activity.uploads.get() == 0;
    (activity.backlog.get() > SMALL_BACKLOG && !is_only_downloading) || activity.unsent.get() > FEW_UNSENT
}
