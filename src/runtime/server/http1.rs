//! HTTP/1 on a client's connection. hyper serves it while it is busy. Once it falls quiet, hyper and its buffers are
//! dropped and the bare socket waits for more, so an idle or dripping client costs next to nothing.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;

use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::connection::{Condition, Connection};
use super::rewind::ClientStream;
use super::service::Proxy;
use crate::base::clock;
use crate::base::system::budget::{self, Purpose};
use crate::http::{Cause, headers};
use crate::net::socket::Paced;
use crate::policy::{MILLISECOND, Micros, SECOND};

/// How long a client that is still sending gets to notice its answer before the socket closes under it.
const LINGER: Micros = 5 * SECOND;
/// A client that was served this recently may have its next request on the way.
const RECENTLY: Micros = 100 * MILLISECOND;
/// What hyper allocates for a connection.
const BUFFER_BYTES: usize = 20 << 10;
/// A longer head that arrives in pieces is not waited for while memory is short.
const SHORT_HEAD: u32 = 4 << 10;

enum Ending {
    Quiet,
    /// There is no memory to wait for the rest of a head.
    Shed,
    Done,
    Failed(hyper::Error),
    ClientLeft,
    Stuck,
}

/// `stream` holds the start of a request, whose head is due by `head_due`.
pub async fn serve(connection: &Rc<Connection>, mut stream: ClientStream, mut head_due: Micros) {
    loop {
        let progress = connection.activity.progress.get();
        match super::boxed(|| serve_while_busy(connection, stream)).await {
            Some(quiet) => stream = quiet,
            None => return,
        }
        let has_served = connection.activity.progress.get() != progress;
        if has_served && stream.unread.is_empty() {
            let idle_until = connection.last_progress() + connection.limits().idle_timeout;
            let is_busy = clock::now() < connection.last_progress() + RECENTLY;
            match connection.before(idle_until, is_busy, stream.read_more()).await {
                Some(Ok(())) => head_due = clock::now() + connection.limits().header_timeout,
                _ => return Box::pin(close(connection, stream)).await,
            }
            continue;
        }
        if has_served {
            head_due = connection.last_progress() + connection.limits().header_timeout;
        }
        if clock::now() >= head_due
            || connection.before(head_due, true, stream.read_more()).await.is_none_or(|read| read.is_err())
        {
            return Box::pin(give_up_on_head(connection, stream, Cause::ClientStalled)).await;
        }
    }
}

/// Returns the stream if it has fallen quiet, and `None` once it is closed.
async fn serve_while_busy(connection: &Rc<Connection>, stream: ClientStream) -> Option<ClientStream> {
    let (mut builder, limits) = (http1::Builder::new(), connection.limits());
    builder
        .header_read_timeout(None)
        // hyper would read the clock each time that it is polled.
        .auto_date_header(false)
        // Otherwise hyper may copy the pieces of a body, and the socket would not recognize a placeholder.
        .writev(true)
        // To notice that a client has left, hyper would read while a request still holds its buffer, and so allocate
        // another for each request. Under TLS only a read can tell, because the close comes after a last message.
        .half_close(connection.plain_socket.is_some())
        .max_header_size(limits.max_header_size)
        .max_headers(headers::MAX_COUNT)
        .preserve_header_case(limits.preserve_header_case)
        .title_case_headers(limits.preserve_header_case);
    budget::charge(BUFFER_BYTES + stream.unread.len());
    let socket = stream.socket().key();
    let mut serving = builder.serve_connection(TokioIo::new(Paced::new(stream)), Proxy::on(connection));
    // Most first answers come before the watchdog's first look, and a socket that closes by then is never registered.
    let mut is_new = connection.plain_socket.is_some_and(|socket| !socket.is_registered());
    if is_new {
        connection.watch_soon()
    } else {
        connection.watch(clock::now())
    }
    let ending = poll_fn(|cx| {
        // A plain answer is spliced, which does better with small buffers.
        if connection.plain_socket.is_none() {
            socket.set_long_queue(connection.activity.is_client_quick());
        }
        if let Poll::Ready(result) = serving.poll_without_shutdown(cx) {
            return Poll::Ready(result.map_or_else(Ending::Failed, |()| Ending::Done));
        }
        if awaits_long_head(connection) && budget::is_used_up(Purpose::LowRequest) {
            return Poll::Ready(Ending::Shed);
        }
        let condition = connection.poll_condition(cx);
        is_new &= condition.is_none();
        if let Some(socket) = connection.plain_socket
            && connection.activity.requests.get() > 0
            && (!is_new || socket.is_registered())
            && socket.poll_closed(cx).is_ready()
        {
            return Poll::Ready(Ending::ClientLeft);
        }
        match condition {
            Some(Condition::Stuck) => Poll::Ready(Ending::Stuck),
            Some(Condition::Idle(quiet)) if quiet > 0 || connection.should_end() => Poll::Ready(Ending::Quiet),
            _ => Poll::Pending,
        }
    })
    .await;

    let http1::Parts { io, read_buf, .. } = serving.into_parts();
    let mut stream = io.into_inner().inner;
    match (ending, connection.tunnel.take()) {
        (Ending::Quiet, _) => {
            connection.worker.has_freed_buffers.set(true);
            // Some clients send a line break after a body; it does not begin a request.
            stream.put_back(if read_buf.trim_ascii().is_empty() { &[] } else { &read_buf });
            return Some(stream);
        }
        (Ending::Shed, _) => {
            stream.unread = read_buf;
            Box::pin(give_up_on_head(connection, stream, Cause::Overloaded)).await;
        }
        (Ending::Done, Some(tunnel)) => {
            stream.put_back(&read_buf);
            drop(read_buf);
            Box::pin(tunnel.run(connection, stream)).await;
        }
        (Ending::Done, None) => close(connection, stream).await,
        (Ending::Failed(error), _) if error.is_parse() => {
            if let Some(peer) = connection.peer.borrow().clone() {
                connection.worker.snapshot().frontend.note_unreadable(cause_of(&error), peer);
            }
            connection.activity.left_unread.set(true);
            close(connection, stream).await;
        }
        // An orderly close would pass a broken body off as a complete one, or queue behind bytes that nobody takes.
        (Ending::Failed(error), _) if error.is_user() && connection.is_http10.get() => reset(&stream),
        (Ending::Stuck, _) => reset(&stream),
        (Ending::Failed(_) | Ending::ClientLeft, _) => {}
    }
    None
}

fn awaits_long_head(connection: &Connection) -> bool {
    let activity = &connection.activity;
    activity.backlog.get() > SHORT_HEAD
        && activity.requests.get() + activity.uploads.get() == 0
        && !activity.is_write_blocked.get()
}

/// hyper tells these apart only in its messages.
fn cause_of(parse_error: &hyper::Error) -> Cause {
    match (parse_error.is_parse_too_large(), parse_error.to_string().contains("URI")) {
        (true, true) => Cause::TargetTooLong,
        (true, false) => Cause::HeadTooLarge,
        (false, true) => Cause::BadTarget,
        (false, false) => Cause::BadHead,
    }
}

async fn give_up_on_head(connection: &Connection, mut stream: ClientStream, cause: Cause) {
    if !std::mem::take(&mut stream.unread).is_empty() {
        let answer = last_words(cause);
        connection.before(clock::now() + SECOND, true, stream.write_all(answer.as_bytes())).await;
    }
    close(connection, stream).await;
}

async fn close(connection: &Connection, mut stream: ClientStream) {
    let is_sent = poll_fn(|cx| {
        let sent = Pin::new(&mut stream).poll_shutdown(cx);
        connection.activity.is_write_blocked.set(sent.is_pending());
        match sent {
            Poll::Pending if connection.poll_condition(cx) == Some(Condition::Stuck) => Poll::Ready(false),
            sent => sent.map(|sent| sent.is_ok()),
        }
    });
    if !is_sent.await {
        return reset(&stream);
    }
    if connection.activity.left_unread.get() {
        let discard = async { tokio::io::copy(&mut stream, &mut tokio::io::sink()).await };
        Box::pin(connection.before(clock::now() + LINGER, true, discard)).await;
    }
}

fn reset(stream: &ClientStream) {
    stream.socket().reset_on_drop();
}

/// A whole response, for a connection that is closed before it has a request.
pub fn last_words(cause: Cause) -> String {
    let facts = cause.facts();
    format!(
        "HTTP/1.1 {} {}\r\ncontent-type: application/problem+json\r\nproxy-status: {}\r\nretry-after: 1\r\n\
         connection: close\r\ncontent-length: {}\r\n\r\n{}",
        facts.status.as_u16(),
        facts.title,
        facts.proxy_status,
        facts.problem_json.len(),
        facts.problem_json,
    )
}
