//! `troika token`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use clap::Subcommand;
use hyper::Method;
use troika_api::site::{NewToken, TokenRights};
use troika_api::txn::Text;
use troika_operations::site::Access;

use super::session::escape;
use super::{Session, remark, say};

#[derive(Subcommand)]
pub enum Command {
    /// Print a new token. It cannot be shown again. Without --keys or --app, it is for pages
    Create {
        name: String,
        /// Let it write its pages and keys, as well as read them
        #[arg(long)]
        write: bool,
        /// Open the pages in this folder [default: /, unless --keys or --app is given]
        #[arg(long, value_name = "/FOLDER", value_parser = super::site::folder)]
        prefix: Option<String>,
        /// The only site that its pages and its app are on
        #[arg(long, value_name = "NAME")]
        host: Option<String>,
        /// Open etcd's keys that begin with this; "" is all of them
        #[arg(long, value_name = "PREFIX")]
        keys: Option<OsString>,
        /// Let it deploy and roll back the app at this path, and read its log
        #[arg(long, value_name = "/PREFIX")]
        app: Option<String>,
    },
    /// List the tokens and what they may do
    List,
    /// End a token, on all nodes at once
    Revoke { name: String },
}

pub async fn run(mut session: Session, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Create { name, write, prefix, host, keys, app } => {
            let access = if write { Access::Write } else { Access::Read };
            let keys = keys.map(|prefix| Text(prefix.into_vec().into()));
            let rights = TokenRights { name, access, prefix, host, keys, app };
            let NewToken { token } = session.call(Method::POST, "tokens", &rights).await?;
            remark("Keep this token. The cluster stores only a hash of it.");
            say(token)
        }
        Command::List => {
            let tokens: Vec<TokenRights> = session.get("tokens").await?;
            tokens.iter().try_for_each(|one| say(format_args!("{}\t{}", one.name, one.in_words())))
        }
        Command::Revoke { name } => {
            session.call::<()>(Method::DELETE, &format!("tokens/{}", escape(&name)), &()).await?;
            say(format_args!("The token {name} is revoked."))
        }
    }
}
