//! The status display on the machine's screen and serial port. Anyone with access to either can
//! claim the node and change its network settings, but nothing else.

use std::net::Ipv4Addr;
use std::process::{Command, Stdio};
use std::time::Duration;

use openssl::hash::MessageDigest;
use troika_agent::terminal::print_sanitized;
use troika_agent::{CLAIM_CODE, is_claim_code};
use troika_api::{MembershipState, Mode};

use crate::boot_record::BootRecord;
use crate::configure::console_certificate;
use crate::layout::{self, CONSOLE_PORT, ImageInfo, MachineLayout};
use crate::probe;
use crate::prompts::{self, Keyboard};
use crate::settings::MachineSettings;

const INTERVAL: Duration = Duration::from_secs(3);
const MENU: &str = "Type s for settings, l for the log or d for the doctor, and press Enter.";

pub async fn run(layout: &MachineLayout) -> anyhow::Result<()> {
    let (mut keyboard, mut shown) = (Keyboard::watch()?, String::new());
    loop {
        let text = describe(layout, probe::membership().await)?;
        if text != shown {
            print_sanitized(&format!("\n{text}\n{MENU}"));
            shown = text;
        }
        let Some(typed) = keyboard.line_within(INTERVAL).await? else { continue };
        let outcome = match &*typed.to_lowercase() {
            "s" => prompts::change_settings(layout, &mut keyboard).await,
            "l" => {
                show(Command::new("journalctl").args(["--no-pager", "--lines=20", "--output=cat"]))
            }
            "d" => {
                // Not the node's folder, where an exploited agent could name a program to run.
                let mut doctor = Command::new(std::env::current_exe()?);
                show(doctor.args(["doctor", "--dir"]).arg(layout.path(layout::RUN_DIR)))
            }
            _ => {
                shown.clear();
                continue;
            }
        };
        outcome.unwrap_or_else(|error| print_sanitized(&format!("Not done: {error:#}.")));
        print_sanitized(&format!("\n{MENU}"));
    }
}

fn show(command: &mut Command) -> anyhow::Result<()> {
    let output = command.stdin(Stdio::null()).output()?;
    print_sanitized(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim_end());
    Ok(())
}

fn describe(layout: &MachineLayout, membership: Option<MembershipState>) -> anyhow::Result<String> {
    let ImageInfo { release, mode } = layout.image()?;
    let settings = MachineSettings::load(layout).unwrap_or_default();
    let source = if settings.network.address.is_some() { "static" } else { "from DHCP" };
    let mut rows = vec![("Mode", format!("{mode}: {}", mode.description()))];
    match own_address() {
        Some(address) => rows.extend([
            ("Address", format!("{address}, {source}")),
            ("Console", format!("https://{address}:{CONSOLE_PORT}/")),
        ]),
        None => rows.push(("Address", format!("none yet, {source}"))),
    }
    rows.extend(["SHA-256", ""].into_iter().zip(fingerprint(layout)));
    rows.push(describe_membership(layout, membership));

    let warnings = layout.read(layout::BOOT_WARNINGS).unwrap_or_default();
    let warnings = String::from_utf8_lossy(&warnings);
    rows.extend(warnings.lines().map(|line| ("Fault", line.to_owned())));
    if mode == Mode::Sgx && settings.troika.pccs.is_none() {
        rows.push(("Fault", "no PCCS is set, so the node can get no quote".into()));
    }
    if let Ok(BootRecord { tried: Some(tried), trial, .. }) = BootRecord::load(layout)
        && tried != release
    {
        let state = match trial {
            Some(_) => "is to be tried at the next boot",
            None => "was tried, and does not run",
        };
        rows.push(("Update", format!("{tried} {state}")));
    }
    let rows: String = rows.iter().map(|(name, text)| format!("  {name:12}{text}\n")).collect();
    Ok(format!("Troika {release}\n\n{rows}"))
}

fn describe_membership(
    layout: &MachineLayout,
    membership: Option<MembershipState>,
) -> (&'static str, String) {
    let words = match membership {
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

/// The agent could make the file a link to any other, so only a well-formed code is shown.
fn claim_code(layout: &MachineLayout) -> Option<String> {
    let bytes = layout.read(&format!("{}/{CLAIM_CODE}", layout::NODE_DIR)).ok()?;
    let code = String::from_utf8(bytes).ok()?.trim().to_owned();
    is_claim_code(&code).then_some(code)
}

fn own_address() -> Option<Ipv4Addr> {
    let all = nix::ifaddrs::getifaddrs().ok()?;
    all.filter_map(|one| Some(one.address?.as_sockaddr_in()?.ip())).find(|one| !one.is_loopback())
}

/// The console certificate's SHA-256, in two lines to fit 80 columns.
fn fingerprint(layout: &MachineLayout) -> Vec<String> {
    let digest =
        console_certificate(layout).and_then(|one| one.digest(MessageDigest::sha256()).ok());
    let pairs = |half: &[u8]| half.iter().map(|byte| format!("{byte:02X}")).collect::<Vec<_>>();
    digest.iter().flat_map(|all| all.chunks(16)).map(|half| pairs(half).join(":")).collect()
}
