//! Linux.

mod writers;

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::{libc, setsockopt_impl, sockopt_impl};
use rustix::net::{self, SendFlags, SocketFlags};
use rustix::pipe::{self, PipeFlags, SpliceFlags};
use socket2::SockRef;

pub use writers::FileWriters;

/// Holds the bytes of a `send` back for the write or the shutdown that follows, so that both leave in one packet.
pub const SEND_WITH_NEXT: SendFlags = SendFlags::MORE;

/// The highest limit on open files that the process can set, given its hard limit. `None` is unlimited.
pub fn highest_file_limit(hard_limit: Option<u64>) -> Option<u64> {
    hard_limit
}

/// Gives the calling thread the lowest priority.
pub fn lower_thread_priority() {
    // On Linux, `nice` applies to one thread.
    _ = rustix::process::nice(19);
}

/// Accepts a stream that does not block.
pub fn accept(listener: &TcpListener) -> io::Result<(TcpStream, SocketAddr)> {
    let (stream, peer) = net::acceptfrom_with(listener, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC)?;
    Ok((stream.into(), peer.ok_or(io::ErrorKind::ConnectionAborted)?.try_into()?))
}

sockopt_impl!(DeferAccept, SetOnly, libc::IPPROTO_TCP, libc::TCP_DEFER_ACCEPT, u32);

/// While this is on, the kernel keeps each new connection until it has sent something, or for a second.
pub fn defer_accepts(listener: &TcpListener, is_on: bool) {
    _ = nix::sys::socket::setsockopt(listener, DeferAccept, &is_on.into());
}

/// Limits how many bytes that have not been sent yet the kernel buffers for this socket.
pub fn limit_unsent_bytes(socket: BorrowedFd<'_>, bytes: u32) {
    _ = SockRef::from(&socket).set_tcp_notsent_lowat(bytes);
}

/// The reading and the writing end of a pipe that holds `bytes`. It fails in a sandbox that forbids `splice`.
pub fn open_splice_pipe(bytes: usize) -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = pipe::pipe_with(PipeFlags::NONBLOCK | PipeFlags::CLOEXEC)?;
    pipe::fcntl_setpipe_size(&writer, bytes)?;
    splice(&reader, &writer, 0)?;
    Ok((reader, writer))
}

/// Moves bytes between a pipe and a socket without copying them.
pub fn splice(from: impl AsFd, to: impl AsFd, most: usize) -> io::Result<usize> {
    Ok(pipe::splice(from, None, to, None, most, SpliceFlags::NONBLOCK)?)
}
