//! A node's trusted part in a compartment of its own. `troika node` starts it.

#[global_allocator]
static ALLOCATOR: troika_allocator::Allocator = troika_allocator::Allocator;

fn main() -> std::process::ExitCode {
    troika_trusted::main()
}
