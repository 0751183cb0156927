//! Checks each item that tests/fixtures/format-1/make stores.

use anyhow::ensure;
use openssl::x509::X509;
use serde_json::{Value, json};
use troika_cluster_tests::eventually;

use super::sample::{ExpectedData, ItemSet};
use super::session::{ClusterClient, SiteClient, base64};
use crate::{TestResult, assert_fails, header};

const DEFAULT_SITE: &str = "localhost";
const LARGE_BYTES: usize = 2 * 256 * 1024 + 1000;

/// Whether old revisions of the keys still exist. A restore compacts them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OldRevisions {
    Kept,
    Compacted,
}

pub async fn check_stored(
    session: &ClusterClient,
    expected: &ExpectedData,
    history: OldRevisions,
) -> TestResult {
    assert_eq!(expected.parts.len(), 2);
    let owner = session.owner(DEFAULT_SITE);
    let last = owner.etcd("kv/range", json!({ "key": base64("/last") })).await?;
    assert_eq!(last["kvs"][0]["value"], base64("last"));
    assert_eq!(number(&last["kvs"][0]["mod_revision"]), expected.revision);
    let revision = number(&last["header"]["revision"]);
    match history {
        OldRevisions::Kept => assert_eq!(revision, expected.revision),
        OldRevisions::Compacted => assert!(revision > expected.revision),
    }
    assert_eq!(owner.get("/last.txt").await?, "200 after the last epoch began");
    let large = owner.request("GET /large.bin", &[], "").await?;
    assert!(large.body().iter().copied().eq((0..LARGE_BYTES).map(|at| (at % 251) as u8)));
    assert_eq!(owner.json("GET /_troika/settings", "").await?["cache_threshold_percent"], 55);
    check_certificate(session, DEFAULT_SITE, &expected.certificate).await?;
    check_audit_log(session, expected).await?;
    for part in &expected.parts {
        check_pages(session, part).await?;
        check_rules(session, part).await?;
        check_keys(owner, part, history).await?;
        check_app(session, part, "2", None).await?;
        check_tokens(session, part).await?;
        check_host(session, part).await?;
        let own = part.own_host();
        assert_eq!(session.anonymous(&own).get("/own.txt").await?, format!("200 {own}"));
        // A restored cluster has administrators of its own.
        let signed = sign_in(session, part).await;
        assert_eq!(signed.is_ok(), history == OldRevisions::Kept, "{signed:?}");
    }
    Ok(())
}

/// Writes to each service, and rolls each site and app back to its previous version.
pub async fn change(session: &ClusterClient, expected: &ExpectedData) -> TestResult {
    for part in &expected.parts {
        let site: &[&str] = if part.host == DEFAULT_SITE { &[] } else { &["--host", &part.host] };
        session.troika(&[&["site", "rollback"], site].concat()).await?;
        session.troika(&[&["app", "rollback", "--at", "/app"], site].concat()).await?;
        let writer = session.anonymous(&part.host).with_token(&part.tokens["writer"]);
        assert_eq!(writer.status("PUT /new.txt", "new").await?, 201);
        assert_eq!(session.anonymous(&part.host).status("POST /app", "new").await?, 200);
        writer
            .etcd("kv/put", json!({ "key": part.key("history"), "value": base64("new") }))
            .await?;
        writer.etcd("lease/revoke", json!({ "ID": part.lease })).await?;
    }
    check_changed(session, expected).await
}

pub async fn check_changed(session: &ClusterClient, expected: &ExpectedData) -> TestResult {
    for part in &expected.parts {
        let (anonymous, owner) = (session.anonymous(&part.host), session.owner(&part.host));
        assert_eq!(anonymous.get("/").await?, format!("200 {} previous", part.name));
        assert_eq!(anonymous.get("/previous.txt").await?, "200 previous");
        assert_eq!(anonymous.get("/live.txt").await?, "404 missing");
        assert_eq!(anonymous.get("/new.txt").await?, "200 new");
        check_rules(session, part).await?;
        check_app(session, part, "1", Some("new by version 1 after 4")).await?;
        let stored = entry(owner, &part.key("history"), 0).await?;
        assert_eq!((&stored["value"], number(&stored["version"])), (&base64("new").into(), 4));
        assert!(number(&stored["mod_revision"]) > expected.revision);
        assert!(entry(owner, &part.key("leased"), 0).await?.is_null());
        check_tokens(session, part).await?;
        check_host(session, part).await?;
    }
    check_certificate(session, DEFAULT_SITE, &expected.certificate).await?;
    check_audit_log(session, expected).await
}

impl ItemSet {
    fn key(&self, name: &str) -> String {
        base64(&format!("/{}/{name}", self.name))
    }

    fn own_host(&self) -> String {
        format!("{}.test", self.name)
    }
}

/// The JSON gateway encodes numbers as strings.
fn number(value: &Value) -> u64 {
    value.as_str().and_then(|text| text.parse().ok()).unwrap_or_else(|| panic!("{value}"))
}

/// Reads a key at `revision`, where 0 means the current revision.
async fn entry(client: SiteClient<'_>, key: &str, revision: u64) -> anyhow::Result<Value> {
    Ok(client.etcd("kv/range", json!({ "key": key, "revision": revision })).await?["kvs"][0]
        .clone())
}

async fn check_pages(session: &ClusterClient, ItemSet { name, host, .. }: &ItemSet) -> TestResult {
    let (anonymous, owner) = (session.anonymous(host), session.owner(host));
    let declared = "text/x-declared; charset=iso-8859-1";
    for (path, text, kind) in [
        ("/", "live", "text/html"),
        ("/cafe%CC%81/re%CC%81sume%CC%81.txt", "decomposed", "text/plain"),
        ("/caf%C3%A9/r%C3%A9sum%C3%A9.txt", "decomposed", "text/plain"),
        ("/pair/%C3%A9.txt", "composed twin", "text/plain"),
        ("/declared.txt", "declared", declared),
        ("/copied.html", "declared", declared),
        // The old release kept the content type that it guessed from the name before the move.
        ("/moved.html", "moved", "application/octet-stream"),
    ] {
        let page = anonymous.request(&format!("GET {path}"), &[], "").await?;
        assert_eq!(page.body(), &format!("{name} {text}"), "{path}");
        assert!(header(&page, "content-type").starts_with(kind), "{path}: {page:?}");
    }
    assert_eq!(anonymous.get("/live.txt").await?, "200 live");
    let control = if name == "logged" { "diverge" } else { name };
    assert_eq!(anonymous.get("/control.txt").await?, format!("200 {control}"));
    for path in ["/draft.tmp", "/gone.txt", "/previous.txt"] {
        assert_eq!(anonymous.get(path).await?, "404 missing", "{path}");
    }
    assert_eq!(owner.request("PROPFIND /empty/", &[("depth", "0")], "").await?.status(), 207);

    // Both names now normalize to the same one, so one page was renamed. Neither may be lost.
    let listing = owner.request("PROPFIND /pair/", &[("depth", "1")], "").await?;
    let links = str::from_utf8(listing.body())?.split("href>").filter(|it| it.starts_with('/'));
    let mut twins = Vec::new();
    for link in links.filter_map(|rest| rest.split('<').next()).filter(|link| *link != "/pair/") {
        twins.push(anonymous.get(link).await?);
    }
    twins.sort();
    assert_eq!(twins, ["composed", "decomposed"].map(|form| format!("200 {name} {form} twin")));
    Ok(())
}

async fn check_rules(session: &ClusterClient, ItemSet { name, host, .. }: &ItemSet) -> TestResult {
    let (anonymous, owner) = (session.anonymous(host), session.owner(host));
    assert_eq!(header(&anonymous.request("GET /", &[], "").await?, "x-rule"), "kept");
    for (path, text) in [
        ("/staff/plan.txt", "plan"),
        ("/prive%CC%81/note.txt", "note"),
        ("/priv%C3%A9/note.txt", "note"),
    ] {
        assert_eq!(anonymous.status(&format!("GET {path}"), "").await?, 401, "{path}");
        assert_eq!(owner.get(path).await?, format!("200 {name} {text}"));
    }
    Ok(())
}

async fn check_keys(owner: SiteClient<'_>, part: &ItemSet, history: OldRevisions) -> TestResult {
    let revisions = &part.revisions;
    let current = entry(owner, &part.key("history"), 0).await?;
    assert_eq!(current["value"], base64("three"));
    assert_eq!(
        ["create_revision", "mod_revision", "version"].map(|field| number(&current[field])),
        [revisions["one"], revisions["three"], 3]
    );
    assert!(entry(owner, &part.key("deleted"), 0).await?.is_null());
    for (key, value) in [("history", "one"), ("history", "two"), ("deleted", "deleted")] {
        let earlier = entry(owner, &part.key(key), revisions[value]).await;
        match history {
            OldRevisions::Kept => assert_eq!(earlier?["value"], base64(value)),
            OldRevisions::Compacted => assert_fails(earlier, "has been compacted"),
        }
    }
    for (key, value) in [("accounts/a", "70"), ("accounts/b", "30")] {
        let account = entry(owner, &part.key(key), 0).await?;
        assert_eq!(account["value"], base64(value));
        assert_eq!(number(&account["mod_revision"]), revisions["transaction"]);
    }
    let leased = entry(owner, &part.key("leased"), 0).await?;
    assert_eq!(
        (&leased["value"], number(&leased["lease"])),
        (&base64("leased").into(), part.lease)
    );
    let lease = owner.etcd("lease/timetolive", json!({ "ID": part.lease, "keys": true })).await?;
    assert_eq!(lease["keys"], json!([part.key("leased")]));
    assert_eq!(number(&lease["grantedTTL"]), 4_000_000_000);
    assert!(number(&lease["TTL"]) > 0);
    Ok(())
}

async fn check_app(
    session: &ClusterClient,
    part: &ItemSet,
    version: &str,
    new: Option<&str>,
) -> TestResult {
    let mut notes = json!({
        "notes/1": "first by version 1 after 0",
        "notes/2": "locale by version 2 after 1",
        "notes/3": "third by version 1 after 3",
        "notes/locale": "1234.5 01/01/1970, 12:00:00 AM",
    });
    if let Some(note) = new {
        notes["notes/4"] = note.into();
    }
    assert_eq!(
        session.anonymous(&part.host).json("GET /app", "").await?,
        json!({ "version": version, "secret": format!("{} sécret", part.name), "notes": notes })
    );
    Ok(())
}

/// An old token grants access to pages, and to the keys under its prefix unless it is bound to a
/// host.
async fn check_tokens(session: &ClusterClient, part: &ItemSet) -> TestResult {
    let (own_host, name) = (part.own_host(), &part.name);
    let [writer, reader, bound, revoked] = ["writer", "reader", "bound", "revoked"]
        .map(|token| session.anonymous(&part.host).with_token(&part.tokens[token]));
    let (staff, bare) =
        (base64(&format!("/staff/{name}")), base64(&format!("{name} without a slash")));
    let put = json!({ "key": base64("/staff/written"), "value": base64("written") });

    assert_eq!(writer.status("PUT /staff/written.txt", "written").await?, 201);
    assert_eq!(writer.status("DELETE /staff/written.txt", "").await?, 204);
    assert_eq!(entry(writer, &bare, 0).await?["value"], base64("bare"));
    writer.etcd("kv/put", put.clone()).await?;

    assert_eq!(reader.get("/staff/plan.txt").await?, format!("200 {name} plan"));
    assert_eq!(reader.status("GET /priv%C3%A9/note.txt", "").await?, 403);
    assert_eq!(reader.status("PUT /staff/written.txt", "written").await?, 403);
    assert_eq!(entry(reader, &staff, 0).await?["value"], base64("for staff"));
    assert_fails(entry(reader, &base64("/staffroom"), 0).await, "permission denied");
    assert_fails(entry(reader, &part.key("history"), 0).await, "permission denied");
    assert_fails(reader.etcd("kv/put", put).await, "permission denied");

    let token = &part.tokens["bound"];
    assert!(
        session.anonymous(&own_host).with_token(token).status("PUT /bound.txt", "bound").await?
            < 300
    );
    assert_eq!(
        session.anonymous(DEFAULT_SITE).with_token(token).status("PUT /bound.txt", "").await?,
        403
    );
    assert_fails(entry(bound, &staff, 0).await, "permission denied");

    assert_eq!(revoked.status("PUT /revoked.txt", "").await?, 401);
    let listed = session.troika(&["token", "list"]).await?;
    for token in part.tokens.keys() {
        assert_eq!(listed.contains(&format!("{name}-{token}")), token != "revoked", "{listed}");
    }
    Ok(())
}

async fn check_host(session: &ClusterClient, part: &ItemSet) -> TestResult {
    let host = part.own_host();
    assert!(session.troika(&["host", "list"]).await?.contains(&host));
    assert_eq!(session.anonymous(DEFAULT_SITE).status("GET /own.txt", "").await?, 404);
    check_certificate(session, &host, &part.certificate).await
}

async fn check_certificate(session: &ClusterClient, name: &str, pem: &str) -> TestResult {
    let certificate = X509::from_pem(pem.as_bytes())?;
    for node in 0..session.file.nodes.len() {
        eventually(async || {
            ensure!(
                session.served_certificate(node, name).await? == certificate,
                "node {node}, for {name}"
            );
            Ok(())
        })
        .await?;
    }
    Ok(())
}

async fn check_audit_log(session: &ClusterClient, expected: &ExpectedData) -> TestResult {
    let log = session.json(&["audit", "--last", "1000"]).await?;
    assert!(expected.audit.len() >= 4);
    for stored in &expected.audit {
        let found = log.as_array().unwrap().iter().find(|it| it["number"] == stored["number"]);
        for (field, value) in stored.as_object().unwrap() {
            assert_eq!(found.map(|entry| &entry[field]), Some(value), "{stored}");
        }
    }
    Ok(())
}

async fn sign_in(session: &ClusterClient, part: &ItemSet) -> anyhow::Result<String> {
    let key = session.path.with_file_name(format!("{}.pem", part.name));
    std::fs::write(&key, &part.administrator_key)?;
    session.troika(&["admin", "list", "--admin-key", key.to_str().unwrap()]).await
}
