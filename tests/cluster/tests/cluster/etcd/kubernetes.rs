//! A Kubernetes control plane that moves from a real etcd to Troika.

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
use tokio::process::Child;
use troika_cluster_tests::Cluster;

use super::{RealEtcd, etcd_urls, installed_clients, make_certificate, retry, serve, shell};
use crate::TestResult;

const VERSIONS: &str = "get configmaps,secrets --chunk-size 50 --no-headers \
    -o custom-columns=:metadata.name,:metadata.resourceVersion,:metadata.uid";

struct ControlPlane {
    programs: String,
    port: u16,
}

impl ControlPlane {
    async fn prepare(cluster: &Cluster) -> anyhow::Result<Self> {
        let programs = format!("{}/conda/bin", installed_clients()?);
        let plane = Self { programs, port: cluster.sandbox.base_port + 98 };
        make_certificate(cluster, "ca", "ca", None).await?;
        make_certificate(cluster, "api", "api", Some(("ca", "subjectAltName=IP:127.0.0.1")))
            .await?;
        shell(cluster, "echo secret,admin,1,system:masters > users.csv").await?;
        for setting in [
            &format!(
                "set-cluster it --server https://127.0.0.1:{} --certificate-authority ca.pem",
                plane.port
            ),
            "set-credentials admin --token secret",
            "set-context it --cluster it --user admin",
            "use-context it",
        ] {
            shell(cluster, &plane.kubectl(&format!("config {setting}"))).await?;
        }
        Ok(plane)
    }

    fn kubectl(&self, line: &str) -> String {
        let flags = "--kubeconfig kubeconfig --cache-dir cache --request-timeout 20s";
        format!("'{}/kubectl' {flags} {line}", self.programs)
    }

    async fn start_api_server(&self, cluster: &Cluster, etcd_flags: &str) -> anyhow::Result<Child> {
        let Self { programs, port } = self;
        let line = format!(
            "'{programs}/kube-apiserver' {etcd_flags} --etcd-compaction-interval 5s \
            --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {port} \
            --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24 \
            --tls-cert-file api.pem --tls-private-key-file api-key.pem --token-auth-file users.csv \
            --service-account-issuer test --service-account-key-file ca.pem \
            --service-account-signing-key-file ca-key.pem"
        );
        let server = serve(cluster, "api", &line)?;
        retry(cluster, &self.kubectl("get --raw /readyz")).await?;
        Ok(server)
    }

    /// Pods appear only if the controllers' watches and writes work.
    async fn scale(&self, cluster: &Cluster, pods: usize) -> TestResult {
        retry(cluster, &self.kubectl(&format!("scale deployment web --replicas {pods}"))).await?;
        let listed = self.kubectl("get pods -o name");
        retry(cluster, &format!("test $({listed} | wc -l) = {pods}")).await
    }
}

#[tokio::test]
#[ignore = "needs `tools/install clients`"]
async fn an_imported_control_plane_outlasts_a_killed_leader_a_frozen_one_and_a_rotation()
-> TestResult {
    let (mut cluster, etcd) = (Cluster::start().await?, RealEtcd::start("http", &[])?);
    let plane = ControlPlane::prepare(&cluster).await?;
    let mut server =
        plane.start_api_server(&cluster, &format!("--etcd-servers {}", etcd.url)).await?;
    let maps =
        r#"seq -f '{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "map-%g"}}' 200"#;
    shell(&cluster, &format!("{maps} | {}", plane.kubectl("create --validate=false -f -"))).await?;
    for object in ["secret generic password --from-literal a=b", "deployment web --image web"] {
        shell(&cluster, &plane.kubectl(&format!("create {object}"))).await?;
    }
    let versions = shell(&cluster, &plane.kubectl(VERSIONS)).await?;
    assert_eq!(versions.lines().count(), 201);
    server.kill().await?;

    cluster.troika(&["etcd", "import", "--from", &etcd.url]).await?;
    drop(etcd);
    cluster
        .troika(&[
            "token",
            "create",
            "kubernetes",
            "--write",
            "--keys",
            "",
            "--certificate",
            "client",
        ])
        .await?;
    let (urls, ca) = (etcd_urls(&cluster), cluster.file.ca.display().to_string());
    let flags = format!(
        "--etcd-servers {urls} --etcd-cafile '{ca}' --etcd-certfile client/client.pem --etcd-keyfile client/client-key.pem"
    );
    let _server = plane.start_api_server(&cluster, &flags).await?;
    assert_eq!(shell(&cluster, &plane.kubectl(VERSIONS)).await?, versions);

    // With leader election it exits when its lease cannot be renewed, and nothing here would restart it.
    let flags = "--kubeconfig kubeconfig --secure-port 0 --leader-elect=false --controllers deployment,replicaset,serviceaccount";
    let _controllers = serve(
        &cluster,
        "controllers",
        &format!("'{}/kube-controller-manager' {flags}", plane.programs),
    )?;
    plane.scale(&cluster, 2).await?;

    let killed = cluster.leader(0).await?;
    cluster.kill(killed..killed + 1).await?;
    plane.scale(&cluster, 4).await?;
    cluster.restart(killed..killed + 1)?;
    cluster.await_voting(killed).await?;

    let frozen = cluster.leader(killed).await?;
    cluster.signal(frozen, SIGSTOP)?;
    plane.scale(&cluster, 6).await?;
    cluster.signal(frozen, SIGCONT)?;
    cluster.await_voting(frozen).await?;

    cluster.troika(&["cluster", "rotate"]).await?;
    plane.scale(&cluster, 8).await?;
    assert_eq!(shell(&cluster, &plane.kubectl(VERSIONS)).await?, versions);
    let compacted = format!(
        "etcdctl --endpoints {urls} --cacert '{ca}' --cert client/client.pem --key client/client-key.pem \
        get compact_rev_key --print-value-only | grep '^[1-9]'"
    );
    retry(&cluster, &compacted).await
}
