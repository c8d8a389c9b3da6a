//! Measures what counts against the memory limit. Its files stay open, so reading is quick, and still works
//! when the process has run out of file descriptors.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::Gauge;
use super::cgroup::{self, value_in};

pub struct Meter {
    status: Option<File>,
    /// Of a cgroup whose limit includes what the kernel holds for sockets.
    statistics: Option<File>,
}

impl Meter {
    pub fn open() -> Self {
        Self::under(Path::new("/"))
    }

    pub(super) fn under(root: &Path) -> Self {
        Self {
            status: File::open(root.join("proc/self/status")).ok(),
            statistics: cgroup::memory_statistics(root).and_then(|path| File::open(path).ok()),
        }
    }

    pub fn counts_sockets(&self) -> bool {
        self.statistics.is_some()
    }

    pub fn read(&self) -> Option<u64> {
        // Without `/proc`, as on macOS, a slower and portable way is used.
        let Some(status) = &self.status else { return Some(Gauge::default().memory()?.own) };
        let resident = sum_of(status, &["VmRSS:"])? << 10;
        let in_kernel = self.statistics.as_ref().and_then(|file| sum_of(file, &["sock ", "slab_unreclaimable "]));
        Some(resident + in_kernel.unwrap_or(0))
    }
}

fn sum_of(file: &File, labels: &[&str]) -> Option<u64> {
    let mut buffer = [0; 8192];
    let length = file.read_at(&mut buffer, 0).ok()?;
    let text = String::from_utf8_lossy(&buffer[..length]);
    labels.iter().map(|label| value_in(&text, label)?.trim_end_matches(" kB").parse::<u64>().ok()).sum()
}
