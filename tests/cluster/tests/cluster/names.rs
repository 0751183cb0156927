//! Tests page names: Unicode normalization, content types, length limits and site scope.

use troika_cluster_tests::Cluster;

use crate::{TestResult, assert_fails, header, write_files};

const COMPOSED: &str = "b%C3%BCro";
const DECOMPOSED: &str = "bu%CC%88ro";

#[tokio::test]
async fn composed_and_decomposed_names_refer_to_the_same_page() -> TestResult {
    let cluster = Cluster::start().await?;
    let rules = "private = ['/b\u{fc}ro/']".as_bytes();
    write_files(&cluster, &[("site/bu\u{308}ro/pay", b"pay"), ("site/troika.toml", rules)])?;
    cluster.troika(&["site", "deploy", "site"]).await?;
    let token = cluster.troika(&["token", "create", "a", "--prefix", "/bu\u{308}ro"]).await?;
    let bearer = format!("Bearer {token}");
    for name in [COMPOSED, DECOMPOSED] {
        let line = format!("GET /{name}/pay");
        assert_eq!(cluster.request(1, &line, &[], "").await?.status(), 401);
        assert_eq!(
            cluster.request(1, &line, &[("authorization", &bearer)], "").await?.body(),
            "pay"
        );
    }
    assert!(cluster.troika(&["site", "deploy", "site"]).await?.contains("0 uploaded"));

    write_files(&cluster, &[("site/b\u{fc}ro/other", b"")])?;
    assert_fails(cluster.troika(&["site", "deploy", "site"]).await, "two Unicode forms");
    Ok(())
}

#[tokio::test]
async fn a_renamed_page_gets_the_right_type_and_a_path_within_the_limit() -> TestResult {
    let cluster = Cluster::start().await?;
    let owner = cluster.bearer();
    let rename = async |from: &str, to: &str| {
        let headers = [("authorization", &*owner), ("destination", to)];
        anyhow::Ok(
            cluster.request(0, &format!("MOVE {from}"), &headers, "").await?.status().as_u16(),
        )
    };
    for (body, expected) in
        [("<p>new", "text/html; charset=utf-8"), ("<meta charset=shift_jis>", "text/html")]
    {
        cluster.put(0, "/.index.html.Xy12Zw", body).await?;
        assert_eq!(rename("/.index.html.Xy12Zw", "/index.html").await?, 204);
        cluster.put(0, "/direct.html", body).await?;
        for path in ["/", "/direct.html"] {
            assert_eq!(header(&cluster.get(1, path).await?, "content-type"), expected);
        }
    }
    assert_eq!(rename("/index.html", "/board").await?, 409);

    let deep = format!("/a/{}", "n".repeat(4090));
    cluster.put(0, &deep, "deep").await?;
    assert_eq!(rename("/a", "/a-longer-name").await?, 414);
    assert_eq!(cluster.get(2, &deep).await?.body(), "deep");
    Ok(())
}

#[tokio::test]
async fn an_idempotency_key_is_scoped_to_the_site_and_not_the_host_name() -> TestResult {
    let cluster = Cluster::start().await?;
    let owner = cluster.bearer();
    for host in ["a.test", "b.test"] {
        cluster.troika(&["host", "add", host]).await?;
    }
    let request = async |node, line: &str, host: &str, key: &str| {
        let headers = [("authorization", &*owner), ("host", host), ("idempotency-key", key)];
        cluster.request(node, line, &headers, "").await
    };
    for (node, host) in ["a.test", "b.test", "node-0.test"].into_iter().enumerate() {
        for (line, key) in [("PUT /page", "1"), ("MKCOL /folder", "2")] {
            assert_eq!(request(node, line, host, key).await?.status(), 201);
        }
        for (path, status) in [("GET /page", 200), ("GET /folder", 301)] {
            assert_eq!(request(node, path, host, "").await?.status(), status, "{host} {path}");
        }
    }
    let mut drafts = Vec::new();
    for host in ["a.test", "b.test", "node-0.test", "node-1.test"] {
        drafts.push(request(0, "POST /_troika/site/drafts", host, "3").await?.into_body());
    }
    assert!(drafts[0] != drafts[1] && drafts[1] != drafts[2] && drafts[2] == drafts[3]);
    assert_eq!(request(1, "PUT /page", "node-1.test", "1").await?.status(), 201);
    Ok(())
}
