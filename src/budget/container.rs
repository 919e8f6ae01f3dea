//! How much memory the container may use, and how much it does.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const CGROUPS: &str = "/sys/fs/cgroup";

/// The lowest limit of this process's control groups and of the machine, in bytes.
pub fn memory_limit() -> u64 {
    let machine = rustix::system::sysinfo();
    let machine = u64::from(machine.mem_unit).saturating_mul(machine.totalram as _);
    lowest_limit(&own_groups()).map_or(machine, |(_, limit)| limit.min(machine))
}

fn own_groups() -> Vec<PathBuf> {
    groups(Path::new(CGROUPS), &fs::read_to_string("/proc/self/cgroup").unwrap_or_default())
}

/// The folders of the memory control groups in `membership`, and of their ancestors.
pub(super) fn groups(mount: &Path, membership: &str) -> Vec<PathBuf> {
    let lineage = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        // Version 2 has one hierarchy, with no name. Version 1 has one for each controller.
        let root = matches!(controllers, "" | "memory").then(|| mount.join(controllers))?;
        Some(Path::new(path).ancestors().map(|group| root.join(group)).collect::<Vec<_>>())
    };
    membership.lines().filter_map(lineage).flatten().collect()
}

pub(super) fn lowest_limit(groups: &[PathBuf]) -> Option<(&Path, u64)> {
    let limit = |file| fs::read_to_string(file).ok()?.trim().parse().ok();
    let limits = groups.iter().filter_map(|group| {
        let mut files = ["memory.max", "memory.limit_in_bytes"].into_iter();
        Some((group.as_path(), files.find_map(|file| limit(group.join(file)))?))
    });
    limits.min_by_key(|(_, limit)| *limit)
}

/// Measures the memory that counts against the limit. Its files stay open, so that it works when
/// descriptors have run out.
pub struct MemoryGauge {
    process: File,
    /// Of the group that has the limit. In version 2 it shows socket buffers, which count too.
    group: Option<File>,
}

impl MemoryGauge {
    pub fn open() -> io::Result<Self> {
        Self::of(Path::new("/proc/self/statm"), &own_groups())
    }

    pub(super) fn of(process: &Path, groups: &[PathBuf]) -> io::Result<Self> {
        let group = lowest_limit(groups).map(|(group, _)| File::open(group.join("memory.stat")));
        Ok(Self { process: File::open(process)?, group: group.transpose()? })
    }

    /// In bytes.
    pub fn read(&self) -> u64 {
        let pages = number(&self.process, |text| text.split(' ').nth(1));
        let sockets = self.group.as_ref().map_or(0, |group| {
            number(group, |text| text.lines().find_map(|line| line.strip_prefix("sock ")))
        });
        pages * rustix::param::page_size() as u64 + sockets
    }
}

/// Reads a number from the file, or zero if it cannot be read: only the charges count then.
fn number(file: &File, find: impl Fn(&str) -> Option<&str>) -> u64 {
    let mut text = [0; 1024];
    let length = file.read_at(&mut text, 0).unwrap_or(0);
    str::from_utf8(&text[..length]).ok().and_then(|text| find(text)?.parse().ok()).unwrap_or(0)
}
