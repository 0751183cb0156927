//! Turns the settings into the files that the node, networkd and Intel's quoting library read.

use std::fmt::Write;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use openssl::asn1::Asn1Time;
use openssl::x509::X509;
use troika_agent::{CollateralSource, NodeConfig, files};
use troika_api::Mode;
use troika_platform::certificates::{Purpose, generate_tls_key, self_signed};

use crate::layout::{self, Layout};
use crate::seed;
use crate::settings::Settings;

const QUOTING_SETTINGS: &str = "qcnl.conf";

/// No fault in the settings or the disk stops a boot. The screen shows each.
pub fn at_boot(layout: &Layout, seed: Option<&Path>) -> anyhow::Result<()> {
    let mut faults = Vec::new();
    let loaded = Settings::load(layout).and_then(|all| all.validate().map(|()| all));
    let mut settings = loaded.map_err(|error| faults.push(error)).unwrap_or_default();
    match seed.map_or(Ok(None), |dir| seed::read(dir, &settings)) {
        Ok(None) => {}
        Ok(Some(seeded)) => {
            settings = seeded;
            faults.extend(settings.save(layout).err());
        }
        Err(error) => faults.push(error),
    }
    faults.extend(renew_console_identity(layout).err());

    put_into_force(layout, &settings)?;
    let complaints: String = faults.iter().map(|fault| format!("{fault:#}\n")).collect();
    complaints.lines().for_each(|line| tracing::warn!("{line}"));
    files::write_atomically(&layout.path(layout::COMPLAINTS), complaints.as_bytes(), files::PUBLIC)
}

pub fn put_into_force(layout: &Layout, settings: &Settings) -> anyhow::Result<()> {
    let (run, network) = (layout.path(layout::RUN_DIR), layout.path(layout::NETWORK));
    [Some(&*run), network.parent()].into_iter().flatten().try_for_each(fs::create_dir_all)?;
    files::write_atomically(&network, network_file(settings)?.as_bytes(), files::PUBLIC)?;
    if let Some(pccs) = &settings.troika.pccs {
        // Intel signs all that a PCCS gives, so its own certificate need not be trusted.
        let base = pccs.split("/sgx/certification").next().unwrap_or(pccs).trim_end_matches('/');
        let json = serde_json::json!({
            "pccs_url": format!("{base}/sgx/certification/v4/"),
            "use_secure_cert": false,
        });
        let text = json.to_string();
        files::write_atomically(&run.join(QUOTING_SETTINGS), text.as_bytes(), files::PUBLIC)?;
    }
    node_config(layout, settings)?.save(&run)
}

pub fn console_certificate(layout: &Layout) -> Option<X509> {
    X509::from_pem(&layout.read(layout::CONSOLE_IDENTITY).ok()?).ok()
}

fn renew_console_identity(layout: &Layout) -> anyhow::Result<()> {
    let now = Asn1Time::days_from_now(0)?;
    if console_certificate(layout).is_some_and(|certificate| certificate.not_after() > now) {
        return Ok(());
    }
    let identity = self_signed(Purpose::LoopbackServer, "Troika console", generate_tls_key()?)?;
    let path = layout.path(layout::CONSOLE_IDENTITY);
    files::write_atomically(&path, &identity.to_pem()?, files::PRIVATE)
}

fn network_file(Settings { network, time_servers, .. }: &Settings) -> anyhow::Result<String> {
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

fn node_config(layout: &Layout, Settings { troika, .. }: &Settings) -> anyhow::Result<NodeConfig> {
    let (mode, open) =
        (layout.image()?.mode, |port| SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)));
    Ok(NodeConfig {
        format: NodeConfig::FORMAT,
        https: open(layout::HTTPS_PORT),
        console: (Ipv4Addr::LOCALHOST, layout::AGENT_PORT).into(),
        peer: open(layout::PEER_PORT),
        http: Some(open(layout::HTTP_PORT)),
        administrator: troika.administrator,
        mode,
        isolation: None,
        bundle: (mode != Mode::Native).then(|| layout.path(layout::BUNDLE)),
        collateral: troika.pccs.clone().filter(|_| mode == Mode::Sgx).map(CollateralSource::Pccs),
        program: None,
        backups: None,
        installer: Some(layout.path(layout::INSTALLER_SOCKET)),
        public_https_port: troika.public_https_port,
        clients: troika.clients.unwrap_or_default(),
        detours: troika.detours.clone(),
    })
}
