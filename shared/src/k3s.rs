//! What k3s says of itself through the Kubernetes API. How it is installed is known to the agent alone.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

/// On a Node: where flannel sends the traffic for its pods.
pub const FLANNEL_ADDRESS: &str = "flannel.alpha.coreos.com/public-ip";
/// On a Node: the flags and configuration that it was started with.
pub const NODE_ARGS: &str = "k3s.io/node-args";

/// With commas between them.
pub fn pod_ranges(servers: &[Node]) -> String {
    flag(servers, "--cluster-cidr").unwrap_or("10.42.0.0/16".into())
}

/// With commas between them.
pub fn service_ranges(servers: &[Node]) -> String {
    flag(servers, "--service-cidr").unwrap_or("10.43.0.0/16".into())
}

fn flag(servers: &[Node], name: &str) -> Option<String> {
    servers.iter().find_map(|node| {
        let arguments: Vec<String> = serde_json::from_str(node.annotations().get(NODE_ARGS)?).ok()?;
        let mut words = arguments.iter().flat_map(|argument| argument.splitn(2, '='));
        words.find(|word| *word == name)?;
        words.next().map(str::to_owned)
    })
}

/// As `https://HOST:PORT`. The agent takes no other, so the scaler must order with no other.
pub fn is_server_url(text: &str) -> bool {
    let is_plain = |url: http::Uri| url.scheme_str() == Some("https") && url.path() == "/";
    text.parse().is_ok_and(is_plain) && !text.contains('@')
}

/// Whether the URL leads to the machine that uses it.
pub fn is_local_url(text: &str) -> bool {
    let Ok(url) = text.parse::<http::Uri>() else { return false };
    let host = url.host().unwrap_or_default();
    let ip = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    host.eq_ignore_ascii_case("localhost") || ip.is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_url_has_no_path_and_no_user() {
        assert!(
            ["https://10.0.0.2:6443", "https://k3s.example/", "https://[fd00::1]:6443"].into_iter().all(is_server_url)
        );
        for text in ["http://a:6443", "https://a/k8s/clusters/1", "https://user@a", "a:6443", ""] {
            assert!(!is_server_url(text), "{text}");
        }
    }
}
