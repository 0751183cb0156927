//! What a connection says about its client: the port that it chose, and its certificate.

use std::cell::Cell;
use std::rc::Rc;

use hyper::StatusCode;
use openssl::x509::{X509, X509VerifyResult};
use troika_operations::Response;
use troika_operations::auth::AuthOperation;
use troika_platform::{chains, client_certificates, identities};
use troika_wire::envelope::Credential;

use super::Node;
use crate::http::{Problem, Result};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ClientPort {
    #[default]
    Https,
    /// The port for etcd's clients alone, which asks for a certificate.
    Etcd(u16),
}

#[derive(Clone, Default)]
pub struct ClientConnection {
    pub port: ClientPort,
    /// Whether the handshake asked for a certificate.
    pub was_asked: bool,
    certificate: Option<Rc<Presented>>,
}

struct Presented {
    certificate: X509,
    /// Found out only once, because the client can choose a key that is slow to verify with.
    is_self_signed: bool,
    credential: Cell<Option<Credential>>,
}

impl ClientConnection {
    pub fn new(port: ClientPort) -> Self {
        Self { port, ..Self::default() }
    }

    pub fn after_asking(self, certificate: Option<X509>) -> Self {
        let present = |certificate: X509| {
            let is_self_signed = chains::is_self_signed(&certificate);
            Rc::new(Presented { certificate, is_self_signed, credential: Cell::new(None) })
        };
        Self { was_asked: true, certificate: certificate.map(present), ..self }
    }

    /// The certificate is checked once. The replicas check its credential for each request, as they
    /// do a token's, so revoking it takes effect on open connections.
    pub async fn credential(&self, node: &Node) -> Result<Option<Credential>> {
        let Some(presented) = &self.certificate else { return Ok(None) };
        if presented.credential.get().is_none() {
            presented.credential.set(Some(Box::pin(authenticate(node, presented)).await?));
        }
        Ok(presented.credential.get())
    }
}

async fn authenticate(node: &Node, presented: &Presented) -> Result<Credential> {
    let certificate = &presented.certificate;
    let reject =
        |why: &str| Problem(StatusCode::FORBIDDEN, format!("the client certificate {why}").into());
    if client_certificates::has_expired(certificate) {
        return Err(reject("has expired"));
    } else if presented.is_self_signed {
        let der = certificate.to_der().or(Err(Problem::UNEXPECTED))?;
        return Ok(node.credentials.from_certificate(&der));
    }
    let subject = client_certificates::subject_of(certificate)
        .ok_or_else(|| reject("must have one common name"))?;
    let answer = node.client.read(None, AuthOperation::Issuers(subject.clone())).await.answer?;
    let Response::Issuers(issuers) = answer else { return Err(Problem::UNEXPECTED) };
    let mut why = format!(
        "for {subject:?} from {:?} matches no token; `troika token create --subject NAME --ca FILE` makes one",
        identities::common_name(certificate.issuer_name())
    );
    for der in issuers {
        let issuer = X509::from_der(&der).or(Err(Problem::UNEXPECTED))?;
        if chains::is_issued_by(certificate, &issuer) {
            let identity =
                client_certificates::name_and_key(&issuer).or(Err(Problem::UNEXPECTED))?;
            match client_certificates::verify(certificate, issuer).or(Err(Problem::UNEXPECTED))? {
                X509VerifyResult::OK => {
                    return Ok(node.credentials.from_subject(&subject, &identity));
                }
                failure => why = format!("is not valid: {failure}"),
            }
        }
    }
    Err(reject(&why))
}
