//! The services that a cluster runs: sites, the key-value store with its transactions, and apps.
//! Each is a deterministic function of a request and the state. They are part of the replica, so
//! they see the data but are not trusted for integrity. Start with `site/mod.rs`, which routes
//! every request.

mod apps;
mod history;
mod kv;
mod level3;
mod reply_quota;
mod site;
#[cfg(test)]
mod tests;

pub use site::Site;
