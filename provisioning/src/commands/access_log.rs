//! `troika access-log`.

use anyhow::{Result, ensure};
use troika_api::site::LoggedRequest;
use troika_operations::settings::SiteSettings;

use super::log_tail::{self, LogArgs, LogLine};
use super::{EndpointClient, print_note};

pub async fn run(mut client: EndpointClient, arguments: LogArgs) -> Result<()> {
    let settings: SiteSettings = client.get("settings").await?;
    ensure!(
        settings.access_log,
        "the access log is off; `troika settings --access-log on` starts it"
    );
    log_tail::run(&client, arguments, fetch).await
}

async fn fetch(url: &str, node: &mut EndpointClient, after: u64) -> Result<Vec<LoggedRequest>> {
    let requests: Vec<LoggedRequest> = node.get(&format!("access-log?after={after}")).await?;
    let missed = requests.first().map_or(0, |oldest| oldest.number.saturating_sub(after + 1));
    if after > 0 && missed > 0 {
        print_note(format_args!("{url}: {missed} requests came too fast to be fetched"));
    }
    Ok(requests)
}

impl LogLine for LoggedRequest {
    fn number(&self) -> u64 {
        self.number
    }

    fn time(&self) -> &str {
        &self.time
    }

    /// Client-supplied text is quoted and escaped, so it cannot control a terminal or forge a line.
    fn to_text(&self) -> String {
        let Self { time, client, method, host, target, status, microseconds, .. } = self;
        let bytes = self.bytes.map_or("-".into(), |bytes| bytes.to_string());
        let [cache, referer, agent] = [&self.cache_status, &self.referer, &self.user_agent]
            .map(|text| text.as_deref().unwrap_or("-"));
        format!(
            "{time} {client} {method} {:?} {status} {bytes} {microseconds}µs {cache:?} {referer:?} {agent:?}",
            format!("{host}{target}")
        )
    }
}
