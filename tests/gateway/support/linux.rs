//! Ways to look into a running program, or to limit it, that only Linux has. A test that uses one is ignored elsewhere.

use std::net::TcpStream;

use super::Process;

impl Process {
    /// A line of `/proc/PID/status` that counts kilobytes, such as `VmHWM`.
    pub fn kilobytes(&self, name: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id())).unwrap();
        status.lines().find(|line| line.starts_with(name)).unwrap().split_whitespace().nth(1).unwrap().parse().unwrap()
    }
}

#[cfg(target_os = "linux")]
impl Process {
    /// Duplicates of its connected sockets.
    pub fn connections(&self) -> Vec<TcpStream> {
        use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
        let process = pidfd_open(Pid::from_child(&self.0), PidfdFlags::empty()).unwrap();
        let files = (0..200).filter_map(|fd| pidfd_getfd(&process, fd, PidfdGetfdFlags::empty()).ok());
        files.map(TcpStream::from).filter(|socket| socket.peer_addr().is_ok()).collect()
    }

    /// `None` lifts the limit.
    pub fn limit_file_size(&self, bytes: Option<u64>) {
        use rustix::process::{Pid, Resource, Rlimit, prlimit};
        prlimit(Some(Pid::from_child(&self.0)), Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap();
    }
}

#[cfg(not(target_os = "linux"))]
impl Process {
    pub fn connections(&self) -> Vec<TcpStream> {
        panic!("this test needs Linux")
    }

    pub fn limit_file_size(&self, _bytes: Option<u64>) {
        panic!("this test needs Linux")
    }
}
