//! What goes wrong during the soak.

use std::mem::discriminant;
use std::sync::atomic::Ordering::SeqCst;

use rustix::process::Signal;

use super::callers::key_file;
use super::rig::{LASTING, Rig, UPGRADED, launch};
use super::service::{Mood, NEXT_VERSION};
use crate::support::*;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    AllServers(Mood),
    OneServer(Mood),
    ServersDie,
    RedisStalls,
    BadConfig,
    BadKeyFile,
    DiskFull,
    LogUnread,
    ClockJumps,
    BadRelease,
    TakeOver,
}

pub const FAULTS: [Fault; 16] = [
    Fault::OneServer(Mood::Failing),
    Fault::BadRelease,
    Fault::AllServers(Mood::Hanging),
    Fault::AllServers(Mood::Resetting),
    Fault::TakeOver,
    Fault::AllServers(Mood::Garbling),
    Fault::AllServers(Mood::BreakingOff),
    Fault::ServersDie,
    Fault::RedisStalls,
    Fault::BadConfig,
    Fault::OneServer(Mood::Hanging),
    Fault::DiskFull,
    Fault::LogUnread,
    Fault::TakeOver,
    Fault::BadKeyFile,
    Fault::ClockJumps,
];

impl Fault {
    /// Whether it can come while `other` is on.
    pub fn allows(self, other: Self) -> bool {
        match (self, other) {
            (_, Self::BadRelease | Self::TakeOver) => false,
            // A new process does not start on bad files, and an old one cannot save what it holds to a full disk.
            (Self::TakeOver, Self::BadConfig | Self::BadKeyFile | Self::DiskFull) => false,
            // A canary is not blamed while the stable side fails too.
            (Self::BadRelease, Self::AllServers(_) | Self::OneServer(_) | Self::ServersDie) => false,
            _ => discriminant(&self) != discriminant(&other),
        }
    }

    pub fn switch(self, rig: &mut Rig, is_on: bool) {
        let now = |mood| if is_on { mood } else { Mood::Well };
        match self {
            Self::AllServers(mood) => rig.service.moods.lock().fill(now(mood)),
            Self::OneServer(mood) => rig.service.moods.lock()[0] = now(mood),
            Self::ServersDie => rig.servers = if is_on { Vec::new() } else { rig.service.listen(rig.server_addresses) },
            Self::RedisStalls => rig.redis.process.signal(if is_on { Signal::STOP } else { Signal::CONT }),
            Self::LogUnread => rig.log_is_unread.store(is_on, SeqCst),
            Self::BadRelease => {
                rig.service.moods.lock()[NEXT_VERSION] = now(Mood::Failing);
                release(&rig.gateways[LASTING], is_on);
            }
            Self::TakeOver if is_on => {
                let new = launch(&rig.gateways[UPGRADED].folder, &["--take-over"], &rig.log_is_unread);
                rig.draining = Some(std::mem::replace(&mut rig.gateways[UPGRADED], new));
            }
            Self::TakeOver => {
                let mut old = rig.draining.take().unwrap();
                assert!(old.process.wait().success());
                rig.past_logs += &old.log();
                rig.take_overs += 1;
            }
            Self::BadConfig => {
                for (gateway, good) in rig.gateways.iter().zip(&rig.configs) {
                    gateway.rewrite(if is_on { "routes: [" } else { good });
                }
            }
            Self::BadKeyFile => {
                for gateway in &rig.gateways {
                    gateway.folder.write("keys.csv", key_file() + if is_on { "a-key-of-nobody,\n" } else { "" });
                }
            }
            Self::ClockJumps => {
                for gateway in &rig.gateways {
                    gateway.folder.write("clock", if is_on { fastrand::choice(["-3h", "+2d"]).unwrap() } else { "+0" });
                }
            }
            Self::DiskFull => {
                for gateway in &rig.gateways {
                    gateway.process.limit_file_size(is_on.then_some(0));
                }
            }
        }
    }
}

/// Starts the canary afresh, and waits for a bad one to be rolled back.
fn release(gateway: &Gateway, is_bad: bool) {
    for state in ["rolled_back", "running"] {
        let answer = gateway.admin("PUT /api/routes/canary/canary", &format!(r#"{{"state": "{state}"}}"#));
        assert_eq!(answer.status, 200, "{}", answer.text());
    }
    if is_bad {
        eventually("the canary is rolled back", || {
            gateway.status()["routes"]["canary"]["canary"]["state"] == "rolled_back"
        });
    }
}
