//! The cluster's version.

/// The behaviour and formats that a cluster keeps to. It only rises.
pub type Level = u32;
/// The highest that this release can run at.
pub const LEVEL: Level = 4;
/// The lowest that it serves clients at. A cluster below it rises by itself once its nodes run this
/// release. Lower levels are executed only to replay a log, which must give the same bytes as before.
pub const LEVEL_MIN: Level = 4;
