//! `troika doctor`: whether this machine can run an enclave, and what to do if it cannot.

mod collateral;
mod host;
mod self_test;

use std::fmt;
use std::path::{Path, PathBuf};

use troika_api::{CompartmentRole, Mode, Policy};
use troika_attest::EvidenceVerifier;

use self::host::SgxHost;
use crate::{CollateralSource, EnclavePackage};

pub struct DoctorConfig {
    pub mode: Mode,
    pub package: PathBuf,
    pub collateral: Option<CollateralSource>,
    /// For the platform's TCB status.
    pub policy: Policy,
    pub verifier: EvidenceVerifier,
}

pub type CheckResult = Result<String, CheckError>;

#[derive(Debug)]
pub struct CheckError {
    pub cause: String,
    pub fix: String,
}

fn fail<T>(cause: impl fmt::Display, fix: impl Into<String>) -> Result<T, CheckError> {
    Err(CheckError { cause: format!("{cause:#}"), fix: fix.into() })
}

/// Returns the subject and the result of each check.
pub async fn run_checks(config: &DoctorConfig) -> Vec<(&'static str, CheckResult)> {
    let DoctorConfig { mode, package: dir, .. } = config;
    let (machine, package) = (SgxHost(Path::new("/")), EnclavePackage::open(dir, *mode));
    let mut checks = Vec::new();
    if *mode == Mode::Sgx {
        let all = package.iter().flat_map(|package| &package.enclaves);
        let split = all.filter(|(role, _)| **role != CompartmentRole::Single);
        checks.extend([
            ("processor", machine.processor()),
            ("devices", machine.devices()),
            ("enclave memory", machine.enclave_memory(split.map(|(_, one)| one.memory_mib).sum())),
            ("quoting service", machine.quoting_service()),
        ]);
    }
    let evidence = match package {
        Err(error) => fail(error, "name the enclave package's folder with --bundle."),
        Ok(_) if checks.iter().take(2).any(|(_, outcome)| outcome.is_err()) => {
            fail("not tried, as it needs the processor and the devices", "fix those first.")
        }
        Ok(_) => self_test::run(*mode, dir).await,
    };
    let quote = evidence.as_ref().ok().map(|evidence| evidence.quote.clone());
    let works = if *mode == Mode::Sgx {
        "start, seal, unseal and get a quote"
    } else {
        "start, seal and unseal, in simulation"
    };
    checks.push(("enclaves", evidence.map(|_| format!("they {works}"))));
    if *mode == Mode::Sgx {
        let (outcome, reference) = collateral::check(config, quote.as_deref()).await;
        checks.extend([("collateral", outcome), ("clock", collateral::check_clock(reference))]);
    }
    checks
}
