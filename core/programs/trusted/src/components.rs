//! The trusted components that a test or benchmark program can replace.

use std::time::{SystemTime, UNIX_EPOCH};

use troika_attest::EvidenceVerifier;
use troika_control::messages::Launch;
use troika_wire::bundle::UnixMs;
use troika_wire::level::{LEVEL, Level};

use crate::frontend::{self, Frontend};

pub struct TrustedComponents {
    pub platform: troika_control::messages::OpenPlatform,
    pub verifier: EvidenceVerifier,
    pub frontend: Frontend,
    pub clock: fn() -> UnixMs,
    pub level: Level,
}

impl TrustedComponents {
    pub const PRODUCTION: Self = Self {
        platform: Launch::open_platform,
        verifier: EvidenceVerifier::INTEL,
        frontend: frontend::https,
        level: LEVEL,
        clock: || {
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as UnixMs
        },
    };
}
