//! SplitBFT's Confirmation in a compartment of its own. `troika node` starts it.

fn main() -> std::process::ExitCode {
    troika_voters::confirmation_main()
}
