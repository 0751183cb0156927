//! `troika token`.

use clap::Subcommand;
use hyper::Method;
use troika_api::site::NewToken;
use troika_wire::site::{Access, Grant};

use super::session::escape;
use super::{Session, remark, say};

#[derive(Subcommand)]
pub enum Command {
    /// Print a new token. It cannot be shown again
    Create {
        name: String,
        /// Let it write as well as read
        #[arg(long)]
        write: bool,
        /// The only folder that it works in
        #[arg(long, value_name = "PATH", default_value = "/")]
        prefix: String,
        /// The only site that it works for
        #[arg(long, value_name = "NAME")]
        host: Option<String>,
    },
    /// List the tokens and what they may do
    List,
    /// End a token, on all nodes at once
    Revoke { name: String },
}

pub async fn run(mut session: Session, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Create { name, write, prefix, host } => {
            let grant = Grant {
                name,
                access: if write { Access::Write } else { Access::Read },
                prefix,
                host,
            };
            let NewToken { token } = session.call(Method::POST, "tokens", &grant).await?;
            remark("Keep this token. The cluster stores only a hash of it.");
            say(token)
        }
        Command::List => {
            for Grant { name, access, prefix, host } in session.get::<Vec<Grant>>("tokens").await? {
                let access = if access == Access::Write { "write" } else { "read" };
                say(format_args!(
                    "{name}\t{access}\t{prefix}\t{}",
                    host.as_deref().unwrap_or("every site")
                ))?;
            }
            Ok(())
        }
        Command::Revoke { name } => {
            session.call::<()>(Method::DELETE, &format!("tokens/{}", escape(&name)), &()).await?;
            say(format_args!("The token {name} is revoked."))
        }
    }
}
