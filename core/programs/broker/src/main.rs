//! SplitBFT's broker, which runs outside any enclave. `troika node` starts it.

#[global_allocator]
static ALLOCATOR: troika_allocator::Allocator = troika_allocator::Allocator;

fn main() -> std::process::ExitCode {
    troika_broker_program::main()
}
