//! Tests that commands use an operator's input unchanged or reject it, and never guess.

use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use troika_cluster_tests::fleet::{ALL, Fleet};

use crate::{TestResult, assert_fails};

async fn set_secret(fleet: &Fleet, value: &[u8]) -> TestResult {
    let mut command = fleet.command("app secret set KEY --at /app")?;
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    child.stdin.take().unwrap().write_all(value).await?;
    let output = child.wait_with_output().await?;
    anyhow::ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

#[tokio::test]
async fn invalid_unicode_is_rejected_with_the_file_name_and_a_secret_is_not_altered() -> TestResult
{
    let fleet = Fleet::formed().await?;
    std::fs::create_dir(fleet.path("site"))?;
    std::fs::write(fleet.path("site/index.html"), "page")?;
    let cases: [(&str, &[u8], &str); 5] = [
        (
            "app.js",
            b"export default { fetch: () => new Response('caf\xe9') }",
            "app deploy app.js --at /app",
        ),
        ("site/troika.toml", b"private = ['/caf\xe9/']", "site deploy site"),
        ("password", b"caf\xe9\n", "tls import --cert cluster.toml --password-file password"),
        ("other.toml", b"administrator = 'Ren\xe9'", "apply other.toml"),
        ("share", b"\xff\xfe\0\xd8", "status --share share"),
    ];
    for (name, bytes, line) in cases {
        std::fs::write(fleet.path(name), bytes)?;
        assert_fails(fleet.troika(line).await, &format!("{name}: it is not valid UTF-"));
    }

    std::fs::write(
        fleet.path("app.js"),
        "export default { fetch: (_, env) => new Response(env.KEY) }",
    )?;
    fleet.troika("app deploy app.js --at /app").await?;
    assert_fails(set_secret(&fleet, b"caf\xe9").await, "a secret must be text");
    let secret = "one\r\ntwo\rthree\u{fffd}";
    set_secret(&fleet, format!("{secret}\n").as_bytes()).await?;
    fleet.expect_page(&ALL, "/app", secret).await
}

#[tokio::test]
async fn backup_rejects_unknown_subcommands_and_overwrites_only_its_own_backups() -> TestResult {
    let fleet = Fleet::formed().await?;
    for word in ["list", "verfy", "restore"] {
        assert_fails(fleet.troika(&format!("backup {word}")).await, "has no subcommand");
        assert!(!fleet.path(word).exists());
    }
    assert!(!fleet.troika("backup ./list").await?.contains("replaces"));
    assert!(fleet.troika("backup ./list").await?.contains("replaces an earlier backup"));
    fleet.troika("backup verify list").await?;

    let mut tar = tokio::process::Command::new("tar");
    tar.args(["-xzf", "../fixtures/format-1/backup.tar.gz", "-C"]).arg(fleet.path(""));
    assert!(tar.status().await?.success());
    for (name, why) in [("cluster.toml", "not a Troika backup"), ("backup", "another cluster")] {
        let before = std::fs::read(fleet.path(name))?;
        assert_fails(fleet.troika(&format!("backup {name}")).await, why);
        assert!(std::fs::read(fleet.path(name))? == before);
    }
    Ok(())
}
