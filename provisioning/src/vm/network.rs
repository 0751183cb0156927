//! The trial's network. Each machine has one of its own, and a loopback address on this one. Those are
//! the cluster's addresses, and inside a machine detours lead from them to relays that QEMU starts.

use std::collections::BTreeMap;

use serde_json::json;

pub const NUMBERS: [u8; 3] = [1, 2, 3];
/// Port 443 would take root.
const PUBLIC_HTTPS_PORT: u16 = 8443;
const CONSOLE_PORT: u16 = 8444;
const PEER_PORT: u16 = 8445;
/// In a machine's folder, a link to this program.
pub const RELAY: &str = "troika";

fn outside(number: u8) -> String {
    format!("127.84.0.{number}")
}

fn inside(number: u8) -> String {
    format!("10.0.2.1{number}")
}

pub fn console_url(number: u8) -> String {
    format!("https://{}:{CONSOLE_PORT}/", outside(number))
}

/// Unless it `reaches_out`, a machine reaches only the others.
pub fn netdev(number: u8, reaches_out: bool) -> String {
    let restrict = if reaches_out { "off" } else { "on" };
    let (host, guest) = (outside(number), inside(number));
    let mut netdev = format!("user,id=cable,ipv6=off,restrict={restrict}");
    netdev += &format!(",hostfwd=tcp:{host}:{PUBLIC_HTTPS_PORT}-{guest}:443");
    for port in [CONSOLE_PORT, PEER_PORT] {
        netdev += &format!(",hostfwd=tcp:{host}:{port}-{guest}:{port}");
        for other in NUMBERS.into_iter().filter(|&other| other != number) {
            let (near, far) = (inside(other), outside(other));
            netdev += &format!(",guestfwd=tcp:{near}:{port}-cmd:./{RELAY} vm relay {far}:{port}");
        }
    }
    netdev
}

/// The files of a NoCloud seed. JSON is YAML too.
pub fn seed(number: u8, pccs: Option<&str>) -> [(&'static str, String); 3] {
    let detours: BTreeMap<_, _> = NUMBERS
        .into_iter()
        .flat_map(|other| [CONSOLE_PORT, PEER_PORT].map(|port| (other, port)))
        .map(|(other, port)| {
            (format!("{}:{port}", outside(other)), format!("{}:{port}", inside(other)))
        })
        .collect();
    let troika =
        json!({ "public_https_port": PUBLIC_HTTPS_PORT, "pccs": pccs, "detours": detours });
    let ethernet = json!({
        "addresses": [format!("{}/24", inside(number))],
        "gateway4": "10.0.2.2",
        "nameservers": { "addresses": ["10.0.2.3"] },
    });
    [
        ("meta-data", format!("instance-id: troika-{number}\n")),
        ("user-data", format!("#cloud-config\n{:#}\n", json!({ "troika": troika }))),
        (
            "network-config",
            format!("{:#}\n", json!({ "version": 2, "ethernets": { "eth0": ethernet } })),
        ),
    ]
}
