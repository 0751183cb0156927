//! `troika doctor`: whether this machine can run an enclave, and what to do if it cannot.

mod collateral;
mod machine;
mod trial;

use std::fmt;
use std::path::{Path, PathBuf};

use troika_api::{Mode, Policy, Role};
use troika_attest::Verifier;

use self::collateral::Quote;
use self::machine::Machine;
use crate::{CollateralSource, EnclavePackage};

pub struct Patient {
    pub mode: Mode,
    pub bundle: PathBuf,
    pub collateral: Option<CollateralSource>,
    /// For the platform's TCB status.
    pub policy: Policy,
}

pub struct Check {
    pub subject: &'static str,
    pub outcome: Outcome,
}

pub type Outcome = Result<String, Fault>;

#[derive(Debug)]
pub struct Fault {
    cause: String,
    fix: String,
}

fn fault<T>(cause: impl fmt::Display, fix: impl Into<String>) -> Result<T, Fault> {
    Err(Fault { cause: format!("{cause:#}"), fix: fix.into() })
}

impl fmt::Display for Check {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { subject, outcome } = self;
        match outcome {
            Ok(finding) => write!(formatter, "ok     {subject:<16} {finding}"),
            Err(Fault { cause, fix }) => {
                write!(formatter, "FAULT  {subject:<16} {cause}\n{:24}Fix: {fix}", "")
            }
        }
    }
}

pub async fn examine(
    Patient { mode, bundle: dir, collateral, policy }: &Patient,
    verifier: &Verifier,
) -> Vec<Check> {
    let (machine, bundle) = (Machine(Path::new("/")), EnclavePackage::open(dir, *mode));
    let mut checks = Vec::new();
    if *mode == Mode::Sgx {
        let split = bundle
            .iter()
            .flat_map(|bundle| &bundle.enclaves)
            .filter(|(role, _)| **role != Role::Single);
        checks.extend([
            ("processor", machine.processor()),
            ("devices", machine.devices()),
            ("enclave memory", machine.enclave_memory(split.map(|(_, one)| one.memory_mib).sum())),
            ("quoting service", machine.quoting_service()),
        ]);
    }
    let evidence = match bundle {
        Err(error) => fault(error, "name the bundle's folder with --bundle."),
        Ok(_) if checks.iter().take(2).any(|(_, outcome)| outcome.is_err()) => {
            fault("not tried, as it needs the processor and the devices", "mend those first.")
        }
        Ok(_) => trial::run(*mode, dir).await,
    };
    let quote = evidence.as_ref().ok().map(|evidence| evidence.quote.clone());
    let works = if *mode == Mode::Sgx {
        "start, seal, unseal and get a quote"
    } else {
        "start, seal and unseal, in simulation"
    };
    checks.push(("enclaves", evidence.map(|_| format!("they {works}"))));
    if *mode == Mode::Sgx {
        let (outcome, witness) = collateral::check(
            collateral.as_ref(),
            quote.as_deref().map(|bytes| Quote { bytes, verifier, policy }),
        )
        .await;
        checks.extend([("collateral", outcome), ("clock", collateral::check_clock(witness))]);
    }
    checks.into_iter().map(|(subject, outcome)| Check { subject, outcome }).collect()
}
