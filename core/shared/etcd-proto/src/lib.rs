//! The messages of etcd's v3 API, generated from `etcd.proto`.

#![allow(clippy::all)]

include!(concat!(env!("OUT_DIR"), "/etcd.rs"));
include!(concat!(env!("OUT_DIR"), "/etcd.serde.rs"));
