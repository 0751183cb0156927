//! Host names with a site and a certificate of their own.

use std::time::SystemTime;

use bytes::Bytes;
use troika_api::NODE_SERVER_NAME;
use troika_api::site::{HostOrder, HostSummary};
use troika_attest::{certificate, identity_from_pem};
use troika_https::HostCertificates;
use troika_platform::identities::is_dns_name;
use troika_wire::site::{Administration, Answer};

use super::administer;
use crate::Standing;
use crate::problem::Problem;
use crate::response::{self, Response};
use crate::visit::{Visit, host_name};

pub async fn add(visit: &Visit<'_>, name: &str, order: HostOrder) -> Result<Response, Problem> {
    let name = host_name(name);
    if name == NODE_SERVER_NAME || !is_dns_name(&name) {
        return Err(Problem::bad_request(
            "A host is a DNS name in ASCII, with no port or wildcard. Give an international one in its xn-- form.",
        ));
    }
    let sealed = order.pem.map(|pem| seal(visit, &name, &pem)).transpose()?;
    let answer = administer(visit, Administration::AddHost(name, sealed)).await?;
    Ok(response::written(answer == Answer::Created))
}

pub async fn list(node: &Standing) -> Result<Vec<HostSummary>, Problem> {
    let hosts = node.follower.refresh(&node.client).await?.hosts.into_iter();
    Ok(hosts
        .map(|(name, digest)| HostSummary { name, has_certificate: digest.is_some() })
        .collect())
}

pub async fn remove(visit: &Visit<'_>, name: &str) -> Result<Response, Problem> {
    administer(visit, Administration::RemoveHost(host_name(name))).await?;
    Ok(response::written(false))
}

fn seal(visit: &Visit, name: &str, pem: &str) -> Result<Bytes, Problem> {
    let usable = || {
        let identity = identity_from_pem(pem.as_bytes())?;
        certificate::check_name(&identity.chain[0], name)?;
        certificate::check_dates(&identity.chain[0], SystemTime::now())?;
        let sealed = visit.node.follower.safe.lock_identity(name, &identity)?;
        HostCertificates::check(&identity).map(|()| sealed.into())
    };
    usable().map_err(|error| Problem::bad_request(format!("The certificate is refused: {error}.")))
}
