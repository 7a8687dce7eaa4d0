//! The kubelet's certificate.

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::data_folder;
use crate::host::Host;

/// The kubelet's identity, which k3s gets from its server at every start.
#[derive(Clone, Debug, PartialEq)]
pub struct Credentials {
    pub node: String,
    pub certificate: String,
    pub key: String,
    pub server_ca: Vec<u8>,
    pub issued: Timestamp,
    pub expires: Timestamp,
}

impl Credentials {
    /// `None` also while k3s is in the middle of writing them.
    pub fn find(host: &Host) -> Result<Option<Self>> {
        let folder = format!("{}/agent", data_folder(host)?);
        let certificate = format!("{folder}/client-kubelet.crt");
        let key = format!("{folder}/client-kubelet.key");
        let pem = host.read(&certificate)?.unwrap_or_default();
        let server_ca = host.read(&format!("{folder}/server-ca.crt"))?.unwrap_or_default();
        let has_key = host.read(&key)?.is_some_and(|key| !key.is_empty());
        if !has_key || server_ca.is_empty() {
            return Ok(None);
        }
        let parse = || {
            let (_, block) = x509_parser::pem::parse_x509_pem(&pem).ok()?;
            let parsed = block.parse_x509().ok()?;
            let user = parsed.subject().iter_common_name().next()?.as_str().ok()?;
            Some(Self {
                node: user.strip_prefix("system:node:")?.into(),
                certificate,
                key,
                server_ca,
                issued: Timestamp::from_second(parsed.validity().not_before.timestamp()).ok()?,
                expires: Timestamp::from_second(parsed.validity().not_after.timestamp()).unwrap_or(Timestamp::MAX),
            })
        };
        Ok(parse())
    }

    pub fn require(host: &Host) -> Result<Self> {
        Self::find(host)?.context("k3s has no kubelet certificate here: see `journalctl -u k3s-agent`")
    }
}
