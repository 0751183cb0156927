//! The cluster's version.

/// The version of the behaviour and formats that a cluster uses. It only rises.
pub type Level = u32;
/// The highest level that this release supports.
pub const LEVEL: Level = 4;
/// The lowest level at which this release serves clients. A cluster below it upgrades itself once
/// its nodes run this release. Lower levels are executed only to replay a log, which must give the
/// same bytes as before.
pub const LEVEL_MIN: Level = 4;
