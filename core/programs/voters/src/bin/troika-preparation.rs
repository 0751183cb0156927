//! SplitBFT's Preparation in a compartment of its own. `troika node` starts it.

fn main() -> std::process::ExitCode {
    troika_voters::preparation_main()
}
