//! Inside Occlum's simulation mode. It shows what the library OS costs, and nothing about SGX hardware.

use std::path::PathBuf;

use troika_api::{Isolation, Mode};
use troika_cluster_tests::Cluster;

use crate::Bench;
use crate::target::Target;
use crate::wrk::{GET, PUT, Work};

const WORK: &str = "Simulated enclave";

pub async fn run(bench: &mut Bench, bundle: Option<PathBuf>) -> anyhow::Result<()> {
    if !bench.wants(WORK) {
        return Ok(());
    }
    let Some(bundle) = bundle else {
        eprintln!("Skipped the simulated enclave, which needs Occlum and --bundle.");
        return Ok(());
    };
    let bundle = std::path::absolute(bundle)?;
    for isolation in [Isolation::Single, Isolation::Split] {
        let cluster = Cluster::start_with(|options| {
            options.isolation = Some(isolation);
            options.enclave.mode = Some(Mode::SgxSim);
            options.enclave.bundle = Some(bundle.clone());
        })
        .await?;
        let target = Target::troika(&cluster).with(Mode::SgxSim).with(isolation);
        GET.prepare(&target).await?;
        for (clients, connections) in [("", GET.connections), ("one client, ", 1)] {
            for (label, work) in [("GET", GET), ("PUT", PUT)] {
                let name = format!("{WORK}, {clients}{label}");
                bench.compare(&name, Work { connections, ..work }, [&target]).await?;
            }
        }
    }
    Ok(())
}
