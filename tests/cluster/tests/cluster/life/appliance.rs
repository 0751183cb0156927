//! Runs the appliance's programs on a folder instead of a machine. The tests simulate GRUB and
//! systemd.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, ensure};
use hyper::Method;
use openssl::pkey::{PKey, Private};
use openssl::sign::Signer;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use troika_agent::NodeConfig;
use troika_agent::client::HostHttpsClient;
use troika_cluster_tests::fleet::Fleet;
use troika_cluster_tests::{binary_path, eventually};

use crate::TestResult;

const ROOT_BYTES: usize = 1024 * 1024;

struct MockAppliance(PathBuf);

impl MockAppliance {
    fn new(root: PathBuf, mode: &str) -> anyhow::Result<Self> {
        for dir in [
            "bin",
            "data",
            "dev/disk/by-partlabel",
            "proc",
            "run/troika",
            "seed",
            "usr/share/troika",
        ] {
            fs::create_dir_all(root.join(dir))?;
        }
        let machine = Self(root);
        machine.write("bin/systemctl", "#!/bin/sh\necho \"$*\" >>\"$0.log\"\n")?;
        fs::set_permissions(machine.0.join("bin/systemctl"), fs::Permissions::from_mode(0o755))?;
        for partition in ["a", "b", "record"] {
            machine
                .write(&format!("dev/disk/by-partlabel/troika-{partition}"), vec![1; ROOT_BYTES])?;
        }
        machine.write("proc/cmdline", "ro troika.slot=a troika.boot=good\n")?;
        machine.write(
            "usr/share/troika/image.json",
            json!({ "release": "1", "mode": mode }).to_string(),
        )?;
        Ok(machine)
    }

    fn write(&self, path: &str, contents: impl AsRef<[u8]>) -> TestResult {
        Ok(fs::write(self.0.join(path), contents)?)
    }

    fn text(&self, path: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.0.join(path)).unwrap_or_default()).into_owned()
    }

    fn partition(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.join(format!("dev/disk/by-partlabel/troika-{name}"))).unwrap()
    }

    fn start(&self, command: &str) -> anyhow::Result<Child> {
        let mut troika = Command::new(binary_path("troika")?);
        troika.arg("machine").arg("--root").arg(&self.0).args(command.split(' '));
        troika.current_dir(&self.0).env("PATH", self.0.join("bin")).kill_on_drop(true);
        Ok(troika.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?)
    }

    /// Types `typed` on the machine's screen, and returns all of its output.
    async fn screen(&self, typed: &str) -> anyhow::Result<String> {
        let mut screen = self.start("screen")?;
        screen.stdin.take().context("no input")?.write_all(typed.as_bytes()).await?;
        Ok(String::from_utf8(screen.wait_with_output().await?.stdout)?)
    }

    async fn configure(&self) -> TestResult {
        ensure!(self.start("configure --seed seed")?.wait().await?.success());
        Ok(())
    }
}

fn update(key: &PKey<Private>, mode: &str, root: &[u8]) -> anyhow::Result<Vec<u8>> {
    let manifest = json!({
        "format": 1, "release": "2", "mode": mode, "enclaves": {},
        "root_bytes": root.len(), "root_sha256": hex::encode(openssl::sha::sha256(root)),
    });
    let manifest = manifest.to_string();
    let signature = Signer::new_without_digest(key)?.sign_oneshot_to_vec(manifest.as_bytes())?;
    Ok([format!("{manifest}\n{}\n", hex::encode(signature)).as_bytes(), root].concat())
}

#[tokio::test]
async fn only_a_complete_signed_update_from_an_administrator_becomes_bootable() -> TestResult {
    let mut fleet = Fleet::formed().await?;
    let mode = fleet.options.enclave.mode.unwrap_or_default().to_string();
    let (machine, key) =
        (MockAppliance::new(fleet.path("appliance"), &mode)?, PKey::generate_ed25519()?);
    machine.write("usr/share/troika/update-key.pem", key.public_key_to_pem()?)?;
    let _installer = machine.start("installer")?;
    fleet.kill(&[2]).await?;
    let socket = machine.0.join("run/troika/installer");
    fleet.configure(2, |config| {
        config.installer = Some(socket);
        Ok(())
    })?;
    fleet.start(&[2]).await?;
    fleet.expect_page(&[2], "/page", "kept").await?;
    let reader = fleet.troika("admin key reader.pem").await?;
    fleet.troika(&format!("admin add reader {reader} --read-only")).await?;

    let root = vec![7; ROOT_BYTES - 5];
    let good = update(&key, &mode, &root)?;
    let refusal = async |bytes: &[u8], flags: &str| {
        fs::write(fleet.path("a.update"), bytes)?;
        let outcome = fleet.troika(&format!("upgrade image a.update {flags}")).await;
        anyhow::Ok(outcome.err().context("it was taken")?.to_string())
    };
    for (bytes, flags, words) in [
        (b"no update".to_vec(), "--node 2", "not a Troika update"),
        (update(&PKey::generate_ed25519()?, &mode, &root)?, "--node 2", "not signed with the key"),
        (update(&key, &mode, &vec![7; ROOT_BYTES + 1])?, "--node 2", "does not fit"),
        (good.clone(), "--node 2 --admin-key reader.pem", "may only read"),
        (good.clone(), "--node 1", "not an appliance"),
    ] {
        let why = refusal(&bytes, flags).await?;
        assert!(why.contains(words), "{why}");
        assert_eq!(machine.partition("b"), vec![1; ROOT_BYTES]);
    }
    let shortened = &good[..good.len() - 1];
    for (bytes, words) in [(shortened, "cut short"), (&[shortened, &[8]].concat(), "is damaged")] {
        let why = refusal(bytes, "--node 2").await?;
        assert!(why.contains(words), "{why}");
        assert_eq!(machine.partition("b")[..4096], [0; 4096]);
    }
    let mut stranger =
        HostHttpsClient::unauthenticated()?.connect(&fleet.agent(2).await?.url, None).await?;
    assert_eq!(stranger.send(Method::POST, "/api/updates/00", "").await?.status(), 404);
    assert_eq!(machine.text("bin/systemctl.log"), "");

    let record = "dev/disk/by-partlabel/troika-record";
    let fail_the_trial = async {
        eventually(async || {
            ensure!(machine.text("bin/systemctl.log") == "reboot\n");
            Ok(())
        })
        .await?;
        assert!(machine.text(record).contains("\ngood=a\ntrial=b\ntried=2\n#"));
        assert_eq!(machine.partition("b")[..root.len()], root);
        assert!(machine.screen("").await?.contains("2 is to be tried at the next boot"));
        machine.write("struck-out", machine.text(record).replace("trial=b", "trial="))?;
        Ok(fs::rename(machine.0.join("struck-out"), machine.0.join(record))?)
    };
    let (why, ()) = tokio::try_join!(refusal(&good, "--node 2"), fail_the_trial)?;
    assert!(why.contains("2 did not come up, so it has fallen back to 1"), "{why}");
    assert!(machine.screen("").await?.contains("2 was tried, and does not run"));
    assert_eq!(machine.partition("a"), vec![1; ROOT_BYTES]);
    assert!(fleet.troika("audit").await?.contains("ordered the update"));
    Ok(())
}

#[tokio::test]
async fn a_seed_configures_the_machine_and_typed_settings_override_it() -> TestResult {
    let dir = tempfile::tempdir()?;
    let [machine, twin] =
        ["one", "two"].map(|name| MockAppliance::new(dir.path().join(name), "sgx").unwrap());
    let network = || machine.text("run/systemd/network/troika.network");
    for one in [&machine, &twin] {
        one.configure().await?;
    }
    let identity = machine.text("data/console.pem");
    assert!(identity.contains("PRIVATE KEY") && identity != twin.text("data/console.pem"));
    assert!(network().contains("\nDHCP=ipv4\n"));

    machine
        .write("seed/user-data", "ntp: {servers: [a.example]}\ntroika: {pccs: 'https://p:1/'}")?;
    machine
        .write("seed/network-config", "version: 2\nethernets: {a: {addresses: [192.0.2.7/24]}}")?;
    machine.configure().await?;
    assert!(network().contains("\nAddress=192.0.2.7/24\nNTP=a.example\n"), "{}", network());
    assert!(machine.text("run/troika/qcnl.conf").contains("https://p:1/sgx/certification/v4/"));
    let node = NodeConfig::load(&machine.0.join("run/troika"))?;
    assert!(node.https.port() == 443 && node.bundle.is_some() && node.collateral.is_some());

    let shown = machine.screen("s\n192.0.2.8\n192.0.2.8/24\n192.0.2.1\n\ndefault\n\ny\n").await?;
    assert!(
        shown.contains("That is not valid. An example is 192.0.2.10/24.")
            && shown.contains("in force"),
        "{shown}"
    );
    assert_eq!(machine.text("bin/systemctl.log"), "restart systemd-networkd\n");

    for (user_data, error_text) in
        [(machine.text("seed/user-data"), ""), ("troika: [".into(), "user-data")]
    {
        machine.write("seed/user-data", user_data)?;
        machine.configure().await?;
        assert!(
            network().contains("\nAddress=192.0.2.8/24\n\n")
                && network().contains("Gateway=192.0.2.1")
        );
        let complaints = machine.text("run/troika/complaints");
        assert!(complaints.contains(error_text) && complaints.is_empty() == error_text.is_empty());
    }
    assert_eq!(machine.text("data/console.pem"), identity);
    Ok(())
}
