//! The libFuzzer entry point. This is test code and is not shipped. `TROIKA_FUZZ_TARGET` selects a
//! target from `TARGET` below, and the script `tests/fuzz/run` builds and runs them all.

#![no_main]
#![expect(clippy::expect_used, clippy::panic, reason = "a panic is how a target reports")]

mod certificates;
mod commands;
mod files;
mod gateway;
mod keystores;
mod peers;
mod quotes;
mod site;

use std::path::PathBuf;
use std::sync::LazyLock;

#[global_allocator]
static ALLOCATOR: troika_allocator::MeteringAllocator = troika_allocator::MeteringAllocator;

#[derive(Clone, Copy)]
enum Target {
    Unseeded(fn(&[u8])),
    /// A function that returns whether it accepted the input, and its seeds. Every seed must be
    /// accepted, which shows that the target still reaches the code under test.
    Seeded(fn(&[u8]) -> bool, fn() -> Vec<Vec<u8>>),
}

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    use Target::{Seeded, Unseeded};
    use gateway::{grpc, http1, http2, json, webdav};
    match std::env::var("TROIKA_FUZZ_TARGET").unwrap_or_default().as_str() {
        "peer-message" => Unseeded(peers::message),
        "peer-in-a-cluster" => Unseeded(peers::in_a_cluster),
        "log-file" => Unseeded(files::log_file),
        "database" => Unseeded(files::database),
        "sealed-identity" => Unseeded(files::sealed_identity),
        "backup-frame" => Unseeded(files::backup_frame),
        "site-operations" => Unseeded(site::operations),
        "http1" => Seeded(http1::run, http1::seeds),
        "http2" => Seeded(http2::run, http2::seeds),
        "webdav" => Seeded(webdav::run, webdav::seeds),
        "grpc" => Seeded(grpc::run, grpc::seeds),
        "json" => Seeded(json::run, json::seeds),
        "command" => Seeded(commands::run, commands::seeds),
        "certificate-file" => Seeded(certificates::run, certificates::seeds),
        "quote" => Seeded(quotes::run, quotes::seeds),
        other => panic!("there is no target {other:?}"),
    }
});

/// Writes the seeds to the corpus folder, unless the first argument is a single input to replay.
fn write_seeds() {
    let inputs = std::env::args_os().nth(1).map(PathBuf::from).filter(|path| path.is_dir());
    let (Target::Seeded(run, seeds), Some(inputs)) = (*TARGET, inputs) else { return };
    for (number, seed) in seeds().iter().enumerate() {
        assert!(run(seed), "seed {number} is refused: {}", seed.escape_ascii());
        std::fs::write(inputs.join(format!("seed-{number}")), seed).expect("the seed is written");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |bytes: &[u8]| match *TARGET {
    Target::Unseeded(run) => run(bytes),
    Target::Seeded(run, _) => _ = run(bytes),
});
