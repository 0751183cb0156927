//! The site that a local cluster starts with.

use anyhow::{Context, ensure};
use hyper::Method;

use crate::ClusterFile;

const PAGES: [(&str, &str); 4] = [
    ("/index.html", include_str!("../../sample-site/index.html")),
    ("/style.css", include_str!("../../sample-site/style.css")),
    ("/troika.svg", include_str!("../../sample-site/troika.svg")),
    ("/try/index.html", include_str!("../../sample-site/try/index.html")),
];

pub async fn upload(cluster: &ClusterFile) -> anyhow::Result<()> {
    let node = cluster.nodes.first().context("there are no nodes")?;
    let mut connection = cluster.client()?.connect(&node.url, Some(&cluster.token)).await?;
    for (path, page) in PAGES {
        let status = connection.send(Method::PUT, path, page).await?.status();
        ensure!(status.is_success(), "storing the sample site's {path} gave {status}");
    }
    Ok(())
}
