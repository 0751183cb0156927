//! Tests the administration of a cluster, through the `troika` command and the agents' API.

mod acme;
mod administrators;
mod appliance;
mod audit;
mod backups;
mod console;
mod formation;
mod membership;
mod monitoring;
mod removal;
mod stale_answers;
mod tls;
mod upgrades;

use std::path::Path;

use openssl::x509::X509;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use troika_agent::client::HostHttpsClient;
use troika_cluster_tests::fleet::{ALL, Fleet};
use troika_platform::SigningKey;

/// Forwards TCP ports, like NAT or a load balancer.
#[derive(Default)]
struct PortForwarder(JoinSet<std::io::Result<()>>);

impl PortForwarder {
    /// Forwards connections to `targets` in round-robin order.
    async fn forward(&mut self, port: u16, targets: Vec<u16>) -> anyhow::Result<()> {
        let listener = TcpListener::bind(("127.0.0.1", port)).await?;
        self.0.spawn(async move {
            let mut connections = JoinSet::new();
            for target in targets.into_iter().cycle() {
                let mut near = listener.accept().await?.0;
                let Ok(mut far) = TcpStream::connect(("127.0.0.1", target)).await else { continue };
                near.set_nodelay(true).and(far.set_nodelay(true))?;
                connections
                    .spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
            }
            Ok(())
        });
        Ok(())
    }
}

/// Returns the certificate chain that the machine presents.
async fn served_chain(fleet: &Fleet, machine: usize) -> anyhow::Result<Vec<X509>> {
    let stream = HostHttpsClient::unauthenticated()?.handshake(&fleet.url(machine)?).await?;
    Ok(stream.ssl().peer_cert_chain().into_iter().flatten().map(ToOwned::to_owned).collect())
}

fn load_key(fleet: &Fleet, name: &str) -> anyhow::Result<SigningKey> {
    Ok(SigningKey::from_pem(&std::fs::read(fleet.path(name))?)?)
}

/// Returns the `--share` flags for the `chosen` recovery shares in `listed`.
fn share_flags(listed: &serde_json::Value, chosen: &[usize]) -> String {
    let flags =
        chosen.iter().map(|index| format!("--share {}", listed["shares"][index].as_str().unwrap()));
    flags.collect::<Vec<_>>().join(" ")
}

async fn copy(from: &Path, to: &Path) -> anyhow::Result<()> {
    anyhow::ensure!(
        tokio::process::Command::new("cp").arg("-aT").args([from, to]).status().await?.success()
    );
    Ok(())
}
