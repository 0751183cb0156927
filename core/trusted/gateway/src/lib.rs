//! The gateway: Troxy's adapters for HTTP, WebDAV, etcd, transactions and apps. They turn requests
//! into the services' operations, and voted replies into responses.
//!
//! It runs in the trusted compartment and is trusted to fail only by crashing. It sees tokens and
//! TLS keys, which no replica does. Start with `routes.rs`, then `client.rs`.

mod access_log;
mod admin;
mod apps;
mod body;
mod client;
mod commands;
mod compression;
mod conditions;
mod configuration;
mod content_type;
mod context;
mod dav;
mod download;
mod etcd;
mod listing;
mod markup;
mod memory;
mod path;
mod problem;
mod ranges;
mod read_stats;
mod reservation;
mod response;
mod routes;
mod samples;
mod staged;
mod state;
mod status;
mod token;
mod traffic;
mod txn;
mod upload;

pub use commands::rejection_reason;
pub use routes::Gateway;
pub use state::GatewayState;
pub use txn::RetryThrottle;
