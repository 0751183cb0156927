//! What an app gets to see of a request.

use hyper::StatusCode;
use hyper::header::HOST;
use troika_wire::app::Call;
use troika_wire::envelope::Headers;
use troika_wire::site::{Operation, Refusal};

use crate::problem::Problem;
use crate::token;
use crate::visit::Visit;

pub const TOO_LARGE: Problem =
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "A request to an app can have a body of 4 MiB.");

/// All but its body.
pub async fn describe(visit: &Visit<'_>) -> Result<Call, Problem> {
    let (head, mut headers) = (visit.head, Headers::default());
    for (name, value) in &head.headers {
        let value = String::from_utf8_lossy(value.as_bytes());
        let separator = if name == "cookie" { "; " } else { ", " };
        let earlier = headers.0.entry(name.as_str().into());
        earlier.and_modify(|all| all.extend([separator, &value])).or_insert_with(|| value.into());
    }
    if has_own_token(visit).await? {
        headers.0.remove("authorization");
    }
    let authority = head.uri.authority().map(|authority| authority.as_str());
    let authority = authority.or(visit.header(HOST)).unwrap_or("localhost");
    let authority = authority.rsplit('@').next().unwrap_or_default();
    headers.0.insert("host".into(), authority.into());
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    Ok(Call {
        host: visit.target.host.clone(),
        path: visit.target.path.clone(),
        method: head.method.as_str().into(),
        url: ["https://", authority, target].concat(),
        headers,
        body: Default::default(),
        seed: troika_platform::random().map_err(|_| Problem::UNEXPECTED)?,
    })
}

/// A browser sends a token that it was given for WebDAV to every path. No replica may learn it.
async fn has_own_token(visit: &Visit<'_>) -> Result<bool, Problem> {
    if visit.is_owner() || !token::of(&visit.head.headers).is_some_and(|it| token::looks_drawn(&it))
    {
        return Ok(visit.is_owner());
    }
    match visit.node.client.read(visit.credential, &Operation::Authorize).await.answer {
        Err(problem @ Problem(StatusCode::SERVICE_UNAVAILABLE, _)) => Err(problem),
        answer => Ok(answer != Err(Refusal::Unauthorized.into())),
    }
}
