//! A policy, from a file or from flags.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use clap::Args;
use troika_agent::files;
use troika_api::{Policy, TcbStatus};
use troika_attest::EvidenceError;
use troika_wire::Digest;

use crate::enclave_flags::one_of;

const STATUSES: &[&str] = &[
    "UpToDate",
    "SWHardeningNeeded",
    "ConfigurationNeeded",
    "ConfigurationAndSWHardeningNeeded",
    "OutOfDate",
    "OutOfDateConfigurationNeeded",
];

#[derive(Args)]
pub struct PolicyFlags {
    /// A policy file, which the flags below add to
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Allow only this measurement; may be repeated
    #[arg(long, value_name = "HEX", value_parser = parse_digest)]
    mrenclave: Vec<Digest>,
    /// Allow only this signer; may be repeated
    #[arg(long, value_name = "HEX", value_parser = parse_digest)]
    mrsigner: Vec<Digest>,
    /// Allow this TCB status besides UpToDate; may be repeated
    #[arg(long, value_name = "STATUS", value_parser = one_of::<TcbStatus>(STATUSES))]
    allow_tcb: Vec<TcbStatus>,
}

impl PolicyFlags {
    pub fn policy(self) -> Result<Policy> {
        let mut policy = self.policy.as_deref().map(read_policy).transpose()?.unwrap_or_default();
        policy.measurements.extend(self.mrenclave);
        policy.signers.extend(self.mrsigner);
        policy.tcb_statuses.extend(self.allow_tcb);
        Ok(policy)
    }
}

pub fn read_policy(path: &Path) -> Result<Policy> {
    files::parse_text(path, |text| Ok(toml::from_str(&text)?))
}

pub fn refused(why: EvidenceError) -> anyhow::Error {
    match why {
        EvidenceError::Tcb(status) => {
            anyhow!("refused: {why}; --allow-tcb {status:?} would accept it")
        }
        _ => anyhow!("refused: {why}"),
    }
}

/// Returns a warning if the policy names neither a signer nor a measurement.
pub fn caveat(policy: &Policy) -> &'static str {
    match policy.signers.is_empty() && policy.measurements.is_empty() {
        true => " Any enclave would have passed: name yours with --mrsigner and --mrenclave.",
        false => "",
    }
}

pub fn parse_digest(text: &str) -> Result<Digest, &'static str> {
    let mut bytes = [0; 32];
    let decoded = hex::decode_to_slice(text.trim().trim_start_matches("0x"), &mut bytes);
    decoded.map(|()| Digest(bytes)).map_err(|_| "expected 64 hex digits")
}
