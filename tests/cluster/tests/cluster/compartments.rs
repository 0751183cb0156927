//! What stays on which side in `split`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use memchr::memmem::find;
use openssl::pkey::{PKey, Private};
use sha2::digest::common::hazmat::SerializableState;
use sha2::{Digest as _, Sha256};
use tokio::process::Command;
use troika_api::backup::DataKeys;
use troika_api::{ConfigHistory, Isolation, PublicKey, Role};
use troika_attest::ClusterConfig;
use troika_cluster_tests::{Cluster, Sandbox, program};
use troika_platform::certificates::{Purpose, generate_tls_key, self_signed};
use troika_platform::sealing::{self, Sealed};
use troika_platform::{HostSecrets, Native};
use troika_provisioning::EnclaveFlags;
use troika_provisioning::dev::Options;
use troika_wire::{Digest, MacKey, Protocol};

use crate::{Outcome, preload, write_files};

const MAC_PURPOSES: [&str; 4] = ["trinx", "bundle", "stamp", "mark"];

type Secrets = BTreeMap<String, Vec<u8>>;
type Enrolment =
    (Option<([u8; 32], DataKeys, Digest)>, ConfigHistory, ClusterConfig, Option<String>);
type Identity = ([u8; 32], Vec<u8>, Option<PublicKey>, u16, Option<Enrolment>);

#[tokio::test]
async fn each_program_links_only_what_it_needs() -> Outcome {
    let linked = async |package: &str| {
        let mut tree = Command::new(env!("CARGO"));
        tree.args([
            "tree",
            "--frozen",
            "--edges=normal,no-proc-macro",
            "--prefix=none",
            "--package",
            package,
        ]);
        let text = String::from_utf8(tree.output().await?.stdout)?;
        anyhow::Ok(
            text.lines()
                .filter_map(|line| line.split(' ').next())
                .map(str::to_owned)
                .collect::<BTreeSet<_>>(),
        )
    };
    let shared = ["api", "platform", "runtime", "wire"];
    let trusted = [
        "trusted",
        "allocator",
        "attest",
        "etcd",
        "gateway",
        "https",
        "office",
        "splitbft",
        "trinx",
        "troxy",
    ];
    let replica = [
        "replica",
        "allocator",
        "apps",
        "disk",
        "execution",
        "hybster",
        "pacing",
        "quickjs",
        "services",
        "splitbft",
        "store",
    ];
    let both = ["rusqlite", "libsqlite3-sys", "rquickjs", "hyper", "dcap-qvl", "prost", "xml"];
    for (own, barred) in [
        (&trusted[..], &both[..3]),
        (&replica, &both[3..]),
        (&["voters", "splitbft"], &both),
        (&["broker-program", "allocator", "broker", "pacing", "splitbft"], &both),
    ] {
        let crates = linked(&format!("troika-{}", own[0])).await?;
        let ours: BTreeSet<_> =
            crates.iter().filter_map(|name| name.strip_prefix("troika-")).collect();
        assert_eq!(ours, own.iter().copied().chain(shared).collect());
        assert!(!barred.iter().any(|name| crates.contains(*name)), "{crates:?}");
    }
    Ok(())
}

/// Only in native mode, whose sealing keys the test can work out.
fn unseal<T: serde::de::DeserializeOwned>(dir: &Path, role: Role, file: &str) -> anyhow::Result<T> {
    let host_secret: [u8; 32] = fs::read(dir.join("host-secret"))?[8..40].try_into()?;
    let secrets =
        HostSecrets { sealing: Digest::of("sealing", &(host_secret, role)).0, siblings: [0; 32] };
    Ok(sealing::unseal(&Native { role, secrets }, &Sealed(fs::read(dir.join(file))?))?)
}

fn scalar(key: &PKey<Private>) -> anyhow::Result<Vec<u8>> {
    Ok(key.ec_key()?.private_key().to_vec())
}

/// A `MacKey` keeps only this: SHA-256's state after the padded key. It is as good as the key.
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
            // The allocator reserves a gigabyte. What is left of a run of zeros is longer than a secret.
            all.extend_from_slice(if bytes == zeros { &bytes[..1024] } else { &bytes });
        }
    }
    Ok(all)
}

fn stored(dir: &Path) -> Vec<u8> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(
            |path| if path.is_dir() { stored(&path) } else { fs::read(path).unwrap_or_default() },
        )
        .collect()
}

/// As it is, as OpenSSL keeps a number, in hex, or as JSON would list it.
fn found<'a>(secrets: &'a Secrets, haystack: &[u8]) -> Vec<&'a str> {
    let is_there = |secret: &Vec<u8>| {
        let spellings = [
            secret.clone(),
            secret.iter().rev().copied().collect(),
            hex::encode(secret).into(),
            serde_json::to_vec(secret).unwrap(),
        ];
        spellings.iter().any(|spelling| find(haystack, spelling).is_some())
    };
    secrets.iter().filter(|(_, secret)| is_there(secret)).map(|(name, _)| &**name).collect()
}

#[tokio::test]
async fn no_key_or_token_reaches_the_replica_and_no_secret_the_agent() -> Outcome {
    search_each_program(Protocol::Hybster, &[]).await
}

#[tokio::test]
async fn preparation_confirmation_and_the_broker_see_no_request_and_no_secret() -> Outcome {
    search_each_program(Protocol::SplitBft, &[Role::Preparation, Role::Confirmation, Role::Broker])
        .await
}

/// Its memory, and all that it has read. The `blind` ones may have no more than the agent.
async fn search_each_program(protocol: Protocol, blind: &[Role]) -> Outcome {
    let mut sandbox = Sandbox::new()?;
    let tapes = sandbox.dir.path().to_owned();
    sandbox.environment =
        vec![("LD_PRELOAD", preload("wiretap.c", &tapes).await?), ("WIRETAP", tapes.clone())];
    let options = Options {
        protocol: Some(protocol),
        replicas: None,
        pillars: None,
        isolation: Some(Isolation::Split),
        enclave: EnclaveFlags::default(),
        ..sandbox.options()
    };
    let cluster = Cluster::start_by("troika", options, sandbox).await?;

    let token = cluster.troika(&["token", "create", "writer", "--write"]).await?;
    for node in cluster.nodes() {
        for token in [&token, &cluster.file.token] {
            let headers = [("Authorization", &*format!("Bearer {token}"))];
            assert!(
                cluster
                    .ask(node, "PUT /the-pages-name", &headers, "the page's text")
                    .await?
                    .status()
                    .is_success()
            );
        }
    }
    let imported = self_signed(Purpose::LoopbackServer, "own", generate_tls_key()?)?;
    let key_pem = imported.key.private_key_to_pem_pkcs8()?;
    write_files(&cluster, &[("own.pem", &[&key_pem[..], &imported.chain[0].to_pem()?].concat())])?;
    cluster.troika(&["host", "add", "localhost", "--cert", "own.pem"]).await?;
    cluster.troika(&["tls", "import", "--cert", "own.pem"]).await?;
    cluster.troika(&["backup", "a backup"]).await?;

    for node in &cluster.file.nodes {
        let (node_seed, tls_key, .., enrolment): Identity =
            unseal(&node.dir, Role::Trusted, "identity.sealed")?;
        let (secret, DataKeys { tokens, safes }, _) = enrolment.unwrap().0.unwrap();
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
        keys.insert("hosts' key".into(), safes[0].into());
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
                unseal::<[u8; 32]>(&node.dir, Role::Replica, "replica.sealed")?.into(),
            ),
        ]);
        let (trusted, replica) =
            (program(node.pid, Role::Trusted)?, program(node.pid, Role::Replica)?);
        let tape = |pid: u32| fs::read(tapes.join(pid.to_string()));

        // The search finds them where they belong.
        let in_trusted = found(&keys, &[memory(trusted)?, tape(trusted)?].concat());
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
        let executed = if protocol.encrypts_bundles() { memory(replica)? } else { tape(replica)? };
        let in_replica = found(&data, &executed);
        assert!(in_replica.contains(&"name") && in_replica.contains(&"text"), "{in_replica:?}");
        assert!(!found(&data, &tape(replica)?).contains(&"storage secret"));
        assert!(find(&tape(node.pid)?, b"exchange_key").is_some());

        assert_eq!(found(&keys, &[memory(replica)?, tape(replica)?].concat()), [""; 0]);
        let host_side = [memory(node.pid)?, tape(node.pid)?, stored(&node.dir)].concat();
        assert_eq!([found(&keys, &host_side), found(&data, &host_side)].concat(), [""; 0]);
        for &role in blind {
            let pid = program(node.pid, role)?;
            // The members' keys came out of TLS, so the tape holds what it decrypted.
            assert!(find(&tape(pid)?, &node.key.unwrap().0).is_some(), "{role}");
            let seen = [memory(pid)?, tape(pid)?].concat();
            assert_eq!([found(&keys, &seen), found(&data, &seen)].concat(), [""; 0], "{role}");
        }
    }
    Ok(())
}
