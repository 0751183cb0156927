//! The services that a cluster runs. Each is a deterministic function of request and state.

mod site;

pub use site::Site;
