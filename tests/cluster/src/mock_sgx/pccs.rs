//! A PCCS on loopback, which serves the collateral that it is given.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::{Request, Response, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use troika_api::{ClientSettings, Collateral};
use troika_https::{HostCertificates, Respond};
use troika_mock_pki::FMSPC;
use troika_platform::certificates::{CertificatePurpose, generate_tls_key, self_signed};
use troika_runtime::{Thread, listen};

/// Dropping it closes its port.
pub struct Pccs(#[expect(dead_code, reason = "held for its drop")] Thread);

#[derive(Clone)]
struct Served(Arc<Collateral>);

impl Pccs {
    pub fn url(port: u16) -> String {
        format!("https://127.0.0.1:{port}/sgx/certification/v4/")
    }

    pub fn start(port: u16, collateral: Collateral) -> anyhow::Result<Self> {
        let identity = self_signed(CertificatePurpose::PeerLink, "PCCS", generate_tls_key()?)?;
        let tls = troika_https::acceptor(&identity, HostCertificates::default())?;
        let (listener, served) =
            (listen((Ipv4Addr::LOCALHOST, port).into())?, Served(Arc::new(collateral)));
        Ok(Self(Thread::spawn("pccs", move || {
            troika_https::serve(listener, Some(tls), ClientSettings::default(), served)
        })?))
    }
}

impl Respond for Served {
    type Body = Full<Bytes>;

    async fn respond(self, request: Request<Incoming>, _: IpAddr) -> Response<Full<Bytes>> {
        let (all, tcb_route) = (&*self.0, format!("tcb?fmspc={}", hex::encode_upper(FMSPC)));
        let signed = |name, body, signature| {
            format!(r#"{{"{name}":{body},"signature":"{}"}}"#, hex::encode(signature)).into()
        };
        let found: Option<(&str, &str, Bytes)> =
            match request.uri().to_string().strip_prefix("/sgx/certification/v4/") {
                Some("rootcacrl") => Some(("Server", "", hex::encode(&all.root_ca_crl).into())),
                Some("pckcrl?ca=processor&encoding=der") => Some((
                    "SGX-PCK-CRL-Issuer-Chain",
                    &all.pck_crl_issuer_chain,
                    all.pck_crl.clone().into(),
                )),
                Some("qe/identity") => Some((
                    "SGX-Enclave-Identity-Issuer-Chain",
                    &all.qe_identity_issuer_chain,
                    signed("enclaveIdentity", &all.qe_identity, &all.qe_identity_signature),
                )),
                Some(route) if route == tcb_route => Some((
                    "TCB-Info-Issuer-Chain",
                    &all.tcb_info_issuer_chain,
                    signed("tcbInfo", &all.tcb_info, &all.tcb_info_signature),
                )),
                _ => None,
            };
        let response = match found {
            Some((name, chain, body)) => Response::builder()
                .header(name, utf8_percent_encode(chain, NON_ALPHANUMERIC).to_string())
                .body(body.into()),
            None => Response::builder().status(StatusCode::NOT_FOUND).body(Full::default()),
        };
        response.unwrap_or_default()
    }
}
