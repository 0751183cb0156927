//! Tests `troika site` and site rules.

use std::cell::Cell;

use troika_cluster_tests::Cluster;

use crate::{TestResult, assert_fails, header, random_bytes, write_files};

#[tokio::test]
async fn a_deployment_uploads_what_changed_switches_at_once_and_rolls_back() -> TestResult {
    let mut cluster = Cluster::start().await?;
    let (film, odd) = (random_bytes(1, 900_000), "/%E6%97%A5%E6%9C%AC/100%25%20%23%3F+.txt");
    write_files(
        &cluster,
        &[
            ("site/film", &film),
            ("site/日本/100% #?+.txt", b"odd"),
            ("site/.env", b"secret"),
            ("site/.well-known/a", b""),
            ("site/dropped", b""),
        ],
    )?;
    let write_version = |version: &str| {
        (0..40).try_for_each(|page| {
            write_files(&cluster, &[(&format!("site/{page}"), version.as_bytes())])
        })
    };
    write_version("1")?;
    let report = cluster.troika(&["site", "deploy", "site"]).await?;
    assert!(report.contains("44 uploaded") && report.contains("1 hidden"), "{report}");
    for (path, status) in [(odd, 200), ("/.env", 404), ("/.well-known/a", 200), ("/style.css", 404)]
    {
        assert_eq!(cluster.get(1, path).await?.status(), status, "{path}");
    }

    write_version("2")?;
    std::fs::remove_file(cluster.sandbox.dir.path().join("site/dropped"))?;
    let is_done = Cell::new(false);
    let deploy =
        async { cluster.troika(&["site", "deploy", "site"]).await.inspect(|_| is_done.set(true)) };
    let watch = async {
        let mut seen = Vec::new();
        while !is_done.get() || !seen.len().is_multiple_of(40) {
            seen.push(
                cluster
                    .get(seen.len() % 3, &format!("/{}", seen.len() * 7 % 40))
                    .await?
                    .into_body(),
            );
        }
        anyhow::Ok(seen)
    };
    let (report, seen) = tokio::try_join!(deploy, watch)?;
    assert!(report.contains("40 uploaded (40 B), 3 unchanged"), "{report}");
    assert!(
        seen.is_sorted() && seen.iter().all(|version| version == "1" || version == "2"),
        "{seen:?}"
    );
    assert_eq!(cluster.get(2, "/dropped").await?.status(), 404);

    // The command fails over to the next node.
    cluster.kill(0..1).await?;
    let second = report.split(' ').nth(1).unwrap();
    for (version, flags) in [("1", &[][..]), ("2", &["--to", second])] {
        cluster.troika(&[&["site", "rollback"], flags].concat()).await?;
        assert_eq!(cluster.get(2, "/7").await?.body(), version);
        assert!(*cluster.get(1, "/film").await?.body() == film);
    }

    write_files(
        &cluster,
        &[
            ("empty/.keep", b""),
            ("site/7", b"3"),
            ("site/troika.toml", b"[headers.'/']\nContent-Length = '1'"),
        ],
    )?;
    for (arguments, reason) in [
        (&["empty"][..], "no pages"),
        (&["nowhere"], "not a folder"),
        (&["site", "--host", "typo.example"], "has no site"),
        (&["site"], "line 2: \"Content-Length\": a rule cannot set"),
    ] {
        assert_fails(cluster.troika(&[&["site", "deploy"], arguments].concat()).await, reason);
    }
    assert_eq!(cluster.get(2, "/7").await?.body(), "2");
    Ok(())
}

#[tokio::test]
async fn rules_give_error_pages_fallbacks_headers_private_folders_and_listings() -> TestResult {
    let cluster = Cluster::start().await?;
    let rules = "\u{feff}not_found = '/404.html'\r\nprivate = ['/files/staff']\r\nlisted = ['/files/']\r\n\
                 [headers.'/']\r\nX-Frame-Options = 'DENY'\r\n[headers.'/assets/*.js']\r\nCache-Control = 'max-age=99'\r\n";
    write_files(
        &cluster,
        &[
            ("site/troika.toml", rules.as_bytes()),
            ("site/index.html", b"app"),
            ("site/404.html", b"lost"),
            ("site/assets/a.js", b""),
            ("site/files/<img src=x onerror=\"a()\">&.txt", b""),
            ("site/files/staff/pay.txt", b"pay"),
            ("app.toml", b"fallback = '/index.html'"),
            ("typo.toml", b"privat = ['/']"),
        ],
    )?;
    cluster.troika(&["site", "deploy", "site"]).await?;
    for path in ["/nothing", "/assets/", "/troika.toml"] {
        let missing =
            cluster.request(1, &format!("GET {path}"), &[("if-none-match", "*")], "").await?;
        assert!(missing.status() == 404 && missing.body() == "lost", "{path}");
    }
    let (script, index) = (cluster.get(1, "/assets/a.js").await?, cluster.get(1, "/").await?);
    assert_eq!(
        [
            header(&script, "cache-control"),
            header(&script, "x-frame-options"),
            header(&index, "cache-control")
        ],
        ["max-age=99", "DENY", "no-cache"]
    );

    let listing = String::from_utf8(cluster.get(2, "/files/").await?.body().to_vec())?;
    assert!(
        listing.contains("&lt;img src=x onerror=&quot;a()&quot;&gt;&amp;.txt")
            && !listing.contains("<img")
            && !listing.contains("staff"),
        "{listing}"
    );
    let private = cluster
        .request(2, "GET /files/staff/pay.txt", &[("authorization", &cluster.bearer())], "")
        .await?;
    assert_eq!(
        (&private.body()[..], header(&private, "cache-control")),
        (&b"pay"[..], "private, no-cache")
    );
    for path in ["/files/staff/pay.txt", "/files/staff", "/files//staff/", "/files%2Fstaff/none"] {
        assert_eq!(cluster.get(2, path).await?.status(), 401, "{path}");
    }

    // Deploying without a rules file keeps the current rules, so no private page is exposed.
    std::fs::remove_file(cluster.sandbox.dir.path().join("site/troika.toml"))?;
    cluster.troika(&["site", "deploy", "site"]).await?;
    assert_eq!(cluster.get(0, "/files/staff/pay.txt").await?.status(), 401);

    assert_fails(cluster.troika(&["site", "rules", "typo.toml"]).await, "unknown field `privat`");
    cluster.troika(&["site", "rules", "app.toml", "--make-public", "/files/staff"]).await?;
    for (path, accepted, status) in [
        ("/users/7", "*/*", 200),
        ("/users/a.b", "text/html", 200),
        ("/assets/gone.js", "*/*", 404),
    ] {
        let response =
            cluster.request(0, &format!("GET {path}"), &[("accept", accepted)], "").await?;
        assert_eq!(
            (response.status().as_u16(), response.body() == "app"),
            (status, status == 200),
            "{path}"
        );
    }
    Ok(())
}
