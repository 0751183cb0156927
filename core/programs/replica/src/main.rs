//! A node's replica in a compartment of its own. `troika node` starts it.

fn main() -> std::process::ExitCode {
    troika_replica::main()
}
