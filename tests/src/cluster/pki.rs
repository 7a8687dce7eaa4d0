//! Certificate authorities.

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};

use crate::api::Identity;

/// In days. k3s makes its authorities for ten years, and these are those of an old cluster.
const AUTHORITY_AGE: i32 = 7 * 365;

pub struct Authority {
    /// Its certificate, in PEM.
    pub certificate: String,
    /// Its key, in PEM.
    pub key: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn new(name: &str) -> Result<Self> {
        let mut params = subject(name, None);
        set_validity(&mut params, 10 * 365 - AUTHORITY_AGE);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        Ok(Self {
            certificate: params.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
            issuer: Issuer::new(params, key),
        })
    }

    /// A certificate for a server with these names or addresses.
    pub fn server(&self, names: &[String]) -> Result<Identity> {
        let mut params = subject("k3s", None);
        params.subject_alt_names = CertificateParams::new(names)?.subject_alt_names;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        self.issue(&params)
    }

    pub fn client(&self, user: &str, group: Option<&str>) -> Result<Identity> {
        self.aged_client(user, group, 0)
    }

    /// `age` is in days.
    pub fn aged_client(&self, user: &str, group: Option<&str>, age: i32) -> Result<Identity> {
        self.issue(&client(user, group, age))
    }

    /// Signs the key in a DER request. As in k3s, the subject that it asks for is ignored.
    pub fn sign(&self, request: &[u8], user: &str, group: Option<&str>) -> Result<String> {
        let request = CertificateSigningRequestParams::from_der(&request.into())?;
        Ok(client(user, group, 0).signed_by(&request.public_key, &self.issuer)?.pem())
    }

    fn issue(&self, params: &CertificateParams) -> Result<Identity> {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        Ok(Identity { certificate: params.signed_by(&key, &self.issuer)?.pem(), key: key.serialize_pem() })
    }
}

fn client(user: &str, group: Option<&str>, age: i32) -> CertificateParams {
    let mut params = subject(user, group);
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    // k3s issues for 365 days.
    set_validity(&mut params, 365 - age);
    params
}

/// As in k3s from before October 2025, a certificate starts when its authority does.
fn set_validity(params: &mut CertificateParams, days_left: i32) {
    let now = jiff::Timestamp::now().as_second();
    let in_days = |days: i32| {
        let seconds = now + i64::from(days) * 24 * 3600;
        rcgen::date_time_ymd(1970, 1, 1) + std::time::Duration::from_secs(seconds.unsigned_abs())
    };
    (params.not_before, params.not_after) = (in_days(-AUTHORITY_AGE), in_days(days_left));
}

fn subject(name: &str, organization: Option<&str>) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    if let Some(organization) = organization {
        params.distinguished_name.push(DnType::OrganizationName, organization);
    }
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// The three authorities of a k3s cluster.
pub struct Pki {
    pub server: Authority,
    pub client: Authority,
    pub request_header: Authority,
}

impl Pki {
    pub fn new() -> Result<Self> {
        Ok(Self {
            server: Authority::new("k3s-server-ca")?,
            client: Authority::new("k3s-client-ca")?,
            request_header: Authority::new("k3s-request-header-ca")?,
        })
    }
}
