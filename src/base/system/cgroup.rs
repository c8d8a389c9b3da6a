//! The limits of a container that sysinfo does not know: its CPU quota, its CPUs and `memory.high`.

use std::path::{Path, PathBuf};

use crate::policy::Micros;

const MOUNT: &str = "sys/fs/cgroup";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CpuQuota {
    pub cores: f64,
    pub used: Micros,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bytes {
    pub used: u64,
    pub limit: u64,
}

/// The tightest quota on this process's cgroup or one above it. `root` is where `proc` and `sys` are.
pub fn cpu_quota(root: &Path) -> Option<CpuQuota> {
    let mount = root.join(MOUNT);
    let unified = groups(root, "").into_iter().filter_map(|group| version_2(&mount, &group));
    let separate = groups(root, "cpu").into_iter().filter_map(|group| version_1(&mount, &group));
    unified.chain(separate).min_by(|a, b| a.cores.total_cmp(&b.cores))
}

/// The lowest `memory.high`. Past it the kernel kills nothing, but slows the whole group almost to a halt.
pub fn memory_high(root: &Path) -> Option<Bytes> {
    let of_group = |group: PathBuf| {
        let read = |file| std::fs::read_to_string(root.join(MOUNT).join(&group).join(file)).ok();
        let limit = read("memory.high")?.trim().parse().ok()?;
        Some(Bytes { used: value_in(&read("memory.stat")?, "anon ")?.parse().ok()?, limit })
    };
    groups(root, "").into_iter().filter_map(of_group).min_by_key(|memory| memory.limit)
}

/// `memory.stat` of the nearest group with a limit, in version 2. Version 1 leaves sockets out of the limit.
pub fn memory_statistics(root: &Path) -> Option<PathBuf> {
    let is_set = |file: PathBuf| std::fs::read_to_string(file).is_ok_and(|limit| limit.trim() != "max");
    let mut folders = groups(root, "").into_iter().map(|group| root.join(MOUNT).join(group));
    let limited = folders.find(|folder| is_set(folder.join("memory.max")) || is_set(folder.join("memory.high")))?;
    Some(limited.join("memory.stat"))
}

/// The numbers of the CPUs that this process may run on, which a cpuset or `taskset` narrows.
pub fn allowed_cpus(root: &Path) -> Option<Vec<usize>> {
    let status = std::fs::read_to_string(root.join("proc/self/status")).ok()?;
    let mut cpus = Vec::new();
    for range in value_in(&status, "Cpus_allowed_list:")?.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<usize>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}

/// This process's group under `controller`, and those above it. In version 2 the controller has no name.
fn groups(root: &Path, controller: &str) -> Vec<PathBuf> {
    let memberships = std::fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let mut groups = memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    let own = groups.find(|(controllers, _)| controllers.split(',').any(|name| name == controller));
    own.into_iter().flat_map(|(_, group)| Path::new(group).ancestors()).map(Path::to_owned).collect()
}

pub fn value_in<'a>(lines: &'a str, label: &str) -> Option<&'a str> {
    lines.lines().find_map(|line| line.strip_prefix(label)).map(str::trim)
}

fn version_2(mount: &Path, group: &Path) -> Option<CpuQuota> {
    let read = |file| std::fs::read_to_string(mount.join(group).join(file)).ok();
    let (limit, statistics) = (read("cpu.max")?, read("cpu.stat")?);
    let (quota, period) = limit.trim().split_once(' ')?;
    let used = value_in(&statistics, "usage_usec ")?.parse().ok()?;
    Some(CpuQuota { cores: quota.parse::<f64>().ok()? / period.parse::<f64>().ok()?, used })
}

fn version_1(mount: &Path, group: &Path) -> Option<CpuQuota> {
    let number = |controller, file| -> Option<u64> {
        std::fs::read_to_string(mount.join(controller).join(group).join(file)).ok()?.trim().parse().ok()
    };
    let cores = number("cpu", "cpu.cfs_quota_us")? as f64 / number("cpu", "cpu.cfs_period_us")? as f64;
    Some(CpuQuota { cores, used: number("cpuacct", "cpuacct.usage")? / 1_000 })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn root_with(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(match *path {
                "own" => "proc/self/cgroup".to_owned(),
                "status" => "proc/self/status".to_owned(),
                _ => format!("sys/fs/cgroup/{path}"),
            });
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        root
    }

    fn quota_in(files: &[(&str, &str)]) -> Option<CpuQuota> {
        cpu_quota(root_with(files).path())
    }

    #[test]
    fn the_lowest_memory_high_counts_without_the_page_cache() {
        let high_in = |own: &str, parent: &str| {
            let root = root_with(&[
                ("own", "0::/slice/app\n"),
                ("slice/app/memory.high", own),
                ("slice/app/memory.stat", "anon 10\nfile 500\nanon_thp 0\n"),
                ("slice/memory.high", parent),
                ("slice/memory.stat", "anon 30\nfile 900\n"),
            ]);
            memory_high(root.path())
        };
        assert_eq!(high_in("max\n", "max\n"), None);
        assert_eq!(high_in("1000\n", "max\n"), Some(Bytes { used: 10, limit: 1000 }));
        assert_eq!(high_in("1000\n", "800\n"), Some(Bytes { used: 30, limit: 800 }));
    }

    #[test]
    fn socket_buffers_count_under_a_limit_of_version_2() {
        let used_under = |limit: &str| {
            let root = root_with(&[
                ("own", "0::/pod/app\n"),
                ("status", "VmHWM:\t  90 kB\nVmRSS:\t  10 kB\n"),
                ("pod/app/memory.max", "max\n"),
                ("pod/memory.max", limit),
                ("pod/memory.stat", "anon 9\nsock 500\nslab_reclaimable 7\nslab_unreclaimable 30\n"),
            ]);
            super::super::meter::Meter::under(root.path()).read()
        };
        assert_eq!([used_under("max\n"), used_under("100000\n")], [Some(10_240), Some(10_770)]);
    }

    #[test]
    fn allowed_cpus_are_read_as_numbers_and_ranges() {
        let root = root_with(&[("status", "Cpus_allowed:\t10d\nCpus_allowed_list:\t0,2-3,8\n")]);
        assert_eq!(allowed_cpus(root.path()), Some(vec![0, 2, 3, 8]));
    }

    #[test]
    fn the_quota_is_found_in_either_version_and_on_a_parent() {
        let own =
            [("own", "0::/pod/app\n"), ("pod/app/cpu.max", "max 100000\n"), ("pod/app/cpu.stat", "usage_usec 1\n")];
        assert_eq!(quota_in(&own), None);
        let parent = [("pod/cpu.max", "50000 100000\n"), ("pod/cpu.stat", "usage_usec 7\nuser_usec 3\n")];
        assert_eq!(quota_in(&[&own[..], &parent].concat()), Some(CpuQuota { cores: 0.5, used: 7 }));
        let old = [
            ("own", "4:memory:/x\n2:cpu,cpuacct:/docker/abc\n"),
            ("cpu/cpu.cfs_quota_us", "150000\n"),
            ("cpu/cpu.cfs_period_us", "100000\n"),
            ("cpuacct/cpuacct.usage", "9000\n"),
        ];
        assert_eq!(quota_in(&old), Some(CpuQuota { cores: 1.5, used: 9 }));
    }
}
