//! Fetches collateral from a PCCS, with version 4 of Intel's API.
//!
//! The server's certificate is not checked. It is usually self-signed, and everything that a PCCS
//! serves is signed by Intel and verified inside the enclave.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use hyper::header::DATE;
use hyper::{Response, Uri};
use percent_encoding::percent_decode;
use serde::Deserialize;
use serde_json::value::RawValue;
use troika_api::Collateral;

use crate::client::get_unauthenticated;

const ROUTES: &str = "/sgx/certification/v4";
const TIMEOUT: Duration = Duration::from_secs(10);
const RESPONSE_BYTES_MAX: usize = 256 * 1024;

/// The signature covers the exact bytes of the body.
#[derive(Deserialize)]
struct Signed {
    #[serde(alias = "tcbInfo", alias = "enclaveIdentity")]
    body: Box<RawValue>,
    #[serde(with = "hex")]
    signature: Vec<u8>,
}

pub async fn fetch(url: &str, quote: &[u8]) -> Result<Collateral> {
    let (fmspc, authority) = troika_attest::platform_of(quote)?;
    let pck_crl = get(url, &format!("pckcrl?ca={authority}&encoding=der")).await?;
    let tcb = get(url, &format!("tcb?fmspc={fmspc}")).await?;
    let (qe, root_crl) = (get(url, "qe/identity").await?, get(url, "rootcacrl").await?);
    let signed = |response: &Response<Bytes>| {
        serde_json::from_slice::<Signed>(response.body())
            .with_context(|| format!("{url} sent an invalid response"))
    };
    let (tcb_info, qe_identity) = (signed(&tcb)?, signed(&qe)?);
    Ok(Collateral {
        pck_crl_issuer_chain: chain(&pck_crl, &["SGX-PCK-CRL-Issuer-Chain"])?,
        root_ca_crl: revocation_list(&root_crl),
        pck_crl: revocation_list(&pck_crl),
        tcb_info_issuer_chain: chain(
            &tcb,
            &["TCB-Info-Issuer-Chain", "SGX-TCB-Info-Issuer-Chain"],
        )?,
        tcb_info: tcb_info.body.get().to_owned(),
        tcb_info_signature: tcb_info.signature,
        qe_identity_issuer_chain: chain(&qe, &["SGX-Enclave-Identity-Issuer-Chain"])?,
        qe_identity: qe_identity.body.get().to_owned(),
        qe_identity_signature: qe_identity.signature,
    })
}

/// Checks that the PCCS responds, without a quote. Returns the server's time, if it sends one.
pub async fn probe(url: &str) -> Result<Option<SystemTime>> {
    let response = get(url, "qe/identity").await?;
    let date = response.headers().get(DATE);
    Ok(date.and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok()))
}

async fn get(url: &str, route: &str) -> Result<Response<Bytes>> {
    let base = url.parse::<Uri>().with_context(|| format!("{url} is not a URL"))?;
    let base = base.path().trim_end_matches('/').trim_end_matches(ROUTES);
    let path = format!("{base}{ROUTES}/{route}");
    let response = get_unauthenticated(url, &path, TIMEOUT, RESPONSE_BYTES_MAX).await?;
    ensure!(response.status().is_success(), "{url} answers {} to {route}", response.status());
    Ok(response)
}

fn chain(response: &Response<Bytes>, names: &[&str]) -> Result<String> {
    let value = names.iter().find_map(|name| response.headers().get(*name));
    let value = value.with_context(|| format!("the PCCS's answer lacks {}", names[0]))?;
    Ok(percent_decode(value.as_bytes()).decode_utf8_lossy().into_owned())
}

/// Servers send revocation lists in DER or in hex-encoded DER.
fn revocation_list(response: &Response<Bytes>) -> Vec<u8> {
    hex::decode(response.body().trim_ascii()).unwrap_or_else(|_| response.body().to_vec())
}
