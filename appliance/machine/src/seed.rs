//! Reads a NoCloud seed disk, as made by libvirt, Proxmox or cloud-localds. Users, passwords, SSH
//! keys and commands in it are ignored, because the appliance has none.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ipnet::{IpNet, Ipv4Net};
use serde::de::DeserializeOwned;
use serde_norway::Value;
use troika_agent::files;
use troika_wire::Digest;

use crate::settings::{MachineSettings, NetworkSettings, NodeSettings};

const USER_DATA: &str = "user-data";
const NETWORK_CONFIG: &str = "network-config";

/// Returns `None` if this seed has already been applied to `known`. A changed seed replaces all
/// settings, except for the network if it does not configure one.
pub fn read(dir: &Path, known: &MachineSettings) -> Result<Option<MachineSettings>> {
    let [user_data, network_config] = [USER_DATA, NETWORK_CONFIG].map(|name| {
        let load = || {
            let bytes = files::read_if_present(&dir.join(name))?.unwrap_or_default();
            let mut value: Value = serde_norway::from_str(&files::decode_text(&bytes)?)?;
            value.apply_merge()?;
            ensure!(value.is_mapping() || value.is_null(), "it is not a cloud-config in YAML");
            Ok(value)
        };
        load().with_context(|| format!("cannot use the seed's {name}"))
    });
    let (user_data, network_config) = (user_data?, network_config?);

    let read_user_data =
        || anyhow::Ok((time_servers(&user_data["ntp"])?, node(&user_data["troika"])?));
    let (time_servers, troika) = read_user_data().context("cannot use the seed's user-data")?;
    let network = (!network_config.is_null()).then(|| network(&network_config));
    let network = network.transpose().context("cannot use the seed's network-config")?;

    let seed = Some(Digest::of_bytes(&serde_json::to_vec(&(&time_servers, &troika, &network))?));
    let network = network.unwrap_or_else(|| known.network.clone());
    let settings = MachineSettings { format: known.format, seed, time_servers, network, troika };
    settings.validate().context("cannot use the seed")?;
    Ok((seed != known.seed).then_some(settings))
}

fn time_servers(ntp: &Value) -> Result<Vec<String>> {
    items(&ntp["servers"]).chain(items(&ntp["pools"])).map(deserialize).collect()
}

fn node(troika: &Value) -> Result<NodeSettings> {
    for key in troika.as_mapping().into_iter().flat_map(|all| all.keys()) {
        let key: String = deserialize(key)?;
        let known = NodeSettings::KEYS;
        ensure!(known.contains(&&*key), "`troika` has no {key:?}, only {}", known.join(", "));
    }
    Ok(deserialize::<Option<_>>(troika)?.unwrap_or_default())
}

/// The settings of the first interface with a static IPv4 address, or DHCP if there is none.
fn network(config: &Value) -> Result<NetworkSettings> {
    let config = config.get("network").unwrap_or(config);
    match config["version"].as_u64() {
        Some(1) => network_of_version_1(&config["config"]),
        Some(2) => network_of_version_2(&config["ethernets"]),
        _ => anyhow::bail!("it needs `version: 1` or `version: 2`"),
    }
}

fn network_of_version_1(entries: &Value) -> Result<NetworkSettings> {
    let of_type = |kind| items(entries).filter(move |entry| entry["type"] == kind);
    let name_servers = of_type("nameserver").flat_map(|entry| items(&entry["address"]));
    let mut network = NetworkSettings {
        name_servers: name_servers.map(deserialize).collect::<Result<_, _>>()?,
        ..NetworkSettings::default()
    };
    let subnets = of_type("physical").flat_map(|entry| items(&entry["subnets"]));
    for subnet in subnets.filter(|subnet| subnet["type"] == "static") {
        let address = match deserialize::<IpAddr>(&subnet["address"]) {
            Ok(IpAddr::V4(address)) => {
                let mask = deserialize(&subnet["netmask"]).context("an address needs a netmask")?;
                Some(Ipv4Net::with_netmask(address, mask)?)
            }
            Ok(IpAddr::V6(_)) => None,
            Err(_) => first_ipv4(&subnet["address"])?,
        };
        if address.is_some() {
            (network.address, network.gateway) = (address, deserialize(&subnet["gateway"])?);
            for server in items(&subnet["dns_nameservers"]) {
                network.name_servers.push(deserialize(server)?);
            }
            break;
        }
    }
    Ok(network)
}

fn network_of_version_2(ethernets: &Value) -> Result<NetworkSettings> {
    let mut all = Vec::new();
    for ethernet in ethernets.as_mapping().into_iter().flat_map(|all| all.values()) {
        let is_default = |route: &&Value| route["to"] == "default" || route["to"] == "0.0.0.0/0";
        let mut routes = items(&ethernet["routes"]).filter(is_default);
        let routed = routes.find_map(|route| deserialize::<Ipv4Addr>(&route["via"]).ok());
        let name_servers = items(&ethernet["nameservers"]["addresses"]).map(deserialize);
        all.push(NetworkSettings {
            address: first_ipv4(&ethernet["addresses"])?,
            gateway: deserialize::<Option<_>>(&ethernet["gateway4"])?.or(routed),
            name_servers: name_servers.collect::<Result<_, _>>()?,
        });
    }
    Ok(all.into_iter().min_by_key(|network| network.address.is_none()).unwrap_or_default())
}

fn first_ipv4(addresses: &Value) -> Result<Option<Ipv4Net>> {
    for address in items(addresses) {
        if let IpNet::V4(net) =
            deserialize(address).context("an address must look like 192.0.2.10/24")?
        {
            return Ok(Some(net));
        }
    }
    Ok(None)
}

/// A single value is treated as a list of one.
fn items(value: &Value) -> std::slice::Iter<'_, Value> {
    match value {
        Value::Null => [].iter(),
        Value::Sequence(all) => all.iter(),
        one => std::slice::from_ref(one).iter(),
    }
}

fn deserialize<T: DeserializeOwned>(value: &Value) -> Result<T> {
    serde_norway::from_value(value.clone())
        .with_context(|| format!("at {:.80}", serde_json::to_string(value).unwrap_or_default()))
}

#[cfg(test)]
mod tests;
