//! Tells systemd how the service is doing. Without `NOTIFY_SOCKET` in the environment, this does nothing.

use sd_notify::NotifyState;

pub fn announce_ready() {
    notify(&[NotifyState::MainPid(std::process::id()), NotifyState::Ready]);
}

/// The old process says this itself, so that systemd hears it before that process exits.
pub(super) fn announce_successor(pid: u32) {
    notify(&[NotifyState::MainPid(pid)]);
}

fn notify(states: &[NotifyState]) {
    if let Err(why) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {why}");
    }
}
