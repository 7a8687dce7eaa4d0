//! The machine's size before there is a kubelet to measure it, and whether that leaves pods any room.

use anyhow::{Result, bail};
use muster_shared::{
    kubelet,
    resources::{Capacity, NodeProfileSpec, NodeSettings},
    values::Quantity,
};
use sysinfo::{CpuRefreshKind, DiskRefreshKind, Disks, MemoryRefreshKind, RefreshKind, System};

use crate::{agent::Agent, error::Refusal, host::Host};

/// The kubelet counts the file system of this folder as ephemeral storage.
const KUBELET_FOLDER: &str = "/var/lib/kubelet";

/// What cannot be measured is zero. So is `pods`, which tells the planner to learn nothing from this report.
pub fn measure(agent: &Agent) -> Capacity {
    let parts =
        RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()).with_memory(MemoryRefreshKind::nothing().with_ram());
    let system = System::new_with_specifics(parts);
    let stated = agent.settings.capacity.unwrap_or_default();
    Capacity {
        cpu: stated.cpu.unwrap_or(Quantity::from_units(system.cpus().len() as u64)),
        memory: stated.memory.unwrap_or(Quantity::from_units(system.total_memory())),
        ephemeral_storage: stated.ephemeral_storage.unwrap_or_else(|| disk(&agent.host)),
        pods: 0,
    }
}

fn disk(host: &Host) -> Quantity {
    // It may be a link to another disk, and need not exist yet.
    let folder = host.path(KUBELET_FOLDER);
    let folder = folder.ancestors().find_map(|path| path.canonicalize().ok()).unwrap_or_default();
    let disks = Disks::new_with_refreshed_list_specifics(DiskRefreshKind::nothing().with_storage());
    let holders = disks.iter().filter(|disk| folder.starts_with(disk.mount_point()));
    let innermost = holders.max_by_key(|disk| disk.mount_point().components().count());
    Quantity::from_units(innermost.map_or(0, |disk| disk.total_space()))
}

/// The kubelet of a machine that fails this would exit, or take no pod.
pub fn check(capacity: &Capacity, node: &NodeSettings, profile: &NodeProfileSpec) -> Result<()> {
    let name = &node.profile;
    let kept = match kubelet::reservations(node.reserved, profile, capacity) {
        Ok(kept) => kept,
        Err(error) => bail!(Refusal(format!("NodeProfile {name}: {error}: correct it"))),
    };
    match kept.shortfall(capacity) {
        None => Ok(()),
        Some(shortfall) => bail!(Refusal(format!(
            "this machine is too small for its reservations: {shortfall}: use a larger one, or lower the pool's node.reserved or the kubelet-arg of NodeProfile {name}"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::yaml::parse_yaml;

    fn measured(settings: &str) -> Capacity {
        let settings = parse_yaml(&format!("{{server: 'https://k3s', name: w1, {settings}}}")).unwrap();
        measure(&Agent::new(Host::new("/nowhere".into()), settings).unwrap())
    }

    #[test]
    fn the_machine_is_measured_as_the_kernel_shows_it_unless_its_owner_says_otherwise() {
        let (real, meminfo) = (measured(""), std::fs::read_to_string("/proc/meminfo").unwrap());
        let kibibytes: u64 = meminfo.split_whitespace().nth(1).unwrap().parse().unwrap();
        assert_eq!((real.memory.units(), real.pods), (kibibytes * 1024, 0));
        assert!(real.cpu.units() >= std::thread::available_parallelism().unwrap().get() as u64);
        let stat = std::process::Command::new("stat").args(["--file-system", "--format=%s %b", "/"]).output().unwrap();
        let factors = String::from_utf8(stat.stdout).unwrap();
        let size: u64 = factors.split_whitespace().map(|factor| factor.parse::<u64>().unwrap()).product();
        assert_eq!(real.ephemeral_storage.units(), size);

        let stated = measured("capacity: {memory: 1Gi}");
        assert_eq!(stated, Capacity { memory: Quantity::from_units(1 << 30), ..real });
    }
}
