//! `troika doctor`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use troika_agent::doctor::{self, CheckError, DoctorConfig};
use troika_agent::{CollateralSource, NodeConfig};
use troika_api::Mode;
use troika_attest::EvidenceVerifier;

use crate::attest::read_policy;
use crate::enclave_flags::{EnclaveFlags, default_package};
use crate::print_line;

#[derive(Args)]
#[command(after_help = "Without --mode or --dir it checks for sgx mode.")]
pub struct DoctorArgs {
    /// A node's folder. Its node.toml supplies the values of omitted flags
    #[arg(long)]
    dir: Option<PathBuf>,
    #[command(flatten)]
    flags: EnclaveFlags,
    /// A policy file that lists the acceptable TCB statuses [default: only UpToDate]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

pub async fn run(arguments: DoctorArgs, verifier: &EvidenceVerifier) -> Result<()> {
    let DoctorArgs { dir, flags, policy } = arguments;
    let node = dir.as_deref().map(NodeConfig::load).transpose()?;
    let mode = flags.mode.or(node.as_ref().map(|node| node.mode)).unwrap_or(Mode::Sgx);
    if mode == Mode::Native {
        return print_line(
            "Native mode uses no enclave, so there is nothing to check. Try --mode sgx.",
        );
    }
    let (package, source) = node.map(|node| (node.bundle, node.collateral)).unwrap_or_default();
    let in_dir = |path| dir.clone().unwrap_or_default().join::<PathBuf>(path);
    let source = source.map(|source| match source {
        CollateralSource::File(path) => CollateralSource::File(in_dir(path)),
        pccs => pccs,
    });
    let collateral = flags.collateral_source()?.or(source);
    let package = flags.bundle.or(package.map(in_dir)).unwrap_or(default_package(mode));

    let policy = policy.as_deref().map(read_policy).transpose()?.unwrap_or_default();
    let config = DoctorConfig { mode, package, collateral, policy, verifier: verifier.clone() };
    let mut faults = Vec::new();
    for (subject, result) in doctor::run_checks(&config).await {
        match result {
            Ok(detail) => print_line(format_args!("ok     {subject:<16} {detail}"))?,
            Err(CheckError { cause, fix }) => {
                print_line(format_args!("FAULT  {subject:<16} {cause}\n{:24}Fix: {fix}", ""))?;
                faults.push(subject);
            }
        }
    }
    ensure!(faults.is_empty(), "this machine is not ready for {mode} mode: {}", faults.join(", "));
    Ok(())
}
