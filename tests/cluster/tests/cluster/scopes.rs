//! Tests that a token grants access only to the pages, keys or app in its scope.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tokio::process::Command;
use troika_cluster_tests::{Cluster, binary_path};

use crate::{TestResult, assert_fails, write_files};

async fn status(cluster: &Cluster, token: &str, line: &str, body: String) -> anyhow::Result<u16> {
    let bearer = format!("Bearer {token}");
    Ok(cluster.request(1, line, &[("authorization", &bearer)], body).await?.status().as_u16())
}

async fn put_key(cluster: &Cluster, token: &str, key: &[u8]) -> anyhow::Result<u16> {
    let body = json!({ "key": STANDARD.encode(key), "value": "" });
    status(cluster, token, "POST /v3/kv/put", body.to_string()).await
}

#[tokio::test]
async fn pages_and_keys_are_separate_scopes() -> TestResult {
    let cluster = Cluster::start().await?;
    // Each case lists whether the token may write a page, and the keys /registry/a, registry-a and
    // other.
    for (flags, allowed) in [
        (&["site"][..], [true, false, false, false]),
        (&["folder", "--prefix", "/registry"], [true, false, false, false]),
        (&["all", "--keys", ""], [false, true, true, true]),
        (&["slash", "--keys", "/registry/"], [false, true, false, false]),
        (&["bare", "--keys", "reg"], [false, false, true, false]),
        (&["both", "--keys", "o", "--prefix", "/"], [true, false, false, true]),
        (&["app", "--app", "/registry"], [false, false, false, false]),
    ] {
        let token = cluster.troika(&[&["token", "create", "--write"], flags].concat()).await?;
        let page = format!("PUT /registry/{}", flags[0]);
        let mut got = vec![status(&cluster, &token, &page, String::new()).await?];
        for key in ["/registry/a", "registry-a", "other"] {
            got.push(put_key(&cluster, &token, key.as_bytes()).await?);
        }
        assert!(got.iter().all(|status| [200, 201, 403].contains(status)), "{flags:?}: {got:?}");
        assert!(got.iter().map(|status| *status != 403).eq(allowed), "{flags:?}: {got:?}");
        let begun = status(&cluster, &token, "POST /_troika/txn", String::new()).await?;
        assert_eq!(begun == 403, !flags.contains(&"--keys"), "{flags:?}: {begun}");
    }
    let listing = cluster.troika(&["token", "list"]).await?;
    for line in [
        "all\twrite all keys",
        "app\tdeploy the app at /registry",
        "both\twrite pages in / of every site; write keys that begin with \"o\"",
    ] {
        assert!(listing.lines().any(|one| one == line), "{listing}");
    }
    let with_host = ["token", "create", "a", "--keys", "a", "--host", "a.test"];
    assert_fails(cluster.troika(&with_host).await, "takes no host");

    let binary = json!({ "name": "binary", "access": "write", "keys": { "base64": "//8=" } });
    let owner = cluster.bearer();
    let headers = [("authorization", &*owner)];
    let made = cluster.request(0, "POST /_troika/tokens", &headers, binary.to_string());
    let made: Value = serde_json::from_slice(made.await?.body())?;
    let token = made["token"].as_str().unwrap();
    assert_eq!(put_key(&cluster, token, b"\xff\xff\x00").await?, 200);
    assert_eq!(put_key(&cluster, token, b"\xff\xfe").await?, 403);
    Ok(())
}

#[tokio::test]
async fn a_job_deploys_its_app_with_a_token_from_a_flag_or_a_variable() -> TestResult {
    let cluster = Cluster::start().await?;
    let token = cluster.troika(&["token", "create", "ci", "--app", "/api/"]).await?;
    let code = |text| {
        format!(
            "export default {{ fetch() {{ console.log('{text}'); return new Response('{text}') }} }}"
        )
    };
    let public = json!({ "ca": cluster.file.ca, "nodes": [{ "url": cluster.file.nodes[1].url }] });
    write_files(
        &cluster,
        &[
            ("one.js", code("one").as_bytes()),
            ("two.js", code("two").as_bytes()),
            ("public.json", public.to_string().as_bytes()),
            ("site/index.html", b""),
        ],
    )?;
    let job = async |token: &str, line: &str| {
        let mut command = Command::new(binary_path("troika")?);
        command.current_dir(cluster.sandbox.dir.path()).env("TROIKA_TOKEN", token);
        let output =
            command.args(["--cluster", "public.json"]).args(line.split(' ')).output().await?;
        anyhow::ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    };
    job(&token, "app deploy one.js --at /api").await?;
    job("wrong", &format!("app deploy two.js --at /api --token {token}")).await?;
    job("wrong", &format!("--token {token} app rollback")).await?;
    cluster.troika(&["app", "deploy", "two.js", "--at", "/other"]).await?;
    for (path, body) in [("/api", "one"), ("/other", "two")] {
        assert_eq!(cluster.get(1, path).await?.body(), body);
    }
    let (listed, logged) = (job(&token, "app list").await?, job(&token, "app logs").await?);
    assert!(listed.lines().count() == 1 && listed.contains("kept versions: 1, 2"), "{listed}");
    assert!(logged.contains("one") && !logged.contains("two"), "{logged}");

    for line in ["app deploy one.js --at /other", "app remove --at /api", "site deploy site"] {
        assert_fails(job(&token, line).await, "does not allow");
    }
    assert_fails(job(&token, "app logs --at /other").await, "does not allow");
    assert_fails(job(&token, "token list").await, "owner's token");
    assert_fails(job("", "app list").await, "is empty");
    let audit = cluster.troika(&["audit"]).await?;
    assert_eq!(audit.matches("the token \"ci\"").count(), 3, "{audit}");
    Ok(())
}
