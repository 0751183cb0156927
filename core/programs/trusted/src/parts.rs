//! What a test or a benchmark may replace in the trusted part, in a program of its own.

use std::time::{SystemTime, UNIX_EPOCH};

use troika_attest::Verifier;
use troika_control::messages::Launch;
use troika_wire::bundle::UnixMs;
use troika_wire::level::{LEVEL, Level};

use crate::front::{self, Front};

pub struct Parts {
    pub platform: troika_control::messages::OpenPlatform,
    pub verifier: Verifier,
    pub front: Front,
    pub clock: fn() -> UnixMs,
    pub level: Level,
}

impl Parts {
    pub const PRODUCTION: Self = Self {
        platform: Launch::open_platform,
        verifier: Verifier::INTEL,
        front: front::https,
        level: LEVEL,
        clock: || {
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as UnixMs
        },
    };
}
