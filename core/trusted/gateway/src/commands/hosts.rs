//! Host names with a site and a certificate of their own.

use std::time::SystemTime;

use bytes::Bytes;
use troika_api::site::{HostCertificateInput, HostSummary};
use troika_attest::{certificate, identity_from_pem};
use troika_https::HostCertificates;
use troika_operations::site::{Administration, SiteError, SiteOperation, SiteResponse};
use troika_platform::certificates::{KeyAndChain, NODE_SERVER_NAME};
use troika_platform::identities::is_dns_name;

use crate::GatewayState;
use crate::context::host_name;
use crate::problem::Problem;

/// Also returns the text for the audit log.
pub async fn add(
    node: &GatewayState,
    name: &str,
    HostCertificateInput { pem, force }: HostCertificateInput,
) -> Result<(String, Administration), Problem> {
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
    Ok((format!("ordered the host {name:?}{with}"), Administration::AddHost(name, sealed)))
}

pub async fn list(node: &GatewayState) -> Result<Vec<HostSummary>, Problem> {
    let hosts = node.poller.refresh(&node.client).await?.hosts.into_iter();
    Ok(hosts
        .map(|(name, digest)| HostSummary { name, has_certificate: digest.is_some() })
        .collect())
}

async fn served(node: &GatewayState, name: &str) -> Result<Option<KeyAndChain>, Problem> {
    match node.client.order(None, &SiteOperation::Certificate(name.into())).await {
        Ok(SiteResponse::Chunk(sealed)) => {
            Ok(node.poller.wrapping_keys.unwrap_identity(name, &sealed).ok())
        }
        Ok(_) => Err(Problem::UNEXPECTED),
        Err(problem) if problem == SiteError::NoSuchName.into() => Ok(None),
        Err(problem) => Err(problem),
    }
}

fn seal(
    node: &GatewayState,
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
        let sealed = node.poller.wrapping_keys.wrap_identity(name, &identity)?;
        HostCertificates::check(&identity).map(|()| sealed.into())
    };
    usable().map_err(|error| Problem::bad_request(format!("The certificate is refused: {error}.")))
}
