//! The collateral for a node's own quote: keeping the freshest, and warning before it expires.

use std::time::{Duration, SystemTime};

use humantime::format_rfc3339_seconds as date;
use troika_api::{Collateral, Evidence, Tcb};

use crate::Verifier;

/// Intel's collateral lasts 30 days, and a PCCS renews it daily.
pub const ALARM_BEFORE_EXPIRY: Duration = Duration::from_secs(7 * 24 * 60 * 60);

#[derive(Default)]
pub struct Supply {
    pub tcb: Option<Tcb>,
    expires: Option<SystemTime>,
    /// Why the last delivery was of no use.
    failure: Option<String>,
}

impl Supply {
    /// Puts it in `evidence`, unless what is there lasts longer.
    pub fn deliver(
        &mut self,
        delivery: Result<Collateral, String>,
        evidence: &mut Evidence,
        verifier: &Verifier,
        now: SystemTime,
    ) {
        let verified = delivery.and_then(|collateral| {
            let genuine = verifier.verify(&evidence.quote, &collateral, now);
            Ok((genuine.map_err(|why| why.to_string())?, collateral))
        });
        self.failure = verified.as_ref().err().cloned();
        if let Ok((genuine, collateral)) = verified
            && Some(genuine.expires) >= self.expires
        {
            (self.expires, self.tcb) = (Some(genuine.expires), Some(genuine.tcb));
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
