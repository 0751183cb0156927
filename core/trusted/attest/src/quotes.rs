//! Whether a DCAP quote is genuine. `dcap-qvl` checks the signatures, and the policy comes after.

use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use dcap_qvl::quote::Quote;
use dcap_qvl::verify::QuoteVerifier;
use dcap_qvl::{QuoteCollateralV3, QuotePolicy, intel};
use openssl::asn1::{Asn1Time, Asn1TimeRef};
use openssl::x509::X509Crl;
use serde::Deserialize;
use troika_api::{Collateral, Tcb};
use troika_platform::Report;

use crate::Refusal;

const QUOTE_HEADER_BYTES: usize = 48;

/// Holds the one certificate that everything must chain to.
#[derive(Clone)]
pub struct Verifier(Option<Vec<u8>>);

pub struct Genuine {
    pub report: Report,
    pub tcb: Tcb,
    pub expires: SystemTime,
}

impl Verifier {
    pub const INTEL: Self = Self(None);

    /// For tests. No setting leads a shipped program here.
    pub fn with_root(certificate_der: Vec<u8>) -> Self {
        Self(Some(certificate_der))
    }

    pub fn verify(
        &self,
        quote: &[u8],
        collateral: &Collateral,
        now: SystemTime,
    ) -> Result<Genuine, Refusal> {
        parse(quote)?;
        let Range { start: from, end: expires } = validity(collateral)?;
        if now < from {
            return Err(Refusal::NotYetValid { from, now: now.max(UNIX_EPOCH) });
        } else if now >= expires {
            return Err(Refusal::Expired { at: expires, now });
        }
        let seconds = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let verifier = self.0.clone().map_or_else(QuoteVerifier::new_prod, QuoteVerifier::new);
        // The policy refuses a debug enclave, in plainer words.
        let claims = verifier
            .allow_debug(true)
            .verify_with_policy(
                quote,
                convert(collateral),
                seconds,
                &QuotePolicy::claims_only(seconds),
            )
            .map_err(|error| Refusal::NotGenuine(format!("{error:#}")))?;

        let status = serde_json::from_value(claims.tcb.status.to_string().into());
        let tcb = Tcb {
            status: status.map_err(|_| Refusal::UnreadableCollateral)?,
            advisories: claims.tcb.advisory_ids,
            collateral_expires: humantime::format_rfc3339_seconds(expires).to_string(),
        };
        let report = quote.get(QUOTE_HEADER_BYTES..).and_then(Report::read);
        Ok(Genuine { report: report.ok_or(Refusal::NoQuote)?, tcb, expires })
    }
}

/// What a PCCS must be asked for: the platform's FMSPC in hex, and the kind of its PCK authority.
pub fn platform_of(quote: &[u8]) -> Result<(String, &'static str), Refusal> {
    let quote = parse(quote)?;
    let (fmspc, authority) = (intel::quote_fmspc(&quote), intel::quote_ca(&quote));
    let (fmspc, authority) = fmspc.ok().zip(authority.ok()).ok_or(Refusal::NoQuote)?;
    Ok((hex::encode_upper(fmspc), authority.as_id_str()))
}

/// When all of its four parts are current, by their own word.
pub fn validity(collateral: &Collateral) -> Result<Range<SystemTime>, Refusal> {
    let parts = [
        of_json(&collateral.tcb_info),
        of_json(&collateral.qe_identity),
        of_crl(&collateral.pck_crl),
        of_crl(&collateral.root_ca_crl),
    ];
    let overlap = |a: Option<Range<SystemTime>>, b: Option<Range<SystemTime>>| {
        a.zip(b).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end))
    };
    parts.into_iter().reduce(overlap).flatten().ok_or(Refusal::UnreadableCollateral)
}

fn of_json(json: &str) -> Option<Range<SystemTime>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Dates {
        issue_date: String,
        next_update: String,
    }
    let Dates { issue_date, next_update } = serde_json::from_str(json).ok()?;
    Some(humantime::parse_rfc3339(&issue_date).ok()?..humantime::parse_rfc3339(&next_update).ok()?)
}

fn of_crl(der: &[u8]) -> Option<Range<SystemTime>> {
    let convert = |time: &Asn1TimeRef| {
        let since = Asn1Time::from_unix(0).ok()?.diff(time).ok()?;
        let seconds = i64::from(since.days) * 24 * 60 * 60 + i64::from(since.secs);
        Some(UNIX_EPOCH + Duration::from_secs(seconds.try_into().ok()?))
    };
    let list = X509Crl::from_der(der).ok()?;
    Some(convert(list.last_update())?..convert(list.next_update()?)?)
}

fn parse(quote: &[u8]) -> Result<Quote, Refusal> {
    Quote::parse(quote).ok().filter(|quote| quote.header.is_sgx()).ok_or(Refusal::NoQuote)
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
