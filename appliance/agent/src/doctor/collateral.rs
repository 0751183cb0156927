//! Checks that collateral is available, and that the clock is consistent with it.

use std::path::Path;
use std::time::{Duration, SystemTime};

use humantime::format_rfc3339_seconds as date;
use troika_api::{Collateral, Policy};
use troika_attest::{ALARM_BEFORE_EXPIRY, EvidenceVerifier, policy, validity};

use super::{CheckError, CheckResult, fail};
use crate::{CollateralSource, pccs, read_collateral};

const DRIFT_MAX: Duration = Duration::from_secs(5 * 60);
const SET_THE_CLOCK: &str = "set the clock, and synchronize it with NTP.";

/// This machine's quote, with the verifier and policy to check it against.
#[derive(Clone, Copy)]
pub struct LocalQuote<'a> {
    pub bytes: &'a [u8],
    pub verifier: &'a EvidenceVerifier,
    pub policy: &'a Policy,
}

/// An independent source of time to compare the clock with.
pub enum TimeReference {
    Pccs(SystemTime),
    CollateralIssued(SystemTime),
}

pub async fn check(
    source: Option<&CollateralSource>,
    quote: Option<LocalQuote<'_>>,
) -> (CheckResult, Option<TimeReference>) {
    match source {
        None => {
            let fix = "give --pccs URL or --collateral FILE, or `collateral` in node.toml.";
            (fail("no source of collateral is configured", fix), None)
        }
        Some(CollateralSource::File(path)) => from_file(path, quote),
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
            let fetched = pccs::fetch(url, quote.bytes).await;
            (fetched.map_or_else(unreachable, |one| verify(&one, Some(quote))), clock)
        }
    }
}

fn from_file(path: &Path, quote: Option<LocalQuote<'_>>) -> (CheckResult, Option<TimeReference>) {
    match read_collateral(path) {
        Err(error) => (fail(error, "make the file with `troika attest collateral`."), None),
        Ok(collateral) => {
            let issued = validity(&collateral).ok().map(|valid| valid.start);
            (verify(&collateral, quote), issued.map(TimeReference::CollateralIssued))
        }
    }
}

fn verify(collateral: &Collateral, quote: Option<LocalQuote<'_>>) -> CheckResult {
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
    let tcb = quote.verifier.verify_quote(quote.bytes, collateral, now).or_else(stale)?.tcb;
    let advisories = tcb.advisories.join(", ");
    match policy::check_tcb(quote.policy, &tcb) {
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
