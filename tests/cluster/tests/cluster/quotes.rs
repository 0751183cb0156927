//! `troika attest verify`, on a quote from real hardware: the sample of the dcap-qvl project.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::process::Command;

use crate::{TestResult, assert_fails, run};

const STATUS: [&str; 2] = ["--allow-tcb", "ConfigurationAndSWHardeningNeeded"];
const AT: [&str; 2] = ["--at", "2025-07-01T00:00:00Z"];
const MEASUREMENT: &str = "33d8736db756ed4997e04ba358d27833188f1932ff7b1d156904d3f560452fbb";

/// The sample ships in the `dcap-qvl` crate, which Cargo downloaded for the build.
async fn sample_folder() -> anyhow::Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--locked", "--format-version=1", "--filter-platform=host-tuple"]);
    let output = cargo.output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let package = packages.find(|one| one["name"] == "dcap-qvl").context("no dcap-qvl")?;
    Ok(PathBuf::from(package["manifest_path"].as_str().unwrap()).with_file_name("sample"))
}

#[tokio::test]
async fn a_real_quote_is_accepted_only_if_intact_current_and_allowed_by_the_policy() -> TestResult {
    let sample = sample_folder().await?;
    let quote = std::fs::read(sample.join("sgx_quote"))?;
    let (collateral, dir) =
        (std::fs::read_to_string(sample.join("sgx_quote_collateral.json"))?, tempfile::tempdir()?);
    let file = |name: &str, bytes: &[u8]| {
        std::fs::write(dir.path().join(name), bytes).unwrap();
        dir.path().join(name).display().to_string()
    };
    let verify = async |quote: &[u8], collateral: &[u8], flags: &[[&str; 2]]| {
        let files = [
            "attest",
            "verify",
            "--quote",
            &file("q", quote),
            "--collateral",
            &file("c", collateral),
        ];
        run("troika", &[&files[..], flags.as_flattened()].concat()).await
    };
    let verify_sample =
        async |flags: &[[&str; 2]]| verify(&quote, collateral.as_bytes(), flags).await;

    let printed =
        verify_sample(&[AT, STATUS, ["--mrenclave", &MEASUREMENT.to_uppercase()]]).await?;
    assert!(
        printed.contains(MEASUREMENT) && printed.contains("INTEL-SA-00289, INTEL-SA-00615"),
        "{printed}"
    );
    assert_fails(
        verify_sample(&[AT]).await,
        "TCB status ConfigurationAndSWHardeningNeeded is not allowed",
    );
    assert_fails(verify_sample(&[AT, ["--allow-tcb", "OutOfDate"]]).await, "is not allowed");
    assert_fails(verify_sample(&[STATUS]).await, "the collateral expired at 2025-07-19T10:01:18Z");
    assert_fails(
        verify_sample(&[STATUS, ["--at", "2025-06-01T00:00:00Z"]]).await,
        "valid only from 2025-06-19T10:56:11Z",
    );
    assert_fails(
        verify_sample(&[AT, STATUS, ["--mrenclave", &"0".repeat(64)]]).await,
        "its measurement 33d8",
    );
    assert_fails(verify_sample(&[AT, STATUS, ["--mrsigner", MEASUREMENT]]).await, "its signer");
    let one_advisory = file("policy.toml", b"advisories = ['intel-sa-00289']");
    assert_fails(
        verify_sample(&[AT, STATUS, ["--policy", &one_advisory]]).await,
        "advisory INTEL-SA-00615",
    );

    let saved_on_windows: Vec<u8> = format!("\u{feff}{}", collateral.replace('\n', "\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for encoded in [hex::encode(&quote) + "\r\n", BASE64_STANDARD.encode(&quote)] {
        verify(encoded.as_bytes(), &saved_on_windows, &[AT, STATUS]).await?;
    }
    for position in [48 + 64, 48 + 320, 500, 700] {
        let mut altered = quote.clone();
        altered[position] ^= 1;
        assert_fails(
            verify(&altered, collateral.as_bytes(), &[AT, STATUS]).await,
            "does not verify",
        );
    }
    for length in [0, 47, 436, quote.len() - 1] {
        assert_fails(
            verify(&quote[..length], collateral.as_bytes(), &[AT, STATUS]).await,
            "not a DCAP quote",
        );
    }
    let forged = collateral.replace("ConfigurationAndSWHardeningNeeded", "UpToDate");
    assert_fails(verify(&quote, forged.as_bytes(), &[AT]).await, "does not verify");
    assert_fails(verify(&quote, b"{}", &[AT]).await, "is not collateral in JSON");
    Ok(())
}
