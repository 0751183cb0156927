//! Clients that sign in with a certificate on etcd's port, or at a site that demands one.

use std::pin::Pin;

use anyhow::Context;
use hyper::client::conn::http1;
use hyper::{Request, Uri};
use hyper_util::rt::TokioIo;
use openssl::asn1::Asn1Time;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::ssl::{SslConnector, SslFiletype, SslMethod};
use openssl::x509::X509;
use tokio::net::TcpStream;
use tokio_openssl::SslStream;
use troika_agent::client::full_body;
use troika_cluster_tests::{Cluster, eventually};

use super::{make_certificate, shell};
use crate::{TestResult, assert_fails};

const CLIENT: &str = "extendedKeyUsage=clientAuth";

/// Runs etcdctl with NAME.pem and NAME-key.pem.
async fn etcdctl_as(cluster: &Cluster, name: &str, line: &str) -> anyhow::Result<String> {
    let (url, ca) = (cluster.file.nodes[1].etcd.as_ref().unwrap(), cluster.file.ca.display());
    let flags =
        format!("--endpoints {url} --cacert '{ca}' --dial-timeout=60s --command-timeout=60s");
    shell(cluster, &format!("etcdctl {flags} --cert {name}.pem --key {name}-key.pem {line}")).await
}

/// Returns a function that puts a key over one connection, and returns the status.
async fn connect_as(
    cluster: &Cluster,
    name: &str,
) -> anyhow::Result<impl AsyncFnMut(&[(&str, &str)]) -> anyhow::Result<u16> + use<>> {
    let (mut tls, dir) =
        (SslConnector::builder(SslMethod::tls_client())?, cluster.sandbox.dir.path());
    tls.set_ca_file(&cluster.file.ca)?;
    tls.set_certificate_chain_file(dir.join(format!("{name}.pem")))?;
    tls.set_private_key_file(dir.join(format!("{name}-key.pem")), SslFiletype::PEM)?;
    let port = cluster.file.nodes[2].etcd.as_ref().unwrap().parse::<Uri>()?.port_u16().unwrap();
    let socket = TcpStream::connect(("127.0.0.1", port)).await?;
    let mut stream = SslStream::new(tls.build().configure()?.into_ssl("localhost")?, socket)?;
    Pin::new(&mut stream).connect().await?;
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(async move |headers: &[(&str, &str)]| {
        let request = headers
            .iter()
            .fold(Request::post("/v3/kv/put"), |it, (name, value)| it.header(*name, *value));
        sender.ready().await?;
        Ok(sender
            .send_request(request.body(full_body(r#"{"key": "YQ=="}"#))?)
            .await?
            .status()
            .as_u16())
    })
}

async fn an_issued_certificate_is_renewed_and_revoked(cluster: &Cluster) -> TestResult {
    let token = async |line: &str| {
        cluster.troika(&[&["token"][..], &Vec::from_iter(line.split(' '))].concat()).await
    };
    token("create app --write --keys a --certificate one").await?;
    assert_eq!(etcdctl_as(cluster, "one/client", "put a 1").await?, "OK");
    assert_fails(etcdctl_as(cluster, "one/client", "put b 1").await, "permission denied");
    let members = etcdctl_as(cluster, "one/client", "member list").await?;
    assert!(cluster.file.nodes.iter().all(|node| members.contains(node.etcd.as_ref().unwrap())));
    assert!(
        token("list")
            .await?
            .contains("app\twrite keys that begin with \"a\"\ta certificate that expires 2")
    );

    let mut put = connect_as(cluster, "one/client").await?;
    assert_eq!([put(&[]).await?, put(&[("origin", "https://a.example")]).await?], [200, 400]);
    token("renew app --certificate two --days 7").await?;
    token("renew app --certificate three").await?;
    token("renew app --certificate three").await?;
    assert_fails(token("create other --keys a --certificate three").await, "another certificate");
    assert_fails(token("renew other --certificate three").await, "another certificate");
    assert_fails(token("create other --subject CN=a --ca two/client.pem").await, "without CN=");
    assert_eq!(put(&[]).await?, 200);
    assert_eq!(etcdctl_as(cluster, "two/client", "put a 2").await?, "OK");
    assert_fails(token("renew app --subject a --ca two/client.pem").await, "can be renewed");
    assert_fails(token("renew app --certificate four --days 0").await, "1 to 3,650 days");
    token("revoke app").await?;
    assert_eq!(put(&[]).await?, 401);
    for revoked in ["two/client", "three/client"] {
        assert_eq!(connect_as(cluster, revoked).await?(&[]).await?, 401);
    }
    Ok(())
}

async fn a_subject_is_accepted_only_from_its_ca(cluster: &Cluster) -> TestResult {
    let token = async |line: &str| {
        cluster.troika(&[&["token"][..], &Vec::from_iter(line.split(' '))].concat()).await
    };
    for (name, subject, issuer) in [
        ("ca", "etcd-ca", None),
        ("next-ca", "etcd-ca", None),
        ("api", "api", Some(("ca", CLIENT))),
        ("next-api", "api", Some(("next-ca", CLIENT))),
        ("other", "other", Some(("ca", CLIENT))),
        ("server", "api", Some(("ca", "extendedKeyUsage=serverAuth"))),
        ("self-signed", "api", None),
    ] {
        make_certificate(cluster, name, subject, issuer).await?;
    }
    write_expired_copy(cluster)?;
    assert_fails(
        token("create api --keys a --subject api --ca api.pem").await,
        "client's own certificate",
    );
    token("create api --write --keys a --subject api --ca ca.pem").await?;
    assert_fails(
        token("create twin --keys b --subject api --ca ca.pem").await,
        "for that subject and CA already",
    );
    assert_eq!(etcdctl_as(cluster, "api", "put a 1").await?, "OK");
    for (name, why) in [
        ("next-api", "matches no token"),
        ("other", "matches no token"),
        ("server", "purpose"),
        ("expired", "has expired"),
        ("self-signed", "invalid auth token"),
    ] {
        assert_fails(etcdctl_as(cluster, name, "put a 1").await, why);
    }
    let with_password = format!("--user me:{} put b 1", cluster.file.token);
    assert_eq!(etcdctl_as(cluster, "other", &with_password).await?, "OK");

    let (mut old, mut new) =
        (connect_as(cluster, "api").await?, connect_as(cluster, "next-api").await?);
    let extend = "openssl req -x509 -key ca-key.pem -subj /CN=etcd-ca -days 900 -out extended.pem";
    shell(cluster, &format!("{extend}; cat ca.pem extended.pem next-ca.pem > both.pem")).await?;
    for (authorities, expected) in [
        ("ca", [200, 401]),
        ("extended", [200, 401]),
        ("both", [200, 200]),
        ("next-ca", [401, 200]),
    ] {
        token(&format!("renew api --subject api --ca {authorities}.pem")).await?;
        assert_eq!([old(&[]).await?, new(&[]).await?], expected);
    }
    token("revoke api").await?;
    assert_eq!(new(&[]).await?, 401);
    Ok(())
}

async fn a_site_asks_for_a_certificate_once_a_folder_demands_one(cluster: &Cluster) -> TestResult {
    let troika = async |line: &str| cluster.troika(&Vec::from_iter(line.split(' '))).await;
    let app = "export default { fetch() { return new Response(`app`) } }";
    shell(cluster, &format!("mkdir -p site/staff; echo open > site/open; echo pay > site/staff/pay; echo '{app}' > app.js")).await?;
    troika("host add other.test").await?;
    troika("site deploy site").await?;
    troika("app deploy app.js --at /staff/app").await?;
    troika("token create staff --prefix /staff --certificate staff").await?;
    troika("token create guest --prefix /guests --certificate guest").await?;
    let password = format!("-u :{}", troika("token create reader").await?);
    let address = cluster.file.nodes[0].url.trim_start_matches("https://");
    let asks = async |flags: &str| {
        let request = "printf 'GET /open HTTP/1.0\\r\\n\\r\\n'";
        let line = format!(
            "{request} | openssl s_client -ign_eof -msg -connect {address} {flags} || true"
        );
        anyhow::Ok(shell(cluster, &line).await?.contains("CertificateRequest"))
    };
    assert!(!asks("-sess_out session").await?);

    shell(cluster, r#"echo 'client_certificate = ["/staff/"]' > rules.toml"#).await?;
    troika("site rules rules.toml").await?;
    eventually(async || asks("").await?.then_some(()).context("it does not ask")).await?;
    assert!(asks("-sess_in session").await? && asks("-tls1_2").await?);
    assert!(!asks("-servername other.test").await?);

    let get = async |flags: &str, path: &str| {
        let ca = cluster.file.ca.display();
        let line = format!(
            "curl -s -o /dev/null -w %{{http_code}} --cacert '{ca}' {flags} https://{address}{path}"
        );
        shell(cluster, &line).await
    };
    let [staff, guest, stranger] = ["staff/client", "guest/client", "other"]
        .map(|name| format!("--cert {name}.pem --key {name}-key.pem"));
    for path in ["/staff/pay", "/staff/app", "/staff/app"] {
        assert_eq!(get(&staff, path).await?, "200");
        for flags in ["", &password, &guest, &stranger] {
            assert_eq!([get(flags, path).await?, get(flags, "/open").await?], ["403", "200"]);
        }
    }
    for (flags, path, expected) in [
        (&password[..], "/staff/pay", "200"),
        ("-H 'Authorization: Bearer own'", "/staff/app", "200"),
        ("-H 'Authorization: Bearer é'", "/_troika/site", "401"),
        (&format!("-d a -H 'Origin: https://{address}'"), "/staff/app", "200"),
        ("-d a -H 'Origin: https://other.test'", "/staff/app", "403"),
    ] {
        assert_eq!(get(&format!("{staff} {flags}"), path).await?, expected, "{flags}");
    }
    let port = address.rsplit(':').next().unwrap();
    let shared = format!(
        "curl -sk -o /dev/null -w %{{http_code}} --resolve other.test:{port}:127.0.0.1 -H 'Host: localhost' https://other.test:{port}/staff/pay"
    );
    assert_eq!(shell(cluster, &shared).await?, "421");
    troika("token revoke staff").await?;
    assert_eq!([get(&staff, "/staff/pay").await?, get(&staff, "/staff/app").await?], ["403"; 2]);
    Ok(())
}

fn write_expired_copy(cluster: &Cluster) -> TestResult {
    let path = |name: &str| cluster.sandbox.dir.path().join(name);
    let (valid, mut copy) = (X509::from_pem(&std::fs::read(path("api.pem"))?)?, X509::builder()?);
    copy.set_subject_name(valid.subject_name())?;
    copy.set_issuer_name(valid.issuer_name())?;
    copy.set_pubkey(&*valid.public_key()?)?;
    copy.set_not_before(&*Asn1Time::from_unix(0)?)?;
    copy.set_not_after(&*Asn1Time::from_unix(1000)?)?;
    let key = PKey::private_key_from_pem(&std::fs::read(path("ca-key.pem"))?)?;
    copy.sign(&key, MessageDigest::sha256())?;
    std::fs::copy(path("api-key.pem"), path("expired-key.pem"))?;
    Ok(std::fs::write(path("expired.pem"), copy.build().to_pem()?)?)
}

#[tokio::test]
async fn a_certificate_stands_for_a_token_and_is_asked_for_only_where_it_is_needed() -> TestResult {
    let cluster = Cluster::start().await?;
    an_issued_certificate_is_renewed_and_revoked(&cluster).await?;
    a_subject_is_accepted_only_from_its_ca(&cluster).await?;

    let node = &cluster.file.nodes[0];
    for (url, asks) in [(&node.url, false), (node.etcd.as_ref().unwrap(), true)] {
        let address = url.trim_start_matches("https://");
        let handshake =
            shell(&cluster, &format!("openssl s_client -msg -connect {address} </dev/null"))
                .await?;
        assert_eq!(handshake.contains("CertificateRequest"), asks);
    }
    let mut connection =
        cluster.client.connect(node.etcd.as_ref().unwrap(), Some(&cluster.file.token)).await?;
    assert_eq!(connection.send(hyper::Method::PUT, "/page", "").await?.status(), 404);
    a_site_asks_for_a_certificate_once_a_folder_demands_one(&cluster).await
}
