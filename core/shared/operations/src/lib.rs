//! What each replicated service is asked, and what it answers. The trusted part encodes operations,
//! and trusts a replica's response only after a vote. Read `operation.rs` first.

pub mod admin;
pub mod app;
pub mod audit;
pub mod auth;
pub mod blobs;
pub mod kv;
mod operation;
mod response;
pub mod settings;
pub mod site;
pub mod txn;

pub use operation::{ClientOperation, Operation};
pub use response::{Response, ServiceError, ServiceLimit};
