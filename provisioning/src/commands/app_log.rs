//! `troika app logs`. Each node has the lines of the requests that came through it.

use anyhow::bail;
use hyper::Method;
use troika_api::{AppCommand, AppLogLine, AppOutcome};
use troika_operations::app::{Place, Severity};

use super::log_tail::{self, Arguments, Line};
use super::{Session, app};

pub async fn run(
    session: Session,
    place: Option<Place>,
    arguments: Arguments,
) -> anyhow::Result<()> {
    let fetch = async |_: &str, node: &mut Session, after: u64| {
        let ask = AppCommand::Logs { after, place: place.clone() };
        match node.call(Method::POST, "apps", &ask).await? {
            AppOutcome::Logs(lines) => Ok(lines),
            _ => bail!("the answer is no log"),
        }
    };
    log_tail::run(&session, arguments, fetch).await
}

impl Line for AppLogLine {
    fn number(&self) -> u64 {
        self.number
    }

    fn time(&self) -> &str {
        &self.time
    }

    fn in_words(&self) -> String {
        let Self { time, place, request, severity, text, .. } = self;
        let severity = match severity {
            Severity::Info => "info",
            Severity::Warning => "warning",
            Severity::Error => "error",
        };
        harmless(&format!("{time} {} {severity} [{request}] {text}", app::name(place)))
    }
}

/// A client's text may be in it, and must neither act on a terminal nor pass for another line.
fn harmless(text: &str) -> String {
    let shown = |character: char| match character {
        '\n' => "\n  ".into(),
        _ if character.is_control() && character != '\t' => character.escape_default().to_string(),
        _ => character.to_string(),
    };
    text.chars().map(shown).collect()
}
