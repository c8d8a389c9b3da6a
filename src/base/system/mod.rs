//! What the machine, or the container, allows this process, and how much of that is in use.

mod cgroup;
mod load;

use std::sync::LazyLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use load::{Gauge, Reading};

/// The least of the machine's memory, the cgroup's limits and the limit on address space.
pub static MEMORY_LIMIT: LazyLock<u64> = LazyLock::new(|| {
    let limits = Gauge::default().memory().map(|memory| memory.container.limit);
    limits.into_iter().chain(getrlimit(Resource::As).current).min().unwrap_or(u64::MAX)
});

/// The limit on open files, which the first look at it raises as far as is allowed.
pub static FILE_LIMIT: LazyLock<usize> = LazyLock::new(|| {
    let allowed = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: allowed, maximum: allowed });
    getrlimit(Resource::Nofile).current.unwrap_or(1 << 20) as usize
});
