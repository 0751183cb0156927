//! Tests which code and secrets each compartment has under `split` isolation.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use memchr::memmem::find;
use openssl::pkey::{PKey, Private};
use sha2::digest::common::hazmat::SerializableState;
use sha2::{Digest as _, Sha256};
use tokio::process::Command;
use troika_api::backup::DataKeys;
use troika_api::{CompartmentRole, ConfigHistory, Isolation, PublicKey};
use troika_attest::ClusterConfig;
use troika_cluster_tests::{Cluster, Sandbox, compartment_pid};
use troika_platform::certificates::{CertificatePurpose, generate_tls_key, self_signed};
use troika_platform::sealing::{self, Sealed};
use troika_platform::{HostSecrets, Native};
use troika_provisioning::EnclaveFlags;
use troika_provisioning::dev::DevOptions;
use troika_wire::{Digest, MacKey, Protocol};

use crate::{TestResult, preload, write_files};

const MAC_PURPOSES: [&str; 4] = ["trinx", "bundle", "stamp", "mark"];

type Secrets = BTreeMap<String, Vec<u8>>;
type StoredMembership =
    (Option<([u8; 32], DataKeys, Digest)>, ConfigHistory, ClusterConfig, Option<String>);
type Identity = ([u8; 32], Vec<u8>, Option<PublicKey>, u16, Option<StoredMembership>);

/// The names of the crates that `package` links, and the folders of those that are ours.
async fn linked_by(package: &Path) -> anyhow::Result<BTreeSet<String>> {
    let mut tree = Command::new(env!("CARGO"));
    tree.args(["tree", "--frozen", "--edges=normal,no-proc-macro", "--prefix=none"]);
    let output = tree.current_dir(package).output().await?;
    anyhow::ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let (text, root) = (String::from_utf8(output.stdout)?, format!("({}/", root()?.display()));
    let name_or_folder = |line: &str| match line.split_once(&root) {
        Some((_, rest)) => rest.split(')').next().map(str::to_owned),
        None => line.split(' ').next().map(str::to_owned),
    };
    Ok(text.lines().filter_map(name_or_folder).collect())
}

fn root() -> std::io::Result<PathBuf> {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize()
}

#[tokio::test]
async fn each_crate_links_only_what_its_trust_domain_allows() -> TestResult {
    const SHARED: &str = "core/shared/";
    let (trusted, ordering) = ([SHARED, "core/trusted/"], [SHARED, "core/ordering/"]);
    let storage = ["rusqlite", "libsqlite3-sys", "rquickjs"];
    let network = ["hyper", "dcap-qvl"];
    let services = ["core/shared/operations", "core/shared/api", "prost", "xml"];
    let all = [&storage[..], &network, &services].concat();
    let replica = [SHARED, "core/ordering/", "core/replica/"];
    // A crate or a folder of crates, the folders that it may link, and what it must not link.
    let rules: [(&str, &[&str], &[&str]); 10] = [
        ("core/shared", &[SHARED], &[]),
        ("core/shared/platform", &["core/shared/wire"], &[]),
        ("core/trusted", &trusted, &storage),
        ("core/programs/trusted", &trusted, &storage),
        ("core/ordering", &ordering, &all),
        ("core/replica", &[SHARED, "core/replica/"], &network),
        ("core/replica/disk", &replica, &["core/replica/execution"]),
        ("core/programs/replica", &replica, &network),
        ("core/programs/voters", &ordering, &all),
        ("core/programs/broker", &ordering, &all),
    ];
    for (folder, allowed, forbidden) in rules {
        assert!(
            forbidden.iter().all(|one| !one.contains('/') || root().unwrap().join(one).is_dir())
        );
        let path = root()?.join(folder);
        let mut crates: Vec<_> = fs::read_dir(&path)?.flatten().map(|one| one.path()).collect();
        crates.push(path);
        crates.retain(|one| one.join("Cargo.toml").exists());
        assert!(!crates.is_empty(), "{folder} has no crate");
        for path in crates {
            let own = path.strip_prefix(root()?)?.display().to_string();
            let mut linked = linked_by(&path).await?;
            assert!(linked.remove(&own), "{own} is not among {linked:?}");
            for one in linked {
                let is_ours = root()?.join(&one).join("Cargo.toml").exists();
                let is_allowed = !is_ours || allowed.iter().any(|it| one.starts_with(it));
                assert!(is_allowed && !forbidden.contains(&&*one), "{own} links {one}");
            }
        }
    }
    Ok(())
}

/// Works only in native mode, where the test can derive the sealing keys.
fn unseal<T: serde::de::DeserializeOwned>(
    dir: &Path,
    role: CompartmentRole,
    file: &str,
) -> anyhow::Result<T> {
    let host_secret: [u8; 32] = fs::read(dir.join("host-secret"))?[8..40].try_into()?;
    let secrets = HostSecrets {
        sealing: Digest::of("sealing", &(host_secret, role)).0,
        local_attestation: [0; 32],
    };
    Ok(sealing::unseal(&Native { role, secrets }, &Sealed(fs::read(dir.join(file))?))?)
}

fn scalar(key: &PKey<Private>) -> anyhow::Result<Vec<u8>> {
    Ok(key.ec_key()?.private_key().to_vec())
}

/// Returns SHA-256's state after the padded key. A `MacKey` stores only this, and it is enough to
/// forge MACs.
fn midstate(key: [u8; 32]) -> Vec<u8> {
    let mut block = [0x36; 64];
    block.iter_mut().zip(key).for_each(|(pad, byte)| *pad ^= byte);
    Sha256::new_with_prefix(block).serialize()[..32].to_vec()
}

fn memory(pid: u32) -> anyhow::Result<Vec<u8>> {
    let (file, mut all) = (File::open(format!("/proc/{pid}/mem"))?, Vec::new());
    let zeros = vec![0; 1024 * 1024];
    for line in
        fs::read_to_string(format!("/proc/{pid}/maps"))?.lines().filter(|line| line.contains(" rw"))
    {
        let [start, end] = [0, 1].map(|field| {
            u64::from_str_radix(line.split(['-', ' ']).nth(field).unwrap(), 16).unwrap()
        });
        for at in (start..end).step_by(zeros.len()) {
            let mut bytes = vec![0; zeros.len().min((end - at) as usize)];
            // A mapping may have gone meanwhile.
            file.read_at(&mut bytes, at).ok();
            // The allocator reserves a gigabyte, so runs of zeros are shortened. They stay longer
            // than any secret.
            all.extend_from_slice(if bytes == zeros { &bytes[..1024] } else { &bytes });
        }
    }
    Ok(all)
}

fn read_all_files(dir: &Path) -> Vec<u8> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| {
            if path.is_dir() { read_all_files(&path) } else { fs::read(path).unwrap_or_default() }
        })
        .collect()
}

/// Returns the secrets that occur in `haystack`: raw, reversed (as OpenSSL stores numbers), in hex,
/// or as a JSON array.
fn find_secrets<'a>(secrets: &'a Secrets, haystack: &[u8]) -> Vec<&'a str> {
    let is_there = |secret: &Vec<u8>| {
        let encodings = [
            secret.clone(),
            secret.iter().rev().copied().collect(),
            hex::encode(secret).into(),
            serde_json::to_vec(secret).unwrap(),
        ];
        encodings.iter().any(|encoding| find(haystack, encoding).is_some())
    };
    secrets.iter().filter(|(_, secret)| is_there(secret)).map(|(name, _)| &**name).collect()
}

#[tokio::test]
async fn no_key_or_token_reaches_the_replica_and_no_secret_the_agent() -> TestResult {
    search_each_program(Protocol::Hybster, &[]).await
}

#[tokio::test]
async fn preparation_confirmation_and_the_broker_see_no_request_and_no_secret() -> TestResult {
    search_each_program(
        Protocol::SplitBft,
        &[CompartmentRole::Preparation, CompartmentRole::Confirmation, CompartmentRole::Broker],
    )
    .await
}

/// Searches each program's memory and everything it has read. Like the agent, the roles in
/// `without_secrets` must have no secret or user data.
async fn search_each_program(
    protocol: Protocol,
    without_secrets: &[CompartmentRole],
) -> TestResult {
    let mut sandbox = Sandbox::new()?;
    let input_logs = sandbox.dir.path().to_owned();
    sandbox.environment = vec![
        ("LD_PRELOAD", preload("wiretap.c", &input_logs).await?),
        ("WIRETAP", input_logs.clone()),
    ];
    let options = DevOptions {
        protocol: Some(protocol),
        replicas: None,
        pillars: None,
        isolation: Some(Isolation::Split),
        enclave: EnclaveFlags::default(),
        ..sandbox.options()
    };
    let cluster = Cluster::start_program("troika", options, sandbox).await?;

    let token = cluster.troika(&["token", "create", "writer", "--write"]).await?;
    for node in cluster.nodes() {
        for token in [&token, &cluster.file.token] {
            let headers = [("Authorization", &*format!("Bearer {token}"))];
            assert!(
                cluster
                    .request(node, "PUT /the-pages-name", &headers, "the page's text")
                    .await?
                    .status()
                    .is_success()
            );
        }
    }
    let imported = self_signed(CertificatePurpose::LoopbackServer, "own", generate_tls_key()?)?;
    let key_pem = imported.key.private_key_to_pem_pkcs8()?;
    write_files(&cluster, &[("own.pem", &[&key_pem[..], &imported.chain[0].to_pem()?].concat())])?;
    cluster.troika(&["host", "add", "localhost", "--cert", "own.pem"]).await?;
    cluster.troika(&["tls", "import", "--cert", "own.pem"]).await?;
    cluster.troika(&["backup", "a backup"]).await?;

    for node in &cluster.file.nodes {
        let (node_seed, tls_key, .., membership): Identity =
            unseal(&node.dir, CompartmentRole::Trusted, "identity.sealed")?;
        let (secret, DataKeys { tokens, wrapping_keys }, _) = membership.unwrap().0.unwrap();
        let mut keys = Secrets::from([
            ("cluster secret".into(), secret.into()),
            ("node key".into(), node_seed.into()),
            ("TLS key".into(), scalar(&PKey::private_key_from_der(&tls_key)?)?),
            ("imported key".into(), scalar(&imported.key)?),
            ("imported PEM".into(), key_pem[80..92].into()),
            ("owner's token".into(), cluster.file.token.clone().into()),
            ("writer's token".into(), token.clone().into()),
        ]);
        let cluster_key = MacKey::new(&secret);
        keys.insert("hosts' key".into(), wrapping_keys[0].into());
        keys.insert("tokens' key".into(), tokens.into());
        keys.insert("tokens' key in use".into(), midstate(tokens));
        for purpose in MAC_PURPOSES {
            let key = cluster_key.tag(purpose).0;
            keys.insert(format!("{purpose} key"), key.into());
            keys.insert(format!("{purpose} key in use"), midstate(key));
        }
        let data = Secrets::from([
            ("name".into(), "the-pages-name".into()),
            ("text".into(), "the page's text".into()),
            (
                "storage secret".into(),
                unseal::<[u8; 32]>(&node.dir, CompartmentRole::Replica, "replica.sealed")?.into(),
            ),
        ]);
        let (trusted, replica) = (
            compartment_pid(node.pid, CompartmentRole::Trusted)?,
            compartment_pid(node.pid, CompartmentRole::Replica)?,
        );
        let input_log = |pid: u32| fs::read(input_logs.join(pid.to_string()));

        // First check that the search finds the secrets where they belong.
        let in_trusted = find_secrets(&keys, &[memory(trusted)?, input_log(trusted)?].concat());
        for name in [
            "cluster secret",
            "node key",
            "TLS key",
            "hosts' key",
            "tokens' key in use",
            "owner's token",
            "writer's token",
        ]
        .map(str::to_owned)
        .into_iter()
        .chain(MAC_PURPOSES.map(|purpose| format!("{purpose} key in use")))
        {
            assert!(in_trusted.contains(&&*name), "{name} is not among {in_trusted:?}");
        }
        let executed =
            if protocol.encrypts_bundles() { memory(replica)? } else { input_log(replica)? };
        let in_replica = find_secrets(&data, &executed);
        assert!(in_replica.contains(&"name") && in_replica.contains(&"text"), "{in_replica:?}");
        assert!(!find_secrets(&data, &input_log(replica)?).contains(&"storage secret"));
        assert!(find(&input_log(node.pid)?, b"exchange_key").is_some());

        assert_eq!(find_secrets(&keys, &[memory(replica)?, input_log(replica)?].concat()), [""; 0]);
        let host_side =
            [memory(node.pid)?, input_log(node.pid)?, read_all_files(&node.dir)].concat();
        assert_eq!(
            [find_secrets(&keys, &host_side), find_secrets(&data, &host_side)].concat(),
            [""; 0]
        );
        for &role in without_secrets {
            let pid = compartment_pid(node.pid, role)?;
            // The members' keys arrive over TLS, so finding one shows that decrypted input is
            // logged.
            assert!(find(&input_log(pid)?, &node.key.unwrap().0).is_some(), "{role}");
            let seen = [memory(pid)?, input_log(pid)?].concat();
            assert_eq!(
                [find_secrets(&keys, &seen), find_secrets(&data, &seen)].concat(),
                [""; 0],
                "{role}"
            );
        }
    }
    Ok(())
}
