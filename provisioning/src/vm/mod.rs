//! `troika vm`: runs three appliances under QEMU on this machine, to try Troika out.

mod machine;
mod network;
mod qemu;
mod screen;
mod supervisor;

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use tokio::time::{Instant, sleep};
use troika_agent::files;

use self::machine::Vm;
use self::network::NUMBERS;
use crate::{print_line, print_note};

const IMAGES: &str = "dist";
/// Long enough for software emulation on busy cores.
const BOOT_TIMEOUT: Duration = Duration::from_secs(900);
const PAUSE: Duration = Duration::from_millis(500);

#[derive(Args)]
pub struct VmArgs {
    /// The folder with the machines' disks
    #[arg(long, global = true, default_value = ".troika-vms")]
    dir: PathBuf,
    #[command(subcommand)]
    command: VmCommand,
}

#[derive(Subcommand)]
enum VmCommand {
    /// Start the machines that are off, creating them if needed, and show how to reach them
    Up(UpArgs),
    /// Power off the machines. Their disks are kept
    Down(VmSelection),
    /// Show each machine's address and claim code
    Status,
    #[command(hide = true)]
    Relay { to: SocketAddr },
    #[command(hide = true)]
    Keep { arguments: Vec<String> },
}

#[derive(Args)]
struct VmSelection {
    /// 1, 2 or 3 [default: all]
    #[arg(value_name = "VM", value_parser = clap::value_parser!(u8).range(1..=3))]
    numbers: Vec<u8>,
}

#[derive(Args)]
struct UpArgs {
    #[command(flatten)]
    choice: VmSelection,
    /// The image that `make image` built [default: the latest qcow2 in dist]
    #[arg(long, value_name = "FILE")]
    image: Option<PathBuf>,
    /// The PCCS from which sgx nodes get attestation collateral. The VMs can then reach this host's
    /// network
    #[arg(long, value_name = "URL")]
    pccs: Option<String>,
    /// Use software emulation, even if there is KVM
    #[arg(long)]
    emulate: bool,
    /// Boot with UEFI instead of BIOS
    #[arg(long)]
    uefi: bool,
    /// Do not wait for the machines to boot
    #[arg(long)]
    no_wait: bool,
}

impl VmSelection {
    fn machines(&self, dir: &Path) -> Vec<Vm> {
        let is_chosen = |number: &u8| self.numbers.is_empty() || self.numbers.contains(number);
        NUMBERS.into_iter().filter(is_chosen).map(|number| Vm::new(dir, number)).collect()
    }
}

pub async fn run(VmArgs { dir, command }: VmArgs) -> Result<()> {
    ensure!(
        dir.exists() || !matches!(command, VmCommand::Status | VmCommand::Down(_)),
        "there are no machines in {}; `troika vm up` makes them",
        dir.display()
    );
    match command {
        VmCommand::Up(options) => up(&dir, &options).await,
        VmCommand::Status => show(&NUMBERS.map(|number| Vm::new(&dir, number))),
        VmCommand::Down(choice) => qemu::stop(choice.machines(&dir).iter().map(|vm| &vm.qemu)),
        // An error would be printed into the connection.
        VmCommand::Relay { to } => network::relay(to).await.or(Ok(())),
        VmCommand::Keep { arguments } => supervisor::run(&arguments),
    }
}

async fn up(dir: &Path, options: &UpArgs) -> Result<()> {
    fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
    let (lock, machines) = (files::lock(dir, "`troika vm up`")?, options.choice.machines(dir));
    let (has_kvm, mut starts) = (!options.emulate && qemu::has_fast_kvm().await, Vec::new());
    for vm in machines.iter().filter(|vm| !vm.qemu.is_running()) {
        if !vm.exists() {
            let image = options.image.clone().map_or_else(latest_image, Ok)?;
            vm.create(&image, options.pccs.as_deref())?;
        }
        starts.push((vm, vm.hardware(has_kvm, options.uefi)?));
    }
    for (vm, hardware) in &starts {
        vm.start(hardware).await?;
    }
    drop(lock);
    if options.no_wait {
        return Ok(());
    }

    print_note(if has_kvm { "Booting." } else { "Booting under emulation, in a few minutes." });
    let deadline = Instant::now() + BOOT_TIMEOUT;
    for vm in &machines {
        while vm.describe_node().is_none() {
            ensure!(vm.qemu.is_running(), vm.qemu.exit_reason());
            if Instant::now() > deadline {
                bail!("VM {} has no node yet; see {}", vm.number, vm.screen_log().display());
            }
            sleep(PAUSE).await;
        }
    }
    show(&machines)?;
    if !has_kvm {
        print_line(
            "\nThese are emulated, so choose the patient timeouts when you form the cluster.",
        )?;
    }
    print_line(
        "\nOpen a console, and give it these addresses and codes. `troika vm down` powers them off.\n\
         Machines on one host are for a trial: they all fail together.",
    )
}

fn show(machines: &[Vm]) -> Result<()> {
    machines.iter().try_for_each(|vm| {
        let state = match vm.qemu.is_running() {
            true => vm.describe_node().unwrap_or("booting".into()),
            false => "off".into(),
        };
        print_line(format_args!("VM {}  {}  {state}", vm.number, network::console_url(vm.number)))
    })
}

fn latest_image() -> Result<PathBuf> {
    let entries = fs::read_dir(IMAGES).into_iter().flatten().flatten();
    let images = entries.filter(|entry| entry.path().extension().is_some_and(|it| it == "qcow2"));
    let latest = images.max_by_key(|entry| entry.metadata().and_then(|it| it.modified()).ok());
    let missing = "there is no image in dist; `make image` makes one, and --image names another";
    latest.map(|entry| entry.path()).context(missing)
}
