//! `troika tls`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{bail, ensure};
use clap::Subcommand;
use serde_json::json;
use tokio::time::{Instant, sleep};
use troika_api::{Acme, AcmeAccount, AcmeOrder, Action, ClusterStatus, CommandResult};

use super::date;
use crate::admin_client::AdminClient;
use crate::key_files::{self, Identity};
use crate::setting::Setting;

const ACME_TIMEOUT: Duration = Duration::from_secs(240);
const SPREAD_TIMEOUT: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Subcommand)]
pub enum Command {
    /// Show the cluster's certificate, its ACME account and the CAA records that pin that account
    Show,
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
        /// Even if browsers cannot use it, or it lacks a name of the certificate in use
        #[arg(long)]
        force: bool,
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
        /// The authority of the directory's own HTTPS, if it is neither a browser's nor in --roots
        #[arg(long, value_name = "FILE")]
        server_ca: Option<PathBuf>,
        /// The roots of a private authority, in place of those of browsers
        #[arg(long, value_name = "FILE")]
        roots: Option<PathBuf>,
        /// Even if that leaves out a name of the certificate in use
        #[arg(long, conflicts_with = "off")]
        force: bool,
        /// Give up the cluster's account, if the authority has closed it. CAA records must then change
        #[arg(long, conflicts_with = "off")]
        new_account: bool,
        /// Stop renewing, and keep the certificate and the account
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
        Command::Show => describe(setting, steward.consult().await?.cluster),
        Command::Import { cert, key, password_file, force } => {
            let Identity { chain_pem, key_pem } =
                key_files::read(&cert, key.as_deref(), password_file.as_deref())?;
            steward.examiner = Some(setting.verifier.clone());
            steward.order(Action::ImportCertificate { chain_pem, key_pem, force }).await?;
            show(setting, &mut steward).await
        }
        Command::Csr { names } => {
            match steward.order(Action::RequestCertificate { names: lowercase(names) }).await? {
                CommandResult::CertificateRequest { pem } => {
                    setting.show(&json!({ "pem": pem }), pem.trim_end())
                }
                _ => bail!("the request was lost on its way here; run this again"),
            }
        }
        Command::Acme { off: true, .. } => {
            steward.order(Action::SetAcme(None)).await?;
            setting.show(&json!({ "acme": null }), "The certificate is no longer renewed.")
        }
        Command::Acme { names, directory, email, server_ca, roots, force, new_account, .. } => {
            let [server_ca, roots] = [server_ca, roots]
                .map(|path| path.as_deref().map(key_files::read_certificates).transpose());
            let settings = Acme {
                directory,
                names: lowercase(names),
                email,
                server_ca: server_ca?,
                roots: roots?,
            };
            let (before, deadline) =
                (steward.consult().await?.cluster.certificate, Instant::now() + ACME_TIMEOUT);
            steward
                .order(Action::SetAcme(Some(AcmeOrder { settings, force, new_account })))
                .await?;
            loop {
                let status = steward.consult().await?.cluster;
                if let Some(why) = status.acme_failure {
                    // A CAA record that names another account may be the cause.
                    let account =
                        status.acme_account.map(|one| format!(" Its account is {}.", one.url));
                    bail!(
                        "{why}. The cluster keeps trying, unless you run `troika tls acme --off`.{}",
                        account.unwrap_or_default()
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
async fn show(setting: &Setting<'_>, steward: &mut AdminClient) -> anyhow::Result<()> {
    let status = steward.consult().await?.cluster;
    tokio::time::timeout(SPREAD_TIMEOUT, steward.survey()).await.ok();
    describe(setting, status)
}

fn describe(setting: &Setting<'_>, status: ClusterStatus) -> anyhow::Result<()> {
    let ClusterStatus { certificate, acme, acme_account, acme_failure, .. } = status;
    let mut lines = vec![match &certificate {
        Some(one) => format!(
            "The cluster serves a certificate for {} from {}, valid until {}.",
            one.names.join(", "),
            one.issuer,
            date(one.not_after)
        ),
        None => "The cluster has no certificate, so each node shows its own.".to_owned(),
    }];
    lines.extend(acme_failure.iter().map(|why| format!("ACME failed: {why}")));
    match (&acme, &acme_account) {
        (Some(_), Some(account)) => lines.extend(account_in_words(account)),
        (Some(_), None) => lines.push("The ACME account shows after the next attempt.".to_owned()),
        (None, Some(AcmeAccount { url, .. })) => {
            lines.push(format!("ACME is off, so nothing is renewed. Its account {url} is kept."));
        }
        (None, None) => {}
    }
    let mut value = certificate.map_or(json!({}), |one| json!(one));
    (value["acme"], value["acme_account"]) = (json!(acme), json!(acme_account));
    value["acme_failure"] = json!(acme_failure);
    setting.show(&value, lines.join("\n"))
}

fn account_in_words(AcmeAccount { url, caa_identity, caa_records }: &AcmeAccount) -> Vec<String> {
    let mut lines = vec![format!("The ACME account is {url}.")];
    if caa_records.is_empty() {
        return lines;
    }
    lines.push(
        "Any node's host can get a certificate for these names until DNS has these CAA records, and no others:"
            .to_owned(),
    );
    lines.extend(caa_records.iter().map(|record| format!("  {record}")));
    if caa_identity.is_none() {
        lines.push(
            "The authority does not publish its CAA domain. Ask for it, and whether it checks accounturi."
                .to_owned(),
        );
    }
    lines
}
