//! Keeps the freshest collateral for the node's own quote, and warns before it expires.

use std::time::{Duration, SystemTime};

use humantime::format_rfc3339_seconds as date;
use troika_api::{Collateral, Evidence, Tcb};

use crate::EvidenceVerifier;

/// Intel's collateral lasts 30 days, and a PCCS renews it daily.
pub const ALARM_BEFORE_EXPIRY: Duration = Duration::from_secs(7 * 24 * 60 * 60);

#[derive(Default)]
pub struct CollateralState {
    pub tcb: Option<Tcb>,
    expires: Option<SystemTime>,
    /// Why the last update failed.
    failure: Option<String>,
}

impl CollateralState {
    /// Stores the collateral in `evidence`, unless the current collateral expires later.
    pub fn update(
        &mut self,
        delivery: Result<Collateral, String>,
        evidence: &mut Evidence,
        verifier: &EvidenceVerifier,
        now: SystemTime,
    ) {
        let verified = delivery.and_then(|collateral| {
            let quote = verifier.verify_quote(&evidence.quote, &collateral, now);
            Ok((quote.map_err(|why| why.to_string())?, collateral))
        });
        self.failure = verified.as_ref().err().cloned();
        if let Ok((quote, collateral)) = verified
            && Some(quote.expires) >= self.expires
        {
            (self.expires, self.tcb) = (Some(quote.expires), Some(quote.tcb));
            evidence.collateral = Some(collateral);
        }
    }

    pub fn alarm(&self, now: SystemTime) -> Option<String> {
        let condition = match self.expires {
            Some(at) if at > now + ALARM_BEFORE_EXPIRY => return None,
            Some(at) if at > now => format!("this node's collateral expires at {}", date(at)),
            Some(at) => format!("this node's collateral expired at {}", date(at)),
            None => "this node has no collateral".to_owned(),
        };
        let cause = self.failure.as_deref().unwrap_or("nothing fresher has been offered");
        Some(format!(
            "{condition}, and without it no node that starts can link to this one: {cause}"
        ))
    }
}
