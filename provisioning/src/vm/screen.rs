//! Reads the node's state from a VM's serial log.

use troika_agent::is_claim_code;

/// QEMU can log a byte twice when a listener is slow, and a wrong code is worse than none.
const GARBLED: &str = "unclaimed; press Enter at its screen to see the code";

pub fn describe_node(log: &str) -> Option<String> {
    let words = log.lines().rev().find_map(|line| {
        let code = line.strip_prefix("  Claim code ").map(|code| describe_code(code.trim()));
        code.or(line.strip_prefix("  Node ").map(|words| words.trim().to_owned()))
    })?;
    (!words.starts_with("not answering")).then(|| words.replace(char::is_control, "?"))
}

fn describe_code(code: &str) -> String {
    if is_claim_code(code) { format!("claim code {code}") } else { GARBLED.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOOTING: &str = "Troika 0.1.0\r\n\r\n  Node        not answering yet\r\n";

    #[test]
    fn the_latest_screen_is_used() {
        assert_eq!(describe_node(BOOTING), None);
        let log = format!("{BOOTING}  Claim code  8DGP-CZGW-A87Y-0KKK\r\n");
        assert_eq!(describe_node(&log).unwrap(), "claim code 8DGP-CZGW-A87Y-0KKK");
        let log = format!("{log}  Node        a member of a cluster\r\n");
        assert_eq!(describe_node(&log).unwrap(), "a member of a cluster");
    }

    #[test]
    fn a_code_that_is_doubled_or_cut_short_is_not_shown() {
        for code in ["8DGGP-CZGW-A87Y-0KKK", "8DGP--CZGW-A87Y-0KKK", "8DGP-CZGW-A8"] {
            assert_eq!(describe_node(&format!("{BOOTING}  Claim code  {code}")).unwrap(), GARBLED);
        }
    }
}
