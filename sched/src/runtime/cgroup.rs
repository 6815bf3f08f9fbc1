//! The CPU quota of the process's control group, version 1 or 2.

use std::fs;
use std::path::Path;

/// The tightest quota on the process or any group above it, in CPUs rounded up. `root` is the root of
/// the file system.
pub(super) fn cpu_limit(root: &Path) -> Option<usize> {
    let groups = fs::read_to_string(root.join("proc/self/cgroup")).ok()?;
    let mounts = fs::read_to_string(root.join("proc/self/mountinfo")).ok()?;
    mounts.lines().filter_map(|mount| limit_under(root, mount, &groups)).min()
}

/// `mount` is a line of `mountinfo`: `id parent device root mount-point ... - type source options`.
fn limit_under(root: &Path, mount: &str, groups: &str) -> Option<usize> {
    let has_cpu = |list: &str| list.split(',').any(|name| name == "cpu");
    let (places, kind) = mount.split_once(" - ")?;
    let is_unified = match kind.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup2", ..] => true,
        ["cgroup", _, options] if has_cpu(options) => false,
        _ => return None,
    };
    let group = groups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        (if is_unified { controllers.is_empty() } else { has_cpu(controllers) }).then_some(path)
    })?;
    let mut places = places.split(' ').skip(3);
    let below_mount = Path::new(group).strip_prefix(places.next()?).ok()?;
    let mount_point = root.join(places.next()?.trim_start_matches('/'));
    below_mount.ancestors().filter_map(|group| quota(&mount_point.join(group), is_unified)).min()
}

/// No limit is written `max` or `-1`, and neither parses.
fn quota(group: &Path, is_unified: bool) -> Option<usize> {
    let read = |file| fs::read_to_string(group.join(file)).ok();
    let text = match is_unified {
        true => read("cpu.max")?,
        false => read("cpu.cfs_quota_us")? + " " + &read("cpu.cfs_period_us")?,
    };
    let mut numbers = text.split_whitespace().map(str::parse::<std::num::NonZeroUsize>);
    let (quota, period) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
    Some(quota.get().div_ceil(period.get()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_of(files: &[(&str, &str)]) -> Option<usize> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        cpu_limit(root.path())
    }

    fn unified(parent: &str, child: &str) -> Option<usize> {
        limit_of(&[
            ("proc/self/cgroup", "0::/pod/app\n"),
            ("proc/self/mountinfo", "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 none rw\n"),
            ("sys/fs/cgroup/pod/cpu.max", parent),
            ("sys/fs/cgroup/pod/app/cpu.max", child),
        ])
    }

    #[test]
    fn the_tightest_group_sets_the_limit() {
        assert_eq!(unified("200000 100000\n", "800000 100000\n"), Some(2));
        assert_eq!(unified("800000 100000\n", "300000 100000\n"), Some(3));
        assert_eq!(unified("150000 100000\n", "max 100000\n"), Some(2));
        assert_eq!(unified("max 100000\n", "1000 100000\n"), Some(1));
    }

    #[test]
    fn no_quota_or_a_garbled_one_is_no_limit() {
        assert_eq!(unified("max 100000\n", "max 100000\n"), None);
        assert_eq!(unified("", "5 0\n"), None);
        assert_eq!(limit_of(&[]), None);
    }

    #[test]
    fn version_one_is_read_through_a_containers_mount() {
        let limit = limit_of(&[
            ("proc/self/cgroup", "4:cpuset:/other\n3:cpu,cpuacct:/box/app\n0::/\n"),
            ("proc/self/mountinfo", "41 35 0:33 /box /cg/cpu ro - cgroup cgroup rw,cpu,cpuacct\n"),
            ("cg/cpu/cpu.cfs_quota_us", "400000\n"),
            ("cg/cpu/cpu.cfs_period_us", "100000\n"),
            ("cg/cpu/app/cpu.cfs_quota_us", "-1\n"),
            ("cg/cpu/app/cpu.cfs_period_us", "100000\n"),
        ]);
        assert_eq!(limit, Some(4));
    }
}
