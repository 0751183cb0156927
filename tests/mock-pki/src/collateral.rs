//! Builds collateral for the mock platform, with any validity period.

use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use humantime::format_rfc3339_seconds as date;
use openssl::asn1::Asn1Time;
use openssl::bn::BigNum;
use openssl::hash::MessageDigest;
use openssl::x509::extension::{AuthorityKeyIdentifier, CrlNumber};
use openssl::x509::{X509Builder, X509CrlBuilder};
use serde_json::json;
use troika_api::Collateral;

use super::pki::{CertifiedKey, FMSPC, Pki, UP_TO_DATE_SVN};
use super::quote::QUOTING_ENCLAVE;

impl Pki {
    pub fn collateral(&self, valid: Range<SystemTime>) -> anyhow::Result<Collateral> {
        let (issued, next) = (date(valid.start).to_string(), date(valid.end).to_string());
        let level = |svn: u8, status, advisories: &[&str]| {
            let tcb = json!({ "sgxtcbcomponents": vec![json!({ "svn": svn }); 16], "pcesvn": svn });
            json!({ "tcb": tcb, "tcbDate": issued, "tcbStatus": status, "advisoryIDs": advisories })
        };
        let tcb_info = json!({
            "id": "SGX", "version": 3, "issueDate": issued, "nextUpdate": next,
            "fmspc": hex::encode_upper(FMSPC), "pceId": "0000", "tcbType": 0, "tcbEvaluationDataNumber": 1,
            "tcbLevels": [level(UP_TO_DATE_SVN, "UpToDate", &[]), level(1, "OutOfDate", &["MOCK-SA-00001"])],
        });
        let qe_identity = json!({
            "id": "QE", "version": 2, "issueDate": issued, "nextUpdate": next, "tcbEvaluationDataNumber": 1,
            "miscselect": "00000000", "miscselectMask": "FFFFFFFF",
            "attributes": "00".repeat(16), "attributesMask": "FF".repeat(16),
            "mrsigner": QUOTING_ENCLAVE.signer, "isvprodid": QUOTING_ENCLAVE.product,
            "tcbLevels": [{ "tcb": { "isvsvn": 1 }, "tcbDate": issued, "tcbStatus": "UpToDate" }],
        });
        // The added whitespace makes the signature fail if a client re-serializes the JSON.
        let [tcb_info, qe_identity] = [tcb_info, qe_identity].map(|body| format!("{body:#}"));
        Ok(Collateral {
            pck_crl_issuer_chain: self.platform_authority.chain.clone(),
            root_ca_crl: empty_revocation_list(&self.root, &valid)?,
            pck_crl: empty_revocation_list(&self.platform_authority, &valid)?,
            tcb_info_issuer_chain: self.tcb_signer.chain.clone(),
            tcb_info_signature: self.tcb_signer.sign(tcb_info.as_bytes())?,
            tcb_info,
            qe_identity_issuer_chain: self.tcb_signer.chain.clone(),
            qe_identity_signature: self.tcb_signer.sign(qe_identity.as_bytes())?,
            qe_identity,
        })
    }
}

fn empty_revocation_list(
    issuer: &CertifiedKey,
    valid: &Range<SystemTime>,
) -> anyhow::Result<Vec<u8>> {
    let time = |time: SystemTime| {
        anyhow::Ok(Asn1Time::from_unix(time.duration_since(UNIX_EPOCH)?.as_secs().try_into()?)?)
    };
    let (mut list, certificate) = (X509CrlBuilder::new()?, X509Builder::new()?);
    list.set_issuer_name(issuer.certificate.subject_name())?;
    list.set_last_update(&*time(valid.start)?)?;
    list.set_next_update(&*time(valid.end)?)?;
    let context = certificate.x509v3_context(Some(&issuer.certificate), None);
    list.append_extension(AuthorityKeyIdentifier::new().keyid(true).build(&context)?)?;
    list.append_extension(CrlNumber::new(BigNum::from_u32(1)?)?.build()?)?;
    list.sign(&issuer.key, MessageDigest::sha256())?;
    Ok(list.build()?.to_der()?)
}
