//! The routes that pass an appliance update to the installer.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Method, StatusCode};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::http::{self, ApiResult, ok, unavailable};
use crate::installer::{AuthorizedUpdate, InstallerRequest, Machine};

const CHUNK_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn describe(socket: Option<&Path>) -> ApiResult {
    let Some(socket) = socket else { return Ok(ok(&None::<Machine>)) };
    forward(socket, InstallerRequest::Describe, None).await
}

/// PUT writes the update to the spare partition, and POST then boots it.
pub async fn install(
    socket: Option<&Path>,
    update: Option<&AuthorizedUpdate>,
    method: &Method,
    body: Incoming,
) -> ApiResult {
    let missing = |why: &str| (StatusCode::NOT_FOUND, why.to_owned());
    let socket = socket.ok_or_else(|| missing("this node is not an appliance"))?;
    let update = update.ok_or_else(|| missing("no update is authorized with that ticket"))?;
    match *method {
        Method::PUT => {
            let staged = forward(socket, InstallerRequest::Stage(update.root), Some(body)).await;
            staged.inspect(|_| update.is_staged.set(true))
        }
        Method::POST if update.is_staged.get() => {
            forward(socket, InstallerRequest::Try, None).await
        }
        Method::POST => Err((StatusCode::CONFLICT, "the update has not been sent".into())),
        _ => Err(http::no_such_route()),
    }
}

/// Reads `file` to its end even if the installer rejects it, because otherwise its sender would not
/// receive the reason.
async fn forward(
    socket: &Path,
    request: InstallerRequest,
    mut file: Option<Incoming>,
) -> ApiResult {
    let exchange = async {
        let mut installer =
            UnixStream::connect(socket).await.context("the installer does not answer")?;
        installer.write_all((serde_json::to_string(&request)? + "\n").as_bytes()).await?;
        let mut is_connected = true;
        while let Some(file) = &mut file
            && let Ok(Some(Ok(frame))) = timeout(CHUNK_TIMEOUT, file.frame()).await
        {
            let chunk = frame.into_data().unwrap_or_default();
            is_connected = is_connected && installer.write_all(&chunk).await.is_ok();
        }
        installer.shutdown().await.ok();
        let line = BufReader::new(installer).lines().next_line().await.ok().flatten();
        let answer = line.and_then(|line| serde_json::from_str(&line).ok());
        answer.context("the installer gave no answer")
    };
    let answer: Result<Machine, String> = exchange.await.map_err(unavailable)?;
    Ok(ok(&answer.map_err(|why| (StatusCode::UNPROCESSABLE_ENTITY, why))?))
}
