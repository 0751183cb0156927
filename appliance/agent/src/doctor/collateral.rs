//! Checks that collateral is available, and that the clock is consistent with it.

use std::time::{Duration, SystemTime};

use humantime::format_rfc3339_seconds as date;
use troika_api::Collateral;
use troika_attest::{ALARM_BEFORE_EXPIRY, policy, validity};

use super::{CheckError, CheckResult, DoctorConfig, fail};
use crate::{CollateralSource, pccs, read_collateral};

const DRIFT_MAX: Duration = Duration::from_secs(5 * 60);
const SET_THE_CLOCK: &str = "set the clock, and synchronize it with NTP.";

/// An independent source of time to compare the clock with.
pub enum TimeReference {
    Pccs(SystemTime),
    CollateralIssued(SystemTime),
}

/// `quote` is this machine's own, if it could get one.
pub async fn check(
    config: &DoctorConfig,
    quote: Option<&[u8]>,
) -> (CheckResult, Option<TimeReference>) {
    match &config.collateral {
        None => {
            let fix = "give --pccs URL or --collateral FILE, or `collateral` in node.toml.";
            (fail("no source of collateral is configured", fix), None)
        }
        Some(CollateralSource::File(path)) => match read_collateral(path) {
            Err(error) => (fail(error, "make the file with `troika attest collateral`."), None),
            Ok(collateral) => {
                let issued = validity(&collateral).ok().map(|valid| valid.start);
                (verify(config, &collateral, quote), issued.map(TimeReference::CollateralIssued))
            }
        },
        Some(CollateralSource::Pccs(url)) => {
            let fix = "start the PCCS, or correct its address; it must have this platform's data.";
            let unreachable = |error| fail(error, fix);
            let clock = match pccs::probe(url).await {
                Ok(clock) => clock.map(TimeReference::Pccs),
                Err(error) => return (unreachable(error), None),
            };
            let Some(quote) = quote else {
                let detail = "the PCCS answers; without a quote, that is all there is to check";
                return (Ok(detail.into()), clock);
            };
            let fetched = pccs::fetch(url, quote).await;
            (fetched.map_or_else(unreachable, |one| verify(config, &one, Some(quote))), clock)
        }
    }
}

fn verify(config: &DoctorConfig, collateral: &Collateral, quote: Option<&[u8]>) -> CheckResult {
    fn stale<T>(cause: impl std::fmt::Display) -> Result<T, CheckError> {
        fail(cause, "refresh the PCCS, or fetch the file again for this platform.")
    }
    let (now, expires) = (SystemTime::now(), validity(collateral).or_else(stale)?.end);
    let until = date(expires);
    if expires < now + ALARM_BEFORE_EXPIRY {
        let verb = if expires < now { "expired" } else { "expires" };
        return stale(format!("it {verb} at {until}"));
    }
    let Some(quote) = quote else {
        return Ok(format!("it is valid until {until}; there is no quote to verify with it"));
    };
    let tcb = config.verifier.verify_quote(quote, collateral, now).or_else(stale)?.tcb;
    let advisories = tcb.advisories.join(", ");
    match policy::check_tcb(&config.policy, &tcb) {
        Ok(()) => Ok(format!("this machine's quote verifies with it, until {until}")),
        Err(_) => fail(
            format!("Intel rates this platform {:?}, for {advisories}", tcb.status),
            "update the firmware and microcode, or allow that status in a policy and name it with --policy.",
        ),
    }
}

pub fn check_clock(reference: Option<TimeReference>) -> CheckResult {
    let now = SystemTime::now();
    let says = format!("it says {}", date(now));
    let has_drifted = |theirs| theirs > now + DRIFT_MAX || now > theirs + DRIFT_MAX;
    match reference {
        Some(TimeReference::Pccs(theirs)) if has_drifted(theirs) => {
            fail(format!("{says}, and the PCCS's says {}", date(theirs)), SET_THE_CLOCK)
        }
        Some(TimeReference::CollateralIssued(issued)) if issued > now => fail(
            format!("{says}, before the collateral was issued at {}", date(issued)),
            SET_THE_CLOCK,
        ),
        Some(TimeReference::Pccs(_)) => Ok(format!("{says}, as the PCCS's does")),
        Some(TimeReference::CollateralIssued(_)) => {
            Ok(format!("{says}, which is after the collateral was issued"))
        }
        None => Ok(format!("{says}; there is nothing to compare that with")),
    }
}
