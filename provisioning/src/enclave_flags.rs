//! The flags that say how a node's programs run.

use std::path::PathBuf;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::de::DeserializeOwned;
use troika_agent::CollateralSource;
use troika_api::Mode;

#[derive(Args, Clone, Debug, Default)]
pub struct EnclaveFlags {
    /// Run in hardware enclaves (sgx), in simulated enclaves (sgx-sim), or without enclaves
    /// (native)
    #[arg(long, value_parser = one_of::<Mode>(&["sgx", "sgx-sim", "native"]))]
    pub mode: Option<Mode>,
    /// The enclave package that `make enclave` built [default: dist/enclave-MODE]
    #[arg(long, value_name = "DIR")]
    pub bundle: Option<PathBuf>,
    /// The PCCS (Intel's certificate caching service) from which sgx nodes get attestation
    /// collateral
    #[arg(long, value_name = "URL")]
    pub pccs: Option<String>,
    /// A file of attestation collateral, to use instead of a PCCS
    #[arg(long, value_name = "FILE", conflicts_with = "pccs")]
    pub collateral: Option<PathBuf>,
}

impl EnclaveFlags {
    pub fn collateral_source(&self) -> std::io::Result<Option<CollateralSource>> {
        let file = self.collateral.as_ref().map(std::path::absolute).transpose()?;
        Ok(self.pccs.clone().map(CollateralSource::Pccs).or(file.map(CollateralSource::File)))
    }
}

pub fn default_package(mode: Mode) -> PathBuf {
    format!("dist/enclave-{mode}").into()
}

/// Parses a flag whose values are the JSON names of `T`.
pub fn one_of<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names.iter().copied())
        .try_map(|name| serde_json::from_value(name.into()))
}
