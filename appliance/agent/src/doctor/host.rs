//! Checks the host's SGX support, as the kernel and the file system report it.

use std::fs::{self, OpenOptions};
use std::io::ErrorKind;
use std::path::Path;

use super::{CheckResult, fail};

const DEVICES: [(&str, &str); 2] = [("dev/sgx_enclave", "sgx"), ("dev/sgx_provision", "sgx_prv")];
const LIBRARY_DIRS: [&str; 3] = ["usr/lib/x86_64-linux-gnu", "usr/lib64", "usr/lib"];
/// File name prefixes, each with the Intel package that provides the file.
const QUOTING_FILES: [(&str, &str); 4] = [
    ("libsgx_dcap_ql.so", "libsgx-dcap-ql"),
    ("libsgx_qe3.signed.so", "libsgx-ae-qe3"),
    ("libsgx_pce.signed.so", "libsgx-ae-pce"),
    ("libdcap_quoteprov.so", "libsgx-dcap-default-qpl"),
];
const QUOTING_SETTINGS: &str = "etc/sgx_default_qcnl.conf";

/// The host, given by its root folder.
pub struct SgxHost<'a>(pub &'a Path);

impl SgxHost<'_> {
    fn list(&self, dir: &str) -> impl Iterator<Item = fs::DirEntry> + use<> {
        fs::read_dir(self.0.join(dir)).into_iter().flatten().flatten()
    }

    pub fn processor(&self) -> CheckResult {
        let cpuinfo = fs::read_to_string(self.0.join("proc/cpuinfo")).unwrap_or_default();
        let has = |word| cpuinfo.split_whitespace().any(|one| one == word);
        if !has("GenuineIntel") {
            fail("this is not an Intel processor, so it has no SGX", "use a Xeon with SGX.")
        } else if !has("sgx") && has("hypervisor") {
            fail(
                "this virtual machine has no access to SGX",
                "on a host with SGX, give it the host's processor type and some enclave memory (EPC).",
            )
        } else if !has("sgx") {
            fail(
                "the processor lacks SGX, or it is switched off",
                "switch SGX on in the firmware's setup, and run Linux 5.11 or later.",
            )
        } else if !has("sgx_lc") {
            fail(
                "the processor has SGX, but no flexible launch control",
                "unlock launch control in the firmware's setup, or use a newer Xeon.",
            )
        } else {
            Ok("it has SGX with flexible launch control".into())
        }
    }

    pub fn devices(&self) -> CheckResult {
        for (device, group) in DEVICES {
            match OpenOptions::new().read(true).write(true).open(self.0.join(device)) {
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    return fail(
                        format!("this user may not open /{device}"),
                        format!("add the user to the group {group}, and log in again."),
                    );
                }
                Err(_) => {
                    return fail(
                        format!("there is no /{device} to open"),
                        "run Linux 5.11 or later on a processor with SGX; in a container, pass the device in.",
                    );
                }
            }
        }
        Ok("/dev/sgx_enclave and /dev/sgx_provision can be opened".into())
    }

    pub fn enclave_memory(&self, needed_mib: u64) -> CheckResult {
        let sizes = self
            .list("sys/devices/system/node")
            .filter_map(|node| fs::read_to_string(node.path().join("x86/sgx_total_bytes")).ok());
        let mib = sizes.filter_map(|size| size.trim().parse::<u64>().ok()).sum::<u64>() >> 20;
        let fix = "raise the enclave memory (EPC, or PRMRR) in the firmware's setup or the virtual machine's settings.";
        match mib {
            0 => fail("the kernel reports none, or is older than 5.17 and cannot say", fix),
            _ if mib < needed_mib => fail(
                format!(
                    "there are {mib} MiB and a node needs {needed_mib}, so paging would make it very slow"
                ),
                fix,
            ),
            _ => Ok(format!("{mib} MiB")),
        }
    }

    pub fn quoting_service(&self) -> CheckResult {
        let entries = LIBRARY_DIRS.iter().flat_map(|dir| self.list(dir));
        let names: Vec<String> =
            entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        let missing = QUOTING_FILES
            .iter()
            .filter(|(file, _)| !names.iter().any(|name| name.starts_with(file)));
        let packages: Vec<&str> = missing.map(|(_, package)| *package).collect();
        if !packages.is_empty() {
            fail(
                "Intel's quoting libraries or enclaves are missing",
                format!("install Intel's packages {}.", packages.join(", ")),
            )
        } else if !self.0.join(QUOTING_SETTINGS).exists() {
            fail(
                "the quoting library has no PCCS configured to get this platform's certificate from",
                format!("set pccs_url in /{QUOTING_SETTINGS}."),
            )
        } else {
            Ok("Intel's quoting libraries and enclaves are installed".into())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_missing_requirement_is_reported_until_it_is_fixed() {
        let root = tempfile::tempdir().unwrap();
        let machine = SgxHost(root.path());
        let memory = "sys/devices/system/node/node0/x86/sgx_total_bytes";
        let fixes = [
            ("not an Intel processor", "proc/cpuinfo", "GenuineIntel hypervisor"),
            ("virtual machine", "proc/cpuinfo", "GenuineIntel"),
            ("switched off", "proc/cpuinfo", "GenuineIntel sgx"),
            ("launch control", "proc/cpuinfo", "GenuineIntel hypervisor sgx sgx_lc"),
            ("no /dev/sgx_enclave", "dev/sgx_enclave", ""),
            ("no /dev/sgx_provision", "dev/sgx_provision", ""),
            ("reports none", memory, "98566144\n"),
            ("94 MiB and a node needs 1000", memory, "2147483648\n"),
            ("packages libsgx-dcap-ql, ", "usr/lib64/libsgx_dcap_ql.so.1", ""),
            ("packages libsgx-ae-qe3, ", "usr/lib64/libsgx_qe3.signed.so.1", ""),
            ("packages libsgx-ae-pce, ", "usr/lib64/libsgx_pce.signed.so.1", ""),
            ("packages libsgx-dcap-default-qpl.", "usr/lib/libdcap_quoteprov.so.1", ""),
            ("set pccs_url", QUOTING_SETTINGS, ""),
        ];
        let first_fault = || {
            let outcomes = [
                machine.processor(),
                machine.devices(),
                machine.enclave_memory(1000),
                machine.quoting_service(),
            ];
            outcomes.into_iter().find_map(Result::err).map(|fail| fail.cause + &fail.fix)
        };
        for (words, file, text) in fixes {
            assert!(first_fault().unwrap().contains(words), "{:?}", first_fault());
            fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
            fs::write(root.path().join(file), text).unwrap();
        }
        assert_eq!(first_fault(), None);
    }
}
