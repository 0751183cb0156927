//! Changing the replicated settings.

use hyper::StatusCode;
use troika_wire::site::{Administration, Answer, SettingsChange, SiteSettings};

use super::administer;
use crate::problem::Problem;
use crate::response::{self, Response};
use crate::visit::Visit;

pub fn check(change: SettingsChange) -> Result<(), Problem> {
    let checked = SiteSettings::default().with(change).validate();
    checked.map_err(|error| Problem::bad_request(format!("{error}.")))
}

pub async fn change(visit: &Visit<'_>, change: SettingsChange) -> Result<Response, Problem> {
    check(change)?;
    match administer(visit, Administration::ChangeSettings(change)).await? {
        Answer::Settings(settings) => response::json(StatusCode::OK, &settings),
        _ => Err(Problem::UNEXPECTED),
    }
}
