//! `troika access-log`.

use anyhow::ensure;
use troika_api::site::LoggedRequest;
use troika_operations::site::SiteSettings;

use super::log_tail::{self, Arguments, Line};
use super::{Session, remark};

pub async fn run(mut session: Session, arguments: Arguments) -> anyhow::Result<()> {
    let settings: SiteSettings = session.get("settings").await?;
    ensure!(
        settings.access_log,
        "the access log is off; `troika settings --access-log on` starts it"
    );
    log_tail::run(&session, arguments, fetch).await
}

async fn fetch(url: &str, node: &mut Session, after: u64) -> anyhow::Result<Vec<LoggedRequest>> {
    let requests: Vec<LoggedRequest> = node.get(&format!("access-log?after={after}")).await?;
    let missed = requests.first().map_or(0, |oldest| oldest.number.saturating_sub(after + 1));
    if after > 0 && missed > 0 {
        remark(format_args!("{url}: {missed} requests came too fast to be fetched"));
    }
    Ok(requests)
}

impl Line for LoggedRequest {
    fn number(&self) -> u64 {
        self.number
    }

    fn time(&self) -> &str {
        &self.time
    }

    /// What a client chose is quoted and escaped, so it cannot act on a terminal or forge a line.
    fn in_words(&self) -> String {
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
