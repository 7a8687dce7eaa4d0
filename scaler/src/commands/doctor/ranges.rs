//! The addresses that the cluster gives to pods and services.

use ipnet::IpNet;
use k8s_openapi::api::{core::v1::Node, networking::v1::ServiceCIDR};
use muster_shared::k3s;

pub struct Ranges {
    pub pods: Vec<IpNet>,
    pub services: Vec<IpNet>,
}

impl Ranges {
    /// The API holds no pod range, so that is what the servers were started with.
    pub fn of(servers: &[Node], service_ranges: &[ServiceCIDR]) -> Self {
        let listed = service_ranges.iter().filter_map(|it| it.spec.as_ref()?.cidrs.as_ref()).flatten();
        let listed: Vec<_> = listed.filter_map(|range| range.parse().ok()).collect();
        Self {
            pods: parse(&k3s::pod_ranges(servers)),
            services: if listed.is_empty() { parse(&k3s::service_ranges(servers)) } else { listed },
        }
    }

    /// What the subnet collides with.
    pub fn overlapping(&self, subnet: &str) -> Option<(&'static str, IpNet)> {
        let subnet: IpNet = subnet.parse().ok()?;
        let mut all = self.pods.iter().map(|it| ("pod", *it)).chain(self.services.iter().map(|it| ("service", *it)));
        all.find(|(_, range)| range.contains(&subnet) || subnet.contains(range))
    }
}

fn parse(ranges: &str) -> Vec<IpNet> {
    ranges.split(',').filter_map(|range| range.trim().parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;

    use super::*;

    #[test]
    fn a_servers_flags_replace_the_defaults_of_k3s() {
        let mut server = Node::default();
        let arguments = r#"["server","--cluster-cidr","10.244.0.0/16,fd00::/56","--service-cidr=10.96.0.0/12"]"#;
        server.annotations_mut().insert(k3s::NODE_ARGS.into(), arguments.into());
        let (own, default) = (Ranges::of(&[server], &[]), Ranges::of(&[], &[]));
        let hit = |ranges: &Ranges, subnet| ranges.overlapping(subnet).map(|(what, _)| what);
        assert_eq!([hit(&default, "10.42.1.0/24"), hit(&default, "10.0.0.0/8")], [Some("pod"); 2]);
        assert_eq!([hit(&own, "10.42.1.0/24"), hit(&own, "10.100.0.0/24")], [None, Some("service")]);
    }
}
