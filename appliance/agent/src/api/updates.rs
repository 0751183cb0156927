//! The routes of an appliance's updates.

use std::path::Path;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Method, StatusCode};

use super::http::{self, Refusal, Response, ok, unavailable};
use crate::installer::{self, Errand, Machine, Permit};

pub async fn describe(socket: Option<&Path>) -> Result<Response, Refusal> {
    let Some(socket) = socket else { return Ok(ok(&None::<Machine>)) };
    Ok(ok(&answered(installer::ask(socket, Errand::Describe).await)?))
}

/// PUT writes the update to the spare partition, and POST then boots it.
pub async fn install(
    socket: Option<&Path>,
    (permit, ticket): (&Permit, &str),
    method: &Method,
    body: Incoming,
) -> Result<Response, Refusal> {
    let missing = |why: &str| (StatusCode::NOT_FOUND, why.to_owned());
    let socket = socket.ok_or_else(|| missing("this node is no appliance"))?;
    let ordered = permit.look_up(ticket);
    let (root, is_staged) =
        ordered.ok_or_else(|| missing("no update is ordered with that ticket"))?;
    let machine = match *method {
        Method::PUT => {
            let staged = installer::send(socket, Errand::Stage(root), body.into_data_stream());
            answered(staged.await).inspect(|_| permit.note_staged(ticket))?
        }
        Method::POST if is_staged => answered(installer::ask(socket, Errand::Try).await)?,
        Method::POST => return Err((StatusCode::CONFLICT, "the update has not been sent".into())),
        _ => return Err(http::no_such_route()),
    };
    Ok(ok(&machine))
}

fn answered(answer: anyhow::Result<Result<Machine, String>>) -> Result<Machine, Refusal> {
    answer.map_err(unavailable)?.map_err(|why| (StatusCode::UNPROCESSABLE_ENTITY, why))
}
