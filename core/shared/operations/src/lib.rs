//! The operations and responses of each replicated service. The trusted part encodes operations,
//! and trusts a replica's response only after a vote. Read `site/mod.rs` first: it has the
//! top-level operation.

pub mod admin;
pub mod app;
pub mod audit;
pub mod kv;
pub mod level3;
pub mod site;
pub mod txn;
