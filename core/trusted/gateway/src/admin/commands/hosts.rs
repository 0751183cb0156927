//! Host names with a site and a certificate of their own.

use std::time::SystemTime;

use bytes::Bytes;
use troika_api::site::{HostCertificateInput, HostSummary};
use troika_attest::{certificate, identity_from_pem};
use troika_https::HostCertificates;
use troika_operations::site::SiteOperation;
use troika_operations::{Response, ServiceError};
use troika_platform::certificates::{KeyAndChain, NODE_SERVER_NAME};
use troika_platform::identities::is_dns_name;

use crate::http::{Problem, Result, host_name, require};
use crate::node::Node;

/// Also returns the text for the audit log.
pub async fn add(
    node: &Node,
    name: &str,
    input: HostCertificateInput,
) -> Result<(String, SiteOperation)> {
    let name = host_name(name);
    require(
        name != NODE_SERVER_NAME && is_dns_name(&name),
        "A host is a DNS name in ASCII, with no port or wildcard. Give an international one in its xn-- form.",
    )?;
    let wrapped = match input.pem {
        Some(pem) => Some(wrap(node, &name, &pem, served(node, &name).await?, input.force)?),
        None => None,
    };
    let with = if wrapped.is_some() { ", with a new certificate" } else { "" };
    Ok((format!("ordered the host {name:?}{with}"), SiteOperation::AddHost(name, wrapped)))
}

pub async fn list(node: &Node) -> Result<Vec<HostSummary>> {
    let hosts = node.refresh_settings().await?.hosts.into_iter();
    Ok(hosts
        .map(|(name, digest)| HostSummary { name, has_certificate: digest.is_some() })
        .collect())
}

async fn served(node: &Node, name: &str) -> Result<Option<KeyAndChain>> {
    match node.client.order(None, SiteOperation::Certificate(name.into())).await {
        Ok(Response::Chunk(wrapped)) => {
            Ok(node.config.wrapping_keys.unwrap_identity(name, &wrapped).ok())
        }
        Ok(_) => Err(Problem::UNEXPECTED),
        Err(problem) if problem == ServiceError::NoSuchName.into() => Ok(None),
        Err(problem) => Err(problem),
    }
}

fn wrap(
    node: &Node,
    name: &str,
    pem: &str,
    served: Option<KeyAndChain>,
    force: bool,
) -> Result<Bytes> {
    let now = SystemTime::now();
    let usable = || {
        let identity = identity_from_pem(pem.as_bytes())?;
        let completed =
            served.and_then(|served| certificate::with_issuers_of(&served, &identity, now));
        let identity = completed.unwrap_or(identity);
        certificate::check_name(&identity.chain[0], name)?;
        certificate::check_dates(&identity.chain[0], now)?;
        if !force {
            certificate::check_usable_at(&identity, now)?;
        }
        let wrapped = node.config.wrapping_keys.wrap_identity(name, &identity)?;
        HostCertificates::check(&identity).map(|()| wrapped.into())
    };
    usable().map_err(|error| Problem::bad_request(format!("The certificate is refused: {error}.")))
}
