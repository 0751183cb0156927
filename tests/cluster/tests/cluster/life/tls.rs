//! Imported and requested certificates.

use anyhow::ensure;
use hyper::Method;
use openssl::x509::X509;
use tokio::process::Command;
use troika_agent::client::HostHttpsClient;
use troika_api::{AdminAction, ClusterStatus};
use troika_cluster_tests::eventually;
use troika_cluster_tests::fleet::Fleet;
use troika_provisioning::agent::sign;

use super::{ALL, served_chain};
use crate::{TestResult, assert_fails};

const AUTHORITY: &str = "
    key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc'
    openssl req -x509 $key -keyout root.key -out root.pem -subj /CN=Root
    openssl req -x509 $key -keyout middle.key -out middle.pem -subj /CN=Middle -CA root.pem -CAkey root.key";

/// Runs a shell script that can call `sign` and `issue`, which use the `openssl` command.
async fn shell(fleet: &Fleet, script: &str) -> TestResult {
    let sign = "sign() { openssl x509 -req -in $1 -copy_extensions copy -CA middle.pem -CAkey middle.key -days ${3:-30} -out $2; }
        issue() { openssl req -new -key $1 -subj /CN=localhost -addext subjectAltName=DNS:localhost -out csr; sign csr $2 $3; }";
    let output = Command::new("sh")
        .current_dir(fleet.path(""))
        .args(["-ec", &format!("{sign}\n{script}")])
        .output()
        .await?;
    ensure!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// Checks that every node presents the certificate `name` and its issuer.
async fn assert_served(fleet: &Fleet, name: &str) -> TestResult {
    let expected = [name, "middle.pem"]
        .map(|name| X509::from_pem(&std::fs::read(fleet.path(name)).unwrap()).unwrap());
    for &machine in &*ALL {
        assert_eq!(served_chain(fleet, machine).await?[..2], expected);
    }
    Ok(())
}

#[tokio::test]
async fn keys_are_imported_in_every_form_without_dropping_a_connection() -> TestResult {
    let mut fleet = Fleet::formed().await?;
    shell(&fleet, AUTHORITY).await?;
    shell(&fleet, "openssl genrsa -out rsa.key 2048; openssl ecparam -genkey -name secp384r1 -out ec.key; printf 'pass wörd\\r\\n' > password").await?;
    let mut held = HostHttpsClient::unauthenticated()?.connect(&fleet.url(1)?, None).await?;
    let (both, locked, one) = (
        "--cert c --key k",
        "--cert c --key k --password-file password",
        "--cert c --password-file password",
    );
    let p12 = "-export -in own.pem -certfile middle.pem -out c -passout 'pass:pass wörd'";
    for (key, recipe, flags) in [
        ("rsa.key", "cp rsa.key k; cat own.pem middle.pem > c", both),
        (
            "rsa.key",
            "openssl rsa -in rsa.key -traditional -out k; cat root.pem middle.pem own.pem > c",
            both,
        ),
        ("ec.key", "cp ec.key k; cat middle.pem own.pem root.pem own.pem > c", both),
        (
            "ec.key",
            "openssl ec -in ec.key -outform DER -out k; openssl crl2pkcs7 -nocrl -certfile middle.pem -certfile own.pem -outform DER -out c",
            both,
        ),
        (
            "rsa.key",
            "openssl pkcs8 -topk8 -in rsa.key -passout 'pass:pass wörd' -out k; cat own.pem middle.pem > c",
            locked,
        ),
        (
            "ec.key",
            "openssl pkcs8 -topk8 -in ec.key -passout 'pass:pass wörd' -outform DER -out k; cat own.pem middle.pem > c",
            locked,
        ),
        (
            "rsa.key",
            "openssl rsa -in rsa.key -traditional -aes128 -passout 'pass:pass wörd' -out k; cat own.pem middle.pem > c",
            locked,
        ),
        (
            "ec.key",
            "cat middle.pem ec.key own.pem | sed 's/^/  /; s/$/\\r/' | iconv -t UTF-16 > c",
            "--cert c",
        ),
        ("ec.key", &format!("openssl pkcs12 {p12} -inkey ec.key"), one),
        ("rsa.key", &format!("openssl pkcs12 {p12} -inkey rsa.key -legacy"), one),
    ] {
        shell(&fleet, &format!("issue {key} own.pem; {recipe}")).await?;
        if let Some(without) = flags.strip_suffix(" --password-file password") {
            assert_fails(fleet.troika(&format!("tls import {without}")).await, "it is encrypted");
            assert_fails(
                fleet.troika(&format!("tls import {without} --password-file root.pem")).await,
                "the password does not open it",
            );
        }
        fleet.troika(&format!("tls import {flags}")).await?;
        assert_served(&fleet, "own.pem").await?;
        assert_eq!(held.send(Method::GET, "/page", "").await?.body(), "kept");
    }

    shell(&fleet, "issue ec.key other.pem; issue ec.key old.pem -1; openssl x509 -in other.pem -outform DER -out other.der").await?;
    assert_fails(
        fleet.troika("tls import --cert other.der --key rsa.key").await,
        "the key in rsa.key does not match the certificate for localhost",
    );
    assert_fails(
        fleet.troika("tls import --cert other.der").await,
        "does not match any key that the cluster holds",
    );
    assert_fails(fleet.troika("tls import --cert password").await, "not a key or certificate");
    let expired =
        format!("{:#}", fleet.troika("tls import --cert old.pem --key ec.key").await.unwrap_err());
    assert!(
        expired.contains("certificate for localhost expired at 2")
            && expired.contains("clock says 2"),
        "{expired}"
    );

    // A node presents the certificate as soon as it starts, even without a quorum.
    fleet.kill(&ALL).await?;
    fleet.start(&[2]).await?;
    assert_eq!(
        served_chain(&fleet, 2).await?[0],
        X509::from_pem(&std::fs::read(fleet.path("own.pem"))?)?
    );
    fleet.start(&[&[0, 1], &ALL[3..]].concat()).await?;
    fleet.expect_page(&ALL, "/page", "kept").await
}

#[tokio::test]
async fn encrypted_keys_are_opened_by_the_command_and_never_by_a_node() -> TestResult {
    let fleet = Fleet::formed().await?;
    shell(&fleet, AUTHORITY).await?;
    let script = "openssl ecparam -genkey -name prime256v1 -out ec.key; issue ec.key own.pem
        openssl pkcs8 -topk8 -in ec.key -passout pass: -out k
        echo open > passphrase
        openssl pkcs8 -topk8 -in .troika/administrator-key.pem -passout pass:open -out admin";
    shell(&fleet, script).await?;
    assert_fails(fleet.troika("status --admin-key admin").await, "--passphrase-file");
    let mut status = fleet.json("status --admin-key admin --passphrase-file passphrase").await?;
    let ClusterStatus { id, serial, .. } = serde_json::from_value(status["cluster"].take())?;

    let key = super::load_key(&fleet, ".troika/administrator-key.pem")?;
    let read = |name| std::fs::read_to_string(fleet.path(name));
    let import = async |chain_pem, key_file| {
        let key_pem = Some(read(key_file)?);
        let action = AdminAction::ImportCertificate { chain_pem, key_pem, force: true };
        fleet.agent(0).await?.send(&sign(&key, Some(id), serial + 1, action)?).await
    };
    assert_fails(import(read("own.pem")?, "k").await, "private key");
    assert_fails(import(read("own.pem")?.repeat(2000), "ec.key").await, "at most 512 KiB");
    import(read("own.pem")?, "ec.key").await.map(drop)
}

#[tokio::test]
async fn a_key_made_in_the_cluster_is_certified_renewed_and_outlives_a_rotation() -> TestResult {
    let fleet = Fleet::formed().await?;
    shell(&fleet, AUTHORITY).await?;
    assert_fails(fleet.troika("tls csr bücher.example").await, "xn-- form");
    std::fs::write(
        fleet.path("request"),
        fleet.troika("tls csr localhost 127.0.0.1").await? + "\n",
    )?;
    fleet.troika("cluster rotate").await?;
    for _ in 0..2 {
        shell(&fleet, "sign request own.pem; cat own.pem middle.pem > c").await?;
        assert_eq!(fleet.json("tls import --cert c").await?["origin"], "requested");
        assert_served(&fleet, "own.pem").await?;
    }
    let mut browser =
        HostHttpsClient::trusting(&fleet.path("root.pem"))?.connect(&fleet.url(0)?, None).await?;
    assert_eq!(browser.send(Method::GET, "/page", "").await?.body(), "kept");
    fleet.troika("token list").await.map(drop)
}

/// `make NAME ISSUER [FLAGS]` writes NAME.pem for a new P-256 key, or for NAME.key if that is there.
const MAKE: &str = "
    make() {
        name=$1 issuer=$2; shift 2
        [ -f $name.key ] || openssl ecparam -genkey -name prime256v1 -out $name.key
        openssl req -x509 -config /dev/null -key $name.key -subj /CN=$name -CA $issuer.pem -CAkey $issuer.key -out $name.pem \"$@\"
    }
    ca='-addext basicConstraints=critical,CA:TRUE' local='-addext subjectAltName=DNS:localhost'";

async fn make(fleet: &Fleet, script: &str) -> TestResult {
    shell(fleet, &format!("{MAKE}\n{script}")).await
}

/// Waits until every node presents exactly this chain for `localhost`.
async fn await_chain(fleet: &Fleet, names: &[&str]) -> TestResult {
    let read = |name| Ok(X509::from_pem(&std::fs::read(fleet.path(&format!("{name}.pem")))?)?);
    let expected: Vec<X509> = names.iter().map(read).collect::<anyhow::Result<_>>()?;
    for &machine in &*ALL {
        let url = fleet.url(machine)?.replace("127.0.0.1", "localhost");
        eventually(async || {
            let stream = HostHttpsClient::unauthenticated()?.handshake(&url).await?;
            let chain = stream.ssl().peer_cert_chain().into_iter().flatten();
            ensure!(chain.eq(expected.iter().map(|one| &**one)), "the chain is not {names:?}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_intermediate_that_comes_later_is_served_at_once_and_stays_for_a_renewal() -> TestResult
{
    let fleet = Fleet::formed().await?;
    shell(&fleet, AUTHORITY).await?;
    make(&fleet, "make own middle $local; make next middle $local; cat own.pem middle.pem > c")
        .await?;
    fleet.troika("tls import --cert own.pem --key own.key").await?;
    await_chain(&fleet, &["own"]).await?;
    fleet.troika("tls import --cert c").await?;
    await_chain(&fleet, &["own", "middle"]).await?;
    fleet.troika("tls import --cert next.pem --key next.key").await?;
    await_chain(&fleet, &["next", "middle"]).await?;

    fleet.troika("host add localhost --cert c --key own.key").await?;
    await_chain(&fleet, &["own", "middle"]).await?;
    fleet.troika("host add localhost --cert next.pem --key next.key").await?;
    await_chain(&fleet, &["next", "middle"]).await
}

#[tokio::test]
async fn a_chain_follows_signatures_and_dates_and_not_names() -> TestResult {
    let fleet = Fleet::formed().await?;
    shell(&fleet, AUTHORITY).await?;
    let others = "
        make namesake root $ca -subj /CN=Middle -addext subjectKeyIdentifier=none
        expired() { openssl req -new -key $1.key -subj /CN=$2 $ca | openssl x509 -req -copy_extensions copy -days -1 $3; }
        expired middle Middle '-CA root.pem -CAkey root.key -out expired.pem'
        make old root $ca; expired old old '-key old.key -out old-root.pem'
        cp root.key cross.key; make cross old $ca -subj /CN=Root";
    make(&fleet, others).await?;
    for command in ["tls import", "host add localhost"] {
        let import = async |issuers: &str| {
            make(&fleet, &format!("make own middle $local; cat own.key own.pem {issuers} > c"))
                .await?;
            fleet.troika(&format!("{command} --cert c")).await
        };
        import("namesake.pem expired.pem middle.pem").await?;
        await_chain(&fleet, &["own", "middle"]).await?;
        import("middle.pem cross.pem old-root.pem root.pem").await?;
        await_chain(&fleet, &["own", "middle", "root"]).await?;
        assert_fails(import("namesake.pem").await, "named Middle did not issue own");
        assert_fails(import("expired.pem").await, "the certificate for Middle expired at");
    }
    Ok(())
}

#[tokio::test]
async fn what_browsers_cannot_use_is_refused_unless_it_is_forced() -> TestResult {
    let fleet = Fleet::formed().await?;
    shell(&fleet, AUTHORITY).await?;
    let edwards = "openssl genpkey -algorithm ed25519 -out";
    for command in ["tls import", "host add localhost"] {
        for (recipe, reason) in [
            ("make own middle $local -addext extendedKeyUsage=clientAuth", "lacks serverAuth"),
            ("make own middle $local -addext keyUsage=keyAgreement", "lacks digitalSignature"),
            ("make own middle -subj /CN=localhost", "no subject alternative name"),
            (&format!("{edwards} own.key; make own middle $local"), "its key is Ed25519"),
            (
                "openssl ecparam -genkey -name secp521r1 -out own.key; make own middle $local",
                "its key is P-521",
            ),
            (
                &format!("{edwards} ed.key; make ed root $ca; make own ed $local"),
                "own is signed with ED25519",
            ),
            (
                "make leaf root -addext basicConstraints=CA:FALSE; make own leaf $local; cat leaf.pem >> own.pem",
                "leaf: invalid CA certificate",
            ),
        ] {
            make(&fleet, &format!("rm -f own.key; {recipe}")).await?;
            let line = format!("{command} --cert own.pem --key own.key");
            assert_fails(fleet.troika(&line).await, reason);
            fleet.troika(&format!("{line} --force")).await?;
        }
        await_chain(&fleet, &["own", "leaf"]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn no_name_loses_its_certificate_unless_that_is_forced() -> TestResult {
    let fleet = Fleet::formed().await?;
    shell(&fleet, AUTHORITY).await?;
    let import = async |names: &str, flags: &str| {
        make(&fleet, &format!("make own middle -addext 'subjectAltName={names}'")).await?;
        fleet.troika(&format!("tls import --cert own.pem --key own.key{flags}")).await
    };
    import("DNS:a.test,IP:::1", "").await?;
    assert_fails(import("DNS:b.test,IP:::1", "").await, "leave a.test without a certificate");
    let acme = format!("tls acme --directory {}/none", fleet.url(0)?);
    assert_fails(fleet.troika(&format!("{acme} b.test 0::1")).await, "leave a.test without");
    let status = fleet.json("tls show").await?;
    assert!(status["acme"].is_null() && status["names"][0] == "a.test", "{status}");

    import("DNS:*.test,IP:::1", "").await?;
    assert_fails(import("DNS:a.test,IP:::1", "").await, "leave *.test without");
    import("DNS:a.test", " --force").await?;
    assert_fails(fleet.troika(&format!("{acme} b.test --force")).await, "keeps trying");
    Ok(())
}
