//! The machine's screen and its serial port. Whoever sees either may claim the node and move it, and
//! can do nothing else.

use std::io::Write;
use std::net::Ipv4Addr;
use std::process::{Command, Stdio};
use std::time::Duration;

use openssl::hash::MessageDigest;
use troika_agent::{CLAIM_CODE, is_claim_code};
use troika_api::{MembershipState, Mode};

use crate::boot_record::BootRecord;
use crate::configure::console_certificate;
use crate::dialogue::{self, Keyboard};
use crate::layout::{self, CONSOLE_PORT, Image, Layout};
use crate::probe;
use crate::settings::Settings;

const INTERVAL: Duration = Duration::from_secs(3);
const MENU: &str = "Type s for settings, l for the log or d for the doctor, and press Enter.";

pub async fn run(layout: &Layout) -> anyhow::Result<()> {
    let (mut keyboard, mut shown) = (Keyboard::watch()?, String::new());
    loop {
        let text = describe(layout, probe::standing().await)?;
        if text != shown {
            say(&format!("\n{text}\n{MENU}"));
            shown = text;
        }
        let Some(typed) = keyboard.line_within(INTERVAL).await? else { continue };
        let outcome = match &*typed.to_lowercase() {
            "s" => dialogue::change_settings(layout, &mut keyboard).await,
            "l" => {
                show(Command::new("journalctl").args(["--no-pager", "--lines=20", "--output=cat"]))
            }
            "d" => {
                // Not the node's folder, where the agent could name a program of its own.
                let mut doctor = Command::new(std::env::current_exe()?);
                show(doctor.args(["doctor", "--dir"]).arg(layout.path(layout::RUN_DIR)))
            }
            _ => {
                shown.clear();
                continue;
            }
        };
        outcome.unwrap_or_else(|error| say(&format!("Not done: {error:#}.")));
        say(&format!("\n{MENU}"));
    }
}

/// Control characters, as from a log or a seed, do not reach the terminal.
pub fn say(text: &str) {
    let text = text.replace(|one: char| one.is_control() && one != '\n', "?");
    writeln!(std::io::stdout(), "{text}").ok();
}

fn show(command: &mut Command) -> anyhow::Result<()> {
    let output = command.stdin(Stdio::null()).output()?;
    say(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim_end());
    Ok(())
}

fn describe(layout: &Layout, standing: Option<MembershipState>) -> anyhow::Result<String> {
    let Image { release, mode } = layout.image()?;
    let settings = Settings::load(layout).unwrap_or_default();
    let source = if settings.network.address.is_some() { "static" } else { "from DHCP" };
    let mut rows = vec![("Mode", mode_in_words(mode).to_owned())];
    match own_address() {
        Some(address) => rows.extend([
            ("Address", format!("{address}, {source}")),
            ("Console", format!("https://{address}:{CONSOLE_PORT}/")),
        ]),
        None => rows.push(("Address", format!("none yet, {source}"))),
    }
    rows.extend(["SHA-256", ""].into_iter().zip(fingerprint(layout)));
    rows.push(standing_in_words(layout, standing));

    let complaints = layout.read(layout::COMPLAINTS).unwrap_or_default();
    let complaints = String::from_utf8_lossy(&complaints);
    rows.extend(complaints.lines().map(|line| ("Fault", line.to_owned())));
    if mode == Mode::Sgx && settings.troika.pccs.is_none() {
        rows.push(("Fault", "no PCCS is set, so the node can get no quote".into()));
    }
    if let Ok(BootRecord { tried: Some(tried), trial, .. }) = BootRecord::load(layout)
        && tried != release
    {
        let fate = match trial {
            Some(_) => "is to be tried at the next boot",
            None => "was tried, and does not run",
        };
        rows.push(("Update", format!("{tried} {fate}")));
    }
    let rows: String = rows.iter().map(|(name, text)| format!("  {name:12}{text}\n")).collect();
    Ok(format!("Troika {release}\n\n{rows}"))
}

fn mode_in_words(mode: Mode) -> &'static str {
    match mode {
        Mode::Sgx => "sgx: in hardware enclaves",
        Mode::SgxSim => "sgx-sim: the enclaves are simulated, and nothing is attested",
        Mode::Native => "native: no enclave, and nothing is attested",
    }
}

fn standing_in_words(layout: &Layout, standing: Option<MembershipState>) -> (&'static str, String) {
    let words = match standing {
        None => "not answering yet",
        Some(MembershipState::Member) => "a member of a cluster",
        Some(MembershipState::Removed) => "removed from its cluster",
        Some(_) => match claim_code(layout) {
            Some(code) => return ("Claim code", code),
            None => "claimed, and in no cluster yet",
        },
    };
    ("Node", words.to_owned())
}

/// The agent could make that file lead anywhere, so nothing but a code is shown.
fn claim_code(layout: &Layout) -> Option<String> {
    let bytes = layout.read(&format!("{}/{CLAIM_CODE}", layout::NODE_DIR)).ok()?;
    let code = String::from_utf8(bytes).ok()?.trim().to_owned();
    is_claim_code(&code).then_some(code)
}

fn own_address() -> Option<Ipv4Addr> {
    let all = nix::ifaddrs::getifaddrs().ok()?;
    all.filter_map(|one| Some(one.address?.as_sockaddr_in()?.ip())).find(|one| !one.is_loopback())
}

/// In two lines, to fit 80 columns.
fn fingerprint(layout: &Layout) -> Vec<String> {
    let digest =
        console_certificate(layout).and_then(|one| one.digest(MessageDigest::sha256()).ok());
    let pairs = |half: &[u8]| half.iter().map(|byte| format!("{byte:02X}")).collect::<Vec<_>>();
    digest.iter().flat_map(|all| all.chunks(16)).map(|half| pairs(half).join(":")).collect()
}
