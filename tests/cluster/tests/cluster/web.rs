//! Tests HTTP semantics for stored pages, and connection features such as pipelining.

use std::fs::File;
use std::io::Read;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::Request;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use troika_agent::client::full_body;
use troika_cluster_tests::Cluster;
use troika_operations::blobs::CHUNK_BYTES;

use crate::{TestResult, curl, header, random_bytes, request_head, send_raw, write_files};

const LONG_AGO: &str = "Sun, 06 Nov 1994 08:49:37 GMT";

#[tokio::test]
async fn conditions_hold_for_reads_and_make_writes_compare_and_swap() -> TestResult {
    let cluster = Cluster::start().await?;
    let bearer = cluster.bearer();
    let put = async |node, condition, body: String| {
        cluster.request(node, "PUT /page", &[("authorization", &bearer), condition], body).await
    };
    let stored = put(0, ("if-none-match", "*"), "0".into()).await?;
    let page = cluster.get(1, "/page").await?;
    let (etag, modified) = (header(&page, "etag"), header(&page, "last-modified"));
    assert_eq!((stored.status().as_u16(), header(&stored, "etag")), (201, etag));

    let (weak, listed) = (format!("W/{etag}"), format!("\"x\", {etag}"));
    let reads: [(&[(&str, &str)], u16); 12] = [
        (&[("if-none-match", &listed)], 304),
        (&[("if-none-match", &weak)], 304),
        (&[("if-none-match", "*")], 304),
        (&[("if-none-match", "\"x\""), ("if-modified-since", modified)], 200),
        (&[("if-modified-since", modified)], 304),
        (&[("if-modified-since", LONG_AGO)], 200),
        (&[("if-modified-since", "soon")], 200),
        (&[("if-match", &listed), ("if-unmodified-since", LONG_AGO)], 200),
        (&[("if-match", &weak)], 412),
        (&[("if-match", "\"x\""), ("if-none-match", etag)], 412),
        (&[("if-unmodified-since", LONG_AGO)], 412),
        (&[("if-unmodified-since", modified)], 200),
    ];
    for (conditions, status) in reads {
        assert_eq!(
            cluster.request(2, "GET /page", conditions, "").await?.status(),
            status,
            "{conditions:?}"
        );
    }
    for condition in
        [("if-none-match", "*"), ("if-match", "\"x\""), ("if-unmodified-since", LONG_AGO)]
    {
        assert_eq!(put(1, condition, "lost".into()).await?.status(), 412);
        assert_eq!(
            cluster
                .request(1, "DELETE /page", &[("authorization", &bearer), condition], "")
                .await?
                .status(),
            412
        );
    }

    let count_to_ten = async |node| {
        let mut added = 0;
        while added < 10 {
            let page = cluster.get(node, "/page").await?;
            let next = (str::from_utf8(page.body())?.parse::<u32>()? + 1).to_string();
            let headers = [("authorization", bearer.as_str()), ("if-match", header(&page, "etag"))];
            added += usize::from(
                cluster.request(node, "PUT /page", &headers, next).await?.status() == 204,
            );
        }
        anyhow::Ok(())
    };
    tokio::try_join!(count_to_ten(0), count_to_ten(1), count_to_ten(2))?;
    assert_eq!(cluster.get(0, "/page").await?.body(), "30");
    Ok(())
}

#[tokio::test]
async fn ranges_and_gzip_give_the_same_bytes() -> TestResult {
    let cluster = Cluster::start().await?;
    for length in [5000, 3 * CHUNK_BYTES + 7] {
        let page: Bytes = random_bytes(1, length).iter().map(|byte| b'a' + byte % 8).collect();
        cluster.put(0, "/page.txt", page.clone()).await?;
        let get =
            async |headers: &[(&str, &str)]| cluster.request(1, "GET /page.txt", headers, "").await;
        let plain = get(&[("accept-encoding", "br, gzip;q=0")]).await?;
        assert!(*plain.body() == page);

        let middle = format!("bytes={}-{}", length / 4, length - 9);
        for (range, bytes) in [
            ("bytes=0-0", 0..1),
            ("bytes=-8", length - 8..length),
            ("bytes=4990-99999999", 4990..length),
            (&middle, length / 4..length - 8),
        ] {
            let part = get(&[
                ("range", range),
                ("if-range", header(&plain, "etag")),
                ("accept-encoding", "gzip"),
            ])
            .await?;
            assert_eq!(
                header(&part, "content-range"),
                format!("bytes {}-{}/{length}", bytes.start, bytes.end - 1)
            );
            assert!(part.status() == 206 && *part.body() == page[bytes]);
        }
        let parts = get(&[("range", "bytes=0-1,-3")]).await?;
        let boundary =
            header(&parts, "content-type").strip_prefix("multipart/byteranges; boundary=").unwrap();
        let bodies: Vec<_> = str::from_utf8(parts.body())?
            .split(&format!("\r\n--{boundary}"))
            .filter_map(|part| Some(part.split_once("\r\n\r\n")?.1.as_bytes()))
            .collect();
        assert_eq!(bodies, [&page[..2], &page[length - 3..]]);
        let beyond = get(&[("range", "bytes=99999999-")]).await?;
        assert_eq!(
            (beyond.status().as_u16(), header(&beyond, "content-range")),
            (416, format!("bytes */{length}").as_str())
        );
        for ignored in [
            &[("range", "bytes=0-0"), ("if-range", "\"old\"")][..],
            &[("range", "bytes=0-,0-")],
            &[("range", "bytes=9-1")],
        ] {
            assert!(*get(ignored).await?.body() == page);
        }

        // The second response comes from the cached compressed copy.
        for _ in 0..2 {
            let (compressed, mut decompressed) =
                (get(&[("accept-encoding", "deflate, GZIP")]).await?, Vec::new());
            flate2::read::GzDecoder::new(&compressed.body()[..]).read_to_end(&mut decompressed)?;
            assert!(decompressed == page && compressed.body().len() < length * 2 / 3);
            assert_eq!(
                (header(&compressed, "content-encoding"), header(&compressed, "vary")),
                ("gzip", "Accept-Encoding")
            );
            assert_ne!(header(&compressed, "etag"), header(&plain, "etag"));
            assert_eq!(
                get(&[("accept-encoding", "gzip"), ("if-none-match", header(&compressed, "etag"))])
                    .await?
                    .status(),
                304
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_download_keeps_its_version_while_the_page_is_replaced() -> TestResult {
    let cluster = Cluster::start().await?;
    let old = random_bytes(1, 12_000_000);
    cluster.put(0, "/film", old.clone()).await?;
    let download = cluster
        .connect(1)
        .await?
        .send_streaming(Request::get("/film").body(full_body(""))?)
        .await?;
    assert_eq!(cluster.put(2, "/film", random_bytes(2, 1_000_000)).await?, 204);
    assert!(download.into_body().collect().await?.to_bytes() == old);
    Ok(())
}

#[tokio::test]
async fn both_versions_of_http_pipeline_expect_and_resume() -> TestResult {
    let cluster = Cluster::start().await?;
    write_files(&cluster, &[("upload", &random_bytes(1, 700_000))])?;
    for (flag, version) in [("--http1.1", "1.1"), ("--http2", "2")] {
        let request = async |more: &[&str]| {
            curl(
                &cluster,
                0,
                "/upload",
                &[&[flag, "--write-out", "%{http_version} %{http_code}"], more].concat(),
            )
            .await
        };
        assert!(
            request(&["-T", "upload", "--oauth2-bearer", &cluster.file.token])
                .await?
                .starts_with(&format!("{version} 20"))
        );
        assert!(request(&["-T", "upload"]).await?.ends_with(&format!("{version} 401")));
        assert_eq!(request(&["-o", "copy"]).await?, format!("{version} 200"));
        assert!(
            std::fs::read(cluster.sandbox.dir.path().join("copy"))? == random_bytes(1, 700_000)
        );
        assert!(request(&["--head"]).await?.contains("content-length: 700000"));
    }

    let authorization = format!("Authorization: {}", cluster.bearer());
    let pipelined = format!(
        "PUT /p HTTP/1.1\r\nHost: a\r\n{authorization}\r\nContent-Length: 5\r\n\r\nfirstGET /p HTTP/1.1\r\nHost: a\r\n\r\n"
    ) + &request_head(&cluster, "DELETE /p", "");
    let answers = send_raw(&cluster, 1, pipelined.as_bytes()).await?;
    let statuses: Vec<_> = answers.split("HTTP/1.1 ").skip(1).map(|answer| &answer[..3]).collect();
    assert!(statuses == ["201", "200", "204"] && answers.contains("\r\n\r\nfirst"), "{answers}");

    let expecting = "Content-Length: 300000\r\nExpect: 100-continue\r\n";
    for (condition, first_word) in [("", "HTTP/1.1 100"), ("If-None-Match: *\r\n", "HTTP/1.1 412")]
    {
        let (mut stream, mut received) =
            (cluster.client.handshake(&cluster.file.nodes[2].url).await?, [0; 12]);
        stream
            .write_all(
                request_head(&cluster, "PUT /upload", &format!("{expecting}{condition}"))
                    .as_bytes(),
            )
            .await?;
        stream.read_exact(&mut received).await?;
        assert_eq!(received, first_word.as_bytes());
    }

    write_files(&cluster, &[("request", b"GET /p HTTP/1.0\r\n\r\n")])?;
    for version in ["-tls1_2", "-tls1_3"] {
        for (session, outcome) in [("-sess_out", "\nNew, TLS"), ("-sess_in", "\nReused, TLS")] {
            let (dir, mut client) = (cluster.sandbox.dir.path(), Command::new("openssl"));
            client
                .args(["s_client", "-ign_eof", version, session, "session", "-connect"])
                .arg(&cluster.file.nodes[0].url[8..]);
            let output =
                client.current_dir(dir).stdin(File::open(dir.join("request"))?).output().await?;
            assert!(String::from_utf8_lossy(&output.stdout).contains(outcome), "{output:?}");
        }
    }
    Ok(())
}
