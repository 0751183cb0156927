//! Queries the state of this machine's node through nginx, as a console would.

use std::time::Duration;

use bytes::Bytes;
use hyper::Method;
use tokio::time::timeout;
use troika_agent::client::HostHttpsClient;
use troika_api::{MembershipState, NodeInfo, routes};

use crate::layout::CONSOLE_PORT;

const TIMEOUT: Duration = Duration::from_secs(10);

pub async fn membership() -> Option<MembershipState> {
    let info: NodeInfo = serde_json::from_slice(&get(routes::NODE).await?).ok()?;
    Some(info.membership)
}

pub async fn is_voting() -> bool {
    let metrics = get(routes::METRICS).await.unwrap_or_default();
    String::from_utf8_lossy(&metrics).lines().any(|line| line == "troika_voting 1")
}

async fn get(route: &str) -> Option<Bytes> {
    let call = async {
        let url = format!("https://127.0.0.1:{CONSOLE_PORT}");
        let mut connection = HostHttpsClient::unauthenticated()?.connect(&url, None).await?;
        connection.send(Method::GET, route, "").await
    };
    let response = timeout(TIMEOUT, call).await.ok()?.ok()?;
    response.status().is_success().then(|| response.into_body())
}
