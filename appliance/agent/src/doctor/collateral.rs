//! Whether there is collateral to be had, and whether the clock agrees with it.

use std::path::Path;
use std::time::{Duration, SystemTime};

use humantime::format_rfc3339_seconds as date;
use troika_api::{Collateral, Policy};
use troika_attest::{ALARM_BEFORE_EXPIRY, Verifier, policy, validity};

use super::{Fault, Outcome, fault};
use crate::{CollateralSource, pccs, read_collateral};

const DRIFT_MAX: Duration = Duration::from_secs(5 * 60);
const SET_THE_CLOCK: &str = "set the clock, and keep it set by NTP.";

/// This machine's, and what to judge it by.
#[derive(Clone, Copy)]
pub struct Quote<'a> {
    pub bytes: &'a [u8],
    pub verifier: &'a Verifier,
    pub policy: &'a Policy,
}

/// What else says what time it is.
pub enum Witness {
    Pccs(SystemTime),
    CollateralIssued(SystemTime),
}

pub async fn check(
    source: Option<&CollateralSource>,
    quote: Option<Quote<'_>>,
) -> (Outcome, Option<Witness>) {
    match source {
        None => (
            fault(
                "no source of it is named",
                "give --pccs URL or --collateral FILE, or `collateral` in node.toml.",
            ),
            None,
        ),
        Some(CollateralSource::File(path)) => from_file(path, quote),
        Some(CollateralSource::Pccs(url)) => {
            let unreachable = |error| {
                fault(
                    error,
                    "start the PCCS, or correct its address; it must have this platform's data.",
                )
            };
            let clock = match pccs::probe(url).await {
                Ok(clock) => clock.map(Witness::Pccs),
                Err(error) => return (unreachable(error), None),
            };
            let Some(quote) = quote else {
                return (
                    Ok("the PCCS answers; without a quote, that is all there is to check".into()),
                    clock,
                );
            };
            let fetched = pccs::fetch(url, quote.bytes).await;
            (fetched.map_or_else(unreachable, |one| judge(&one, Some(quote))), clock)
        }
    }
}

fn from_file(path: &Path, quote: Option<Quote<'_>>) -> (Outcome, Option<Witness>) {
    match read_collateral(path) {
        Err(error) => (fault(error, "make the file with `troika attest collateral`."), None),
        Ok(collateral) => {
            let issued =
                validity(&collateral).ok().map(|valid| Witness::CollateralIssued(valid.start));
            (judge(&collateral, quote), issued)
        }
    }
}

fn judge(collateral: &Collateral, quote: Option<Quote<'_>>) -> Outcome {
    fn stale<T>(cause: impl std::fmt::Display) -> Result<T, Fault> {
        fault(cause, "refresh the PCCS, or fetch the file again for this platform.")
    }
    let (now, expires) = (SystemTime::now(), validity(collateral).or_else(stale)?.end);
    if expires < now + ALARM_BEFORE_EXPIRY {
        return stale(format!(
            "it {} at {}",
            if expires < now { "expired" } else { "expires" },
            date(expires)
        ));
    }
    let Some(quote) = quote else {
        return Ok(format!(
            "it lasts until {}; there is no quote to verify with it",
            date(expires)
        ));
    };
    let tcb = quote.verifier.verify(quote.bytes, collateral, now).or_else(stale)?.tcb;
    match policy::check_tcb(quote.policy, &tcb) {
        Ok(()) => Ok(format!("this machine's quote verifies with it, until {}", date(expires))),
        Err(_) => fault(
            format!(
                "Intel rates this platform {:?}, for {}",
                tcb.status,
                tcb.advisories.join(", ")
            ),
            "update the firmware and microcode, or allow that status in a policy and name it with --policy.",
        ),
    }
}

pub fn check_clock(witness: Option<Witness>) -> Outcome {
    let now = SystemTime::now();
    match witness {
        Some(Witness::Pccs(theirs)) if theirs > now + DRIFT_MAX || now > theirs + DRIFT_MAX => {
            fault(
                format!("it says {}, and the PCCS's says {}", date(now), date(theirs)),
                SET_THE_CLOCK,
            )
        }
        Some(Witness::CollateralIssued(issued)) if issued > now => fault(
            format!("it says {}, before the collateral was issued at {}", date(now), date(issued)),
            SET_THE_CLOCK,
        ),
        Some(Witness::Pccs(_)) => Ok(format!("it says {}, as the PCCS's does", date(now))),
        Some(Witness::CollateralIssued(_)) => {
            Ok(format!("it says {}, which is after the collateral was issued", date(now)))
        }
        None => Ok(format!("it says {}; there is nothing to compare that with", date(now))),
    }
}
