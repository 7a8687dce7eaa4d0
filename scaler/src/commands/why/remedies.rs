//! What would change each reason. The compiler asks for a line here when one is added.

use muster_model::{KeepReason, Obstacle, PoolAlert, WaitReason};
use muster_shared::resources::RemovalReason;

const SAFE_TO_EVICT: &str =
    "Annotate that pod with cluster-autoscaler.kubernetes.io/safe-to-evict: \"true\", or wait until it has gone.";
const RESUME: &str = "`muster resume` for that pool, or end the pause of Cluster API's object if one is named above.";
const CHECK_TOKEN: &str = "Check that the scaler reaches its provider, and its token or its rights there.";
const CORRECT_SCHEDULE: &str = "Correct the schedule or window that is named above.";
const MORE_OFFERS: &str = "Allow more serverTypes or locations, or wait until Hetzner has them again.";
const AS_NAMED: &str = "Change what is named above, in the pool, its profile or the scaler's flags.";

pub fn for_waiting(reason: WaitReason) -> &'static str {
    use WaitReason::*;
    match reason {
        Gated => "Whatever set the gate has to remove it.",
        Expendable => "Give it a priority of -10 or more, or wait until a node has room.",
        NotModelled => "Keep room for it with a pool's min or spare.",
        VolumeNotReady => "Mend the claim: see `kubectl describe pvc`.",
        NoMatchingPool => "Give a pool those labels in node.labels, or change the pod's selector.",
        UntoleratedTaint => "Give the pod that toleration, or take the taint off the pool.",
        VolumeLocation => "Add the volume's location to the locations of a pool that suits the pod.",
        TooLarge => "Add a larger type to a pool's serverTypes, or lower the pod's requests.",
        ResourceNotOffered => "Have a pool's profile provide it, and name it in that pool's node.resources.",
        VolumeLimit => "Give the pod fewer volumes.",
        HostPort => "Use another host port, or keep that DaemonSet off one pool.",
        NodeFull => "Give its DaemonSet a priorityClassName above that of your other pods.",
        PodAffinity => "Let a pool buy where those pods are, or make the affinity preferred.",
        PodAntiAffinity => "Give a pool a further location, or make the anti-affinity preferred.",
        TopologySpread => {
            "Let a pool buy in the domain that has the fewest, or set whenUnsatisfiable to ScheduleAnyway."
        }
        RefusedBefore => "Remove the cause, and edit the pool to end its pause.",
        PoolAtMax => "Raise that pool's max, or the MachineDeployment's max-size if that is named above.",
        OverBudget => "Raise that pool's monthlyBudget, or allow a cheaper type.",
        ClusterAtMax => "Raise the chart's maxServers (--max-servers). A higher priority puts the pod first in line.",
        ClusterOverBudget => {
            "Raise the chart's monthlyBudget (--monthly-budget). A higher priority puts the pod first in line."
        }
        Paused => RESUME,
        NetworkFull => {
            "Remove servers from the network, or buy outside it: see \"More than 100 nodes\" in docs/recipes.md."
        }
        PurchaseCap => "Wait for up to an hour, or raise that pool's purchasesPerHour.",
        SoldOut => MORE_OFFERS,
        PoolUnusable => "`muster why pool/NAME` for that pool says what it needs.",
        AwaitingServers | ServerComing => {
            "It runs once that server is Ready. `muster why node/NAME` says how far it is."
        }
        Batching => "A server is bought within 30 seconds.",
        FitsNode => "See the scheduler's events in `kubectl describe pod`.",
    }
}

pub fn for_staying(reason: KeepReason) -> &'static str {
    use KeepReason::*;
    match reason {
        ViewIncomplete | ServerNotVisible => CHECK_TOKEN,
        Joined => "`muster-agent leave` on the machine takes it out of the cluster.",
        Member => "Take it off the pool's members, or `kubectl delete mm` to replace it.",
        Paused => RESUME,
        BadSchedule => CORRECT_SCHEDULE,
        ChecksFailed => {
            "Mend what the command checks, or correct it in the profile. Its output is in `journalctl -u muster-agent`."
        }
        OutsideDisruptionWindow => {
            "Wait for the window, or change the pool's disruptionWindows. `kubectl delete mm` waits for none."
        }
        PoolMissing => "Apply the pool again, or `kubectl delete mm`.",
        NotOurs => "Restore the server's labels. After an adoption, run `muster adopt` again.",
        UnsafeToRemove => "It is judged like any other once what is named above has been mended.",
        Starting | Rebooting => "It is judged like any other once it is Ready.",
        Cordoned => "`kubectl uncordon`, or `kubectl delete mm`.",
        NotReady => "Its Node has to become Ready again. `kubectl delete mm` does not wait for repair.",
        ManyNodesDown => "Mend the network or the control plane. Delete the Machines whose Nodes are gone for good.",
        HeldForDebugging => "`kubectl delete mm` once you have examined it.",
        Verifying => "It goes when `muster verify` ends.",
        PoweredOff => "Power it on, or `kubectl delete mm`.",
        Protected => "Remove the annotation, or turn delete protection off at Hetzner.",
        LocalVolumes => "Move or delete that volume, or `kubectl delete mm` if its data may go.",
        PoolAtMin => "Lower the min that is named above.",
        Spare => "Lower the pool's spare, or that of the schedule.",
        WaitingPods => "It is judged like any other once those pods have landed or gone.",
        DoNotDisrupt => "Remove that annotation from the pod.",
        NoController | RunningJob | HostPath => SAFE_TO_EVICT,
        ToleratesEveryTaint => "Give that pod's toleration a key.",
        DisruptionBudget => {
            "The budget has to allow an eviction; if it allows none, what would help is named above. Muster never overrides one."
        }
        ReplicaFailure => "Mend what `kubectl get events -A --field-selector reason=FailedCreate` names.",
        RollingOut => "Wait for the rollout, or mend or undo it.",
        PodsDoNotFit => {
            "Another node has to take that pod: lower its requests, or loosen the rule that is named above."
        }
        ReplicasApart => "Take the preferred anti-affinity or spread off that workload.",
        RecentlyBlocked => "Wait for the next try, or `kubectl delete mm`.",
        NotIdleLongEnough => "Wait, or lower the pool's scaleDown.idleFor.",
        PaidHour => "Wait, which costs nothing, or set the pool's scaleDown.usePaidHour to false.",
        MaxAtOnce => "Wait for the other drains, or raise the pool's scaleDown.maxAtOnce.",
        Replacement => "It is judged like any other once the machines that it replaces have gone.",
        AwaitingReplacement => "It goes once its successors are Ready. `muster pause` stops that.",
        NoRoomForReplacement => "Raise the limit that is named above, until the old servers have gone.",
    }
}

pub fn for_removal(reason: RemovalReason) -> &'static str {
    use RemovalReason::*;
    match reason {
        Idle | Underused | Replaced | Outdated | Expired => {
            "`muster pause` undoes the drain. The Node annotation karpenter.sh/do-not-disrupt keeps this one machine."
        }
        OverLimit => "Raise the pool's max or monthlyBudget.",
        MemberRemoved => "Put it back among the pool's members.",
        PoolDeleted => "`muster pause` undoes the drain, and `muster why pool/NAME` gives the way back.",
        Requested => "That cannot be taken back. `muster pause` holds it up.",
        NeverJoined | Unhealthy => "`muster pause` keeps it while you examine it.",
        ServerGone | Left => "Nothing: only its Node and Machine are left.",
    }
}

pub fn for_condition(reason: &str) -> &'static str {
    let obstacle = Obstacle::ALL.iter().find(|it| it.as_str() == reason).map(|it| for_obstacle(*it));
    let alert = PoolAlert::ALL.iter().find(|it| it.as_str() == reason).map(|it| for_alert(*it));
    obstacle.or(alert).unwrap_or(AS_NAMED)
}

fn for_obstacle(reason: Obstacle) -> &'static str {
    use Obstacle::*;
    match reason {
        Deleting => "It goes with its last server. The way back is named above.",
        Paused => RESUME,
        CloudViewStale | TokenRefused => CHECK_TOKEN,
        SoldOut => MORE_OFFERS,
        QuotaReached => "Ask Hetzner to raise that limit.",
        RateLimited => "Find what else uses the project's 3,600 requests an hour.",
        JoinsFailing => "Mend what the last server reported, and edit the pool to end its pause.",
        NodeTakesNoPods => "Mend the cloud controller: see docs/networking.md.",
        CountWrittenBack => "Leave the count to Muster: see docs/cluster-api.md.",
        MachineDeploymentUnusable => "Change what is named above, in the management cluster or in the pool.",
        NoPrice
        | BudgetTooLow
        | NothingOnOffer
        | NotInProject
        | ImageTooLarge
        | OutsideNetworkZone
        | BadNameTemplate
        | NoServerAddress
        | NoNetwork
        | NoAddress
        | NoRouteToK3s
        | AddressesUnclear
        | NoPodNetwork
        | NoPodRoute
        | CloudControllerUnclear
        | NoAgent
        | ProfileMissing
        | BadProfile
        | VersionSkew
        | BadReservations
        | OrderRejected => AS_NAMED,
    }
}

fn for_alert(reason: PoolAlert) -> &'static str {
    use PoolAlert::*;
    match reason {
        ManyNodesDown => "Mend the network or the control plane. Delete the Machines whose Nodes are gone for good.",
        NodesNotReady => "`muster why node/NAME` says what repair will do.",
        OrphanedServers => "`muster teardown --orphans` deletes them.",
        NodesTakeNoPods => "See to that node. For the cloud controller, see docs/networking.md.",
        BadSchedule => CORRECT_SCHEDULE,
        BadAmount | OutOfReach => AS_NAMED,
    }
}
