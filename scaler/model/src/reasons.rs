//! Why things are as they are. Tables, JSON, events and status all print these names.
//! `docs/troubleshooting.md` explains each, and a test holds it to that.

use jiff::Timestamp;
use serde::Serialize;

/// A reason, and a sentence with the particulars.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Why<R> {
    pub reason: R,
    pub detail: String,
    /// When time alone ends it.
    #[serde(skip)]
    pub until: Option<Timestamp>,
}

impl<R> Why<R> {
    pub fn new(reason: R, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into(), until: None }
    }

    pub fn until(self, end: Timestamp) -> Self {
        Self { until: Some(end), ..self }
    }
}

macro_rules! reasons {
    ($(#[$doc:meta])* $name:ident { $($variant:ident),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
        pub enum $name { $($variant),* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => stringify!($variant)),* }
            }

            pub fn because(self, detail: impl Into<String>) -> Why<Self> {
                Why::new(self, detail)
            }
        }
    };
}

reasons! {
    /// Why no server is bought for a waiting pod.
    WaitReason {
        Gated,
        Expendable,
        NotModelled,
        VolumeNotReady,
        NoMatchingPool,
        UntoleratedTaint,
        VolumeLocation,
        TooLarge,
        ResourceNotOffered,
        VolumeLimit,
        HostPort,
        NodeFull,
        PodAffinity,
        PodAntiAffinity,
        TopologySpread,
        RefusedBefore,
        PoolAtMax, OverBudget, ClusterAtMax, ClusterOverBudget, Paused,
        NetworkFull,
        PurchaseCap,
        SoldOut,
        PoolUnusable,
        AwaitingServers,
        Batching,
        ServerComing,
        FitsNode,
    }
}

reasons! {
    /// Why a machine stays.
    KeepReason {
        ViewIncomplete,
        Joined, Member, Paused, BadSchedule, ChecksFailed, OutsideDisruptionWindow, PoolMissing,
        NotOurs,
        UnsafeToRemove,
        ServerNotVisible,
        Starting,
        Rebooting,
        Cordoned,
        NotReady,
        ManyNodesDown,
        HeldForDebugging,
        Verifying,
        PoweredOff,
        Protected,
        LocalVolumes,
        PoolAtMin,
        Spare,
        WaitingPods,
        DoNotDisrupt,
        NoController,
        RunningJob,
        HostPath,
        ToleratesEveryTaint,
        DisruptionBudget,
        RollingOut,
        ReplicaFailure,
        PodsDoNotFit,
        ReplicasApart,
        RecentlyBlocked,
        NotIdleLongEnough,
        PaidHour,
        MaxAtOnce,
        Replacement,
        AwaitingReplacement,
        NoRoomForReplacement,
    }
}

reasons! {
    /// Why a pool cannot buy, or cannot buy one type in one location.
    Obstacle {
        Deleting, Paused, BudgetTooLow,
        NothingOnOffer,
        NotInProject,
        ImageTooLarge,
        OutsideNetworkZone,
        BadNameTemplate,
        NoServerAddress,
        NoNetwork,
        NoAddress,
        NoRouteToK3s,
        AddressesUnclear,
        NoPodNetwork,
        NoPodRoute,
        CloudControllerUnclear,
        NodeTakesNoPods,
        NoAgent,
        ProfileMissing,
        BadProfile,
        VersionSkew,
        BadReservations,
        CloudViewStale,
        SoldOut,
        QuotaReached,
        TokenRefused,
        RateLimited,
        OrderRejected,
        JoinsFailing,
        NoPrice,
        CountWrittenBack,
        MachineDeploymentUnusable,
    }
}

reasons! {
    /// Why a pool needs a person's attention.
    PoolAlert {
        ManyNodesDown,
        NodesNotReady,
        OrphanedServers, NodesTakeNoPods, BadSchedule, BadAmount, OutOfReach,
    }
}

reasons! {
    /// What deserves a look in a pool that can buy all the same.
    PoolWarning {
        NoFirewall,
        NoSshKey,
        ImageDeprecated,
        OffersRuledOut, NoSteering, UnknownName, OtherClusterName, BadKubeletArg, UnknownCost,
    }
}

impl Obstacle {
    /// Whether it rules out a type or location for as long as the pool stays as it is.
    /// That explains less than whatever stops the other offers.
    pub fn is_mismatch(self) -> bool {
        matches!(self, Self::ImageTooLarge | Self::OutsideNetworkZone)
    }
}

impl WaitReason {
    pub fn needs_a_person(self) -> bool {
        !matches!(
            self,
            Self::ServerComing | Self::AwaitingServers | Self::Batching | Self::Gated | Self::Expendable | Self::Paused
        )
    }
}

impl KeepReason {
    pub fn needs_a_person(self) -> bool {
        use KeepReason::*;
        matches!(
            self,
            NotOurs
                | UnsafeToRemove
                | ManyNodesDown
                | HeldForDebugging
                | ServerNotVisible
                | PoolMissing
                | NotReady
                | Cordoned
                | BadSchedule
                | ChecksFailed
        )
    }
}

/// `1 pod`, `2 pods`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The time of day, for sentences about the next hours.
pub fn clock(time: Timestamp) -> String {
    time.strftime("%H:%M:%S UTC").to_string()
}

pub fn day(time: Timestamp) -> String {
    time.strftime("%F").to_string()
}

pub fn day_and_clock(time: Timestamp) -> String {
    time.strftime("%F %H:%M UTC").to_string()
}

/// Names and details come from files and from agents, and must not steer a terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

impl WaitReason {
    /// Whether a server would be bought if that limit were higher.
    pub fn is_limit(self) -> bool {
        use WaitReason::*;
        matches!(self, PoolAtMax | OverBudget | ClusterAtMax | ClusterOverBudget | PurchaseCap | NetworkFull)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_reason() {
        let manual = include_str!("../../../docs/troubleshooting.md");
        let schema = serde_json::to_value(muster_shared::resources::definitions()).unwrap();
        let spec = &schema[2]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
        let removals = spec["properties"]["removal"]["properties"]["reason"]["enum"].as_array().unwrap();
        let reasons = (WaitReason::ALL.iter().map(|reason| reason.as_str()))
            .chain(KeepReason::ALL.iter().map(|reason| reason.as_str()))
            .chain(Obstacle::ALL.iter().map(|reason| reason.as_str()))
            .chain(PoolAlert::ALL.iter().map(|reason| reason.as_str()))
            .chain(PoolWarning::ALL.iter().map(|reason| reason.as_str()))
            .chain(removals.iter().map(|reason| reason.as_str().unwrap()))
            .chain(["Expired"]);
        let missing: Vec<_> = reasons.filter(|reason| !manual.contains(&format!("| `{reason}` |"))).collect();
        assert_eq!(missing, [""; 0]);
    }
}
