//! The VMs' network. Each VM has a private network, and a loopback address on the host. The cluster
//! uses the loopback addresses. Inside a VM, `detours` map them to relays that QEMU starts.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;

use serde_json::json;
use tokio::net::TcpStream;
use troika_machine::{CONSOLE_PORT, ETCD_PORT, PEER_PORT};

pub const NUMBERS: [u8; 3] = [1, 2, 3];
/// Port 443 would need root.
const PUBLIC_HTTPS_PORT: u16 = 8443;
/// The name of a link to this program in each VM's folder.
pub const RELAY: &str = "troika";

fn host_address(number: u8) -> String {
    format!("127.84.0.{number}")
}

fn guest_address(number: u8) -> String {
    format!("10.0.2.1{number}")
}

pub fn console_url(number: u8) -> String {
    format!("https://{}:{CONSOLE_PORT}/", host_address(number))
}

/// Unless `allows_outbound`, a VM can reach only the other VMs.
pub fn netdev(number: u8, allows_outbound: bool) -> String {
    let restrict = if allows_outbound { "off" } else { "on" };
    let (host, guest) = (host_address(number), guest_address(number));
    let mut netdev = format!("user,id=cable,ipv6=off,restrict={restrict}");
    netdev += &format!(",hostfwd=tcp:{host}:{PUBLIC_HTTPS_PORT}-{guest}:443");
    netdev += &format!(",hostfwd=tcp:{host}:{ETCD_PORT}-{guest}:{ETCD_PORT}");
    for port in [CONSOLE_PORT, PEER_PORT] {
        netdev += &format!(",hostfwd=tcp:{host}:{port}-{guest}:{port}");
        for other in NUMBERS.into_iter().filter(|&other| other != number) {
            let (near, far) = (guest_address(other), host_address(other));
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
            (format!("{}:{port}", host_address(other)), format!("{}:{port}", guest_address(other)))
        })
        .collect();
    let troika =
        json!({ "public_https_port": PUBLIC_HTTPS_PORT, "pccs": pccs, "detours": detours });
    let ethernet = json!({
        "addresses": [format!("{}/24", guest_address(number))],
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

/// Relays one connection from a VM to another. QEMU passes the connection as standard input.
pub async fn relay(to: SocketAddr) -> io::Result<()> {
    let near = std::net::TcpStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    near.set_nonblocking(true)?;
    let (mut near, mut far) = (TcpStream::from_std(near)?, TcpStream::connect(to).await?);
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut near, &mut far).await.map(drop)
}
