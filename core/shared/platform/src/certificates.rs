//! Issuing X.509 certificates.

use std::time::{SystemTime, UNIX_EPOCH};

use openssl::asn1::Asn1Time;
use openssl::bn::BigNum;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{HasPublic, Id, PKey, PKeyRef, Private};
use openssl::x509::extension::{
    AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage, SubjectAlternativeName,
    SubjectKeyIdentifier,
};
use openssl::x509::{X509, X509Builder, X509Extension, X509NameBuilder};
use troika_wire::term::PublicKey;

use crate::{PlatformError, SigningKey, random};

/// The server name under which a node presents a certificate signed by its node key.
pub const NODE_SERVER_NAME: &str = "node.troika.invalid";
const DAY_SECONDS: i64 = 24 * 60 * 60;

/// A private key and its certificate chain, leaf first.
#[derive(Clone)]
pub struct KeyAndChain {
    pub key: PKey<Private>,
    pub chain: Vec<X509>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CertificatePurpose {
    /// Can certify only loopback names, so a browser that trusts it risks nothing else.
    LoopbackAuthority,
    LoopbackServer,
    /// The same without the IP address, which BoringSSL rejects if the CA constrains addresses.
    LocalhostServer,
    PeerLink,
    OwnServer,
    Client {
        days: u16,
    },
}

/// P-256, because browsers do not accept Ed25519.
pub fn generate_tls_key() -> Result<PKey<Private>, PlatformError> {
    let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?;
    Ok(PKey::from_ec_key(EcKey::generate(&curve)?)?)
}

pub fn self_signed(
    purpose: CertificatePurpose,
    name: &str,
    key: PKey<Private>,
) -> Result<KeyAndChain, PlatformError> {
    Ok(KeyAndChain { chain: vec![issue(purpose, name, &key, &key, None)?], key })
}

/// Issues a DER certificate, signed by the node key, for one of the node's link keys.
pub fn certify_link(node_key: &SigningKey, link_key: PublicKey) -> Result<Vec<u8>, PlatformError> {
    let link_key = PKey::public_key_from_raw_bytes(&link_key.0, Id::ED25519)?;
    Ok(issue(CertificatePurpose::PeerLink, "link", &link_key, &node_key.0, None)?.to_der()?)
}

/// Issues a certificate, signed by the node key, for the node's own TLS key.
pub fn certify_tls_key(
    node_key: &SigningKey,
    tls_key: PKey<Private>,
) -> Result<KeyAndChain, PlatformError> {
    let certificate =
        issue(CertificatePurpose::OwnServer, NODE_SERVER_NAME, &tls_key, &node_key.0, None)?;
    Ok(KeyAndChain { key: tls_key, chain: vec![certificate] })
}

/// Whether [`certify_tls_key`] issued the certificate with this node key.
pub fn is_node_certificate(certificate: &X509, node_key: &PublicKey) -> bool {
    let key = PKey::public_key_from_raw_bytes(&node_key.0, Id::ED25519);
    let is_signed = key.and_then(|key| certificate.verify(&key)).unwrap_or(false);
    crate::clear_openssl_errors();
    // The node key also certifies link keys, and the host holds the broker's. Those are not P-256.
    is_signed && certificate.public_key().is_ok_and(|key| key.id() == Id::EC)
}

impl KeyAndChain {
    pub fn to_pem(&self) -> Result<Vec<u8>, PlatformError> {
        let chain = self.chain.iter().map(|one| one.to_pem());
        let all: Result<Vec<_>, _> =
            [self.key.private_key_to_pem_pkcs8()].into_iter().chain(chain).collect();
        Ok(all?.concat())
    }

    pub fn for_link(link_key: &SigningKey, certificate_der: &[u8]) -> Result<Self, PlatformError> {
        Ok(Self { key: link_key.0.clone(), chain: vec![X509::from_der(certificate_der)?] })
    }
}

/// Without `issuer` the certificate names itself as its issuer.
pub fn issue(
    purpose: CertificatePurpose,
    name: &str,
    subject_key: &PKeyRef<impl HasPublic>,
    signing_key: &PKeyRef<Private>,
    issuer: Option<&X509>,
) -> Result<X509, PlatformError> {
    let mut subject = X509NameBuilder::new()?;
    subject.append_entry_by_nid(Nid::COMMONNAME, name)?;
    let subject = subject.build();

    let mut builder = X509Builder::new()?;
    builder.set_version(2)?;
    builder.set_serial_number(&*BigNum::from_slice(&random::<16>()?)?.to_asn1_integer()?)?;
    builder.set_subject_name(&subject)?;
    builder.set_issuer_name(issuer.map_or(&subject, |issuer| issuer.subject_name()))?;
    builder.set_pubkey(subject_key)?;

    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64;
    let days = match purpose {
        CertificatePurpose::LoopbackAuthority => 3650,
        CertificatePurpose::Client { days } => days.into(),
        _ => 365,
    };
    builder.set_not_before(&*Asn1Time::from_unix(now - DAY_SECONDS)?)?;
    builder.set_not_after(&*Asn1Time::from_unix(now + days * DAY_SECONDS)?)?;

    for extension in extensions(purpose, &builder, issuer)? {
        builder.append_extension(extension)?;
    }
    let is_edwards = signing_key.id() == Id::ED25519;
    let digest = if is_edwards { MessageDigest::null() } else { MessageDigest::sha256() };
    builder.sign(signing_key, digest)?;
    Ok(builder.build())
}

fn extensions(
    purpose: CertificatePurpose,
    builder: &X509Builder,
    issuer: Option<&X509>,
) -> Result<Vec<X509Extension>, PlatformError> {
    let context = builder.x509v3_context(issuer.map(|issuer| &**issuer), None);
    let mut all = vec![SubjectKeyIdentifier::new().build(&context)?];
    if issuer.is_some() {
        all.push(AuthorityKeyIdentifier::new().keyid(true).build(&context)?);
    }
    match purpose {
        CertificatePurpose::LoopbackAuthority => {
            let loopback = "critical,permitted;DNS:localhost,permitted;IP:127.0.0.0/255.0.0.0";
            #[expect(deprecated, reason = "name constraints have no builder")]
            let constraints = X509Extension::new_nid(None, None, Nid::NAME_CONSTRAINTS, loopback)?;
            all.push(constraints);
            all.push(BasicConstraints::new().critical().ca().pathlen(0).build()?);
            all.push(KeyUsage::new().critical().key_cert_sign().build()?);
        }
        CertificatePurpose::LoopbackServer | CertificatePurpose::LocalhostServer => {
            all.push(BasicConstraints::new().critical().build()?);
            all.push(KeyUsage::new().critical().digital_signature().build()?);
            all.push(ExtendedKeyUsage::new().server_auth().build()?);
            let mut names = SubjectAlternativeName::new();
            if purpose == CertificatePurpose::LoopbackServer {
                names.ip("127.0.0.1");
            }
            all.push(names.dns("localhost").build(&context)?);
        }
        CertificatePurpose::Client { .. } => {
            all.push(BasicConstraints::new().critical().build()?);
            all.push(KeyUsage::new().critical().digital_signature().build()?);
            all.push(ExtendedKeyUsage::new().client_auth().build()?);
        }
        CertificatePurpose::PeerLink | CertificatePurpose::OwnServer => {}
    }
    Ok(all)
}
