//! The routes that install an appliance update.

use std::path::Path;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Method, StatusCode};

use super::http::{self, ApiResult, HttpError, ok, unavailable};
use crate::installer::{self, InstallerRequest, Machine, UpdatePermit};

pub async fn describe(socket: Option<&Path>) -> ApiResult {
    let Some(socket) = socket else { return Ok(ok(&None::<Machine>)) };
    Ok(ok(&to_http_result(installer::request(socket, InstallerRequest::Describe).await)?))
}

/// PUT writes the update to the spare partition, and POST then boots it.
pub async fn install(
    socket: Option<&Path>,
    (permit, ticket): (&UpdatePermit, &str),
    method: &Method,
    body: Incoming,
) -> ApiResult {
    let missing = |why: &str| (StatusCode::NOT_FOUND, why.to_owned());
    let socket = socket.ok_or_else(|| missing("this node is not an appliance"))?;
    let authorized = permit.get(ticket);
    let (root, is_staged) =
        authorized.ok_or_else(|| missing("no update is authorized with that ticket"))?;
    let machine = match *method {
        Method::PUT => {
            let staged =
                installer::send(socket, InstallerRequest::Stage(root), body.into_data_stream());
            to_http_result(staged.await).inspect(|_| permit.mark_staged(ticket))?
        }
        Method::POST if is_staged => {
            to_http_result(installer::request(socket, InstallerRequest::Try).await)?
        }
        Method::POST => return Err((StatusCode::CONFLICT, "the update has not been sent".into())),
        _ => return Err(http::no_such_route()),
    };
    Ok(ok(&machine))
}

fn to_http_result(answer: anyhow::Result<Result<Machine, String>>) -> Result<Machine, HttpError> {
    answer.map_err(unavailable)?.map_err(|why| (StatusCode::UNPROCESSABLE_ENTITY, why))
}
