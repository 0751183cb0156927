//! `troika etcd import`, from three members of etcd.

use std::time::Instant;

use crate::keys::start_split;
use crate::peers::Peer;
use crate::{Bench, etcd_tool};

const NAME: &str = "Import from etcd";
const KEYS: u32 = 300_000;

pub async fn run(bench: &mut Bench) -> anyhow::Result<()> {
    if !bench.is_selected(NAME) {
        return Ok(());
    }
    let (cluster, etcd) = (start_split().await?, Peer::etcd().await?);
    etcd_tool::fill(&etcd.target, KEYS).await?;
    let (url, ca, start) =
        (etcd.target.url(0), etcd.target.ca.display().to_string(), Instant::now());
    let printed = cluster.troika(&["etcd", "import", "--from", &url, "--cacert", &ca]).await?;
    let seconds = start.elapsed().as_secs_f64();
    anyhow::ensure!(printed.contains(&format!(" {KEYS} keys")), "{printed}");
    bench.report.add_measurement(format!("{NAME}: 300,000 keys, with verification, s"), seconds);
    bench.report.print_new_measurements();
    Ok(())
}
