//! Cluster Autoscaler's flags, whichever tool gives them to it.

use anyhow::{Context, Result};
use muster_shared::{
    resources::{NodePoolSpec, Repair, ScaleDown},
    values::{Count, Period, Share},
};
use serde_json::Value;

use super::{
    fields::Fields,
    notes::{Notes, Unsupported},
};

/// Also for the tools' own names for these flags.
pub const UNSUPPORTED: &[Unsupported] = &[
    Unsupported {
        names: "--scale-down-delay-* scale_down_delay_*",
        instead: "Muster does not pause: a server goes when it has been unneeded for scaleDown.idleFor \
                  and its paid hour ends",
    },
    Unsupported { names: "--scan-interval scan_interval", instead: "Muster plans whenever something changes" },
    Unsupported {
        names: "--max-node-provision-time max_node_provision_time HCLOUD_SERVER_CREATION_TIMEOUT \
            cluster_autoscaler_server_creation_timeout",
        instead: "A server has until the scaler's --join-deadline, which is 15 minutes by default",
    },
    Unsupported {
        names: "*-utilization-threshold --ignore-daemonsets-utilization --ignore-mirror-pods-utilization",
        instead: "Muster removes a server whose pods fit elsewhere, however full it is",
    },
    Unsupported {
        names: "--skip-nodes-with-*",
        instead: "Muster moves pods in kube-system and pods with an emptyDir like any other, \
                  unless they have the annotation cluster-autoscaler.kubernetes.io/safe-to-evict: \"false\"",
    },
    Unsupported {
        names: "--max-scale-down-parallelism --max-empty-bulk-delete",
        instead: "scaleDown.maxAtOnce limits each pool, to 10% by default",
    },
    Unsupported {
        names: "--max-nodes-total --cores-total --memory-total",
        instead: "The scaler's --max-servers and --monthly-budget limit all pools together",
    },
    Unsupported {
        names: "--expander --balance-similar-node-groups --balancing-* expanderPriorities",
        instead: "Muster buys the cheapest servers that fit, from the pools of the highest weight",
    },
    Unsupported { names: "--enforce-node-group-min-size", instead: "Muster always enforces min" },
    Unsupported {
        names: "--startup-taint --ignore-taint --status-taint",
        instead: "Pods must tolerate such a taint, unless you add it to node.startupTaints",
    },
    Unsupported {
        names: "--nodes --node-group-auto-discovery autoDiscovery",
        instead: "No pool is made from it. `muster import cluster-autoscaler` reads the --nodes of the live Deployment",
    },
    Unsupported {
        names: "--v *logtostderr --stderrthreshold --logging-format --namespace --address --kubeconfig --leader-elect* \
                --status-config-map-name --write-status-configmap",
        instead: "That is about Cluster Autoscaler's own process",
    },
];

/// For every autoscaled pool.
#[derive(Clone, Copy, Default)]
pub struct ScaleDownFlags {
    scale_down: ScaleDown,
    repair: Repair,
}

impl ScaleDownFlags {
    /// For flags that cannot be read, and so may forbid it.
    pub fn off() -> Self {
        let mut settings = Self::default();
        settings.scale_down.max_at_once = Share::Machines(Count(0));
        settings
    }

    /// Of two flags with one name, the later counts.
    pub fn from_flags(notes: &mut Notes, flags: Vec<(String, String)>) -> Result<Self> {
        let flags = flags.into_iter().map(|(name, value)| (format!("--{name}"), Value::from(value)));
        let (mut flags, mut settings) = (Fields::new("", flags.collect())?, Self::default());
        if let Some(time) = period(&mut flags, "--scale-down-unneeded-time")? {
            settings.scale_down.idle_for = time;
        }
        if let Some(count) = flags.count("--max-drain-parallelism")? {
            settings.scale_down.max_at_once = Share::Machines(count);
        }
        if flags.boolean("--scale-down-enabled")? == Some(false) {
            settings.scale_down.max_at_once = Share::Machines(Count(0));
        }
        // Repair is how Muster comes to delete a server that is not ready.
        if let Some(time) = period(&mut flags, "--scale-down-unready-time")? {
            settings.repair.not_ready_for = time;
        }
        if let Some(enabled) = flags.boolean("--scale-down-unready-enabled")? {
            settings.repair.enabled = enabled;
        }
        notes.all_left_out(flags.unread(), UNSUPPORTED);
        Ok(settings)
    }

    pub fn apply_to(self, spec: &mut NodePoolSpec) {
        spec.scale_down = self.scale_down;
        spec.repair = self.repair;
    }
}

fn period(flags: &mut Fields, name: &str) -> Result<Option<Period>> {
    let Some(text) = flags.non_empty_text(name)? else { return Ok(None) };
    // Go needs no unit for zero.
    if text == "0" {
        return Ok(Some(Period::seconds(0)));
    }
    let period = text.parse::<Period>().ok().filter(|period| period.0.subsec_nanos() == 0);
    period.map(Some).with_context(|| format!("{name} is not a duration of whole seconds, such as 10m"))
}
