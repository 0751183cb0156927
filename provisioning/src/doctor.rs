//! `troika doctor`.

use std::path::PathBuf;

use anyhow::ensure;
use clap::Args;
use troika_agent::doctor::{self, Patient};
use troika_agent::{CollateralSource, NodeConfig};
use troika_api::Mode;
use troika_attest::Verifier;

use crate::attest::read_policy;
use crate::commands::say;
use crate::enclave_flags::{EnclaveFlags, default_bundle};

#[derive(Args)]
#[command(after_help = "Without --mode or --dir it checks for sgx mode.")]
pub struct Arguments {
    /// A node's folder, whose node.toml stands in for the flags that are left out
    #[arg(long)]
    dir: Option<PathBuf>,
    #[command(flatten)]
    flags: EnclaveFlags,
    /// A policy that says which TCB statuses will do [default: only UpToDate]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

pub async fn run(
    Arguments { dir, flags, policy }: Arguments,
    verifier: &Verifier,
) -> anyhow::Result<()> {
    let node = dir.as_deref().map(NodeConfig::load).transpose()?;
    let mode = flags.mode.or(node.as_ref().map(|node| node.mode)).unwrap_or(Mode::Sgx);
    if mode == Mode::Native {
        return say("Native mode uses no enclave, so there is nothing to check. Try --mode sgx.");
    }
    let (bundle, source) = node.map(|node| (node.bundle, node.collateral)).unwrap_or_default();
    let in_dir = |path| dir.clone().unwrap_or_default().join::<PathBuf>(path);
    let source = source.map(|source| match source {
        CollateralSource::File(path) => CollateralSource::File(in_dir(path)),
        pccs => pccs,
    });
    let collateral = flags.collateral_source()?.or(source);
    let bundle = flags.bundle.or(bundle.map(in_dir)).unwrap_or(default_bundle(mode));

    let policy = policy.as_deref().map(read_policy).transpose()?.unwrap_or_default();
    let checks = doctor::examine(&Patient { mode, bundle, collateral, policy }, verifier).await;
    checks.iter().try_for_each(say)?;
    let faults: Vec<&str> =
        checks.iter().filter(|check| check.outcome.is_err()).map(|check| check.subject).collect();
    ensure!(faults.is_empty(), "this machine is not ready for {mode} mode: {}", faults.join(", "));
    Ok(())
}
