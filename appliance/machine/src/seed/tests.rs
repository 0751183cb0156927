use super::*;

const PROXMOX: &str = "version: 1
config:
    - type: physical
      name: eth0
      mac_address: 'bc:24:11:00:00:01'
      subnets:
      - type: static6
        address: '2001:db8::5/64'
      - type: static
        address: '192.0.2.10'
        netmask: '255.255.255.0'
        gateway: '192.0.2.1'
    - type: nameserver
      address:
      - '192.0.2.53'
      search:
      - 'example'
";
const NETPLAN: &str = "network:
  version: 2
  ethernets:
    spare: {dhcp4: yes}
    eth0:
      addresses: ['2001:db8::5/64', 192.0.2.10/24]
      routes:
        - {to: 10.0.0.0/8, via: 192.0.2.9}
        - {to: default, via: '2001:db8::1'}
        - {to: default, via: 192.0.2.1}
      nameservers: {addresses: [192.0.2.53]}
";
const USER: &str = "#cloud-config
password: passed over
ntp: {enabled: true, servers: [a.example], pools: [b.example]}
troika:
  pccs: https://pccs.example:8081
  clients: {proxy_protocol: true}
";

fn read_seed(
    user_data: &[u8],
    network: &[u8],
    known: &MachineSettings,
) -> anyhow::Result<Option<MachineSettings>> {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join(USER_DATA), user_data).unwrap();
    if !network.is_empty() {
        std::fs::write(dir.path().join(NETWORK_CONFIG), network).unwrap();
    }
    read(dir.path(), known)
}

fn first(user_data: &str, network: &str) -> MachineSettings {
    read_seed(user_data.as_bytes(), network.as_bytes(), &MachineSettings::default())
        .unwrap()
        .unwrap()
}

#[test]
fn both_network_config_versions_give_the_same_settings() {
    let expected = NetworkSettings {
        address: "192.0.2.10/24".parse().ok(),
        gateway: "192.0.2.1".parse().ok(),
        name_servers: vec!["192.0.2.53".parse().unwrap()],
    };
    let old_netplan = "version: 2\nethernets: {eth0: {addresses: [192.0.2.10/24], gateway4: 192.0.2.1, nameservers: {addresses: 192.0.2.53}}}";
    for config in [PROXMOX, NETPLAN, old_netplan] {
        assert_eq!(first("", config).network, expected);
    }
    let dhcp = "version: 1\nconfig: [{type: physical, subnets: [{type: dhcp4}]}]";
    assert_eq!(first("#cloud-config\n", dhcp).network, NetworkSettings::default());
}

#[test]
fn a_seed_is_applied_once_in_any_encoding() {
    let known = first(USER, NETPLAN);
    assert_eq!(known.time_servers, ["a.example", "b.example"]);
    assert!(known.troika.clients.unwrap().proxy_protocol);
    let from_windows = |text: &str| -> Vec<u8> {
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect()
    };
    assert_eq!(read_seed(&from_windows(USER), &from_windows(NETPLAN), &known).unwrap(), None);

    let changed = read_seed(b"ntp: {servers: c.example}", b"", &known).unwrap().unwrap();
    assert_eq!((changed.time_servers, changed.network), (vec!["c.example".into()], known.network));
}

#[test]
fn an_invalid_seed_is_rejected_with_the_reason() {
    for (user_data, network, words) in [
        ("#!/bin/sh\nreboot", "", "user-data: it is not a cloud-config"),
        ("troika: {pcs: x}", "", "has no \"pcs\""),
        ("troika: {pccs: 'http://a'}", "", "not an https:// URL"),
        ("troika: {administrator: abc}", "", "abc"),
        ("troika: [", "", "user-data"),
        ("ntp: {servers: [\"a\\nDNS=6.6.6.6\"]}", "", "not a host name"),
        ("", "ethernets: {}", "needs `version"),
        ("", "version: 2\nethernets: {a: {addresses: [192.0.2.10]}}", "like 192.0.2.10/24"),
        ("", "version: 2\nethernets: {a: {addresses: [192.0.2.0/24]}}", "no machine can have"),
    ] {
        let error =
            read_seed(user_data.as_bytes(), network.as_bytes(), &MachineSettings::default());
        let error = format!("{:#}", error.unwrap_err());
        assert!(error.contains(words), "{error}");
    }
}
