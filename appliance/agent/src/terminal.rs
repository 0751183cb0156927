//! Output to an operator's terminal.

use std::io::Write;

/// Replaces control characters, which a node, a log or a seed could use to control the terminal.
pub fn sanitize(text: &str) -> String {
    text.replace(|one: char| one.is_control() && !"\n\t".contains(one), "?")
}

/// For programs that must keep running when their terminal or pipe is closed.
pub fn print_sanitized(text: &str) {
    writeln!(std::io::stdout(), "{}", sanitize(text)).ok();
}
