//! Tests users' apps, deployed with `troika app` and called through every node.

use std::collections::BTreeSet;
use std::process::Stdio;

use anyhow::ensure;
use futures_util::future::try_join_all;
use hyper::Method;
use rand::{RngExt, SeedableRng};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use troika_cluster_tests::{Cluster, binary_path, eventually};

use crate::{TestResult, assert_fails, curl, header, random_bytes, write_files};

const HIT: &str = "troika; hit";
const APP: &str = r#"
let calls = 0;
const hex = (buffer) => [...new Uint8Array(buffer)].map((byte) => byte.toString(16).padStart(2, "0")).join("");
export default { async fetch(request, env) {
  const [, , route, key = ""] = new URL(request.url).pathname.split("/");
  const increment = async () => { const n = Number(await env.kv.get("n")) + 1; await env.kv.put("n", String(n)); return n };
  const routes = {
    increment,
    put: async () => env.kv.put(key, await request.text()),
    get: () => env.kv.get(key),
    list: () => env.kv.list(key),
    me: async () => { console.log("who\x1b is", { it: [1] }); return env.kv.get(request.cookies.get("id") ?? "") },
    pay: async () => `${request.headers.get("x-user")} ${await increment()}`,
    authorization: () => request.headers.get("authorization"),
    secret: () => env.KEY,
    calls: () => ++calls,
    now: () => Date.now(),
    random: () => crypto.randomUUID(),
    digest: async () => `${request.method} ${hex(await crypto.subtle.digest("SHA-256", await request.arrayBuffer()))}`,
    form: async () => { const file = (await request.formData()).get("file"); return `${file.name} ${file.size}` },
    long: () => "é".repeat(700000),
    mix: async () => env.kv.put(key, [await env.kv.list(), Math.random(), Date.now(), ++calls, Math.tan(await increment())].join()),
    loop: async () => { await increment(); for (;;); },
    bomb: async () => { await increment(); for (let chain; ; ) chain = { chain, more: new ArrayBuffer(999) } },
    regex: async () => { await increment(); /(a+)+$/.test("a".repeat(99) + "b") },
    throw: async () => { await increment(); null.x },
  };
  return new Response(String(await routes[route]()));
} };"#;

async fn start() -> anyhow::Result<Cluster> {
    let cluster = Cluster::start().await?;
    deploy(&cluster, APP).await?;
    Ok(cluster)
}

pub async fn deploy(cluster: &Cluster, code: &str) -> anyhow::Result<String> {
    write_files(cluster, &[("app.js", code.as_bytes())])?;
    cluster.troika(&["app", "deploy", "app.js", "--at", "/app/"]).await
}

pub async fn status_and_body(
    cluster: &Cluster,
    node: usize,
    line: &str,
    headers: &[(&str, &str)],
    body: impl Into<bytes::Bytes>,
) -> anyhow::Result<String> {
    let response = cluster.request(node, line, headers, body).await?;
    Ok(format!("{} {}", response.status().as_u16(), String::from_utf8_lossy(response.body())))
}

async fn await_hit(
    cluster: &Cluster,
    node: usize,
    path: &str,
    cookie: &str,
) -> anyhow::Result<String> {
    eventually(async || {
        let response =
            cluster.request(node, &format!("GET {path}"), &[("cookie", cookie)], "").await?;
        ensure!(header(&response, "cache-status") == HIT, "{response:?}");
        Ok(String::from_utf8(response.body().to_vec())?)
    })
    .await
}

#[tokio::test]
async fn an_app_is_deployed_rolled_back_and_removed_on_all_nodes_at_once() -> TestResult {
    let cluster = Cluster::start().await?;
    let owner = [("authorization", &cluster.bearer()[..])];
    cluster.put(0, "/app/calls", "a page").await?;
    assert_eq!(await_hit(&cluster, 1, "/app/calls", "").await?, "a page");
    assert_eq!(deploy(&cluster, APP).await?, "Version 1 is live at /app.");
    for _ in 0..2 {
        assert_eq!(status_and_body(&cluster, 1, "GET /app/calls", &[], "").await?, "200 1");
    }
    assert_eq!(status_and_body(&cluster, 2, "PUT /app/put/k", &owner, "v").await?, "200 undefined");
    assert_eq!(status_and_body(&cluster, 0, "GET /app/get/k", &[], "").await?, "200 v");
    assert_eq!(cluster.get(0, "/application").await?.status(), 404);

    assert_fails(deploy(&cluster, "export default {\n fetch() { 1 +* 2 } }").await, "app.js:2");
    assert_fails(
        cluster.troika(&["app", "deploy", "app.js", "--at", "/_troika"]).await,
        "reserved",
    );
    assert_fails(cluster.troika(&["app", "rollback"]).await, "/app, /board");
    let utf16 = "\u{feff}export { default } from './lib/é.mjs'\r\n".encode_utf16();
    let padded = format!(
        "// {}\nexport default {{ fetch: () => new Response('caf?') }}",
        "x".repeat(600_000)
    );
    write_files(
        &cluster,
        &[
            ("folder/index.js", &utf16.flat_map(u16::to_le_bytes).collect::<Vec<_>>()),
            ("folder/lib/é.mjs", padded.replace('?', "é").as_bytes()),
            ("folder/node_modules/huge.js", &vec![b' '; 9 << 20]),
        ],
    )?;
    cluster.troika(&["app", "deploy", "folder", "--at", "/app"]).await?;
    assert_eq!(status_and_body(&cluster, 1, "GET /app/calls", &[], "").await?, "200 café");
    assert_eq!(
        cluster.troika(&["app", "rollback", "--at", "/app"]).await?,
        "Version 1 is live at /app."
    );

    let mut set = Command::new(binary_path("troika")?);
    set.arg("--cluster").arg(cluster.options.dir.join("cluster.json"));
    let mut set =
        set.args(["app", "secret", "set", "KEY", "--at", "/app"]).stdin(Stdio::piped()).spawn()?;
    set.stdin.take().unwrap().write_all(b"s3cret\r\n").await?;
    assert!(set.wait().await?.success());
    assert_eq!(status_and_body(&cluster, 2, "GET /app/secret", &[], "").await?, "200 s3cret");
    let list = cluster.troika(&["app", "list"]).await?;
    assert!(
        list.contains("1 keys") && list.contains("secrets: KEY") && !list.contains("s3cret"),
        "{list}"
    );

    assert_fails(cluster.troika(&["app", "remove", "--at", "/app"]).await, "has keys");
    cluster.troika(&["app", "remove", "--at", "/app", "--with-data"]).await?;
    assert_eq!(status_and_body(&cluster, 1, "GET /app/calls", &[], "").await?, "200 a page");
    let more_than_an_app_takes = random_bytes(1, 5 << 20);
    assert_eq!(
        cluster.request(2, "PUT /app/long", &owner, more_than_an_app_takes).await?.status(),
        201
    );
    assert_eq!(cluster.put(2, "/app/calls", "stored").await?, 204);
    assert_eq!(status_and_body(&cluster, 0, "GET /app/calls", &[], "").await?, "200 stored");
    deploy(&cluster, APP).await?;
    assert_eq!(status_and_body(&cluster, 1, "PUT /app/put/new", &[], "v").await?, "200 undefined");
    assert_eq!(status_and_body(&cluster, 2, "OPTIONS /app/list", &[], "").await?, "200 new");
    Ok(())
}

#[tokio::test]
async fn a_response_is_cached_by_its_inputs_and_never_served_to_another_user() -> TestResult {
    let cluster = start().await?;
    cluster.set_settings(&["--cache-mode", "on"]).await?;
    for (key, value) in [("a", "Ann"), ("b", "Bo")] {
        cluster.request(0, &format!("POST /app/put/{key}"), &[], value).await?;
    }
    for (cookie, name) in [("id=a", "Ann"), ("id=b", "Bo"), ("", "null"), ("id=a", "Ann")] {
        assert_eq!(await_hit(&cluster, 1, "/app/me", cookie).await?, name);
    }
    let response = cluster.get(1, "/app/me").await?;
    assert_eq!([header(&response, "vary"), header(&response, "troika-node")], ["cookie", "1"]);
    assert_eq!(await_hit(&cluster, 1, "/app/list", "one").await?, "a,b");
    assert_eq!(await_hit(&cluster, 1, "/app/get/c", "").await?, "null");
    cluster.request(2, "POST /app/put/a", &[], "Anna").await?;
    cluster.request(2, "POST /app/put/c", &[], "Cy").await?;
    assert_eq!(
        status_and_body(&cluster, 1, "GET /app/me", &[("cookie", "id=a")], "").await?,
        "200 Anna"
    );
    assert_eq!(status_and_body(&cluster, 1, "GET /app/list", &[], "").await?, "200 a,b,c");
    assert_eq!(status_and_body(&cluster, 1, "GET /app/get/c", &[], "").await?, "200 Cy");

    for path in ["/app/increment", "/app/random", "/app/now"] {
        let mut bodies = BTreeSet::new();
        for _ in 0..4 {
            let response = cluster.get(1, path).await?;
            assert_ne!(header(&response, "cache-status"), HIT, "{path}");
            bodies.insert(response.into_body());
        }
        assert!(bodies.len() == 4 || path == "/app/now", "{bodies:?}");
    }

    let pay = async |node, user| {
        status_and_body(
            &cluster,
            node,
            "POST /app/pay",
            &[("idempotency-key", "1"), ("x-user", user)],
            "",
        )
        .await
    };
    assert_eq!([pay(0, "ann").await?, pay(2, "ann").await?], ["200 ann 5", "200 ann 5"]);
    assert!(pay(1, "bo").await?.starts_with("422"));
    let unique = "5d1c9a52-0b7e-4c38-9a41-7e0f6b2d8c13";
    for (key, cookie, count) in [("1", "a", 6), ("1", "b", 7), (unique, "a", 8), (unique, "b", 8)] {
        let headers = [("idempotency-key", key), ("cookie", cookie)];
        let answer = status_and_body(&cluster, 1, "POST /app/increment", &headers, "").await?;
        assert_eq!(answer, format!("200 {count}"));
    }

    let named = cluster.troika(&["token", "create", "reader"]).await?;
    for (token, is_seen) in [(&cluster.file.token, false), (&named, false), (&"a".repeat(64), true)]
    {
        let headers = [("authorization", &format!("Bearer {token}")[..])];
        let seen = status_and_body(&cluster, 0, "GET /app/authorization", &headers, "").await?;
        assert_eq!(seen, if is_seen { format!("200 Bearer {token}") } else { "200 null".into() });
    }
    let manager = [("authorization", &format!("Bearer {named}")[..])];
    assert_eq!(cluster.request(0, "POST /_troika/apps", &manager, "\"list\"").await?.status(), 403);
    let log = cluster.troika(&["app", "logs", "--at", "/app"]).await?;
    assert!(log.contains(r"/app info [GET /app/me] who\u{1b} is {it: [1]}"), "{log}");
    assert!(!cluster.log(1)?.contains("{it: [1]}"));
    Ok(())
}

#[tokio::test]
async fn bodies_of_any_length_up_to_the_limits_arrive_whole() -> TestResult {
    let cluster = start().await?;
    for length in [0, 20_000, 200_000, 256 * 1024 + 1, 4 << 20] {
        let body = random_bytes(1, length);
        let expected = format!("200 PATCH {}", hex::encode(troika_wire::Digest::of_bytes(&body).0));
        assert_eq!(status_and_body(&cluster, 1, "PATCH /app/digest", &[], body).await?, expected);
    }
    write_files(
        &cluster,
        &[("über.bin", &random_bytes(2, 3 << 20)), ("large", &random_bytes(3, (4 << 20) + 1))],
    )?;
    assert_eq!(
        curl(&cluster, 2, "/app/form", &["-F", "a=b", "-F", "file=@über.bin"]).await?,
        "über.bin 3145728200"
    );
    let refused = curl(&cluster, 2, "/app/digest", &["--data-binary", "@large"]).await?;
    assert!(refused.ends_with("4 MiB.\n413"), "{refused}");
    assert_eq!(cluster.get(0, "/app/long").await?.body(), "é".repeat(700_000).as_bytes());
    Ok(())
}

#[tokio::test]
async fn ten_thousand_concurrent_increments_count_exactly() -> TestResult {
    let cluster = start().await?;
    let client = async |number: usize| {
        let mut connection = cluster.connect(number % cluster.nodes().len()).await?;
        let mut counts = Vec::new();
        for _ in 0..100 {
            let response = connection.send(Method::POST, "/app/increment", "").await?;
            ensure!(response.status() == 200, "{response:?}");
            counts.push(str::from_utf8(response.body())?.parse::<u32>()?);
        }
        Ok(counts)
    };
    let mut counts = try_join_all((0..100).map(client)).await?.concat();
    counts.sort_unstable();
    assert!(counts.into_iter().eq(1..=10_000));
    assert_eq!(cluster.get(0, "/app/get/n").await?.body(), "10000");
    Ok(())
}

#[tokio::test]
async fn a_bad_app_gets_a_500_changes_nothing_and_causes_no_view_change() -> TestResult {
    let cluster = start().await?;
    let before = cluster.status(0).await?;
    let routes =
        [("loop", "steps"), ("bomb", "memory"), ("regex", "steps"), ("throw", "exception")];
    let bad = routes.into_iter().cycle().take(8).zip(cluster.nodes().cycle());
    let bad = bad.map(async |((route, why), node)| {
        let answer =
            status_and_body(&cluster, node, &format!("POST /app/{route}"), &[], "").await?;
        ensure!(answer.starts_with("500") && answer.contains(why), "{route}: {answer}");
        Ok(())
    });
    let others = async {
        loop {
            ensure!(cluster.put(1, "/page", "served meanwhile").await? < 300);
        }
    };
    tokio::select! {
        done = try_join_all(bad) => done.map(drop)?,
        failed = others => return failed,
    }
    assert_fails(deploy(&cluster, "for (;;);").await, "200 million steps");
    assert_eq!(cluster.get(0, "/app/get/n").await?.body(), "null");
    for node in cluster.nodes() {
        let after = cluster.status(node).await?;
        assert_eq!((after.epoch, after.view), (before.epoch, before.view));
    }
    let log = cluster.troika(&["app", "logs"]).await?;
    assert!(
        log.contains("error [POST /app/throw] TypeError") && log.contains("app.js:26"),
        "{log}"
    );
    Ok(())
}

/// Checkpoints compare the replicas' digests, and one that differs raises an alarm.
#[tokio::test]
async fn replicas_that_restart_between_requests_do_not_diverge() -> TestResult {
    let (mut cluster, mut random) = (start().await?, rand_chacha::ChaCha8Rng::seed_from_u64(1));
    for victims in [1..2, cluster.nodes(), 0..0] {
        let checkpoint = async |cluster: &Cluster, node| {
            let pillars = cluster.status(node).await?.pillars;
            anyhow::Ok(pillars.iter().map(|pillar| pillar.checkpoint).min().unwrap_or(0))
        };
        let from = cluster.status(0).await?.executed;
        while checkpoint(&cluster, 0).await? <= from + 8 {
            let route = ["mix", "mix", "put", "throw", "random"][random.random_range(..5usize)];
            let line = format!("POST /app/{route}/{}", random.random_range(0..20));
            let node = random.random_range(cluster.nodes());
            let status = cluster.request(node, &line, &[], "v").await?.status();
            assert_eq!(status, if route == "throw" { 500 } else { 200 });
        }
        for node in cluster.nodes() {
            eventually(async || {
                ensure!(checkpoint(&cluster, node).await? > from + 8);
                Ok(())
            })
            .await?;
            assert_eq!(cluster.status(node).await?.alarms, []);
            assert!(!cluster.log(node)?.contains("lost the vote"));
        }
        cluster.kill(victims.clone()).await?;
        cluster.restart(victims)?;
        try_join_all(cluster.nodes().map(|node| cluster.await_voting(node))).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_host_cannot_be_removed_while_its_app_has_keys() -> TestResult {
    let cluster = Cluster::start().await?;
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("app.js");
    let code = "export default { async fetch(_, { kv }) { await kv.put('a', 'b'); return new Response('kept'); } };";
    std::fs::write(&file, code)?;
    let app = async |words: &[&str]| {
        cluster.troika(&[&["app"], words, &["--at", "/app", "--host", "a.test"]].concat()).await
    };
    cluster.troika(&["host", "add", "a.test"]).await?;
    app(&["deploy", &file.to_string_lossy()]).await?;
    assert_eq!(
        status_and_body(&cluster, 0, "POST /app", &[("host", "a.test")], "").await?,
        "200 kept"
    );

    assert_fails(cluster.troika(&["host", "remove", "a.test"]).await, "app at /app has keys");
    assert!(cluster.troika(&["app", "list"]).await?.contains("1 keys"));
    app(&["remove", "--with-data"]).await?;
    cluster.troika(&["host", "remove", "a.test"]).await.map(drop)
}

#[tokio::test]
async fn the_tutorials_code_deploys_and_answers() -> TestResult {
    let (cluster, folder) = (Cluster::start().await?, tempfile::tempdir()?);
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/../../provisioning/sample-app");
    for name in ["accounts.js", "notes.js"] {
        std::fs::copy(format!("{sample}/{name}"), folder.path().join(name))?;
    }
    let blocks = include_str!("../../../../docs/start/tutorial.md").split("```js\n").skip(1);
    let blocks: Vec<_> = blocks.filter_map(|block| block.split("```").next()).collect();
    assert_eq!(blocks.len(), 2);
    for (code, path) in blocks.into_iter().zip(["/mine", "/mine/me"]) {
        std::fs::write(folder.path().join("index.js"), code)?;
        cluster
            .troika(&["app", "deploy", folder.path().to_str().unwrap(), "--at", "/mine"])
            .await?;
        assert_eq!(cluster.request(1, &format!("GET {path}"), &[], "").await?.status(), 200);
    }
    Ok(())
}
