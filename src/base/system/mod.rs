//! What the machine, or the container, allows this process, and how much of that is in use.

pub mod budget;
mod cgroup;
mod load;
mod meter;

use std::sync::LazyLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use load::{Gauge, Reading};

/// The least of the machine's memory, the cgroup's limits and the limits on address space and resident memory.
pub static MEMORY_LIMIT: LazyLock<u64> = LazyLock::new(|| {
    let limits = Gauge::default().memory().map(|memory| memory.container.limit);
    let own = [Resource::As, Resource::Rss].map(|resource| getrlimit(resource).current);
    limits.into_iter().chain(own.into_iter().flatten()).min().unwrap_or(u64::MAX)
});

/// The limit on open files. Reading it for the first time raises it as far as the system allows.
pub static FILE_LIMIT: LazyLock<usize> = LazyLock::new(|| {
    let allowed = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: super::os::highest_file_limit(allowed), maximum: allowed });
    getrlimit(Resource::Nofile).current.unwrap_or(1 << 20) as usize
});
