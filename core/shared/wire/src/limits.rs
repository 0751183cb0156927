//! Sizes that every replica must agree on.

/// The largest operation in one request.
pub const OPERATION_BYTES_MAX: usize = 288 * 1024;
/// The largest batch, which is also the largest bundle.
pub const BATCH_BYTES_MAX: usize = 512 * 1024;
pub const BATCH_BUNDLES_MAX: usize = 64;
pub const BUNDLE_REQUESTS_MAX: usize = 1024;
/// How far a bundle's sequence number may lie above its Troxy's lowest unanswered one.
pub const BUNDLE_WINDOW: u64 = 4096;
/// Once a bundle's replies exceed this, its remaining requests are told to retry.
pub const BUNDLE_REPLY_BYTES: usize = 2 * 1024 * 1024;
/// The most bytes that one Troxy may have in ordering at once.
pub const TROXY_BYTES_IN_FLIGHT_MAX: usize = 8 * 1024 * 1024;
/// The largest message between two nodes.
pub const FRAME_BYTES_MAX: usize = 4 * 1024 * 1024;
/// Beyond this a receipt does not list the keys written.
pub const WRITTEN_BYTES_MAX: usize = 512 * 1024;
