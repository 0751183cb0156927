//! The services that a cluster runs. Each is a deterministic function of a request and the state.
//! They are part of the replica, so they see the data but are not trusted for integrity. Start with
//! `router.rs`, which hands each request to one of them, and `storage/keys.rs`, which lists what
//! they store.

mod admin;
mod apps;
mod auth;
mod blobs;
mod kv;
mod level3;
mod router;
mod settings;
mod site;
mod storage;
#[cfg(test)]
mod tests;
mod txn;

pub use level3::{finish_format_1, import_format_1};
pub use router::Router;

type Result<T, E = troika_operations::ServiceError> = std::result::Result<T, E>;

fn ensure<E>(condition: bool, error: E) -> Result<(), E> {
    if condition { Ok(()) } else { Err(error) }
}
