//! Linux.

mod writers;

use rustix::net::SendFlags;
use socket2::SockRef;
use tokio::net::TcpStream;

pub use writers::FileWriters;

/// Holds the bytes of a `send` back for the shutdown that follows, so that both leave in one packet.
pub const SEND_WITH_SHUTDOWN: SendFlags = SendFlags::MORE;

/// The highest limit on open files that the process can set, given its hard limit. `None` is unlimited.
pub fn highest_file_limit(hard_limit: Option<u64>) -> Option<u64> {
    hard_limit
}

/// Gives the calling thread the lowest priority.
pub fn lower_thread_priority() {
    // On Linux, `nice` applies to one thread.
    _ = rustix::process::nice(19);
}

/// Limits how many bytes that have not been sent yet the kernel buffers for this socket.
pub fn limit_unsent_bytes(stream: &TcpStream, bytes: u32) {
    _ = SockRef::from(stream).set_tcp_notsent_lowat(bytes);
}
