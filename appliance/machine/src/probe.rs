//! Queries the state of this machine's node through nginx, as a console would.

use std::time::Duration;

use bytes::Bytes;
use troika_agent::client::get_unauthenticated;
use troika_api::{MembershipState, NodeInfo, routes};

use crate::layout::CONSOLE_PORT;

const TIMEOUT: Duration = Duration::from_secs(10);
const RESPONSE_BYTES_MAX: usize = 4 * 1024 * 1024;

pub async fn membership() -> Option<MembershipState> {
    let info: NodeInfo = serde_json::from_slice(&get(routes::NODE).await?).ok()?;
    Some(info.membership)
}

pub async fn is_voting() -> bool {
    let metrics = get(routes::METRICS).await.unwrap_or_default();
    String::from_utf8_lossy(&metrics).lines().any(|line| line == "troika_voting 1")
}

async fn get(route: &str) -> Option<Bytes> {
    let url = format!("https://127.0.0.1:{CONSOLE_PORT}");
    let response = get_unauthenticated(&url, route, TIMEOUT, RESPONSE_BYTES_MAX).await.ok()?;
    response.status().is_success().then(|| response.into_body())
}
