//! `troika host`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Subcommand;
use hyper::Method;
use troika_api::site::{HostCertificateInput, HostSummary};

use super::EndpointClient;
use super::endpoint_client::escape;
use crate::{key_files, print_line};

#[derive(Subcommand)]
pub enum HostCommand {
    /// Create an empty site for a host name, or replace the certificate of an existing one
    Add {
        name: String,
        /// The host's certificate and its issuers. Without it, the nodes' certificate is used
        #[arg(long, value_name = "FILE")]
        cert: Option<PathBuf>,
        /// The private key, unless it is in the certificate file
        #[arg(long, value_name = "FILE", requires = "cert")]
        key: Option<PathBuf>,
        /// A file with the password of an encrypted key
        #[arg(long, value_name = "FILE", requires = "cert")]
        password_file: Option<PathBuf>,
        /// Accept the certificate even if browsers cannot use it
        #[arg(long, requires = "cert")]
        force: bool,
    },
    /// List the host names that have their own site
    List,
    /// Delete a host name's site, with its pages, apps, tokens and certificate. Its apps must have
    /// no stored keys
    Remove { name: String },
}

pub async fn run(mut client: EndpointClient, command: HostCommand) -> Result<()> {
    match command {
        HostCommand::Add { name, cert, key, password_file, force } => {
            let read = |cert: PathBuf| {
                let identity = key_files::read(&cert, key.as_deref(), password_file.as_deref())?;
                let pem = identity.key_pem.map(|key| key + &identity.chain_pem);
                pem.context("there is no private key; name its file with --key")
            };
            let request = HostCertificateInput { pem: cert.map(read).transpose()?, force };
            client.call::<()>(Method::PUT, &format!("hosts/{}", escape(&name)), &request).await?;
            let with = if request.pem.is_some() { ", with this certificate" } else { "" };
            print_line(format_args!(
                "{name} has a site of its own{with}. `troika site deploy FOLDER --host {name}` fills it."
            ))
        }
        HostCommand::List => {
            client.get::<Vec<HostSummary>>("hosts").await?.iter().try_for_each(|host| {
                let whose = if host.has_certificate { "its own" } else { "the nodes'" };
                print_line(format_args!("{}\t{whose} certificate", host.name))
            })
        }
        HostCommand::Remove { name } => {
            client.call::<()>(Method::DELETE, &format!("hosts/{}", escape(&name)), &()).await?;
            print_line(format_args!("The site of {name} is deleted."))
        }
    }
}
