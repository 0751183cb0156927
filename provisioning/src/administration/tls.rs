//! `troika tls`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::Subcommand;
use serde_json::json;
use tokio::time::{Instant, sleep};
use troika_api::{Acme, Action, Outcome};

use super::date;
use crate::key_files::{self, Identity};
use crate::setting::Setting;
use crate::steward::Steward;

const ACME_TIMEOUT: Duration = Duration::from_secs(240);
const SPREAD_TIMEOUT: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Subcommand)]
pub enum Command {
    /// Have every node show this certificate, for any name that has none of its own
    Import {
        /// With its issuers, and perhaps its key: PEM, DER, PKCS #7 or PKCS #12
        #[arg(long, value_name = "FILE")]
        cert: PathBuf,
        /// Without any, it is for the key of `troika tls csr`, or the one in use
        #[arg(long, value_name = "FILE")]
        key: Option<PathBuf>,
        /// For an encrypted key
        #[arg(long, value_name = "FILE")]
        password_file: Option<PathBuf>,
    },
    /// Make a key inside the cluster, and print a certificate request for it
    Csr {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Get a certificate by ACME and keep renewing it. This agrees to the authority's terms
    Acme {
        /// Port 80 of each must lead to the plain port of any node
        #[arg(required_unless_present = "off", value_name = "NAME")]
        names: Vec<String>,
        #[arg(
            long,
            value_name = "URL",
            default_value = "https://acme-v02.api.letsencrypt.org/directory"
        )]
        directory: String,
        /// For the authority's notices
        #[arg(long)]
        email: Option<String>,
        /// The authority of the directory's own HTTPS, if the nodes' systems do not know it
        #[arg(long, value_name = "FILE")]
        server_ca: Option<PathBuf>,
        /// The roots of a private authority, in place of those of browsers
        #[arg(long, value_name = "FILE")]
        roots: Option<PathBuf>,
        /// Stop renewing, and keep the certificate
        #[arg(long, conflicts_with = "names")]
        off: bool,
    },
}

pub async fn run(setting: &Setting<'_>, command: Command) -> anyhow::Result<()> {
    let mut steward = setting.steward()?;
    let lowercase = |names: Vec<String>| {
        names.iter().map(|name| name.trim_end_matches('.').to_ascii_lowercase()).collect()
    };
    match command {
        Command::Import { cert, key, password_file } => {
            let Identity { chain_pem, key_pem } =
                key_files::read(&cert, key.as_deref(), password_file.as_deref())?;
            steward.examiner = Some(setting.verifier.clone());
            steward.order(Action::ImportCertificate { chain_pem, key_pem }).await?;
            show(setting, &mut steward).await
        }
        Command::Csr { names } => {
            match steward.order(Action::RequestCertificate { names: lowercase(names) }).await? {
                Outcome::CertificateRequest { pem } => {
                    setting.show(&json!({ "pem": pem }), pem.trim_end())
                }
                _ => bail!("the request was lost on its way here; run this again"),
            }
        }
        Command::Acme { off: true, .. } => {
            steward.order(Action::SetAcme(None)).await?;
            setting.show(&json!({ "acme": null }), "The certificate is no longer renewed.")
        }
        Command::Acme { names, directory, email, server_ca, roots, .. } => {
            let [server_ca, roots] = [server_ca, roots]
                .map(|path| path.as_deref().map(key_files::read_certificates).transpose());
            let acme = Acme {
                directory,
                names: lowercase(names),
                email,
                server_ca: server_ca?,
                roots: roots?,
            };
            let (before, deadline) =
                (steward.consult().await?.cluster.certificate, Instant::now() + ACME_TIMEOUT);
            steward.order(Action::SetAcme(Some(acme))).await?;
            loop {
                let status = steward.consult().await?.cluster;
                if let Some(why) = status.acme_failure {
                    bail!(
                        "{why}. The cluster keeps trying, unless you run `troika tls acme --off`"
                    );
                } else if status.certificate != before {
                    return show(setting, &mut steward).await;
                }
                ensure!(
                    Instant::now() < deadline,
                    "there is no certificate yet; `troika status` shows when there is"
                );
                sleep(PAUSE).await;
            }
        }
    }
}

/// Once the nodes serve it. A node follows the government when it is asked for its status.
async fn show(setting: &Setting<'_>, steward: &mut Steward) -> anyhow::Result<()> {
    let certificate =
        steward.consult().await?.cluster.certificate.context("the cluster has no certificate")?;
    tokio::time::timeout(SPREAD_TIMEOUT, steward.survey()).await.ok();
    let (names, until) = (certificate.names.join(", "), date(certificate.not_after));
    setting.show(
        &certificate,
        format_args!(
            "The cluster serves a certificate for {names} from {}, valid until {until}.",
            certificate.issuer
        ),
    )
}
