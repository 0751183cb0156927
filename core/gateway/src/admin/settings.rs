//! Changing the replicated settings.

use std::ops::RangeInclusive;

use hyper::StatusCode;
use troika_wire::site::{Administration, Answer, SettingsChange};

use super::administer;
use crate::problem::Problem;
use crate::response::{self, Response};
use crate::visit::Visit;

pub async fn change(visit: &Visit<'_>, change: SettingsChange) -> Result<Response, Problem> {
    check("cache_threshold_percent", change.cache_threshold_percent.map(u64::from), 0..=100)?;
    check("cache_window_ms", change.cache_window_ms.map(u64::from), 100..=3_600_000)?;
    check("cache_bytes", change.cache_bytes, 0..=16 << 30)?;
    match administer(visit, Administration::ChangeSettings(change)).await? {
        Answer::Settings(settings) => response::json(StatusCode::OK, &settings),
        _ => Err(Problem::UNEXPECTED),
    }
}

fn check(name: &str, value: Option<u64>, allowed: RangeInclusive<u64>) -> Result<(), Problem> {
    if value.is_none_or(|value| allowed.contains(&value)) {
        return Ok(());
    }
    Err(Problem::bad_request(format!(
        "{name} must be from {} to {}.",
        allowed.start(),
        allowed.end()
    )))
}
