//! `troika token`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use anyhow::Context;
use clap::Subcommand;
use hyper::Method;
use troika_api::site::{CertificateToken, NewToken, TokenRights, TokenSummary};
use troika_api::txn::Text;
use troika_operations::auth::Access;

use super::EndpointClient;
use super::client_certificate::{CertificateFlags, describe};
use super::endpoint_client::escape;
use crate::{print_line, print_note};

#[derive(Subcommand)]
pub enum TokenCommand {
    /// Create a token and print it. It cannot be shown again. Without --keys or --app, it gives
    /// access to pages
    Create {
        name: String,
        /// Allow writing pages and keys as well as reading them
        #[arg(long)]
        write: bool,
        /// Allow access to the pages in this folder [default: /, unless --keys or --app is given]
        #[arg(long, value_name = "/FOLDER", value_parser = super::site::folder)]
        prefix: Option<String>,
        /// Restrict its pages and its app to the site of this host name
        #[arg(long, value_name = "NAME")]
        host: Option<String>,
        /// Allow access to the etcd keys with this prefix; "" means all keys
        #[arg(long, value_name = "PREFIX")]
        keys: Option<OsString>,
        /// Allow deploying and rolling back the app at this path, and reading its log
        #[arg(long, value_name = "/PREFIX")]
        app: Option<String>,
        #[command(flatten)]
        certificate: CertificateFlags,
    },
    /// Issue a new certificate for a token, or replace the CAs of its subject. Earlier
    /// certificates stay valid until they expire or the token is revoked
    Renew {
        name: String,
        #[command(flatten)]
        certificate: CertificateFlags,
    },
    /// List the tokens and what they may do
    List,
    /// Revoke a token on all nodes at once
    Revoke { name: String },
}

pub async fn run(mut client: EndpointClient, command: TokenCommand) -> anyhow::Result<()> {
    match command {
        TokenCommand::Create { name, write, prefix, host, keys, app, certificate } => {
            let access = if write { Access::Write } else { Access::Read };
            let keys = keys.map(|prefix| Text(prefix.into_vec().into()));
            let rights = TokenRights { name, access, prefix, host, keys, app };
            certificate.check_replaceable(None)?;
            if let Some(source) = certificate.source()? {
                let token = CertificateToken { rights, source };
                certificate.save(client.call(Method::POST, "certificates", &token).await?)?;
                if token.rights.keys.is_none() && token.rights.prefix.is_none() {
                    print_note("It gives no access to etcd's keys, which needs --keys.");
                }
                return Ok(());
            }
            let NewToken { token } = client.call(Method::POST, "tokens", &rights).await?;
            print_note("Keep this token. The cluster stores only a hash of it.");
            print_line(token)
        }
        TokenCommand::Renew { name, certificate } => {
            certificate.check_replaceable(Some(&name))?;
            let source =
                certificate.source()?.context("give --certificate, or --subject and --ca")?;
            let route = format!("certificates/{}", escape(&name));
            certificate.save(client.call(Method::POST, &route, &source).await?)
        }
        TokenCommand::List => {
            let tokens: Vec<TokenSummary> = client.get("tokens").await?;
            tokens.iter().try_for_each(|one| {
                let certificate = one.certificate.as_ref().map(describe).unwrap_or_default();
                print_line(format_args!("{}\t{}{certificate}", one.name, one.describe()))
            })
        }
        TokenCommand::Revoke { name } => {
            client.call::<()>(Method::DELETE, &format!("tokens/{}", escape(&name)), &()).await?;
            print_line(format_args!("The token {name} is revoked."))
        }
    }
}
