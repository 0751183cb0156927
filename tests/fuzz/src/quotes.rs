//! Fuzzes a peer's quote and collateral. The first byte selects the part that the rest replaces.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use troika_api::{Collateral, Enclave};
use troika_attest::{EvidenceVerifier, platform_of};
use troika_mock_pki::{Pki, UP_TO_DATE_SVN};
use troika_platform::SgxReport;
use troika_wire::Digest;

const PARTS: u8 = 10;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const DATA: Digest = Digest([3; 32]);
const ENCLAVE: Enclave = Enclave {
    measurement: Digest([1; 32]),
    signer: Digest([2; 32]),
    product: 1,
    version: 1,
    is_debug: false,
};

static GENUINE: LazyLock<(EvidenceVerifier, Vec<u8>, Collateral)> = LazyLock::new(|| {
    let make = || {
        let pki = Pki::new()?;
        let quote = pki.quote(ENCLAVE, DATA, UP_TO_DATE_SVN)?;
        anyhow::Ok((pki.verifier()?, quote, pki.collateral(now() - DAY..now() + DAY)?))
    };
    make().expect("the mock PKI works")
});

/// Fixed, so that inputs keep their meaning from one run to the next.
fn now() -> SystemTime {
    UNIX_EPOCH + 21_000 * DAY
}

pub fn run(bytes: &[u8]) -> bool {
    let Some((part, bytes)) = bytes.split_first() else { return false };
    let (verifier, mut quote, mut collateral) = GENUINE.clone();
    swap(part % PARTS, bytes.to_vec(), &mut quote, &mut collateral);
    platform_of(&quote).ok();
    let Ok(genuine) = verifier.verify_quote(&quote, &collateral, now()) else { return false };
    assert_eq!((genuine.report.enclave, genuine.report.data), (ENCLAVE, SgxReport::padded(DATA)));
    assert_eq!(genuine.expires, now() + DAY);
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (_, mut quote, mut collateral) = GENUINE.clone();
    let seed = |part| [vec![part], swap(part, Vec::new(), &mut quote, &mut collateral)].concat();
    (0..PARTS).map(seed).collect()
}

/// Replaces one part with `bytes`, and returns its previous value.
fn swap(part: u8, bytes: Vec<u8>, quote: &mut Vec<u8>, collateral: &mut Collateral) -> Vec<u8> {
    let text = |text: &mut String| {
        std::mem::replace(text, String::from_utf8_lossy(&bytes).into()).into_bytes()
    };
    let binary = |old: &mut Vec<u8>| std::mem::replace(old, bytes.clone());
    match part {
        0 => binary(quote),
        1 => binary(&mut collateral.root_ca_crl),
        2 => binary(&mut collateral.pck_crl),
        3 => binary(&mut collateral.tcb_info_signature),
        4 => binary(&mut collateral.qe_identity_signature),
        5 => text(&mut collateral.pck_crl_issuer_chain),
        6 => text(&mut collateral.tcb_info_issuer_chain),
        7 => text(&mut collateral.tcb_info),
        8 => text(&mut collateral.qe_identity_issuer_chain),
        _ => text(&mut collateral.qe_identity),
    }
}
