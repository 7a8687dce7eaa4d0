use muster_shared::{keys, sha256_hex};

use crate::user_data::AgentSource;

/// Where machines get the agent, unless their image has it.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct AgentDownload {
    /// The folder that holds muster-agent-linux-amd64 and -arm64 [default: see --agent-service]
    #[arg(long = "agent-url", env = "MUSTER_AGENT_URL", requires = "checksums", value_name = "URL")]
    pub url: Option<String>,
    /// Their checksums, as amd64=HEX,arm64=HEX
    #[arg(long = "agent-sha256", env = "MUSTER_AGENT_SHA256", value_delimiter = ',', value_parser = checksum, value_name = "ARCH=HEX")]
    checksums: Vec<(String, String)>,
    /// Without --agent-url: the scaler's Service, which machines ask through the API server
    #[arg(long = "agent-service", env = "MUSTER_AGENT_SERVICE", value_parser = service, value_name = "NAMESPACE/NAME:PORT")]
    pub service: Option<AgentService>,
}

#[derive(Clone, Debug)]
pub struct AgentService {
    pub namespace: String,
    pub name: String,
    pub port: String,
}

fn service(text: &str) -> Result<AgentService, &'static str> {
    const ADVICE: &str = "write it as in muster-system/muster:http";
    let (namespace, rest) = text.split_once('/').ok_or(ADVICE)?;
    let (name, port) = rest.split_once(':').ok_or(ADVICE)?;
    if ![namespace, name, port].into_iter().all(keys::is_host_label) {
        return Err(ADVICE);
    }
    Ok(AgentService { namespace: namespace.into(), name: name.into(), port: port.into() })
}

impl AgentDownload {
    pub fn checksum(&self, arch: &str) -> Option<&str> {
        self.checksums.iter().find(|(own, _)| own == arch).map(|(_, sha256)| sha256.as_str())
    }

    pub fn source(&self, ca_bundle: &[u8]) -> Option<AgentSource> {
        if let Some(url) = self.url.clone() {
            let [amd64, arm64] = ["amd64", "arm64"].map(|arch| self.checksum(arch).unwrap_or_default().into());
            return Some(AgentSource::Web { url, amd64, arm64 });
        }
        let AgentService { namespace, name, port } = self.service.as_ref()?;
        let path = format!("/api/v1/namespaces/{namespace}/services/{name}:{port}/proxy/agent");
        // Of the bytes as served, which a shell can check. A ticket pins a chain by its root alone.
        Some(AgentSource::Scaler { path, ca_sha256: sha256_hex(ca_bundle) })
    }
}

fn checksum(text: &str) -> Result<(String, String), &'static str> {
    let text = text.trim().to_lowercase();
    match text.split_once('=') {
        Some((arch @ ("amd64" | "arm64"), sum)) if hex::decode(sum).is_ok_and(|bytes| bytes.len() == 32) => {
            Ok((arch.into(), sum.into()))
        }
        _ => Err("write amd64= or arm64=, and then the 64 hex digits of a SHA-256"),
    }
}
