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

use crate::http::host_name;
use crate::http::problem::Problem;
use crate::node::Node;

/// Also returns the text for the audit log.
pub async fn add(
    node: &Node,
    name: &str,
    HostCertificateInput { pem, force }: HostCertificateInput,
) -> Result<(String, SiteOperation), Problem> {
    let name = host_name(name);
    if name == NODE_SERVER_NAME || !is_dns_name(&name) {
        return Err(Problem::bad_request(
            "A host is a DNS name in ASCII, with no port or wildcard. Give an international one in its xn-- form.",
        ));
    }
    let sealed = match pem {
        Some(pem) => Some(seal(node, &name, &pem, served(node, &name).await?, force)?),
        None => None,
    };
    let with = if sealed.is_some() { ", with a new certificate" } else { "" };
    Ok((format!("ordered the host {name:?}{with}"), SiteOperation::AddHost(name, sealed)))
}

pub async fn list(node: &Node) -> Result<Vec<HostSummary>, Problem> {
    let hosts = node.config.refresh(&node.client).await?.hosts.into_iter();
    Ok(hosts
        .map(|(name, digest)| HostSummary { name, has_certificate: digest.is_some() })
        .collect())
}

async fn served(node: &Node, name: &str) -> Result<Option<KeyAndChain>, Problem> {
    match node.client.order(None, SiteOperation::Certificate(name.into())).await {
        Ok(Response::Chunk(sealed)) => {
            Ok(node.config.wrapping_keys.unwrap_identity(name, &sealed).ok())
        }
        Ok(_) => Err(Problem::UNEXPECTED),
        Err(problem) if problem == ServiceError::NoSuchName.into() => Ok(None),
        Err(problem) => Err(problem),
    }
}

fn seal(
    node: &Node,
    name: &str,
    pem: &str,
    served: Option<KeyAndChain>,
    force: bool,
) -> Result<Bytes, Problem> {
    let usable = || {
        let identity = identity_from_pem(pem.as_bytes())?;
        let completed = served
            .and_then(|served| certificate::with_issuers_of(&served, &identity, SystemTime::now()));
        let identity = completed.unwrap_or(identity);
        certificate::check_name(&identity.chain[0], name)?;
        certificate::check_dates(&identity.chain[0], SystemTime::now())?;
        if !force {
            certificate::check_usable_by_browsers(&identity)?;
        }
        let sealed = node.config.wrapping_keys.wrap_identity(name, &identity)?;
        HostCertificates::check(&identity).map(|()| sealed.into())
    };
    usable().map_err(|error| Problem::bad_request(format!("The certificate is refused: {error}.")))
}
