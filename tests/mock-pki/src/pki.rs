//! Certificates in Intel's format. The keys are fixed, so every process has the same PKI.

use openssl::asn1::{Asn1Object, Asn1OctetString, Asn1Time};
use openssl::bn::{BigNum, BigNumContext};
use openssl::ec::{EcGroup, EcKey, EcPoint};
use openssl::ecdsa::EcdsaSig;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::x509::extension::{BasicConstraints, KeyUsage, SubjectKeyIdentifier};
use openssl::x509::{X509, X509Builder, X509Extension, X509NameBuilder};
use troika_attest::EvidenceVerifier;
use troika_wire::Digest;

pub const FMSPC: [u8; 6] = [0, 0x90, 0x6e, 0xa1, 0, 0];
pub const UP_TO_DATE_SVN: u8 = 9;
/// 1.2.840.113741.1.13.1
const SGX_OID: [u8; 9] = [0x2a, 0x86, 0x48, 0x86, 0xf8, 0x4d, 1, 13, 1];

pub struct Pki {
    pub(super) root: CertifiedKey,
    pub(super) platform_authority: CertifiedKey,
    pub(super) tcb_signer: CertifiedKey,
}

pub(super) struct CertifiedKey {
    pub key: PKey<Private>,
    pub certificate: X509,
    /// The PEM chain from this certificate up to the root.
    pub chain: String,
}

impl Pki {
    pub fn new() -> anyhow::Result<Self> {
        let root = CertifiedKey::new("Mock SGX Root CA", None, None)?;
        let platform_authority = CertifiedKey::new("Mock SGX PCK Processor CA", Some(&root), None)?;
        Ok(Self {
            tcb_signer: CertifiedKey::new("Mock SGX TCB Signing", Some(&root), None)?,
            platform_authority,
            root,
        })
    }

    pub fn verifier(&self) -> anyhow::Result<EvidenceVerifier> {
        Ok(EvidenceVerifier::with_root(self.root.certificate.to_der()?))
    }

    /// Issues a PCK certificate for a processor whose components all have security version `svn`.
    pub(super) fn certify_platform(&self, svn: u8) -> anyhow::Result<CertifiedKey> {
        let der = |tag: u8, bytes: &[u8]| match u8::try_from(bytes.len()) {
            Ok(length @ ..128) => [&[tag, length], bytes].concat(),
            _ => [&[tag, 0x82], &(bytes.len() as u16).to_be_bytes()[..], bytes].concat(),
        };
        let field = |arcs: &[u8], tag, bytes: &[u8]| {
            der(0x30, &[der(6, &[&SGX_OID, arcs].concat()), der(tag, bytes)].concat())
        };
        let numbers = (1..=17).flat_map(|arc| field(&[2, arc], 2, &[svn]));
        let tcb: Vec<u8> = numbers.chain(field(&[2, 18], 4, &[svn; 16])).collect();
        let fields = [
            field(&[1], 4, &[7; 16]),
            field(&[2], 0x30, &tcb),
            field(&[3], 4, &[0, 0]),
            field(&[4], 4, &FMSPC),
            field(&[5], 0x0a, &[0]),
        ];
        let oid = Asn1Object::from_str("1.2.840.113741.1.13.1")?;
        let value = Asn1OctetString::new_from_bytes(&der(0x30, &fields.concat()))?;
        let extension = X509Extension::new_from_der(&oid, false, &value)?;
        CertifiedKey::new(
            "Mock SGX PCK Certificate",
            Some(&self.platform_authority),
            Some(extension),
        )
    }
}

impl CertifiedKey {
    pub fn new(
        name: &str,
        issuer: Option<&Self>,
        extension: Option<X509Extension>,
    ) -> anyhow::Result<Self> {
        let (curve, seed) =
            (EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?, Digest::of_bytes(name.as_bytes()).0);
        let (secret, mut point) = (BigNum::from_slice(&seed[..31])?, EcPoint::new(&curve)?);
        point.mul_generator2(&curve, &secret, &mut *BigNumContext::new()?)?;
        let key = PKey::from_ec_key(EcKey::from_private_components(&curve, &secret, &point)?)?;

        let mut subject = X509NameBuilder::new()?;
        subject.append_entry_by_nid(Nid::COMMONNAME, name)?;
        let (subject, mut builder) = (subject.build(), X509Builder::new()?);
        builder.set_version(2)?;
        builder.set_serial_number(&*BigNum::from_slice(&seed[..8])?.to_asn1_integer()?)?;
        builder.set_subject_name(&subject)?;
        builder
            .set_issuer_name(issuer.map_or(&subject, |issuer| issuer.certificate.subject_name()))?;
        builder.set_pubkey(&key)?;
        builder.set_not_before(&*Asn1Time::from_str("20200101000000Z")?)?;
        builder.set_not_after(&*Asn1Time::from_str("20991231000000Z")?)?;
        builder.append_extension(
            SubjectKeyIdentifier::new().build(&builder.x509v3_context(None, None))?,
        )?;
        if name.ends_with("CA") {
            builder.append_extension(BasicConstraints::new().critical().ca().build()?)?;
            builder
                .append_extension(KeyUsage::new().critical().key_cert_sign().crl_sign().build()?)?;
        }
        extension.into_iter().try_for_each(|extension| builder.append_extension(extension))?;
        builder.sign(issuer.map_or(&key, |issuer| &issuer.key), MessageDigest::sha256())?;

        let certificate = builder.build();
        let chain =
            String::from_utf8(certificate.to_pem()?)? + issuer.map_or("", |issuer| &issuer.chain);
        Ok(Self { key, certificate, chain })
    }

    /// Returns the raw ECDSA signature: r followed by s.
    pub fn sign(&self, bytes: &[u8]) -> anyhow::Result<Vec<u8>> {
        let signature = EcdsaSig::sign(&Digest::of_bytes(bytes).0, &*self.key.ec_key()?)?;
        Ok([signature.r().to_vec_padded(32)?, signature.s().to_vec_padded(32)?].concat())
    }
}
