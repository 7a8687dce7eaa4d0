//! The node that a MachineDeployment's next machine becomes.
//!
//! Measured nodes win over the capacity annotations, and those over the infrastructure template's status.

use kube::ResourceExt;
use muster_model::{Node, NodeTemplate, Resources, TO_BE_DELETED, is_known_startup_taint, printable};
use muster_shared::{
    keys as own_keys,
    resources::{
        Capacity, ExtendedResources, Labels, MeasuredNode, NodePool, NodeSettings, Taint, is_extended_resource,
    },
    values::Quantity,
};
use serde_json::json;

use super::{deployment::Deployment, keys, objects::MachineDeployment};

const PODS: u32 = 110;
const GPU: &str = "nvidia.com/gpu";
/// These bound the size of a pool's status.
const MOST_LABELS: usize = 128;
const MOST_OF_THE_REST: usize = 32;
/// How the keys of labels begin that belong to one node.
const OWN_LABELS: [&str; 3] =
    [own_keys::HOSTNAME, "muster.k3s/", "node.kubernetes.io/exclude-from-external-load-balancers"];
/// The same for taints that pass.
const PASSING_TAINTS: [&str; 4] =
    ["muster.k3s/", "node.cluster.x-k8s.io/", TO_BE_DELETED, "DeletionCandidateOfClusterAutoscaler"];

/// A Ready node, and what Muster has applied to it.
pub type Sample<'a> = (&'a Node, &'a NodeSettings);

/// What these nodes have in common, or else what the pool remembers of earlier ones.
pub fn measure(deployment: &Deployment, pool: &NodePool, samples: &[Sample]) -> Option<MeasuredNode> {
    let revision = revision(deployment.object);
    let remembered = pool.status.as_ref().and_then(|status| status.measured_nodes.get(deployment.name));
    let remembered = remembered.filter(|node| node.revision == revision);
    let Some(&(first, applied)) = samples.first() else { return remembered.cloned() };

    let median = |amount: fn(&Resources) -> i64| {
        let mut amounts: Vec<_> = samples.iter().map(|(node, _)| amount(&node.allocatable)).collect();
        amounts.sort_unstable();
        amounts[(amounts.len() - 1) / 2].max(0).unsigned_abs()
    };
    // A device plugin reports late, so what any node has ever offered counts.
    let mut resources = remembered.map(|node| node.resources.clone()).unwrap_or_default();
    for (name, amount) in samples.iter().flat_map(|(node, _)| &node.allocatable.extended) {
        let known = resources.entry(name.clone()).or_default();
        *known = Quantity::from_units(amount.unsigned_abs()).max(*known);
    }
    let of_pool = [applied, &pool.spec.node];
    let is_common_label = |(key, value): &(&String, &String)| {
        samples.iter().all(|(node, _)| node.labels.get(*key) == Some(value))
            && !OWN_LABELS.iter().any(|prefix| key.starts_with(prefix))
            && !of_pool.iter().any(|settings| settings.labels.contains_key(*key))
    };
    let is_common_taint = |taint: &&Taint| {
        let mut pools_taints =
            of_pool.iter().flat_map(|settings| settings.taints.iter().chain(&settings.startup_taints));
        // One that the only node has got since it was first measured is somebody's work on that node.
        let is_by_hand = samples.len() == 1 && remembered.is_some_and(|node| !node.taints.contains(taint));
        samples.iter().all(|(node, _)| node.taints.contains(taint))
            && !is_by_hand
            && !is_known_startup_taint(taint)
            && !PASSING_TAINTS.iter().any(|prefix| taint.key.starts_with(prefix))
            && !pools_taints.any(|own| own.same_slot(taint))
    };
    let labels = first.labels.iter().filter(is_common_label).take(MOST_LABELS);
    Some(MeasuredNode {
        revision,
        allocatable: Capacity {
            cpu: Quantity::from_millis(median(|it| it.cpu)),
            memory: Quantity::from_units(median(|it| it.memory)),
            ephemeral_storage: Quantity::from_units(median(|it| it.storage)),
            pods: median(|it| it.pods).try_into().unwrap_or(PODS),
        },
        resources: resources
            .into_iter()
            .filter(|(name, _)| is_extended_resource(name))
            .take(MOST_OF_THE_REST)
            .collect(),
        labels: labels.map(|(key, value)| (key.clone(), value.clone())).collect(),
        taints: first.taints.iter().filter(is_common_taint).take(MOST_OF_THE_REST).cloned().collect(),
    })
}

fn revision(object: &MachineDeployment) -> String {
    let capacity: Vec<_> = object.annotations.iter().filter(|(key, _)| key.starts_with(keys::CAPACITY)).collect();
    let template = &object.template;
    let parts = json!([template.infrastructure.key(), template.bootstrap, template.failure_domain, capacity]);
    muster_shared::sha256_hex(parts.to_string().as_bytes())[..12].into()
}

/// Or else what a person has to add or correct.
pub fn template(
    deployment: &Deployment,
    pool: &NodePool,
    measured: Option<&MeasuredNode>,
) -> Result<NodeTemplate, String> {
    let declared = Declared(deployment);
    let mut template = NodeTemplate {
        server_type: deployment.name.into(),
        location: deployment.namespace.into(),
        later_labels: declared.labels()?,
        resources: declared.resources()?,
        taints: declared.taints()?,
        volume_limits: declared.list("csi-driver", "name=limit", volume_limit)?.into_iter().collect(),
        ..NodeTemplate::default()
    };
    if let Some(measured) = measured {
        template.allocatable = Some(measured.allocatable);
        template.resources.extend(measured.resources.clone());
        template.later_labels.extend(measured.labels.clone());
        // Somebody may have tainted all its nodes by hand. An empty annotation says that new ones have none.
        if !deployment.object.annotations.contains_key(&format!("{}taints", keys::CAPACITY)) {
            template.taints.retain(|taint| !measured.taints.iter().any(|own| own.same_slot(taint)));
            template.taints.extend(measured.taints.clone());
        }
    }
    template.taints.retain(|taint| !is_known_startup_taint(taint) && taint.key != own_keys::HELD);
    template.later_labels.retain(|key, _| !pool.spec.node.labels.contains_key(key));
    let capacity = template.allocatable.or(declared.capacity()?).ok_or_else(|| nothing_is_known(deployment, pool))?;
    (template.advertised, template.expected) = (capacity, capacity);
    Ok(template)
}

fn nothing_is_known(deployment: &Deployment, pool: &NodePool) -> String {
    let error = deployment.infrastructure.and_then(|template| template.error.as_ref());
    let unread = error.map(|error| format!(", and its template cannot be read ({})", printable(error)));
    format!(
        "{} has no node that pool {} could measure{}: give it the annotations {prefix}cpu and {prefix}memory",
        deployment.title(),
        pool.name_any(),
        unread.unwrap_or_default(),
        prefix = keys::CAPACITY
    )
}

/// What its annotations and its infrastructure template say.
struct Declared<'d>(&'d Deployment<'d>);

impl Declared<'_> {
    fn fault(&self, annotation: &str, text: &str, form: &str) -> String {
        let start: String = text.chars().take(40).collect();
        format!("{} has {start:?} in its annotation {}{annotation}: write {form}", self.0.title(), keys::CAPACITY)
    }

    fn in_status(&self, resource: &str) -> Option<Quantity> {
        self.0.infrastructure?.capacity.get(resource)?.parse().ok()
    }

    fn quantity(&self, annotation: &str, resource: &str) -> Result<Option<Quantity>, String> {
        let Some(text) = self.0.object.capacity(annotation) else { return Ok(self.in_status(resource)) };
        text.parse().map(Some).map_err(|_| self.fault(annotation, text, "a quantity such as 2 or 8Gi"))
    }

    fn list<T>(&self, annotation: &str, form: &str, parse: fn(&str) -> Option<T>) -> Result<Vec<T>, String> {
        let entries = self.0.object.capacity(annotation).into_iter().flat_map(|text| text.split(',')).map(str::trim);
        let entries = entries.filter(|entry| !entry.is_empty());
        entries.map(|entry| parse(entry).ok_or_else(|| self.fault(annotation, entry, form))).collect()
    }

    fn capacity(&self) -> Result<Option<Capacity>, String> {
        let ephemeral_storage = self.quantity("ephemeral-disk", "ephemeral-storage")?.unwrap_or_default();
        let pods = self.quantity("maxPods", "pods")?.map_or(PODS, |pods| pods.units().try_into().unwrap_or(u32::MAX));
        let both = self.quantity("cpu", "cpu")?.zip(self.quantity("memory", "memory")?);
        Ok(both.map(|(cpu, memory)| Capacity { cpu, memory, ephemeral_storage, pods }))
    }

    fn resources(&self) -> Result<ExtendedResources, String> {
        let mut resources = ExtendedResources::new();
        let names = self.0.infrastructure.iter().flat_map(|template| template.capacity.keys());
        for name in names.filter(|name| is_extended_resource(name)) {
            resources.extend(self.in_status(name).map(|amount| (name.clone(), amount)));
        }
        // With a driver, its devices are claimed, and are no resource of the Node.
        let by_default = self.0.object.capacity("dra-driver").is_none().then_some(GPU);
        if let Some(gpu) = self.0.object.capacity("gpu-type").or(by_default) {
            resources.extend(self.quantity("gpu-count", gpu)?.map(|count| (gpu.to_owned(), count)));
        }
        resources.retain(|_, amount| amount.units() > 0);
        Ok(resources)
    }

    fn labels(&self) -> Result<Labels, String> {
        let (object, infrastructure) = (self.0.object, self.0.infrastructure);
        let os = infrastructure.and_then(|it| it.operating_system.clone()).unwrap_or("linux".into());
        let arch = infrastructure.and_then(|it| it.architecture.clone()).unwrap_or("amd64".into());
        let mut labels = Labels::from([(own_keys::OS.into(), os), (own_keys::ARCH.into(), arch)]);
        labels.extend(object.template.failure_domain.clone().map(|zone| (own_keys::ZONE.into(), zone)));
        labels.extend(object.node_labels.clone());
        labels.extend(self.list("labels", "key=value", label)?);
        for (stable, beta) in own_keys::BETA_TWINS {
            labels.extend(labels.get(stable).map(|value| (beta.into(), value.clone())));
        }
        Ok(labels)
    }

    fn taints(&self) -> Result<Vec<Taint>, String> {
        let annotated = self.list("taints", "key=value:NoSchedule", |entry| entry.parse::<Taint>().ok())?;
        let mut taints = self.0.object.node_taints.clone();
        taints.retain(|taint| !annotated.iter().any(|own| own.same_slot(taint)));
        Ok([taints, annotated].concat())
    }
}

fn label(entry: &str) -> Option<(String, String)> {
    let (key, value) = entry.split_once('=')?;
    let (key, value) = (key.trim(), value.trim());
    (own_keys::is_label_key(key) && own_keys::is_label_value(value)).then(|| (key.into(), value.into()))
}

fn volume_limit(entry: &str) -> Option<(String, usize)> {
    let (driver, limit) = entry.split_once('=')?;
    Some((driver.trim().into(), limit.trim().parse().ok()?))
}
