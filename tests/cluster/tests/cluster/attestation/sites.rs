//! Tests what a client without credentials can verify about a site.

use super::*;

#[tokio::test]
async fn another_cluster_with_the_same_enclaves_fails_site_attestation() -> TestResult {
    let ((own, _pccs), (other, _other_pccs)) = (start().await?, start().await?);
    let (file, signer) = (own.options.dir.join("cluster.json"), hex::encode(SIGNER.0));
    let attest = async |cluster: &Cluster, flags: &[&str]| {
        let line = ["attest", "site", &cluster.file.nodes[0].url, "--mrsigner", &signer];
        run(mock_sgx::PROGRAM, &[&line, flags].concat()).await
    };
    let [own_id, other_id] = [&own, &other].map(|one| hex::encode(one.file.id.unwrap().0));
    assert_fails(attest(&other, &[]).await, "name the site's cluster");
    for flags in [["--cluster", file.to_str().unwrap()], ["--cluster-id", &own_id]] {
        assert_fails(attest(&other, &flags).await, &format!("a member of cluster {other_id}, not"));
        assert!(attest(&own, &flags).await?.contains(&format!("a member of cluster {own_id}.")));
    }
    Ok(())
}

#[tokio::test]
async fn anyone_can_tie_a_sites_tls_key_to_its_enclave() -> TestResult {
    let (cluster, _pccs) = start().await?;
    let (url, signer) = (&*cluster.file.nodes[1].url, hex::encode(SIGNER.0));
    let id = hex::encode(cluster.file.id.unwrap().0);
    let attest = async |url: &str, flags: &[&str]| {
        run(mock_sgx::PROGRAM, &[&["attest", "site", url, "--cluster-id", &id], flags].concat())
            .await
    };
    let printed = attest(&format!("{url}/some/page"), &["--mrsigner", &signer]).await?;
    assert!(
        printed.contains(&hex::encode(OLD_POLICY[1].0))
            && printed.ends_with("was made inside the enclave.\n"),
        "{printed}"
    );
    assert_fails(
        attest(url, &["--mrenclave", &hex::encode(OLD_POLICY[0].0)]).await,
        "its measurement a2a2",
    );
    assert_fails(run("troika", &["attest", "site", url]).await, "the quote does not verify");

    // Fetch collateral by hand, as for a node that cannot reach a PCCS.
    let evidence = cluster
        .client
        .connect(&cluster.file.nodes[1].console, None)
        .await?
        .send(Method::GET, routes::EVIDENCE, "")
        .await?;
    write_files(&cluster, &[("evidence.json", evidence.body())])?;
    let fetch = [
        "attest",
        "collateral",
        "--quote",
        "evidence.json",
        "--pccs",
        &Pccs::url(pccs_port(&cluster.sandbox)),
    ];
    let fetched: Collateral = serde_json::from_str(&cluster.troika(&fetch).await?)?;
    assert_eq!(Some(fetched), serde_json::from_slice::<Evidence>(evidence.body())?.collateral);

    let genuine = cluster.get(1, "/_troika/evidence").await?.into_body();
    let (_impostor, port) = impostor::start(genuine)?;
    assert_fails(
        attest(&format!("https://localhost:{port}"), &[]).await,
        "the evidence is for another TLS key",
    );

    let own = self_signed(CertificatePurpose::LoopbackServer, "own", generate_tls_key()?)?;
    write_files(
        &cluster,
        &[("own.pem", &[own.key.private_key_to_pem_pkcs8()?, own.chain[0].to_pem()?].concat())],
    )?;
    cluster.troika(&["host", "add", "localhost", "--cert", "own.pem"]).await?;
    eventually(async || {
        ensure!(attest(url, &[]).await?.contains("but was imported"));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn only_sgx_mode_is_ever_called_attested() -> TestResult {
    let cluster = Cluster::start().await?;
    let policy = cluster.troika(&["attest", "policy"]).await?;
    write_files(&cluster, &[("policy.toml", policy.as_bytes())])?;
    let url = &cluster.file.nodes[0].url;
    let attested = cluster.troika(&["attest", "site", url, "--policy", "policy.toml"]).await;
    match cluster.status(0).await?.mode {
        Mode::Sgx => assert!(attested?.ends_with("was made inside the enclave.")),
        mode => assert_fails(attested, &format!("not attested: the node runs in {mode} mode")),
    }
    Ok(())
}

mod impostor {
    use std::net::{IpAddr, Ipv4Addr};

    use bytes::Bytes;
    use http_body_util::Full;
    use hyper::body::Incoming;
    use hyper::{Request, Response};
    use troika_platform::certificates::{CertificatePurpose, generate_tls_key, self_signed};
    use troika_runtime::{Thread, listen};

    #[derive(Clone)]
    struct Replay(Bytes);

    impl troika_https::Respond for Replay {
        type Body = Full<Bytes>;

        async fn respond(self, _: Request<Incoming>, _: IpAddr) -> Response<Full<Bytes>> {
            Response::new(self.0.into())
        }
    }

    /// Serves `body` under a key of its own.
    pub fn start(body: Bytes) -> anyhow::Result<(Thread, u16)> {
        let identity =
            self_signed(CertificatePurpose::LoopbackServer, "impostor", generate_tls_key()?)?;
        let (tls, listener) = (
            troika_https::acceptor(&identity, Default::default())?,
            listen((Ipv4Addr::LOCALHOST, 0).into())?,
        );
        let port = listener.local_addr()?.port();
        Ok((
            Thread::spawn("impostor", || {
                troika_https::serve(listener, Some(tls), Default::default(), Replay(body))
            })?,
            port,
        ))
    }
}
