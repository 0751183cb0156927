//! Measures nodes in Occlum's simulation mode. This shows the cost of the library OS, and nothing
//! about SGX hardware.

use std::path::PathBuf;

use troika_api::{Isolation, Mode};
use troika_cluster_tests::Cluster;

use crate::Bench;
use crate::target::BenchTarget;
use crate::wrk::{GET, LoadSpec, PUT};

const NAME: &str = "Simulated enclave";

pub async fn run(bench: &mut Bench, bundle: Option<PathBuf>) -> anyhow::Result<()> {
    if !bench.is_selected(NAME) {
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
        let target = BenchTarget::troika(&cluster).with_label(Mode::SgxSim).with_label(isolation);
        GET.prepare(&target).await?;
        for (clients, connections) in [("", GET.connections), ("one client, ", 1)] {
            for (label, work) in [("GET", GET), ("PUT", PUT)] {
                let name = format!("{NAME}, {clients}{label}");
                bench.compare(&name, LoadSpec { connections, ..work }, [&target]).await?;
            }
        }
    }
    Ok(())
}
