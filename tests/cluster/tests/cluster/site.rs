//! Tests storing and serving pages over HTTPS.

use hyper::Method;
use tokio::io::AsyncWriteExt;
use troika_cluster_tests::{Cluster, eventually, peak_memory_mib};
use troika_operations::blobs::CHUNK_BYTES;
use troika_operations::site::PAGE_BYTES_MAX;

use crate::{TestResult, curl, random_bytes, request_head, send_raw};

#[tokio::test]
async fn a_page_stored_through_one_node_is_served_by_all() -> TestResult {
    let cluster = Cluster::start().await?;
    for (version, writer) in cluster.nodes().enumerate() {
        let page = format!("<p>version {version}</p>");
        let expected = if version == 0 { 201 } else { 204 };
        assert_eq!(
            cluster.put(writer, "/caf%C3%A9%20menu/index.html", page.clone()).await?,
            expected
        );
        for reader in cluster.nodes() {
            let response = cluster.get(reader, "/caf%c3%a9%20menu/?from=test").await?;
            assert_eq!(*response.body(), page);
            assert_eq!(response.headers()["content-type"], "text/html; charset=utf-8");
            assert!(response.headers()["cache-status"].to_str()?.starts_with("troika; fwd="));
        }
    }

    let mut connection = cluster.connect(1).await?;
    let folder = connection.send(Method::GET, "/caf%C3%A9%20menu?a=b", "").await?;
    assert_eq!(folder.status(), 301);
    assert_eq!(folder.headers()["location"], "/caf%C3%A9%20menu/?a=b");
    let path = "/caf%C3%A9%20menu/index.html";
    let described = connection.send(Method::HEAD, path, "").await?;
    assert_eq!(
        (described.headers()["content-length"].to_str()?, described.body().len()),
        ("16", 0)
    );
    for (method, status) in
        [(Method::DELETE, 204), (Method::DELETE, 404), (Method::GET, 404), (Method::HEAD, 404)]
    {
        assert_eq!(connection.send(method, path, "").await?.status(), status);
    }
    Ok(())
}

#[tokio::test]
async fn curl_stores_pages_with_the_token_and_only_with_it() -> TestResult {
    let cluster = Cluster::start().await?;
    std::fs::write(cluster.sandbox.dir.path().join("note.txt"), "note ")?;
    let token = &cluster.file.token;
    let (basic, bearer) = (format!("anyone:{token}"), format!("authorization: bearer {token}"));

    for credentials in [
        &[][..],
        &["-u", "anyone:wrong"],
        &["-u", &format!("{token}:")],
        &["-H", "Authorization: Bearer"],
    ] {
        for (path, action) in [
            ("/", ["-T", "note.txt"]),
            ("/index.html", ["-X", "DELETE"]),
            ("/_troika/status", ["-X", "GET"]),
        ] {
            assert!(
                curl(&cluster, 0, path, &[credentials, &action].concat()).await?.ends_with("401")
            );
        }
    }
    assert_eq!(cluster.get(2, "/note.txt").await?.status(), 404);
    assert_eq!(cluster.get(2, "/").await?.status(), 200);

    assert_eq!(
        curl(&cluster, 0, "/", &["-T", "note.txt", "--anyauth", "-u", &basic])
            .await?
            .rsplit('\n')
            .next(),
        Some("201")
    );
    let typed = ["-T", "note.txt", "-H", &bearer, "-H", "Content-Type: text/x-note"];
    assert_eq!(curl(&cluster, 1, "/", &typed).await?, "204");
    assert_eq!(cluster.get(2, "/note.txt").await?.headers()["content-type"], "text/x-note");

    assert_eq!(
        curl(&cluster, 2, "/note.txt", &["--tlsv1.2", "--tls-max", "1.2"]).await?,
        "note 200"
    );
    assert_eq!(curl(&cluster, 2, "/note.txt", &["--tlsv1.3"]).await?, "note 200");
    let old = ["--tlsv1.1", "--tls-max", "1.1", "--ciphers", "DEFAULT@SECLEVEL=0"];
    assert_eq!(curl(&cluster, 2, "/note.txt", &old).await?, "000");
    cluster.await_log(2, "unsupported protocol").await
}

#[tokio::test]
async fn pages_of_any_length_come_back_whole() -> TestResult {
    let cluster = Cluster::start().await?;
    for length in [0, 1, CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1, 2 * CHUNK_BYTES, 10_000_000]
    {
        let (path, page) = (format!("/{length}"), random_bytes(1, length));
        assert_eq!(cluster.put(1, &path, page.clone()).await?, 201);
        assert!(*cluster.get(2, &path).await?.body() == page, "{length} bytes");
    }

    // Send so many reads at once that their replies exceed the reply limit of one bundle.
    let mut readers = tokio::task::JoinSet::new();
    let mut connections = Vec::new();
    for _ in 0..40 {
        connections.push(cluster.connect(0).await?);
    }
    for mut connection in connections {
        readers.spawn(async move {
            connection.send(Method::GET, &format!("/{}", 2 * CHUNK_BYTES), "").await
        });
    }
    for response in readers.join_all().await {
        assert!(*response?.body() == random_bytes(1, 2 * CHUNK_BYTES));
    }

    let chunked = request_head(&cluster, "PUT /chunked", "Transfer-Encoding: chunked\r\n")
        + "2\r\nab\r\n1\r\nc\r\n0\r\n\r\n";
    assert!(send_raw(&cluster, 0, chunked.as_bytes()).await?.starts_with("HTTP/1.1 201"));
    assert_eq!(cluster.get(1, "/chunked").await?.body(), "abc");
    Ok(())
}

#[tokio::test]
async fn an_upload_that_is_cut_short_changes_nothing() -> TestResult {
    let cluster = Cluster::start().await?;
    cluster.put(0, "/page", "old").await?;
    let used = async || anyhow::Ok(cluster.troika(&["site", "show"]).await?);
    let before = used().await?;
    for sent in [10, 3 * CHUNK_BYTES] {
        let mut stream = cluster.client.handshake(&cluster.file.nodes[0].url).await?;
        stream
            .write_all(
                request_head(&cluster, "PUT /page", "Content-Length: 9000000\r\n").as_bytes(),
            )
            .await?;
        stream.write_all(&random_bytes(0, sent)).await?;
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.ok();
        assert_eq!(cluster.get(1, "/page").await?.body(), "old");
    }
    eventually(async || {
        anyhow::ensure!(used().await? == before, "its chunks still take space");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn invalid_requests_are_rejected_with_a_reason() -> TestResult {
    let cluster = Cluster::start().await?;
    let too_large = format!("Content-Length: {}\r\nExpect: 100-continue\r\n", PAGE_BYTES_MAX + 1);
    let refusals = [
        ("PUT /big", too_large.as_str(), 413, "1 GiB"),
        (&format!("GET /{}", "x".repeat(5000)), "", 414, "4,096"),
        ("PUT /a/../b", "", 400, "\"..\""),
        ("PUT /folder/", "", 400, "slash"),
        ("PUT /%5Ftroika/ready", "", 405, "allow: GET, HEAD\r"),
        ("POST /page", "", 405, "allow: OPTIONS, GET, HEAD, PUT"),
        ("PUT /page", "Content-Range: bytes 0-0/9\r\n", 400, "Content-Range"),
        ("PUT /page", "Content-Encoding: gzip\r\n", 415, "Content-Encoding"),
        ("PUT /page", "If-Match: *\r\n", 412, "condition"),
        ("PUT /try", "", 409, "A folder has that name"),
        ("GET /", "Host: b\r\n", 400, "one Host"),
        ("MOVE /try", "Destination: /try/%2e%2e/_troika\r\n", 400, "\"..\""),
        ("MOVE /try", "Destination: /_troika/x\r\n", 403, "not allow"),
        ("PUT /page", "Content-Length: 0\r\nTransfer-Encoding: chunked\r\n", 400, "both"),
        ("PUT /page", "Transfer-Encoding: chunked\r\ncontent-length: 0\r\n", 400, "both"),
        ("GET /", &format!("X: {}\r\n", "x".repeat(66_000)), 431, "64 KiB"),
        ("GET /", &"X: x\r\n".repeat(100), 431, "100 headers"),
        ("GET /page", "", 404, "no such page"),
    ];
    for (start, headers, status, reason) in refusals {
        let answer =
            send_raw(&cluster, 0, request_head(&cluster, start, headers).as_bytes()).await?;
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.contains(reason),
            "{start} {headers:.99}: {answer}"
        );
    }
    Ok(())
}

#[tokio::test]
#[ignore = "a long run, for `make test-full`"]
async fn a_page_of_the_maximum_size_is_served_in_bounded_memory() -> TestResult {
    let cluster = Cluster::start().await?;
    let page = random_bytes(2, PAGE_BYTES_MAX as usize + 1);
    std::fs::write(cluster.sandbox.dir.path().join("largest"), &page[1..])?;
    assert_eq!(
        curl(&cluster, 1, "/", &["-T", "largest", "--oauth2-bearer", &cluster.file.token]).await?,
        "201"
    );
    assert!(*cluster.get(2, "/largest").await?.body() == page.slice(1..));

    // Without a Content-Length, the excess is detected only at the end.
    let start = request_head(&cluster, "PUT /largest", "Transfer-Encoding: chunked\r\n")
        + &format!("{:x}\r\n", page.len());
    let answer =
        send_raw(&cluster, 0, &[start.as_bytes(), &page, b"\r\n0\r\n\r\n"].concat()).await?;
    assert!(answer.starts_with("HTTP/1.1 413"), "{answer}");
    for node in &cluster.file.nodes {
        let peak = peak_memory_mib(node.pid)?;
        assert!(peak < 512, "node {} took {peak} MiB", node.id);
    }
    Ok(())
}
