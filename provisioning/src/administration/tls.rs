//! `troika tls`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Subcommand;
use serde_json::json;
use tokio::time::{Instant, sleep};
use troika_api::{Acme, AcmeAccount, AcmeCommand, AdminAction, ClusterStatus, CommandResult};

use crate::key_files::{self, PemIdentity};
use crate::{AdminClient, CliContext, date};

const ACME_TIMEOUT: Duration = Duration::from_secs(240);
const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Subcommand)]
pub enum TlsCommand {
    /// Show the cluster's certificate, its ACME account and the CAA records that pin that account
    Show,
    /// Import a certificate. Every node serves it for all host names that do not have their own
    Import {
        /// The certificate with its issuers, and optionally its key: PEM, DER, PKCS #7 or PKCS #12
        #[arg(long, value_name = "FILE")]
        cert: PathBuf,
        /// The private key. If no key is given, the one from `troika tls csr` or the one in use
        /// must match
        #[arg(long, value_name = "FILE")]
        key: Option<PathBuf>,
        /// A file with the password of an encrypted key
        #[arg(long, value_name = "FILE")]
        password_file: Option<PathBuf>,
        /// Import it even if browsers cannot use it, or it lacks a name that the current
        /// certificate has
        #[arg(long)]
        force: bool,
    },
    /// Generate a key inside the cluster, and print a certificate signing request for it
    Csr {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Get a certificate by ACME and renew it automatically. This accepts the CA's terms of service
    Acme {
        /// The host names. Port 80 of each must reach the plain HTTP port of a node
        #[arg(required_unless_present = "off", value_name = "NAME")]
        names: Vec<String>,
        #[arg(
            long,
            value_name = "URL",
            default_value = "https://acme-v02.api.letsencrypt.org/directory"
        )]
        directory: String,
        /// The address for notices from the CA
        #[arg(long)]
        email: Option<String>,
        /// The CA certificate for the directory's own HTTPS, if it is neither a public root nor in
        /// --roots
        #[arg(long, value_name = "FILE")]
        server_ca: Option<PathBuf>,
        /// The root certificates of a private CA, to use instead of the public roots
        #[arg(long, value_name = "FILE")]
        roots: Option<PathBuf>,
        /// Proceed even if a name of the current certificate is left out
        #[arg(long, conflicts_with = "off")]
        force: bool,
        /// Create a new ACME account, if the CA has closed the old one. CAA records must then be
        /// updated
        #[arg(long, conflicts_with = "off")]
        new_account: bool,
        /// Stop renewing, and keep the certificate and the account
        #[arg(long, conflicts_with = "names")]
        off: bool,
    },
}

pub async fn run(context: &CliContext, command: TlsCommand) -> Result<()> {
    let mut admin = context.admin_client()?;
    let lowercase = |names: Vec<String>| {
        names.iter().map(|name| name.trim_end_matches('.').to_ascii_lowercase()).collect()
    };
    match command {
        TlsCommand::Show => describe(context, admin.voted_status().await?.cluster),
        TlsCommand::Import { cert, key, password_file, force } => {
            let PemIdentity { chain_pem, key_pem } =
                key_files::read(&cert, key.as_deref(), password_file.as_deref())?;
            admin.verifier = Some(context.verifier.clone());
            admin.execute(AdminAction::ImportCertificate { chain_pem, key_pem, force }).await?;
            show(context, &mut admin).await
        }
        TlsCommand::Csr { names } => {
            let action = AdminAction::RequestCertificate { names: lowercase(names) };
            match admin.execute(action).await? {
                CommandResult::CertificateRequest { pem } => {
                    context.show(&json!({ "pem": pem }), pem.trim_end())
                }
                _ => bail!("the response with the certificate request was lost; run this again"),
            }
        }
        TlsCommand::Acme { off: true, .. } => {
            admin.execute(AdminAction::SetAcme(None)).await?;
            context.show(&json!({ "acme": null }), "The certificate is no longer renewed.")
        }
        TlsCommand::Acme {
            names, directory, email, server_ca, roots, force, new_account, ..
        } => {
            let read = |path: PathBuf| key_files::read(&path, None, None).map(|it| it.chain_pem);
            let server_ca = server_ca.map(read).transpose()?;
            let roots = roots.map(read).transpose()?;
            let settings = Acme { directory, names: lowercase(names), email, server_ca, roots };
            let before = admin.voted_status().await?.cluster.certificate;
            let deadline = Instant::now() + ACME_TIMEOUT;
            let command = AcmeCommand { settings, force, new_account };
            admin.execute(AdminAction::SetAcme(Some(command))).await?;
            loop {
                let status = admin.voted_status().await?.cluster;
                if let Some(why) = status.acme_failure {
                    // A CAA record that names another account may be the cause.
                    let account =
                        status.acme_account.map(|one| format!(" Its account is {}.", one.url));
                    bail!(
                        "{why}. The cluster keeps trying, unless you run `troika tls acme --off`.{}",
                        account.unwrap_or_default()
                    );
                } else if status.certificate != before {
                    return show(context, &mut admin).await;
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

/// Prints the certificate once the nodes serve it. A status request makes a node load the latest
/// cluster config.
async fn show(context: &CliContext, admin: &mut AdminClient) -> Result<()> {
    let status = admin.voted_status().await?.cluster;
    tokio::time::timeout(PROPAGATION_TIMEOUT, admin.poll_nodes()).await.ok();
    describe(context, status)
}

fn describe(context: &CliContext, status: ClusterStatus) -> Result<()> {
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
        (Some(_), Some(account)) => lines.extend(describe_account(account)),
        (Some(_), None) => {
            lines.push("The ACME account will be shown after the next attempt.".to_owned())
        }
        (None, Some(AcmeAccount { url, .. })) => {
            lines.push(format!("ACME is off, so nothing is renewed. Its account {url} is kept."));
        }
        (None, None) => {}
    }
    let mut value = certificate.map_or(json!({}), |one| json!(one));
    (value["acme"], value["acme_account"]) = (json!(acme), json!(acme_account));
    value["acme_failure"] = json!(acme_failure);
    context.show(&value, lines.join("\n"))
}

fn describe_account(AcmeAccount { url, caa_identity, caa_records }: &AcmeAccount) -> Vec<String> {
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
