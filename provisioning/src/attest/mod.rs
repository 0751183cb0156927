//! `troika attest`.

mod policy;
mod quote;
mod requirements;
mod site;

use clap::Subcommand;
use troika_api::{Enclave, Tcb};

pub use self::requirements::{parse_digest, read_policy};
use crate::CliContext;

#[derive(Subcommand)]
pub enum AttestCommand {
    /// Check a DCAP quote against Intel's collateral
    Verify(quote::VerifyQuoteArgs),
    /// Check that a site's TLS key is held by an attested enclave of the expected cluster
    Site(site::AttestSiteArgs),
    /// Print the collateral for a quote, for a node that cannot reach a PCCS
    Collateral(quote::CollateralArgs),
    /// Print the attestation policy, which every node of the cluster must meet
    Policy,
    /// Replace the attestation policy
    SetPolicy(policy::SetPolicyArgs),
}

impl AttestCommand {
    pub async fn run(self, context: &CliContext) -> anyhow::Result<()> {
        if !matches!(self, Self::Policy | Self::SetPolicy(_)) {
            context.reject_json()?;
        }
        match self {
            Self::Verify(arguments) => quote::verify(arguments, &context.verifier),
            Self::Site(arguments) => site::run(context, arguments).await,
            Self::Collateral(arguments) => quote::fetch_collateral(arguments).await,
            Self::Policy => policy::show(context).await,
            Self::SetPolicy(arguments) => policy::set(context, arguments).await,
        }
    }
}

pub fn describe_enclave(title: &str, enclave: &Enclave) -> String {
    let Enclave { measurement, signer, product, version, is_debug } = enclave;
    format!(
        "{title}\n  MRENCLAVE   {}\n  MRSIGNER    {}\n  product     {product}\n  version     {version}\n  debug       {}",
        hex::encode(measurement.0),
        hex::encode(signer.0),
        if *is_debug { "yes" } else { "no" },
    )
}

pub fn describe_platform(Tcb { status, advisories, collateral_expires }: &Tcb) -> String {
    let advisories = if advisories.is_empty() { "none".to_owned() } else { advisories.join(", ") };
    format!(
        "Platform\n  TCB status  {status:?}\n  advisories  {advisories}\n  collateral  valid until {collateral_expires}"
    )
}
