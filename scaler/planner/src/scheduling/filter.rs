/// Why a pod cannot go on a node. A later variant means that it got further.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FailedFilter {
    Unschedulable,
    Selector,
    Taint,
    VolumeLocation,
    Resources,
    VolumeLimit,
    HostPort,
    Refused,
    Affinity,
    AntiAffinity,
    Spread,
}
