//! `troika app logs`. Each node has the lines of the requests that came through it.

use anyhow::{Result, bail};
use hyper::Method;
use troika_api::{AppCommand, AppCommandResult, AppLogLine};
use troika_operations::app::{MountPoint, Severity};

use super::log_tail::{self, LogArgs, LogLine};
use super::{EndpointClient, app};

pub async fn run(
    client: EndpointClient,
    place: Option<MountPoint>,
    arguments: LogArgs,
) -> Result<()> {
    let fetch = async |_: &str, node: &mut EndpointClient, after: u64| {
        let request = AppCommand::Logs { after, place: place.clone() };
        match node.call(Method::POST, "apps", &request).await? {
            AppCommandResult::Logs(lines) => Ok(lines),
            _ => bail!("the node did not return a log"),
        }
    };
    log_tail::run(&client, arguments, fetch).await
}

impl LogLine for AppLogLine {
    fn number(&self) -> u64 {
        self.number
    }

    fn time(&self) -> &str {
        &self.time
    }

    fn to_text(&self) -> String {
        let Self { time, place, request, severity, text, .. } = self;
        let severity = match severity {
            Severity::Info => "info",
            Severity::Warning => "warning",
            Severity::Error => "error",
        };
        escape_control(&format!("{time} {} {severity} [{request}] {text}", app::name(place)))
    }
}

/// The text may come from a client, so it must not control a terminal or look like another log
/// line.
fn escape_control(text: &str) -> String {
    let shown = |character: char| match character {
        '\n' => "\n  ".into(),
        _ if character.is_control() && character != '\t' => character.escape_default().to_string(),
        _ => character.to_string(),
    };
    text.chars().map(shown).collect()
}
