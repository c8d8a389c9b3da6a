//! Measures the use of CPU and memory, each as a share of what there is.

use std::path::Path;

use sysinfo::{MemoryRefreshKind, Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use super::cgroup::{self, Bytes};
use crate::base::clock;
use crate::policy::Micros;
use crate::policy::load_scale::Load;

#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    /// The host's, where the container has no limit of its own.
    pub container: Load,
    pub host: Load,
}

pub struct Gauge {
    system: Option<System>,
    /// When the container's CPU time was last read, and what it was.
    last_quota: Option<(Micros, Micros)>,
}

struct Cores {
    used: f64,
    limit: f64,
}

pub(super) struct Memory {
    pub container: Bytes,
    host: Bytes,
    /// This process's resident memory.
    pub own: u64,
}

impl Default for Gauge {
    fn default() -> Self {
        Self { system: System::new().ok(), last_quota: None }
    }
}

impl Gauge {
    /// CPU use is that since the call before.
    pub fn read(&mut self) -> Reading {
        let (Some(memory), Some(system)) = (self.memory(), &mut self.system) else { return Reading::default() };
        system.refresh_cpu_usage();
        let share = |bytes: Bytes| bytes.used as f64 / bytes.limit.max(1) as f64;
        let host = Load { cpu: f64::from(system.global_cpu_usage()) / 100.0, memory: share(memory.host) };
        let allowed = cgroup::allowed_cpus(Path::new("/")).unwrap_or_default();
        let own_cpus = loads_of(&allowed, system.cpus().iter().map(|cpu| (cpu.name(), cpu.usage())));
        let cpu = cpu_share(self.use_of_quota(), &own_cpus).unwrap_or(host.cpu);
        let container = Load { cpu, memory: share(memory.container) };
        Reading { container, host }
    }

    pub(super) fn memory(&mut self) -> Option<Memory> {
        let (system, pid) = (self.system.as_mut()?, Pid::from_u32(std::process::id()));
        system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
        let (process, limit) = (system.process(pid)?, system.total_memory());
        let host = Bytes { used: limit.saturating_sub(system.available_memory()), limit };
        // The page cache is not counted, because the kernel frees it before it enforces the limit.
        let cgroup = process.cgroup_limits().map(|cgroup| Bytes { used: cgroup.rss, limit: cgroup.total_memory });
        let limits = [Some(host), cgroup, cgroup::memory_high(Path::new("/"))];
        Some(Memory {
            container: limits.into_iter().flatten().min_by_key(|memory| memory.limit)?,
            host,
            own: process.memory(),
        })
    }

    fn use_of_quota(&mut self) -> Option<Cores> {
        let (quota, now) = (cgroup::cpu_quota(Path::new("/"))?, clock::now());
        let (then, used_then) = self.last_quota.replace((now, quota.used))?;
        let used = quota.used.saturating_sub(used_then) as f64 / (now - then).max(1) as f64;
        Some(Cores { used, limit: quota.cores })
    }
}

/// From each CPU's name and its use in percent, the loads of those that are `allowed`.
fn loads_of<'a>(allowed: &[usize], cpus: impl Iterator<Item = (&'a str, f32)>) -> Vec<f64> {
    let is_allowed = |name: &str| name.trim_start_matches("cpu").parse().is_ok_and(|number| allowed.contains(&number));
    cpus.filter(|(name, _)| is_allowed(name)).map(|(_, percent)| f64::from(percent) / 100.0).collect()
}

/// The share in use of the quota, or without one of the CPUs. A quota above the number of CPUs cannot be reached.
fn cpu_share(quota: Option<Cores>, own_cpus: &[f64]) -> Option<f64> {
    let cpus = (!own_cpus.is_empty()).then_some(own_cpus.len() as f64);
    match quota {
        Some(Cores { used, limit }) => Some(used / cpus.map_or(limit, |cpus| cpus.min(limit))),
        None => Some(own_cpus.iter().sum::<f64>() / cpus?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_use_is_a_share_of_the_cpuset_or_of_a_smaller_quota() {
        let own_cpus = loads_of(&[1, 3], [("cpu0", 0.0), ("cpu1", 100.0), ("cpu2", 0.0), ("cpu3", 50.0)].into_iter());
        assert_eq!(cpu_share(None, &own_cpus), Some(0.75));
        assert_eq!(cpu_share(Some(Cores { used: 1.0, limit: 4.0 }), &own_cpus), Some(0.5));
        assert_eq!(cpu_share(Some(Cores { used: 0.5, limit: 0.5 }), &own_cpus), Some(1.0));
        assert_eq!(cpu_share(None, &[]), None);
    }
}
