//! Troxy's HTTP adapter. It turns requests into the site's operations, and voted replies into
//! responses. It is part of the trusted side: it sees tokens, and no replica does.

mod client;
mod condition;
mod content_type;
mod download;
mod path;
mod response;
mod retry;
mod routes;
mod token;
mod upload;

pub use client::Client;
pub use routes::{Gateway, Standing};
