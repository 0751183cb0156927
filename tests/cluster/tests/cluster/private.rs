//! Tests that a private folder becomes public only through `--make-public`.

use std::os::unix::fs::symlink;

use troika_cluster_tests::Cluster;

use crate::{TestResult, assert_fails, write_files};

async fn private_page_status(cluster: &Cluster) -> anyhow::Result<u16> {
    Ok(cluster.get(1, "/staff/pay.txt").await?.status().as_u16())
}

#[tokio::test]
async fn no_deployment_rollback_or_older_draft_exposes_a_private_folder() -> TestResult {
    let cluster = Cluster::start().await?;
    let troika = async |line: &str| cluster.troika(&Vec::from_iter(line.split(' '))).await;
    for version in ["1", "2"] {
        write_files(&cluster, &[("site/staff/pay.txt", version.as_bytes())])?;
        troika("site deploy site").await?;
    }
    let owner = cluster.bearer();
    let begun =
        cluster.request(0, "POST /_troika/site/drafts", &[("authorization", &owner)], "").await?;
    let draft = serde_json::from_slice::<serde_json::Value>(begun.body())?["draft"].to_string();
    let in_draft = [("authorization", &*owner), ("troika-draft", &draft)];
    cluster.request(0, "PUT /staff/pay.txt", &in_draft, "3").await?;

    write_files(&cluster, &[("private.toml", b"private = ['/staff/']")])?;
    troika("site rules private.toml").await?;
    assert_eq!(
        cluster.request(0, "POST /_troika/site/publish", &in_draft, "").await?.status(),
        204
    );
    for expected in ["3", "2", "1"] {
        assert_eq!(private_page_status(&cluster).await?, 401);
        assert_eq!(
            cluster.request(2, "GET /staff/pay.txt", &in_draft[..1], "").await?.body(),
            expected
        );
        troika("site rollback").await?;
    }
    troika("site deploy site").await?;

    write_files(&cluster, &[("site/troika.toml", b"listed = ['/']")])?;
    for line in ["site deploy site", "site rules site/troika.toml"] {
        assert_fails(troika(line).await, "would make /staff/ public");
        assert_fails(troika(&format!("{line} --make-public /other/")).await, "would make /staff/");
    }
    assert_eq!(private_page_status(&cluster).await?, 401);
    assert!(troika("site deploy site --make-public /staff").await?.contains("/staff is public"));
    assert_eq!(private_page_status(&cluster).await?, 200);
    assert!(troika("audit --last 1").await?.contains("published, making /staff public"));
    Ok(())
}

#[tokio::test]
async fn a_rule_without_effect_is_refused_with_its_line() -> TestResult {
    let cluster = Cluster::start().await?;
    write_files(&cluster, &[("site/staff/pay.txt", b""), ("site/my staff/a", b"")])?;
    cluster.troika(&["site", "deploy", "site"]).await?;
    for (rules, error_text) in [
        ("private = [\n'/staff/',\n'/my%20staff/']", "line 3: \"/my%20staff/\" matches no page"),
        ("# private = ['/Staff']\r\nprivate = ['/Staff']", "line 2: \"/Staff\" matches no page"),
        ("\nnot_found = '/404.html'", "line 2: \"/404.html\" matches no page"),
        ("[headers.'/staff/*.js']\nA = 'b'", "line 1: \"/staff/*.js\" matches no page"),
        ("[headers.'/']\nA = 'b'\nprivate = ['/staff/']", "line 3: \"private\" is a setting"),
        ("[headers.'/']\nfallback = '/staff/pay.txt'", "line 2: \"fallback\" is a setting"),
    ] {
        write_files(&cluster, &[("site/troika.toml", rules.as_bytes())])?;
        assert_fails(cluster.troika(&["site", "deploy", "site"]).await, error_text);
        assert_fails(cluster.troika(&["site", "rules", "site/troika.toml"]).await, error_text);
    }
    std::fs::remove_file(cluster.sandbox.dir.path().join("site/troika.toml"))?;

    let rules = b"private = ['/staff/', '/new/uploads/']";
    for name in ["site/staff/troika.toml", "site/troika.toml.txt", "site/.troika.toml"] {
        write_files(&cluster, &[(name, rules)])?;
        assert_fails(cluster.troika(&["site", "deploy", "site"]).await, "would have no effect");
        std::fs::remove_file(cluster.sandbox.dir.path().join(name))?;
    }
    write_files(&cluster, &[("site/Troika.toml", rules), ("site/new/uploads/.gitkeep", b"")])?;
    cluster.troika(&["site", "deploy", "site"]).await?;
    cluster.put(0, "/new/uploads/a", "").await?;
    for (path, status) in [("/staff/pay.txt", 401), ("/new/uploads/a", 401), ("/Troika.toml", 404)]
    {
        assert_eq!(cluster.get(2, path).await?.status(), status, "{path}");
    }
    Ok(())
}

#[tokio::test]
async fn neither_a_symlink_nor_a_rename_exposes_a_private_folder() -> TestResult {
    let cluster = Cluster::start().await?;
    let troika = async |line: &str| cluster.troika(&Vec::from_iter(line.split(' '))).await;
    let site = cluster.sandbox.dir.path().join("site");
    let rules = b"private = ['/staff/']";
    write_files(
        &cluster,
        &[("site/staff/pay.txt", b"9"), ("site/logo", b"o"), ("site/troika.toml", rules)],
    )?;
    symlink("../logo", site.join("staff/logo"))?;
    troika("site deploy site").await?;

    std::fs::remove_file(site.join("troika.toml"))?;
    symlink("staff", site.join("people"))?;
    assert_fails(
        troika("site deploy site").await,
        "the private /staff/pay.txt public as /people/pay.txt",
    );
    std::fs::remove_file(site.join("staff/logo"))?;
    std::fs::rename(site.join("staff"), site.join(".hidden"))?;
    symlink(".hidden", site.join("staff"))?;
    assert_fails(troika("site deploy site").await, "public as /people/pay.txt");
    for link in ["people", "staff"] {
        std::fs::remove_file(site.join(link))?;
    }
    std::fs::rename(site.join(".hidden"), site.join("people"))?;
    assert_fails(troika("site deploy site").await, "would be public as /people/pay.txt");
    assert_eq!(cluster.get(0, "/people/pay.txt").await?.status(), 404);

    let printed = troika("site deploy site --make-public /staff --make-public /Staff").await?;
    assert!(printed.contains("/Staff names no folder that was private"), "{printed}");
    assert_eq!(cluster.get(0, "/people/pay.txt").await?.body(), "9");
    Ok(())
}
