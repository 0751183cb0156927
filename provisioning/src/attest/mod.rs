//! `troika attest`.

mod policy;
mod quote;
mod requirements;
mod site;

use std::path::Path;

use clap::Subcommand;
use troika_api::{Enclave, Tcb};
use troika_attest::Verifier;

pub use self::requirements::read_policy;
use crate::commands::say;

#[derive(Subcommand)]
pub enum Command {
    /// Check a DCAP quote against Intel's collateral
    Verify(quote::Verify),
    /// Check that a site's TLS key is held by an attested enclave
    Site(site::Arguments),
    /// Print the collateral for a quote, for a node that cannot reach a PCCS
    Collateral(quote::Fetch),
    /// Print the policy that the cluster's nodes hold each other to
    Policy,
    /// Replace that policy
    SetPolicy(policy::Arguments),
}

impl Command {
    pub async fn run(self, cluster: &Path, verifier: &Verifier) -> anyhow::Result<()> {
        match self {
            Self::Verify(arguments) => quote::verify(arguments, verifier),
            Self::Site(arguments) => site::run(arguments, verifier).await,
            Self::Collateral(arguments) => quote::fetch_collateral(arguments).await,
            Self::Policy => policy::show(cluster).await,
            Self::SetPolicy(arguments) => policy::set(cluster, arguments).await,
        }
    }
}

fn show_enclave(title: &str, enclave: &Enclave) -> anyhow::Result<()> {
    let Enclave { measurement, signer, product, version, is_debug } = enclave;
    say(format_args!(
        "{title}\n  MRENCLAVE   {}\n  MRSIGNER    {}\n  product     {product}\n  version     {version}\n  debug       {}",
        hex::encode(measurement.0),
        hex::encode(signer.0),
        if *is_debug { "yes" } else { "no" },
    ))
}

fn show_platform(Tcb { status, advisories, collateral_expires }: &Tcb) -> anyhow::Result<()> {
    let advisories = if advisories.is_empty() { "none".to_owned() } else { advisories.join(", ") };
    say(format_args!(
        "Platform\n  TCB status  {status:?}\n  advisories  {advisories}\n  collateral  valid until {collateral_expires}"
    ))
}
