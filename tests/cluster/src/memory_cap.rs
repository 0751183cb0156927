//! Limits native compartments to the memory of an enclave.

use std::fs;
use std::path::Path;

use tokio::process::Command;

use crate::sandbox::env_setting;

/// With `TROIKA_TEST_MEMORY_MIB`, the program and each process that it starts use the allocator of
/// an enclave, and cannot map more than that, whether they touch it or not.
pub(crate) fn capped_command(program: &Path) -> Command {
    let Some(mib) = env_setting::<u64>("MEMORY_MIB") else { return Command::new(program) };
    let mut command = Command::new("prlimit");
    command.arg(format!("--data={}", mib << 20)).arg(program).env("MALLOC_ARENA_MAX", "1");
    command
}

/// The agent restarts a node that ran out of memory, so a test could otherwise miss the crash.
pub(crate) fn assert_no_out_of_memory(cluster: &Path) {
    for node in fs::read_dir(cluster).into_iter().flatten().flatten() {
        let events = fs::read_to_string(node.path().join("events.jsonl")).unwrap_or_default();
        let crash = events.lines().find(|event| event.contains("ran out of memory"));
        assert!(crash.is_none() || std::thread::panicking(), "{crash:?}");
    }
}
