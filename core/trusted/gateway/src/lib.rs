//! Troxy's adapters. They turn requests into the services' operations, and voted replies into
//! responses. This is part of the trusted side: it sees tokens and TLS keys, and no replica does.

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
mod reservation;
mod response;
mod routes;
mod samples;
mod staged;
mod state;
mod status;
mod tally;
mod token;
mod traffic;
mod txn;
mod upload;

pub use commands::refusal_in_words;
pub use routes::Gateway;
pub use state::GatewayState;
pub use txn::Turns;
