//! Named tokens. Troxy generates a token and shows it once; the replicas get only its keyed hash.

use troika_api::SiteCommandResult;
use troika_api::site::TokenRights;
use troika_api::txn::Text;
use troika_operations::auth::{AuthOperation, TokenGrant};

use super::CommandSender;
use super::apps::mount_path;
use super::releases::root;
use crate::http::path;
use crate::http::problem::Problem;

const NAME_BYTES_MAX: usize = 64;
const PREFIX_BYTES_MAX: usize = 1024;

pub async fn create(
    sender: &CommandSender<'_>,
    rights: TokenRights,
) -> Result<SiteCommandResult, Problem> {
    let grant = check(rights)?;
    let what = format!(
        "ordered a token {:?}, to {}",
        grant.name,
        TokenRights::from(grant.clone()).describe()
    );
    let token = hex::encode(troika_platform::random::<32>().map_err(|_| Problem::UNEXPECTED)?);
    let command =
        AuthOperation::AddToken(sender.node.credentials.from_token(token.as_bytes()), grant);
    sender.order_audited(what, command).await.map(|_| SiteCommandResult::Token(token))
}

pub fn check_name(name: String) -> Result<String, Problem> {
    let is_name = name.len() <= NAME_BYTES_MAX
        && name.starts_with(char::is_alphanumeric)
        && !name.contains(|character: char| character.is_control() || character == '/');
    let why =
        "A token's name begins with a letter or digit, and has at most 64 bytes and no slash.";
    if is_name { Ok(name) } else { Err(Problem::bad_request(why)) }
}

fn check(
    TokenRights { name, access, prefix, host, keys, app }: TokenRights,
) -> Result<TokenGrant, Problem> {
    let keys = keys.map(|Text(prefix)| prefix);
    let prefix = prefix.or_else(|| (keys.is_none() && app.is_none()).then(|| "/".to_owned()));
    let lengths = [prefix.as_ref().map(String::len), keys.as_ref().map(|prefix| prefix.len())];
    if lengths.into_iter().flatten().any(|bytes| bytes > PREFIX_BYTES_MAX) {
        return Err(Problem::bad_request("A token's prefix can have at most 1,024 bytes."));
    }
    if host.is_some() && prefix.is_none() && app.is_none() {
        return Err(Problem::bad_request(
            "Keys belong to no site, so a token for keys alone takes no host.",
        ));
    }
    Ok(TokenGrant {
        name: check_name(name)?,
        access,
        host: host.map(|host| root(&host, None).map(|root| root.host)).transpose()?,
        pages: prefix.as_deref().map(path::check).transpose()?,
        keys,
        app: app.as_deref().map(mount_path).transpose()?,
    })
}
