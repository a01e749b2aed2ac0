//! The memory limit that a container or a systemd unit puts on this process.

use std::path::Path;

pub(crate) fn memory_limit() -> Option<u64> {
    memory_limit_by(|path| std::fs::read_to_string(path).ok())
}

/// The least limit of the process's cgroup and of those above it. A container may see its own cgroup as
/// the root, and then lacks the folders of its path.
fn memory_limit_by(read: impl Fn(&Path) -> Option<String>) -> Option<u64> {
    let memberships = read(Path::new("/proc/self/cgroup"))?;
    let files = memberships.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            _ if controllers.split(',').any(|it| it == "memory") => {
                ("/sys/fs/cgroup/memory", "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let groups = Path::new(path.trim_start_matches('/')).ancestors();
        Some(groups.map(move |group| Path::new(root).join(group).join(file)))
    });
    // For no limit, version 2 has "max", and version 1 a number near 2^63.
    let limits = files.flatten().filter_map(|file| read(&file)?.trim().parse().ok());
    limits.filter(|limit| *limit < 1 << 60).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(membership: &str, files: &[(&str, &str)]) -> Option<u64> {
        memory_limit_by(|path| match path.strip_prefix("/sys/fs/cgroup") {
            Ok(path) => files.iter().find(|it| path == Path::new(it.0)).map(|it| it.1.to_owned()),
            Err(_) => Some(membership.to_owned()),
        })
    }

    #[test]
    fn the_least_limit_of_a_unit_its_slice_or_a_container_counts() {
        let unit = "0::/system.slice/alluvion.service\n";
        let own = "system.slice/alluvion.service/memory.max";
        assert_eq!(limit(unit, &[(own, "700\n")]), Some(700));
        assert_eq!(limit(unit, &[(own, "700\n"), ("system.slice/memory.max", "500\n")]), Some(500));
        assert_eq!(limit(unit, &[(own, "max\n"), ("other.slice/memory.max", "5\n")]), None);
        assert_eq!(limit("0::/\n", &[("memory.max", "900\n")]), Some(900));

        let version_1 = "4:cpu,cpuacct:/docker/a\n3:memory:/docker/a\n0::/\n";
        assert_eq!(limit(version_1, &[("memory/memory.limit_in_bytes", "300\n")]), Some(300));
        let unlimited = ("memory/docker/a/memory.limit_in_bytes", "9223372036854771712\n");
        assert_eq!(limit(version_1, &[unlimited]), None);
    }
}
