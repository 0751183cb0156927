//! Verifies DCAP quotes. `dcap-qvl` checks the signatures; the policy is applied separately.

use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use dcap_qvl::quote::Quote;
use dcap_qvl::verify::QuoteVerifier;
use dcap_qvl::{QuoteCollateralV3, QuotePolicy, intel};
use openssl::x509::X509Crl;
use serde::Deserialize;
use troika_api::{Collateral, Tcb};
use troika_platform::SgxReport;
use troika_platform::identities::unix_seconds;

use crate::EvidenceError;

const QUOTE_HEADER_BYTES: usize = 48;

/// Holds the root certificate that every quote must chain to.
#[derive(Clone)]
pub struct EvidenceVerifier(Option<Vec<u8>>);

pub struct VerifiedQuote {
    pub report: SgxReport,
    pub tcb: Tcb,
    pub expires: SystemTime,
}

impl EvidenceVerifier {
    pub const INTEL: Self = Self(None);

    /// For tests. No setting makes a shipped program call this.
    pub fn with_root(certificate_der: Vec<u8>) -> Self {
        Self(Some(certificate_der))
    }

    pub fn verify_quote(
        &self,
        quote: &[u8],
        collateral: &Collateral,
        now: SystemTime,
    ) -> Result<VerifiedQuote, EvidenceError> {
        parse(quote)?;
        let Range { start: from, end: expires } = validity(collateral)?;
        if now < from {
            return Err(EvidenceError::NotYetValid { from, now: now.max(UNIX_EPOCH) });
        } else if now >= expires {
            return Err(EvidenceError::Expired { at: expires, now });
        }
        let seconds = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let verifier = self.0.clone().map_or_else(QuoteVerifier::new_prod, QuoteVerifier::new);
        let policy = QuotePolicy::claims_only(seconds);
        // The policy check rejects a debug enclave, with a clearer message.
        let claims = verifier
            .allow_debug(true)
            .verify_with_policy(quote, convert(collateral), seconds, &policy)
            .map_err(|error| EvidenceError::InvalidQuote(format!("{error:#}")))?;

        let status = serde_json::from_value(claims.tcb.status.to_string().into());
        let tcb = Tcb {
            status: status.map_err(|_| EvidenceError::UnreadableCollateral)?,
            advisories: claims.tcb.advisory_ids,
            collateral_expires: humantime::format_rfc3339_seconds(expires).to_string(),
        };
        let report = quote.get(QUOTE_HEADER_BYTES..).and_then(SgxReport::parse);
        Ok(VerifiedQuote { report: report.ok_or(EvidenceError::NoQuote)?, tcb, expires })
    }
}

/// The parameters of a PCCS request: the platform's FMSPC in hex, and the type of its PCK CA.
pub fn platform_of(quote: &[u8]) -> Result<(String, &'static str), EvidenceError> {
    let quote = parse(quote)?;
    let (fmspc, authority) = (intel::quote_fmspc(&quote), intel::quote_ca(&quote));
    let (fmspc, authority) = fmspc.ok().zip(authority.ok()).ok_or(EvidenceError::NoQuote)?;
    Ok((hex::encode_upper(fmspc), authority.as_id_str()))
}

/// The period in which all four parts are valid, according to their own unverified dates.
pub fn validity(collateral: &Collateral) -> Result<Range<SystemTime>, EvidenceError> {
    let parts = [
        json_validity(&collateral.tcb_info),
        json_validity(&collateral.qe_identity),
        crl_validity(&collateral.pck_crl),
        crl_validity(&collateral.root_ca_crl),
    ];
    let overlap = |a: Option<Range<SystemTime>>, b: Option<Range<SystemTime>>| {
        a.zip(b).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end))
    };
    parts.into_iter().reduce(overlap).flatten().ok_or(EvidenceError::UnreadableCollateral)
}

fn json_validity(json: &str) -> Option<Range<SystemTime>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Dates {
        issue_date: String,
        next_update: String,
    }
    let Dates { issue_date, next_update } = serde_json::from_str(json).ok()?;
    Some(humantime::parse_rfc3339(&issue_date).ok()?..humantime::parse_rfc3339(&next_update).ok()?)
}

fn crl_validity(der: &[u8]) -> Option<Range<SystemTime>> {
    let list = X509Crl::from_der(der).ok()?;
    let (from, until) = (unix_seconds(list.last_update()), unix_seconds(list.next_update()?));
    let time = |seconds| UNIX_EPOCH + Duration::from_secs(seconds);
    // A date that cannot be converted comes out as 0.
    (from > 0 && until > 0).then(|| time(from)..time(until))
}

fn parse(quote: &[u8]) -> Result<Quote, EvidenceError> {
    Quote::parse(quote).ok().filter(|quote| quote.header.is_sgx()).ok_or(EvidenceError::NoQuote)
}

fn convert(collateral: &Collateral) -> QuoteCollateralV3 {
    let collateral = collateral.clone();
    QuoteCollateralV3 {
        pck_crl_issuer_chain: collateral.pck_crl_issuer_chain,
        root_ca_crl: collateral.root_ca_crl,
        pck_crl: collateral.pck_crl,
        tcb_info_issuer_chain: collateral.tcb_info_issuer_chain,
        tcb_info: collateral.tcb_info,
        tcb_info_signature: collateral.tcb_info_signature,
        qe_identity_issuer_chain: collateral.qe_identity_issuer_chain,
        qe_identity: collateral.qe_identity,
        qe_identity_signature: collateral.qe_identity_signature,
        pck_certificate_chain: None,
    }
}
