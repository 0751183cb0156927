//! The commands that take a quote in a file.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, Datelike};
use clap::Args;
use troika_agent::{files, pccs, read_collateral};
use troika_api::Evidence;
use troika_attest::{EvidenceVerifier, VerifiedQuote, policy};

use super::requirements::{PolicyFlags, caveat, refused};
use super::{describe_enclave, describe_platform};
use crate::print_line;

#[derive(Args)]
pub struct VerifyQuoteArgs {
    /// The quote: raw, in hex, in base64, or as a node's evidence in JSON
    #[arg(long, value_name = "FILE")]
    quote: PathBuf,
    #[arg(long, value_name = "FILE")]
    collateral: PathBuf,
    /// The time to verify at [default: now]
    #[arg(long, value_name = "RFC3339", value_parser = time)]
    at: Option<SystemTime>,
    #[command(flatten)]
    requirements: PolicyFlags,
}

#[derive(Args)]
pub struct CollateralArgs {
    /// The quote: raw, in hex, in base64, or as a node's evidence in JSON
    #[arg(long, value_name = "FILE")]
    quote: PathBuf,
    #[arg(long, value_name = "URL")]
    pccs: String,
}

pub fn verify(arguments: VerifyQuoteArgs, verifier: &EvidenceVerifier) -> Result<()> {
    let (quote, collateral) =
        (read_quote(&arguments.quote)?, read_collateral(&arguments.collateral)?);
    let (required, now) =
        (arguments.requirements.policy()?, arguments.at.unwrap_or_else(SystemTime::now));
    let VerifiedQuote { report, tcb, .. } =
        verifier.verify_quote(&quote, &collateral, now).map_err(refused)?;
    print_line(describe_enclave("Enclave", &report.enclave))?;
    print_line(format_args!("  its data    {}", hex::encode(report.data)))?;
    print_line(describe_platform(&tcb))?;
    policy::check_enclave(&required, &report.enclave)
        .and(policy::check_tcb(&required, &tcb))
        .map_err(refused)?;
    print_line(format_args!("The quote is genuine, and accepted.{}", caveat(&required)))
}

pub async fn fetch_collateral(CollateralArgs { quote, pccs }: CollateralArgs) -> Result<()> {
    let collateral = pccs::fetch(&pccs, &read_quote(&quote)?).await?;
    print_line(serde_json::to_string_pretty(&collateral)?)
}

fn read_quote(path: &Path) -> Result<Vec<u8>> {
    let bytes = files::read(path)?;
    let Ok(text) = files::decode_text(&bytes) else { return Ok(bytes) };
    let word: String = text.split_whitespace().collect();
    let in_evidence = serde_json::from_str(&text).ok().map(|evidence: Evidence| evidence.quote);
    let decoded = hex::decode(word.trim_start_matches("0x"))
        .ok()
        .or_else(|| BASE64_STANDARD.decode(&word).ok());
    Ok(in_evidence.or(decoded).unwrap_or(bytes))
}

/// A time without an offset is in UTC.
fn time(text: &str) -> Result<SystemTime, &'static str> {
    let parse = |text: &str| DateTime::parse_from_rfc3339(text).ok();
    // `humantime` cannot print years after 9999.
    let time = parse(text).or(parse(&format!("{text}Z"))).filter(|time| time.year() < 9999);
    let millis = time.and_then(|time| u64::try_from(time.timestamp_millis()).ok());
    let millis = millis.ok_or("expected a time such as 2025-07-01T12:00:00Z")?;
    Ok(UNIX_EPOCH + Duration::from_millis(millis))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_may_have_any_offset() {
        let noon = time("2025-07-01T12:00:00Z").unwrap();
        assert_eq!(time("2025-07-01 12:00:00"), Ok(noon));
        for same in
            ["2025-07-01t12:00:00z", "2025-07-01T17:30:00+05:30", "2025-07-01 04:00:00.0-08:00"]
        {
            assert_eq!(time(same), Ok(noon));
        }
        for bad in
            ["", "2025-07-01", "2025-07-01T12:00:00+2", "é-é-é-é-é-é", "9999-12-31T23:59:59-23:00"]
        {
            assert!(time(bad).is_err(), "{bad}");
        }
    }
}
