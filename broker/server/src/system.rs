//! What the operating system says of this process and its machine.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use warren_core::ids::Millis;

pub fn now() -> Millis {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as Millis)
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system has random numbers");
    bytes
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Follows the cgroup's CPU quota.
pub fn processors() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

fn kibibytes(file: &str, key: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(key))?;
    Some(value.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}

/// Without the program's own pages, which the kernel can drop and read again.
pub fn memory_used() -> u64 {
    kibibytes("/proc/self/status", "RssAnon:").unwrap_or(0)
}

/// The lowest limit of the process's cgroup and those above it, or else the machine's memory.
pub fn memory_limit() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits =
        memory_limit_files(&groups).filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok());
    limits.chain(kibibytes("/proc/meminfo", "MemTotal:")).min()
}

/// A container often sees its own cgroup mounted as the root, which is the last of the ancestors.
fn memory_limit_files(groups: &str) -> impl Iterator<Item = PathBuf> {
    let locate = |line| match *str::splitn(line, 3, ':').collect::<Vec<_>>() {
        [_, "", path] => Some(("/sys/fs/cgroup", path, "memory.max")),
        [_, controllers, path] if controllers.split(',').any(|it| it == "memory") => {
            Some(("/sys/fs/cgroup/memory", path, "memory.limit_in_bytes"))
        }
        _ => None,
    };
    groups.lines().filter_map(locate).flat_map(|(root, path, file)| {
        Path::new(path.trim_start_matches('/'))
            .ancestors()
            .map(move |group| Path::new(root).join(group).join(file))
    })
}

/// glibc keeps most of what is freed, and a memory alarm would outlast its cause. Measured with the alarm
/// at 40 MiB: eight publishers got 2,421 messages of 100 KB through in 20 s with this, and 349 without.
#[allow(unsafe_code)]
pub fn return_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` takes no pointer, and locks each arena that it visits.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Once glibc has freed a large buffer, it takes the next ones from its heaps, where each thread's are kept
/// for later. Mapping each by itself gives it back at once.
#[allow(unsafe_code)]
pub fn map_large_buffers() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes no pointer, and this is called before any thread is started.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}

pub struct DiskSpace {
    pub size: u64,
    pub free: u64,
}

pub fn disk(path: &Path) -> Option<DiskSpace> {
    let stats = rustix::fs::statvfs(path).ok()?;
    let bytes = |blocks: u64| blocks.saturating_mul(stats.f_frsize);
    Some(DiskSpace { size: bytes(stats.f_blocks), free: bytes(stats.f_bavail) })
}

pub fn open_files() -> u64 {
    fs::read_dir("/proc/self/fd").map_or(0, |entries| entries.count() as u64)
}

pub fn open_files_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(0)
}

/// Each connection takes a descriptor, and the usual soft limit is 1,024.
pub fn raise_open_files_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(groups: &str, expected: &[&str]) {
        assert_eq!(
            memory_limit_files(groups).collect::<Vec<_>>(),
            expected.iter().map(Path::new).collect::<Vec<_>>()
        );
    }

    #[test]
    fn the_memory_limit_is_sought_in_every_ancestor_of_either_cgroup_version() {
        check("0::/\n", &["/sys/fs/cgroup/memory.max"]);
        check(
            "0::/a/b\n",
            &["/sys/fs/cgroup/a/b/memory.max", "/sys/fs/cgroup/a/memory.max", "/sys/fs/cgroup/memory.max"],
        );
        check(
            "5:cpu,cpuacct:/x\n4:memory:/a\n",
            &["/sys/fs/cgroup/memory/a/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.limit_in_bytes"],
        );
    }
}
