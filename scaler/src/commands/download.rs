use crate::user_data::AgentSource;

/// Where machines get the agent, unless their image has it.
#[derive(Clone, Debug, clap::Args)]
pub struct AgentDownload {
    /// The folder that holds muster-agent-linux-amd64 and -arm64 [default: the image must have the agent]
    #[arg(long = "agent-url", env = "MUSTER_AGENT_URL", requires = "checksums", value_name = "URL")]
    pub url: Option<String>,
    /// Their checksums, as amd64=HEX,arm64=HEX
    #[arg(long = "agent-sha256", env = "MUSTER_AGENT_SHA256", value_delimiter = ',', value_parser = checksum, value_name = "ARCH=HEX")]
    checksums: Vec<(String, String)>,
}

impl AgentDownload {
    pub fn checksum(&self, arch: &str) -> Option<&str> {
        self.checksums.iter().find(|(own, _)| own == arch).map(|(_, sha256)| sha256.as_str())
    }

    pub fn source(&self, arch: &str) -> Option<AgentSource> {
        Some(AgentSource { url: self.url.clone()?, sha256: self.checksum(arch)?.into() })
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
