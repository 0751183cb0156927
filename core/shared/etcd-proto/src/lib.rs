//! The messages of etcd's v3 API, generated from `etcd.proto`, which is the file to read. The
//! trusted part decodes them from untrusted clients.

mod range;

#[allow(clippy::all)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/etcd.rs"));
    include!(concat!(env!("OUT_DIR"), "/etcd.serde.rs"));
}

pub use generated::*;
