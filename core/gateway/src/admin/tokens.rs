//! Named tokens. Troxy draws one and shows it once; the replicas get only its keyed hash.

use hyper::StatusCode;
use troika_api::site::NewToken;
use troika_wire::site::{Administration, Answer, Grant};

use super::administer;
use crate::problem::Problem;
use crate::response::{self, Response};
use crate::visit::{Visit, host_name};
use crate::{Standing, path};

const NAME_BYTES_MAX: usize = 64;
const PREFIX_BYTES_MAX: usize = 1024;

pub async fn create(visit: &Visit<'_>, grant: Grant) -> Result<Response, Problem> {
    let (token, order) = draw(visit.node, check(grant)?)?;
    administer(visit, order).await?;
    response::json(StatusCode::CREATED, &NewToken { token })
}

pub fn check(grant: Grant) -> Result<Grant, Problem> {
    let is_name = (1..=NAME_BYTES_MAX).contains(&grant.name.len())
        && grant.name.starts_with(char::is_alphanumeric)
        && !grant.name.contains(|character: char| character.is_control() || character == '/');
    if !is_name || grant.prefix.len() > PREFIX_BYTES_MAX {
        return Err(Problem::bad_request(
            "A token's name begins with a letter or digit, and has at most 64 bytes and no slash. Its prefix has at most 1,024.",
        ));
    }
    Ok(Grant {
        prefix: path::check(&grant.prefix)?,
        host: grant.host.as_deref().map(host_name),
        ..grant
    })
}

pub fn draw(node: &Standing, grant: Grant) -> Result<(String, Administration), Problem> {
    let token = hex::encode(troika_platform::random::<32>().map_err(|_| Problem::UNEXPECTED)?);
    let credential = node.credentials.of_token(token.as_bytes());
    Ok((token, Administration::AddToken(credential, grant)))
}

pub async fn list(visit: &Visit<'_>) -> Result<Response, Problem> {
    match administer(visit, Administration::ListTokens).await? {
        Answer::Tokens(grants) => response::json(StatusCode::OK, &grants),
        _ => Err(Problem::UNEXPECTED),
    }
}

pub async fn revoke(visit: &Visit<'_>, name: &str) -> Result<Response, Problem> {
    administer(visit, Administration::RevokeToken(name.to_owned())).await?;
    Ok(response::written(false))
}
