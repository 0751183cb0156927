//! Named tokens. Troxy generates a token and shows it once; the replicas get only its keyed hash.

use troika_api::SiteCommandResult;
use troika_api::site::{TokenRights, TokenSummary};
use troika_api::txn::Text;
use troika_operations::Response;
use troika_operations::auth::{AuthOperation, TokenGrant};

use super::CommandSender;
use super::apps::mount_path;
use super::releases::root;
use crate::http::{Problem, Result, path, require};

const NAME_BYTES_MAX: usize = 64;
const PREFIX_BYTES_MAX: usize = 1024;

pub async fn create(sender: &CommandSender<'_>, rights: TokenRights) -> Result<SiteCommandResult> {
    let grant = check(rights)?;
    let rights = TokenSummary::from(grant.clone()).describe();
    let what = format!("ordered a token {:?}, to {rights}", grant.name);
    let token = hex::encode(troika_platform::random::<32>().map_err(|_| Problem::UNEXPECTED)?);
    let command =
        AuthOperation::AddToken(sender.caller.node.credentials.from_token(token.as_bytes()), grant);
    sender.order_audited(what, command).await.map(|_| SiteCommandResult::Token(token))
}

pub async fn list(sender: &CommandSender<'_>) -> Result<SiteCommandResult> {
    let answer = sender.order(AuthOperation::ListTokens).await?;
    let Response::Tokens(grants) = answer else { return Err(Problem::UNEXPECTED) };
    Ok(SiteCommandResult::Tokens(grants.into_iter().map(Into::into).collect()))
}

pub fn check_name(name: String) -> Result<String> {
    let is_name = name.len() <= NAME_BYTES_MAX
        && name.starts_with(char::is_alphanumeric)
        && !name.contains(|character: char| character.is_control() || character == '/');
    let why =
        "A token's name begins with a letter or digit, and has at most 64 bytes and no slash.";
    require(is_name, why).map(|()| name)
}

pub fn check(rights: TokenRights) -> Result<TokenGrant> {
    let TokenRights { name, access, prefix, host, keys, app } = rights;
    let keys = keys.map(|Text(prefix)| prefix);
    let prefix = prefix.or_else(|| (keys.is_none() && app.is_none()).then(|| "/".to_owned()));
    let lengths = [prefix.as_ref().map(String::len), keys.as_ref().map(|prefix| prefix.len())];
    let fits = lengths.into_iter().flatten().all(|bytes| bytes <= PREFIX_BYTES_MAX);
    require(fits, "A token's prefix can have at most 1,024 bytes.")?;
    let why = "Keys belong to no site, so a token for keys alone takes no host.";
    require(host.is_none() || prefix.is_some() || app.is_some(), why)?;
    Ok(TokenGrant {
        name: check_name(name)?,
        access,
        host: host.map(|host| root(&host, None).map(|root| root.host)).transpose()?,
        pages: prefix.as_deref().map(path::check).transpose()?,
        keys,
        app: app.as_deref().map(mount_path).transpose()?,
        certificate: None,
    })
}
