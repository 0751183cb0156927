//! The services that a cluster runs. Each is a deterministic function of request and state.

mod apps;
mod history;
mod kept;
mod kv;
mod level3;
mod site;
#[cfg(test)]
mod tests;

pub use site::Site;
