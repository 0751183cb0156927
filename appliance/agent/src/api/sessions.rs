//! Session tickets for the console's relay and appraisal routes. Only administrators get one.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use hyper::header::AUTHORIZATION;
use hyper::{HeaderMap, StatusCode};
use troika_wire::Digest;

use super::http::HttpError;

/// Short, so that a removed administrator soon loses access to these routes too.
const LIFETIME: Duration = Duration::from_secs(10 * 60);
const SESSIONS_MAX: usize = 1024;

/// Each ticket's digest and expiry time.
#[derive(Default)]
pub struct ConsoleSessions(RefCell<VecDeque<(Digest, Instant)>>);

impl ConsoleSessions {
    pub fn open(&self, ticket: &str) {
        let mut open = self.0.borrow_mut();
        open.push_front((Digest::of_bytes(ticket.as_bytes()), Instant::now() + LIFETIME));
        open.truncate(SESSIONS_MAX);
    }

    pub fn check(&self, headers: &HeaderMap, now: Instant) -> Result<(), HttpError> {
        let ticket =
            headers.get(AUTHORIZATION).and_then(|it| it.as_bytes().strip_prefix(b"Bearer "));
        let shown = ticket.map(Digest::of_bytes);
        match self.0.borrow().iter().any(|(one, end)| Some(*one) == shown && now < *end) {
            true => Ok(()),
            false => Err((StatusCode::UNAUTHORIZED, "this needs a session's ticket".into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_issued_tickets_are_accepted_until_they_expire() {
        let sessions = ConsoleSessions::default();
        let ticket = "drawn";
        sessions.open(ticket);
        let works = |ticket: &str, after| {
            let header = (AUTHORIZATION, format!("Bearer {ticket}").parse().unwrap());
            sessions.check(&HeaderMap::from_iter([header]), Instant::now() + after).is_ok()
        };
        assert!(works(ticket, LIFETIME / 2));
        assert!(!works(ticket, LIFETIME) && !works(&ticket[1..], Duration::ZERO));
        assert!(sessions.check(&HeaderMap::new(), Instant::now()).is_err());
    }
}
