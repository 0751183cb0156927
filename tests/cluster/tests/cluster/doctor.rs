//! Tests `troika doctor`. Its processor and device checks are tested in the agent, on mock files.

use std::time::{Duration, SystemTime};

use troika_cluster_tests::Sandbox;
use troika_cluster_tests::mock_sgx::{Pccs, Pki};

use crate::attestation::{collateral_valid_for, expired_collateral};
use crate::{TestResult, assert_fails, run};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[tokio::test]
async fn the_doctor_gives_a_cause_and_a_fix() -> TestResult {
    let sandbox = Sandbox::new()?;
    let (url, path) = (Pccs::url(sandbox.base_port), sandbox.dir.path().join("collateral.json"));
    let doctor = async |flags: &[&str]| {
        run("troika", &[&["doctor", "--bundle", "nowhere"], flags].concat()).await
    };
    assert_fails(
        doctor(&[]).await,
        "there is no enclave package in nowhere; `make enclave SGX_MODE=HW` makes one",
    );
    assert_fails(doctor(&[]).await, "Fix: give --pccs URL");
    assert_fails(doctor(&["--pccs", &url]).await, "Fix: start the PCCS");
    let _pccs = Pccs::start(sandbox.base_port, collateral_valid_for(30 * DAY))?;
    assert_fails(doctor(&["--pccs", &url]).await, "as the PCCS's does");

    let from_tomorrow =
        Pki::new()?.collateral(SystemTime::now() + DAY..SystemTime::now() + 31 * DAY)?;
    for (collateral, words) in [
        (collateral_valid_for(30 * DAY), "ok     collateral       it is valid until"),
        (collateral_valid_for(DAY), "FAULT  collateral       it expires at"),
        (expired_collateral(), "FAULT  collateral       it expired at"),
        (from_tomorrow, "Fix: set the clock"),
    ] {
        std::fs::write(&path, serde_json::to_vec(&collateral)?)?;
        assert_fails(doctor(&["--collateral", &path.display().to_string()]).await, words);
    }
    Ok(())
}
