//! libFuzzer's entry. `TROIKA_FUZZ_TARGET` names the target, and `run` builds and runs them all.

#![no_main]
#![expect(clippy::expect_used, clippy::panic, reason = "a panic is how a target reports")]

mod files;
mod peers;
mod site;

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> =
    LazyLock::new(|| match std::env::var("TROIKA_FUZZ_TARGET").unwrap_or_default().as_str() {
        "peer-message" => peers::message,
        "peer-in-a-cluster" => peers::in_a_cluster,
        "log-file" => files::log_file,
        "database" => files::database,
        "sealed-identity" => files::sealed_identity,
        "backup-frame" => files::backup_frame,
        "site-operations" => site::operations,
        other => panic!("there is no target {other:?}"),
    });

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));
