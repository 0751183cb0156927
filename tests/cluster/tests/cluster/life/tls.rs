//! Imported and requested certificates.

use anyhow::ensure;
use hyper::Method;
use openssl::x509::X509;
use tokio::process::Command;
use troika_agent::client::Client;
use troika_cluster_tests::fleet::Fleet;

use super::{ALL, shown};
use crate::{Outcome, assert_fails};

const AUTHORITY: &str = "
    key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc'
    openssl req -x509 $key -keyout root.key -out root.pem -subj /CN=Root
    openssl req -x509 $key -keyout middle.key -out middle.pem -subj /CN=Middle -CA root.pem -CAkey root.key";

/// With the `openssl` command, as people do.
async fn shell(fleet: &Fleet, script: &str) -> Outcome {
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

/// With its issuer, on every node.
async fn assert_shown(fleet: &Fleet, name: &str) -> Outcome {
    let expected = [name, "middle.pem"]
        .map(|name| X509::from_pem(&std::fs::read(fleet.path(name)).unwrap()).unwrap());
    for &machine in &*ALL {
        assert_eq!(shown(fleet, machine).await?[..2], expected);
    }
    Ok(())
}

#[tokio::test]
async fn keys_are_imported_in_every_form_without_dropping_a_connection() -> Outcome {
    let mut fleet = Fleet::formed().await?;
    shell(&fleet, AUTHORITY).await?;
    shell(&fleet, "openssl genrsa -out rsa.key 2048; openssl ecparam -genkey -name secp384r1 -out ec.key; printf 'pass wörd\\r\\n' > password").await?;
    let mut held = Client::unauthenticated()?.connect(&fleet.url(1)?, None).await?;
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
        assert_shown(&fleet, "own.pem").await?;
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
    assert_fails(fleet.troika("tls import --cert password").await, "no key or certificate");
    let expired =
        format!("{:#}", fleet.troika("tls import --cert old.pem --key ec.key").await.unwrap_err());
    assert!(
        expired.contains("certificate for localhost expired at 2")
            && expired.contains("clock says 2"),
        "{expired}"
    );

    // A node shows it from its start on, also without a quorum.
    fleet.kill(&ALL).await?;
    fleet.start(&[2]).await?;
    assert_eq!(shown(&fleet, 2).await?[0], X509::from_pem(&std::fs::read(fleet.path("own.pem"))?)?);
    fleet.start(&[&[0, 1], &ALL[3..]].concat()).await?;
    fleet.expect(&ALL, "/page", "kept").await
}

#[tokio::test]
async fn a_key_made_in_the_cluster_is_certified_renewed_and_outlives_a_rotation() -> Outcome {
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
        assert_shown(&fleet, "own.pem").await?;
    }
    let mut browser =
        Client::trusting(&fleet.path("root.pem"))?.connect(&fleet.url(0)?, None).await?;
    assert_eq!(browser.send(Method::GET, "/page", "").await?.body(), "kept");
    fleet.troika("token list").await.map(drop)
}
