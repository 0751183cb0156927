//! A node's trusted part and replica in one compartment. `troika node` starts it.

#[global_allocator]
static ALLOCATOR: troika_allocator::Allocator = troika_allocator::Allocator;

fn main() -> std::process::ExitCode {
    troika_single::main()
}
