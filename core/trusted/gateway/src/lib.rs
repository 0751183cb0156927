//! The gateway: Troxy's adapters for HTTP, WebDAV, etcd, transactions and apps. They turn requests
//! into the services' operations, and voted replies into responses.
//!
//! It runs in the trusted compartment and is trusted to fail only by crashing. It sees tokens and
//! TLS keys, which no replica does. `routes.rs` hands each request to its adapter, and
//! `node/client.rs` submits the operations. Each module below uses only those above it.

mod http;

mod node;

mod request;

mod apps;
mod etcd;
mod site;
mod txn;

mod adapters;
mod dav;

mod admin;

mod routes;

mod admin_handle;

pub use admin::commands::rejection_reason;
pub use admin_handle::AdminHandle;
pub use routes::Gateway;
pub use txn::RetryThrottle;
