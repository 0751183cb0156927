//! The PROXY protocol, by which a TCP load balancer names its client.

use std::net::IpAddr;

use anyhow::{bail, ensure};
use ppp::{HeaderResult, v1, v2};
use tokio::io::{AsyncRead, AsyncReadExt};

const V1_BYTES_MAX: usize = 107;
const V2_BYTES_MAX: usize = 4096;

/// Reads exactly the header. Returns `None` for the load balancer's own health check.
pub async fn read_client(stream: &mut (impl AsyncRead + Unpin)) -> anyhow::Result<Option<IpAddr>> {
    let mut header = vec![0; v2::PROTOCOL_PREFIX.len()];
    stream.read_exact(&mut header).await?;
    if header == v2::PROTOCOL_PREFIX {
        let fields = stream.read_u32().await?;
        header.extend(fields.to_be_bytes());
        let (start, length) = (header.len(), usize::from(fields as u16));
        ensure!(length <= V2_BYTES_MAX, "it is too long");
        header.resize(start + length, 0);
        stream.read_exact(&mut header[start..]).await?;
    } else {
        ensure!(header.starts_with(b"PROXY "), "it is missing");
        while !header.ends_with(b"\n") && header.len() < V1_BYTES_MAX {
            header.push(stream.read_u8().await?);
        }
    }
    Ok(match HeaderResult::parse(&header) {
        HeaderResult::V1(Ok(header)) => match header.addresses {
            v1::Addresses::Tcp4(pair) => Some(pair.source_address.into()),
            v1::Addresses::Tcp6(pair) => Some(pair.source_address.into()),
            v1::Addresses::Unknown => None,
        },
        HeaderResult::V2(Ok(header)) => match (header.command, header.addresses) {
            (v2::Command::Proxy, v2::Addresses::IPv4(pair)) => Some(pair.source_address.into()),
            (v2::Command::Proxy, v2::Addresses::IPv6(pair)) => Some(pair.source_address.into()),
            _ => None,
        },
        _ => bail!("it is malformed"),
    })
}
