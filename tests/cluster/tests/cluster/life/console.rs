//! The routes and commands that serve the console, and what they refuse.

use hyper::{Method, StatusCode};
use troika_agent::client::HostHttpsClient;
use troika_api::{
    AdminAction, Blob, DraftUpload, PageChunk, SealedResult, SignedCommand, SiteCommand,
    SiteCommandResult, routes,
};
use troika_cluster_tests::fleet::{CONSOLE, Fleet};
use troika_control::sealed_command;
use troika_operations::blobs::CHUNK_BYTES;
use troika_platform::SigningKey;
use troika_provisioning::agent::sign;
use troika_wire::Digest;

use super::{ALL, load_key};
use crate::{TestResult, assert_fails};

#[tokio::test]
async fn no_repeated_or_withheld_command_changes_a_site_and_a_viewer_only_reads() -> TestResult {
    let fleet = Fleet::formed().await?;
    let public = fleet.troika("admin key viewer.pem").await?;
    fleet.troika(&format!("admin add viewer {public} --read-only")).await?;
    let (admin, viewer) =
        (load_key(&fleet, ".troika/administrator-key.pem")?, load_key(&fleet, "viewer.pem")?);
    let serial = fleet.json("status").await?["cluster"]["serial"].as_u64().unwrap();
    let (cluster, mut agent, host) = (fleet.file()?.id, fleet.agent(0).await?, String::new);
    let mut send = async |key, step, command| {
        agent.send(&sign(key, cluster, serial + step, AdminAction::Site(command))?).await
    };

    let troika_api::CommandResult::Site(SiteCommandResult::Draft(draft)) =
        send(&admin, 1, SiteCommand::BeginDraft { host: host() }).await?
    else {
        anyhow::bail!("there is no draft");
    };
    let page = [vec![1; CHUNK_BYTES], vec![2; CHUNK_BYTES], vec![3]];
    let fill = |path: &str, index: usize, bytes: &Vec<u8>| {
        let (offset, bytes) = ((index * CHUNK_BYTES) as u64, Blob(bytes.clone()));
        let sha256 = (index == 2).then(|| Digest::of_bytes(&page.concat()));
        let pieces = vec![PageChunk { path: path.into(), offset, bytes, sha256 }];
        SiteCommand::Fill { host: host(), draft, filling: DraftUpload::Pieces(pieces) }
    };
    let chunk = |index| fill("/page", index, &page[index]);
    send(&viewer, 0, SiteCommand::ListTokens).await?;
    assert_fails(send(&viewer, 0, chunk(0)).await, "may only read");
    assert_fails(
        send(&viewer, 2, SiteCommand::RollBack { host: host(), to: None, make_public: vec![] })
            .await,
        "may only read",
    );
    assert_fails(send(&admin, 0, fill("/_troika/x", 0, &page[0])).await, "is reserved");
    assert_fails(send(&admin, 0, fill("/page", 0, &page[2])).await, "A piece has 256 KiB");
    send(&admin, 0, chunk(0)).await?;
    assert_fails(send(&admin, 0, chunk(2)).await, "not the next");
    send(&admin, 0, chunk(0)).await?;
    send(&admin, 0, fill("/page", 1, &page[0])).await?;
    assert_fails(send(&admin, 0, chunk(2)).await, "has changed while it was sent");
    // The quota fits three chunks, so this fails if a repeated chunk leaks storage.
    fleet.troika("settings --storage-bytes 1MB").await?;
    for index in [0, 0, 0, 0, 0, 1, 2] {
        send(&admin, 0, chunk(index)).await?;
    }
    send(&admin, 2, SiteCommand::Publish { host: host(), draft, make_public: vec![] }).await?;
    assert_fails(send(&admin, 0, chunk(0)).await, "no such draft");
    fleet.expect_page(&ALL, "/page", page.concat()).await?;

    send(&admin, 3, SiteCommand::RollBack { host: host(), to: None, make_public: vec![] }).await?;
    assert_fails(
        send(&admin, 3, SiteCommand::RollBack { host: host(), to: None, make_public: vec![] })
            .await,
        "already",
    );
    assert_fails(
        send(&admin, 2, SiteCommand::Publish { host: host(), draft, make_public: vec![] }).await,
        "the current serial is",
    );
    fleet.expect_page(&ALL, "/page", "kept").await
}

#[tokio::test]
async fn logs_and_the_relay_need_an_administrator_and_only_agent_routes_are_relayed() -> TestResult
{
    let fleet = Fleet::formed().await?;
    let (url, exchange_key) = {
        let agent = fleet.agent(0).await?;
        (agent.url.clone(), agent.info.evidence.identity.exchange_key)
    };
    let call = async |ticket: Option<&str>, method, path: &str, body: Vec<u8>| {
        HostHttpsClient::unauthenticated()?
            .connect(&url, ticket)
            .await?
            .send(method, path, body)
            .await
    };
    let post = async |signed: &SignedCommand, route| {
        let (sealed_request, session_key) =
            sealed_command::seal(&exchange_key, &serde_json::to_vec(signed)?)?;
        let response =
            call(None, Method::POST, route, serde_json::to_vec(&sealed_request)?).await?;
        // Only the sender of the command can decrypt the response.
        let SealedResult { sealed } = serde_json::from_slice(response.body())?;
        let outcome = serde_json::from_slice(&session_key.open_result(&sealed).unwrap())?;
        anyhow::Ok((response.status(), outcome))
    };
    let (admin, id) = (load_key(&fleet, ".troika/administrator-key.pem")?, fleet.file()?.id);
    let status = |key| sign(key, id, 0, AdminAction::Status { fresh: false });

    // Nodes give this signed command to anyone who asks, so it must not work as a credential.
    let serial = fleet.json("status").await?["cluster"]["serial"].as_u64().unwrap() + 1;
    let addresses =
        fleet.file()?.nodes.iter().map(|it| (it.key.unwrap(), it.addresses())).collect();
    let command = sign(&admin, id, serial, AdminAction::SetAddresses(addresses))?;
    assert_eq!(post(&command, routes::COMMANDS).await?.0, StatusCode::OK);
    assert_eq!(post(&command, routes::COMMANDS).await?.0, StatusCode::CONFLICT);
    let stranger = SigningKey::generate()?;
    for route in [routes::LOGS, routes::SESSIONS] {
        for signed in [&command, &status(&stranger)?] {
            assert_eq!(post(signed, route).await?.0, StatusCode::FORBIDDEN);
        }
    }

    let troika_api::CommandResult::Logs(log) = post(&status(&admin)?, routes::LOGS).await?.1 else {
        panic!("no log")
    };
    let is_logged = |words| log.iter().any(|line| line.contains(words));
    assert!(is_logged("listening") && is_logged("entered epoch"), "{log:?}");

    let troika_api::CommandResult::Session { ticket } =
        post(&status(&admin)?, routes::SESSIONS).await?.1
    else {
        panic!("no ticket")
    };
    let peer = format!("{}127.0.0.1:{}", routes::RELAY, fleet.port(1, CONSOLE));
    for (ticket, route, expected) in [
        (&*ticket, "/api/node", StatusCode::OK),
        ("guessed", "/api/node", StatusCode::UNAUTHORIZED),
        (&*ticket, "/metrics", StatusCode::NOT_FOUND),
        (&*ticket, "/api/backups/../../metrics", StatusCode::NOT_FOUND),
        (&*ticket, "@a/api/node", StatusCode::BAD_REQUEST),
    ] {
        let response =
            call(Some(ticket), Method::GET, &format!("{peer}{route}"), Vec::new()).await?;
        assert_eq!(response.status(), expected, "{route}");
    }
    Ok(())
}
