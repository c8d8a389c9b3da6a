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
use crate::policy::{Micros, SECOND};
use crate::upstream::LocalExecutor;

/// What a client may send ahead of what its upstreams have taken.
const STREAM_WINDOW: u32 = 1 << 20;
const CONNECTION_WINDOW: u32 = 8 << 20;
/// How long an idle client gets to acknowledge a GOAWAY.
const GOODBYE: Micros = 2 * SECOND;

pub async fn serve(connection: &Rc<Connection>, stream: ClientStream) {
    let limits = connection.limits();
    let mut serving = http2::Builder::new(LocalExecutor)
        .max_concurrent_streams(limits.max_streams)
        // A browser that leaves a page resets all its streams at once; more than that is a rapid-reset flood.
        .max_pending_accept_reset_streams(limits.max_streams as usize)
        .max_header_list_size(limits.max_header_size as u32)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .serve_connection(TokioIo::new(stream), Proxy::on(connection));
    connection.watch(clock::now());
    let mut has_said_goodbye = false;
    poll_fn(|cx| {
        if let Some(condition) = connection.poll_condition(cx) {
            let patience =
                if connection.activity.has_served.get() { limits.idle_timeout } else { limits.header_timeout };
            match condition {
                Condition::Stuck => return Poll::Ready(()),
                Condition::Idle(quiet) if has_said_goodbye && quiet >= GOODBYE => return Poll::Ready(()),
                _ if has_said_goodbye => {}
                Condition::Idle(quiet) if quiet >= patience => has_said_goodbye = true,
                _ => has_said_goodbye = connection.should_end(),
            }
            if has_said_goodbye {
                Pin::new(&mut serving).graceful_shutdown();
            }
        }
        Pin::new(&mut serving).poll(cx).map(drop)
    })
    .await;
}
