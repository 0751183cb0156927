//! One virtual machine: its disk, its seed and its hardware.

use std::fs::{self, OpenOptions};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::qemu::{self, Qemu};
use super::{network, screen};

const DISK: &str = "disk.qcow2";
const DISK_SIZE: &str = "16G";
const SEED: &str = "seed";
const SCREEN_LOG: &str = "serial.log";
/// This file exists if the image is for hardware enclaves.
const SGX_MARKER: &str = "needs-sgx";
const SGX_IMAGE_SUFFIX: &str = "-sgx.qcow2";
const FIRMWARES: [&str; 3] =
    ["/usr/share/ovmf/OVMF.fd", "/usr/share/edk2/x64/OVMF.4m.fd", "/usr/share/OVMF/OVMF_CODE.fd"];

pub struct Vm {
    pub number: u8,
    pub qemu: Qemu,
}

impl Vm {
    pub fn new(dir: &Path, number: u8) -> Self {
        Self { number, qemu: Qemu(dir.join(format!("vm-{number}"))) }
    }

    pub fn exists(&self) -> bool {
        self.path(DISK).exists()
    }

    fn needs_sgx(&self) -> bool {
        self.path(SGX_MARKER).exists()
    }

    pub fn screen_log(&self) -> PathBuf {
        self.path(SCREEN_LOG)
    }

    /// Existing seed files are kept.
    pub fn create(&self, image: &Path, pccs: Option<&str>) -> Result<()> {
        let needs_sgx = image.to_string_lossy().ends_with(SGX_IMAGE_SUFFIX);
        ensure!(!needs_sgx || pccs.is_some(), "an sgx image needs --pccs");
        fs::create_dir_all(self.path(SEED))?;
        let temporary = std::path::absolute(self.path("disk.new"))?;
        fs::copy(image, &temporary).with_context(|| format!("cannot copy {}", image.display()))?;
        let mut resize = Command::new("qemu-img");
        let resized =
            resize.args(["resize", "-f", "qcow2"]).arg(&temporary).arg(DISK_SIZE).output();
        let resized = resized.context(qemu::MISSING)?;
        let stderr = String::from_utf8_lossy(&resized.stderr);
        ensure!(resized.status.success(), "cannot use {}: {}", image.display(), stderr.trim());

        for (name, text) in network::seed(self.number, pccs) {
            let path = self.path(SEED).join(name);
            if !path.exists() {
                fs::write(path, text)?;
            }
        }
        if needs_sgx {
            fs::write(self.path(SGX_MARKER), "")?;
        }
        Ok(fs::rename(temporary, self.path(DISK))?)
    }

    /// Chooses the VM's hardware, and returns it as QEMU arguments.
    pub fn hardware(&self, has_kvm: bool, has_uefi: bool) -> Result<String> {
        let opens = |device| OpenOptions::new().read(true).write(true).open(device).is_ok();
        let mut arguments = if self.needs_sgx() {
            let objects = Command::new(qemu::PROGRAM).args(["-object", "help"]).output();
            let objects = objects.context(qemu::MISSING)?.stdout;
            ensure!(
                has_kvm
                    && ["/dev/sgx_vepc", "/dev/sgx_provision"].into_iter().all(opens)
                    && String::from_utf8_lossy(&objects).contains("memory-backend-epc"),
                "an sgx image needs KVM, /dev/sgx_vepc, /dev/sgx_provision, and a QEMU with \
                 memory-backend-epc. Without those, try one from `make image SGX_MODE=SIM`"
            );
            "-accel kvm -cpu host,+sgx-provisionkey -smp 2 \
             -object memory-backend-epc,id=epc,size=1280M,prealloc=on \
             -machine sgx-epc.0.memdev=epc,sgx-epc.0.node=0"
        } else if has_kvm {
            "-accel kvm -cpu host -smp 2"
        } else {
            "-accel tcg -cpu max"
        }
        .to_owned();
        if has_uefi {
            let firmware = FIRMWARES.into_iter().find(|path| Path::new(path).exists());
            arguments += " -bios ";
            arguments += firmware.context("UEFI needs the package ovmf")?;
        }
        Ok(arguments)
    }

    pub async fn start(&self, hardware: &str) -> Result<()> {
        let (number, relay) = (self.number, self.path(network::RELAY));
        fs::remove_file(&relay).ok();
        std::os::unix::fs::symlink(std::env::current_exe()?, relay)?;
        fs::write(self.screen_log(), "")?;
        let arguments = format!(
            "-name troika-{number} -machine q35 -m 2048 {hardware}
             -device VGA -device virtio-rng-pci -device i6300esb
             -drive if=none,id=disk,format=qcow2,file={DISK} -device virtio-blk-pci,drive=disk,bootindex=0
             -drive if=virtio,readonly=on,format=raw,file.driver=vvfat,file.dir={SEED},file.label=cidata
             -device virtio-net-pci,netdev=cable,romfile=,mac=52:54:00:54:00:0{number}
             -chardev socket,id=serial,path=serial,server=on,wait=off,logfile={SCREEN_LOG},logappend=on
             -serial chardev:serial"
        );
        let netdev = network::netdev(number, self.needs_sgx());
        let arguments = arguments.split_whitespace().chain(["-netdev", &netdev]);
        self.qemu.start(&Vec::from_iter(arguments)).await
    }

    /// The node's state on the VM's latest screen, once the node answers.
    pub fn describe_node(&self) -> Option<String> {
        screen::describe_node(&String::from_utf8_lossy(&fs::read(self.screen_log()).ok()?))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.qemu.0.join(name)
    }
}
