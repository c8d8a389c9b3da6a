//! The lock on a `state_dir`, and the socket in it on which its owner can be reached.

use std::fs::{File, Permissions, TryLockError};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, ensure};

use crate::base::state;

const SOCKET: &str = "take-over.sock";

pub struct StateLock {
    pub folder: PathBuf,
    /// The folder itself, open and locked.
    pub lock: File,
    pub listener: UnixListener,
    /// Whether the socket's file is this process's to delete.
    is_owner: AtomicBool,
    has_made_folder: bool,
}

impl StateLock {
    /// `None` if another process has it.
    pub fn acquire(folder: &Path) -> anyhow::Result<Option<Self>> {
        let has_made_folder = !folder.exists();
        let lock = state::make_folder(folder).and_then(|()| File::open(folder)).context("cannot open the folder")?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            // Some network file systems cannot lock a folder. The socket then shows whether it is in use.
            Err(TryLockError::Error(_)) if connect(folder).is_ok() => return Ok(None),
            Err(TryLockError::Error(_)) => {}
        }
        let listener = listen(folder).with_context(|| format!("cannot make the socket {SOCKET}"))?;
        Ok(Some(Self { folder: folder.to_owned(), lock, listener, is_owner: true.into(), has_made_folder }))
    }

    /// Copies of another process's lock and socket.
    pub fn shared(folder: &Path, lock: OwnedFd, listener: OwnedFd) -> Self {
        let (lock, listener) = (lock.into(), listener.into());
        Self { folder: folder.to_owned(), lock, listener, is_owner: false.into(), has_made_folder: false }
    }

    pub fn set_owner(&self, is_owner: bool) {
        self.is_owner.store(is_owner, Relaxed);
    }
}

impl Drop for StateLock {
    fn drop(&mut self) {
        if *self.is_owner.get_mut() {
            _ = std::fs::remove_file(self.folder.join(SOCKET));
            if self.has_made_folder {
                // This fails if anything was stored in it.
                _ = std::fs::remove_dir(&self.folder);
            }
        }
    }
}

pub fn connect(folder: &Path) -> io::Result<UnixStream> {
    with_short_path(folder, |path| UnixStream::connect(path))
}

/// Fails unless the process at the other end runs as this one's user. Call this within a runtime's context.
pub fn check_same_user(stream: &UnixStream) -> anyhow::Result<()> {
    // Only tokio's type offers this on every system, and it takes only a non-blocking socket.
    stream.set_nonblocking(true)?;
    let peer = tokio::net::UnixStream::from_std(stream.try_clone()?)?.peer_cred()?.uid();
    stream.set_nonblocking(false)?;
    let own = rustix::process::geteuid().as_raw();
    ensure!(
        peer == own,
        "only the same user can take over, but this process is user {own} and the other is user {peer}"
    );
    Ok(())
}

fn listen(folder: &Path) -> io::Result<UnixListener> {
    // A gateway that was killed has left its socket's file.
    _ = std::fs::remove_file(folder.join(SOCKET));
    let listener = with_short_path(folder, |path| UnixListener::bind(path))?;
    std::fs::set_permissions(folder.join(SOCKET), Permissions::from_mode(0o600))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// A socket's path can have only about 100 bytes, so a deep folder is reached through a temporary link.
fn with_short_path<T>(folder: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = folder.join(SOCKET);
    if SocketAddr::from_pathname(&path).is_ok() {
        return open(&path);
    }
    let temporary = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()?;
    let link = temporary.path().join("state");
    std::os::unix::fs::symlink(std::path::absolute(folder)?, &link)?;
    open(&link.join(SOCKET))
}
