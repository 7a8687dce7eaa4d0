//! A ticket is a k3s bootstrap token in its secure form, `K10<CA hash>::<id>.<secret>`.

use std::{collections::BTreeMap, str::FromStr};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use ring::rand::{SecureRandom, SystemRandom};
use secrecy::{ExposeSecret, SecretString};
use x509_parser::pem::Pem;

use crate::{keys, sha256_hex, values::Period};

/// Where Kubernetes looks for bootstrap tokens.
pub const NAMESPACE: &str = "kube-system";
/// Every ticket is in this group, and in `<group>:<pool>`.
pub const GROUP: &str = "system:bootstrappers:muster";
/// A ticket in this group may create Machines in its pool.
pub const REUSABLE_GROUP: &str = "system:bootstrappers:muster-reusable";
/// On a Machine that a reusable ticket created, so that the ticket outlives its join. The value tells machines apart.
pub const REUSABLE: &str = "muster.k3s/reusable-ticket";
/// On a Node: the id of the reusable ticket that the node itself allows to create its Machine.
pub const CONSENT: &str = "muster.k3s/adopt-with-ticket";

/// A Machine that was invited and has not joined by then is removed, with its ticket.
pub const INVITATION_LASTS: Period = Period::minutes(24 * 60);

/// Lets one machine join. `Debug` hides the secret.
#[derive(Clone, Debug)]
pub struct Ticket {
    ca_hash: String,
    id: String,
    secret: SecretString,
}

#[derive(Debug, thiserror::Error)]
pub enum TicketError {
    // The text is left out, since it may be another kind of token.
    #[error("the ticket is not of the form K10<CA hash>::<id>.<secret>; copy it again, whole")]
    Malformed,
    #[error("the system gave no random numbers for a ticket")]
    NoRandomness,
}

impl Ticket {
    pub fn mint(ca_bundle: &[u8]) -> Result<Self, TicketError> {
        Ok(Self { ca_hash: ca_hash(ca_bundle), id: random_word(6)?, secret: random_word(16)?.into() })
    }

    /// The public part. The API server knows the holder as `system:bootstrap:<id>`.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Whether `ca_bundle`, as served at `/cacerts`, is the one that this ticket pins.
    pub fn pins(&self, ca_bundle: &[u8]) -> bool {
        ca_hash(ca_bundle) == self.ca_hash
    }

    /// The bearer token for the API server.
    pub fn bearer(&self) -> SecretString {
        format!("{}.{}", self.id, self.secret.expose_secret()).into()
    }

    /// The whole ticket, as the agent and k3s take it.
    pub fn text(&self) -> SecretString {
        format!("K10{}::{}", self.ca_hash, self.bearer().expose_secret()).into()
    }

    /// This ticket without its power: it still pins the CA, and k3s can still parse it.
    pub fn spent(&self) -> Self {
        Self { secret: "0".repeat(16).into(), ..self.clone() }
    }

    /// The Secret that makes the cluster accept this ticket.
    pub fn to_secret(&self, pool: &str, description: &str, expires: Timestamp) -> Secret {
        self.secret_in(format!("{GROUP},{GROUP}:{pool}"), pool, description, expires)
    }

    /// The same for a ticket with which any number of machines can add themselves to the pool.
    pub fn to_reusable_secret(&self, pool: &str, description: &str, expires: Timestamp) -> Secret {
        self.secret_in(format!("{GROUP},{GROUP}:{pool},{REUSABLE_GROUP}"), pool, description, expires)
    }

    fn secret_in(&self, groups: String, pool: &str, description: &str, expires: Timestamp) -> Secret {
        let data = [
            ("token-id", self.id.clone()),
            ("token-secret", self.secret.expose_secret().into()),
            ("description", description.into()),
            ("expiration", format!("{expires:.0}")),
            ("usage-bootstrap-authentication", "true".into()),
            ("auth-extra-groups", groups),
        ];
        Secret {
            metadata: ObjectMeta {
                name: Some(secret_name(&self.id)),
                namespace: Some(NAMESPACE.into()),
                labels: Some(BTreeMap::from([(keys::POOL.into(), pool.into())])),
                ..ObjectMeta::default()
            },
            type_: Some("bootstrap.kubernetes.io/token".into()),
            string_data: Some(data.into_iter().map(|(key, value)| (key.into(), value)).collect()),
            ..Secret::default()
        }
    }
}

pub fn secret_name(id: &str) -> String {
    format!("bootstrap-token-{id}")
}

impl FromStr for Ticket {
    type Err = TicketError;

    fn from_str(text: &str) -> Result<Self, TicketError> {
        let parse = || {
            let (hash, credentials) = text.trim().strip_prefix("K10")?.split_once("::")?;
            let (id, secret) = credentials.split_once('.')?;
            let word = |text: &str, length| text.len() == length && text.bytes().all(|b| ALPHABET.contains(&b));
            if !(word(hash, 64) && word(id, 6) && word(secret, 16)) {
                return None;
            }
            Some(Self { ca_hash: hash.into(), id: id.into(), secret: secret.into() })
        };
        parse().ok_or(TicketError::Malformed)
    }
}

const ALPHABET: &[u8; 36] = b"abcdefghijklmnopqrstuvwxyz0123456789";

fn random_word(length: usize) -> Result<String, TicketError> {
    let letter = |_| {
        let mut bytes = [0; 8];
        SystemRandom::new().fill(&mut bytes).map_err(|_| TicketError::NoRandomness)?;
        // From 64 bits, the bias of the remainder is far too small to matter.
        Ok(char::from(ALPHABET[(u64::from_le_bytes(bytes) % 36) as usize]))
    };
    (0..length).map(letter).collect()
}

/// Hashes a CA bundle as k3s does: the raw bytes of a lone certificate, or the root of a chain.
pub fn ca_hash(bundle: &[u8]) -> String {
    sha256_hex(chain_root(bundle).as_deref().unwrap_or(bundle))
}

/// The DER of the self-signed certificate that the bundle's first one chains to, by checked signatures.
fn chain_root(bundle: &[u8]) -> Option<Vec<u8>> {
    let blocks: Vec<Pem> = Pem::iter_from_buffer(bundle).collect::<Result<_, _>>().ok()?;
    let certificates: Vec<_> = blocks.iter().map(Pem::parse_x509).collect::<Result<_, _>>().ok()?;
    let mut current = 0;
    for _ in 1..certificates.len() {
        let child = &certificates[current];
        current = (1..certificates.len()).find(|&index| {
            let issuer = &certificates[index];
            issuer.is_ca()
                && issuer.subject() == child.issuer()
                && child.verify_signature(Some(issuer.public_key())).is_ok()
        })?;
        if certificates[current].subject() == certificates[current].issuer() {
            return Some(blocks[current].contents.clone());
        }
    }
    None
}

/// The certificates of `bundle` that a ticket's hash vouches for, as DER.
///
/// The hash of a chain covers its root alone, so anyone on the path could append a CA of their own.
pub fn vouched_for(bundle: &[u8]) -> Vec<Vec<u8>> {
    let blocks = Pem::iter_from_buffer(bundle).map_while(Result::ok);
    let Some(root) = chain_root(bundle) else { return blocks.map(|block| block.contents).collect() };
    let mut waiting: Vec<Pem> = blocks.filter(|block| block.contents != root).collect();
    let mut trusted = vec![root];
    let signed_by = |child: &Pem, issuer: &[u8]| {
        let (Ok(child), Ok((_, issuer))) = (child.parse_x509(), x509_parser::parse_x509_certificate(issuer)) else {
            return false;
        };
        child.is_ca() && child.verify_signature(Some(issuer.public_key())).is_ok()
    };
    while let Some(next) = waiting.iter().position(|child| trusted.iter().any(|issuer| signed_by(child, issuer))) {
        trusted.push(waiting.swap_remove(next).contents);
    }
    trusted
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

    use super::*;

    fn authority(name: &str, parent: Option<&CertifiedIssuer<'_, KeyPair>>) -> CertifiedIssuer<'static, KeyPair> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let key = KeyPair::generate().unwrap();
        match parent {
            Some(parent) => CertifiedIssuer::signed_by(params, key, parent).unwrap(),
            None => CertifiedIssuer::self_signed(params, key).unwrap(),
        }
    }

    #[test]
    fn a_ticket_survives_its_text_and_hides_its_secret() {
        let ticket = Ticket::mint(b"ca\n").unwrap();
        let again: Ticket = format!("{}\r\n", ticket.text().expose_secret()).parse().unwrap();
        assert_eq!(again.bearer().expose_secret(), ticket.bearer().expose_secret());
        assert!(again.pins(b"ca\n") && !again.pins(b"ca"));
        assert!(!format!("{ticket:?}").contains(ticket.secret.expose_secret()));
    }

    #[test]
    fn a_server_token_is_no_ticket() {
        assert!(format!("K10{}::server:password", "a".repeat(64)).parse::<Ticket>().is_err());
        assert!("abcdef.0123456789abcdef".parse::<Ticket>().is_err());
    }

    #[test]
    fn a_lone_certificate_is_hashed_as_served_and_a_chain_by_its_root() {
        let root = authority("root", None);
        let middle = authority("middle", Some(&root));
        let server = authority("server", Some(&middle));
        assert_eq!(ca_hash(root.pem().as_bytes()), sha256_hex(root.pem().as_bytes()));
        let chain = [server.pem(), middle.pem(), root.pem()].concat();
        assert_eq!(ca_hash(chain.as_bytes()), sha256_hex(root.der()));
    }

    #[test]
    fn a_stranger_appended_to_a_chain_is_not_trusted() {
        let root = authority("root", None);
        let server = authority("server", Some(&root));
        let bundle = [server.pem(), root.pem(), authority("stranger", None).pem()].concat();
        assert_eq!(vouched_for(bundle.as_bytes()), [root.der().to_vec(), server.der().to_vec()]);
    }
}
