//! Turns the settings into the files that the node, networkd and Intel's quoting library read.

use std::fmt::Write;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use anyhow::Result;
use openssl::asn1::Asn1Time;
use openssl::x509::X509;
use troika_agent::{CollateralSource, NodeConfig, files};
use troika_api::Mode;
use troika_platform::certificates::{CertificatePurpose, generate_tls_key, self_signed};

use crate::layout::{self, MachineLayout};
use crate::seed;
use crate::settings::{MachineSettings, NodeSettings};

const QUOTING_SETTINGS: &str = "qcnl.conf";

/// Errors in the settings or on the disk do not stop the boot. The screen shows them.
pub fn at_boot(layout: &MachineLayout, seed: Option<&Path>) -> Result<()> {
    let mut errors = Vec::new();
    let loaded = MachineSettings::load(layout).and_then(|all| all.validate().map(|()| all));
    let mut settings = loaded.map_err(|error| errors.push(error)).unwrap_or_default();
    match seed.map_or(Ok(None), |dir| seed::read(dir, &settings)) {
        Ok(None) => {}
        Ok(Some(seeded)) => {
            settings = seeded;
            errors.extend(settings.save(layout).err());
        }
        Err(error) => errors.push(error),
    }
    errors.extend(renew_console_identity(layout).err());

    apply(layout, &settings)?;
    let warnings: String = errors.iter().map(|error| format!("{error:#}\n")).collect();
    warnings.lines().for_each(|line| tracing::warn!("{line}"));
    files::write_atomically(&layout.path(layout::BOOT_WARNINGS), warnings.as_bytes(), files::PUBLIC)
}

pub fn apply(layout: &MachineLayout, settings: &MachineSettings) -> Result<()> {
    let (run, network) = (layout.path(layout::RUN_DIR), layout.path(layout::NETWORK));
    [Some(&*run), network.parent()].into_iter().flatten().try_for_each(fs::create_dir_all)?;
    files::write_atomically(&network, network_file(settings)?.as_bytes(), files::PUBLIC)?;
    if let Some(pccs) = &settings.troika.pccs {
        // Intel signs everything that a PCCS serves, so its certificate need not be trusted.
        let base = pccs.split("/sgx/certification").next().unwrap_or(pccs).trim_end_matches('/');
        let json = serde_json::json!({
            "pccs_url": format!("{base}/sgx/certification/v4/"),
            "use_secure_cert": false,
        });
        let text = json.to_string();
        files::write_atomically(&run.join(QUOTING_SETTINGS), text.as_bytes(), files::PUBLIC)?;
    }
    node_config(layout, &settings.troika)?.save(&run)
}

pub fn console_certificate(layout: &MachineLayout) -> Option<X509> {
    X509::from_pem(&layout.read(layout::CONSOLE_IDENTITY).ok()?).ok()
}

fn renew_console_identity(layout: &MachineLayout) -> Result<()> {
    let now = Asn1Time::days_from_now(0)?;
    if console_certificate(layout).is_some_and(|certificate| certificate.not_after() > now) {
        return Ok(());
    }
    let identity =
        self_signed(CertificatePurpose::LoopbackServer, "Troika console", generate_tls_key()?)?;
    let path = layout.path(layout::CONSOLE_IDENTITY);
    files::write_atomically(&path, &identity.to_pem()?, files::PRIVATE)
}

fn network_file(settings: &MachineSettings) -> Result<String> {
    let MachineSettings { network, time_servers, .. } = settings;
    let mut text = String::from("[Match]\nType=ether\n\n[Network]\n");
    writeln!(text, "LinkLocalAddressing=no\nIPv6AcceptRA=no")?;
    match network.address {
        Some(address) => writeln!(text, "Address={address}")?,
        None => writeln!(text, "DHCP=ipv4")?,
    }
    network.name_servers.iter().try_for_each(|server| writeln!(text, "DNS={server}"))?;
    time_servers.iter().try_for_each(|server| writeln!(text, "NTP={server}"))?;
    writeln!(text, "\n[DHCPv4]\nClientIdentifier=mac\nSendHostname=no\nUseHostname=no")?;
    writeln!(text, "UseDNS={}", network.name_servers.is_empty())?;
    writeln!(text, "UseNTP={}", time_servers.is_empty())?;
    if let Some((_, gateway)) = network.address.zip(network.gateway) {
        writeln!(text, "\n[Route]\nGateway={gateway}\nGatewayOnLink=yes")?;
    }
    Ok(text)
}

fn node_config(layout: &MachineLayout, troika: &NodeSettings) -> Result<NodeConfig> {
    let (mode, open) =
        (layout.image()?.mode, |port| SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)));
    let console = (Ipv4Addr::LOCALHOST, layout::AGENT_PORT).into();
    Ok(NodeConfig {
        http: Some(open(layout::HTTP_PORT)),
        etcd: Some(open(layout::ETCD_PORT)),
        administrator: troika.administrator,
        mode,
        bundle: (mode != Mode::Native).then(|| layout.path(layout::ENCLAVE_PACKAGE)),
        collateral: troika.pccs.clone().filter(|_| mode == Mode::Sgx).map(CollateralSource::Pccs),
        installer: Some(layout.path(layout::INSTALLER_SOCKET)),
        public_https_port: troika.public_https_port,
        clients: troika.clients.unwrap_or_default(),
        detours: troika.detours.clone(),
        ..NodeConfig::new(open(layout::HTTPS_PORT), console, open(layout::PEER_PORT))
    })
}
