//! Tokens, host names and the access log.

use anyhow::ensure;
use tokio::process::Command;
use troika_api::site::LoggedRequest;
use troika_cluster_tests::{Cluster, eventually};

use crate::{TestResult, assert_fails, curl, write_files};

#[tokio::test]
async fn a_token_is_limited_to_its_scope_and_revocation_is_immediate() -> TestResult {
    let cluster = Cluster::start().await?;
    write_files(&cluster, &[("rules.toml", b"private = ['/team', '/teams']")])?;
    cluster.put(0, "/team/first", "").await?;
    cluster.put(0, "/teams/other", "other").await?;
    cluster.troika(&["site", "rules", "rules.toml"]).await?;
    let create = async |flags: &[&str]| {
        anyhow::Ok(format!(
            "Bearer {}",
            cluster.troika(&[&["token", "create"], flags].concat()).await?
        ))
    };
    let (writer, reader) =
        (create(&["Zoë's CI", "--write", "--prefix", "/team/"]).await?, create(&["guest"]).await?);
    assert_fails(create(&["guest"]).await, "already");
    assert_eq!(
        cluster.troika(&["token", "list"]).await?,
        "Zoë's CI\twrite pages in /team/ of every site\nguest\tread pages in / of every site"
    );

    let status = async |node, token: &str, line, to| {
        anyhow::Ok(
            cluster
                .request(
                    node,
                    line,
                    &[("authorization", token), ("destination", to), ("depth", "0")],
                    "",
                )
                .await?
                .status()
                .as_u16(),
        )
    };
    let cases = [
        (&writer, "PUT /team/a", "", 201),
        (&writer, "COPY /team/a", "/team/b", 201),
        (&writer, "PUT /teams/a", "", 403),
        (&writer, "GET /teams/other", "", 403),
        (&writer, "COPY /teams/other", "/team/stolen", 403),
        (&writer, "COPY /team/a", "/index.html", 403),
        (&writer, "PROPFIND /", "", 403),
        (&writer, "POST /_troika/site/drafts", "", 403),
        (&writer, "GET /_troika/tokens", "", 403),
        (&reader, "GET /_troika/tokens", "", 403),
        (&"Bearer unknown".to_owned(), "GET /_troika/tokens", "", 401),
        (&reader, "GET /teams/other", "", 200),
        (&reader, "PROPFIND /team", "", 207),
        (&reader, "DELETE /team/a", "", 403),
        (&reader, "POST /_troika/site/rollback", "", 403),
    ];
    for (token, line, to, expected) in cases {
        assert_eq!(status(1, token, line, to).await?, expected, "{line}");
    }
    let as_password = ["-u", &format!(":{}", cluster.file.token)];
    assert!(curl(&cluster, 0, "/_troika/tokens", &as_password).await?.ends_with("403"));

    for node in cluster.nodes() {
        assert_eq!(status(node, &writer, "GET /team/a", "").await?, 200);
        assert_eq!(status(node, &writer, "PUT /team/b", "").await?, 204);
    }
    cluster.troika(&["token", "revoke", "Zoë's CI"]).await?;
    for node in cluster.nodes().rev() {
        assert_eq!(status(node, &writer, "GET /team/a", "").await?, 401);
        assert_eq!(status(node, &writer, "PUT /team/b", "").await?, 401);
    }
    Ok(())
}

async fn make_certificate(cluster: &Cluster, file: &str, name: &str) -> TestResult {
    let mut openssl = Command::new("openssl");
    openssl.args([
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
        "-subj",
        "/CN=test",
    ]);
    openssl.args([
        "-addext",
        &format!("subjectAltName=DNS:{name}"),
        "-out",
        &format!("{file}.crt"),
        "-keyout",
        &format!("{file}.key"),
    ]);
    ensure!(openssl.current_dir(cluster.sandbox.dir.path()).output().await?.status.success());
    Ok(())
}

/// Returns the body and status of the host's front page, trusting only `authority`.
async fn get_front_page(
    cluster: &Cluster,
    node: usize,
    host: &str,
    authority: &str,
) -> anyhow::Result<String> {
    let port = cluster.file.nodes[node].url.rsplit(':').next().unwrap();
    let mut curl = Command::new("curl");
    curl.args([
        "--silent",
        "--noproxy",
        "*",
        "--write-out",
        " %{http_code} %{http_version}",
        "--cacert",
        authority,
    ]);
    curl.args([
        "--resolve",
        &format!("{host}:{port}:127.0.0.1"),
        &format!("https://{host}:{port}/"),
    ]);
    Ok(String::from_utf8(curl.current_dir(cluster.sandbox.dir.path()).output().await?.stdout)?)
}

#[tokio::test]
async fn each_host_has_its_own_site_and_certificate_on_every_node() -> TestResult {
    let mut cluster = Cluster::start().await?;
    write_files(&cluster, &[("a/index.html", b"A"), ("b/index.html", b"B")])?;
    make_certificate(&cluster, "a", "a.test").await?;
    make_certificate(&cluster, "b", "*.b.test").await?;
    let add = async |name, certificate, key| {
        cluster.troika(&["host", "add", name, "--cert", certificate, "--key", key]).await
    };
    assert_fails(add("a.test", "a.crt", "b.key").await, "the key in b.key does not match");
    assert_fails(add("a.test", "b.crt", "b.key").await, "other names");
    assert_fails(add("a.test:1", "a.crt", "a.key").await, "no port");
    add("A.test", "a.crt", "a.key").await?;
    add("www.b.test", "b.crt", "b.key").await?;
    cluster.troika(&["site", "deploy", "a", "--host", "a.test"]).await?;
    cluster.troika(&["site", "deploy", "b", "--host", "www.b.test"]).await?;

    cluster.reconfigure(2, |_| {}).await?;
    for node in cluster.nodes() {
        eventually(async || {
            let pages = [
                get_front_page(&cluster, node, "a.test", "a.crt").await?,
                get_front_page(&cluster, node, "www.b.test", "b.crt").await?,
            ];
            ensure!(pages == ["A 200 2", "B 200 2"], "{pages:?}");
            Ok(())
        })
        .await?;
    }
    assert_eq!(cluster.get(1, "/style.css").await?.status(), 200);

    let token = format!(
        "Bearer {}",
        cluster.troika(&["token", "create", "a", "--write", "--host", "a.test"]).await?
    );
    for (host, status) in [("A.TEST.:443", 201), ("www.b.test", 403), ("localhost", 403)] {
        assert_eq!(
            cluster
                .request(1, "PUT /new", &[("host", host), ("authorization", &token)], "")
                .await?
                .status(),
            status
        );
    }
    cluster.troika(&["host", "remove", "a.test"]).await?;
    assert_eq!(cluster.troika(&["host", "list"]).await?, "www.b.test\tits own certificate");
    assert_eq!(get_front_page(&cluster, 0, "a.test", "a.crt").await?, " 000 0");
    Ok(())
}

#[tokio::test]
async fn the_access_log_is_owner_only_and_escapes_control_characters() -> TestResult {
    let cluster = Cluster::start().await?;
    cluster.get(0, "/unlogged").await?;
    assert_fails(cluster.troika(&["access-log"]).await, "is off");
    cluster.set_settings(&["--access-log", "on"]).await?;
    curl(&cluster, 2, "/secret-name?q=1", &["--user-agent", "\" 200 \u{9b}2J"]).await?;

    let log = cluster.troika(&["access-log", "--json"]).await?;
    let requests: Vec<LoggedRequest> =
        log.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let gets: Vec<_> = requests
        .iter()
        .filter(|one| one.method == "GET")
        .map(|one| (one.target.as_str(), one.status))
        .collect();
    assert_eq!(gets, [("/secret-name?q=1", 404)]);
    assert!(cluster.troika(&["access-log"]).await?.ends_with(r#""\" 200 \u{9b}2J""#));
    assert_eq!(cluster.get(2, "/_troika/access-log").await?.status(), 401);
    assert!(!cluster.log(2)?.contains("secret-name"));
    Ok(())
}
