//! The site and the app that a local cluster starts with.

use anyhow::{Context, Result, ensure};
use hyper::Method;
use troika_api::AppCommand;
use troika_operations::app::{AppCode, MountPoint};

use crate::ClusterFile;

const PAGES: [(&str, &str); 5] = [
    ("/index.html", include_str!("../../sample-site/index.html")),
    ("/board.js", include_str!("../../sample-site/board.js")),
    ("/style.css", include_str!("../../sample-site/style.css")),
    ("/troika.svg", include_str!("../../sample-site/troika.svg")),
    ("/try/index.html", include_str!("../../sample-site/try/index.html")),
];
const MODULES: [(&str, &str); 3] = [
    ("index.js", include_str!("../../sample-app/index.js")),
    ("accounts.js", include_str!("../../sample-app/accounts.js")),
    ("notes.js", include_str!("../../sample-app/notes.js")),
];

pub async fn upload(cluster: &ClusterFile) -> Result<()> {
    let node = cluster.nodes.first().context("there are no nodes")?;
    let mut connection = cluster.client()?.connect(&node.url, Some(&cluster.token)).await?;
    for (path, page) in PAGES {
        let status = connection.send(Method::PUT, path, page).await?.status();
        ensure!(status.is_success(), "storing the sample site's {path} gave {status}");
    }
    let deploy = AppCommand::Deploy {
        place: MountPoint { host: String::new(), at: "/board".into() },
        code: AppCode {
            main: "index.js".into(),
            modules: MODULES.map(|(name, text)| (name.into(), text.into())).into(),
        },
    };
    let answer =
        connection.send(Method::POST, "/_troika/apps", serde_json::to_vec(&deploy)?).await?;
    let why = String::from_utf8_lossy(answer.body());
    ensure!(answer.status().is_success(), "cannot deploy the sample app: {why}");
    Ok(())
}
