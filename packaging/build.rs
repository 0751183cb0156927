//! Embeds the console in the `troika` binary, for `cargo install`. In a checkout,
//! `.cargo/config.toml` turns this off, and `make` puts the console beside the binary.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, ensure};
use walkdir::WalkDir;

const SOURCES: &str = "../console";
const NO_NPM: &str = "Troika's console is built with npm, which was not found. Install Node.js 18 or \
    later with npm, or set TROIKA_CONSOLE=apart to build troika without its console";

fn main() -> anyhow::Result<()> {
    println!("cargo::rerun-if-env-changed=TROIKA_CONSOLE");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut pages = String::new();
    if env::var_os("TROIKA_CONSOLE").is_none_or(|place| place != "apart") {
        println!("cargo::rerun-if-changed={SOURCES}");
        let built = build_console(&out)?;
        for path in files(&built) {
            let path = path?;
            pages += &format!("({:?}, include_bytes!({path:?})),\n", path.strip_prefix(&built)?);
        }
    }
    Ok(fs::write(out.join("console.rs"), format!("&[{pages}]"))?)
}

/// Builds in a copy, because a build script may write only to its output folder.
fn build_console(out: &Path) -> anyhow::Result<PathBuf> {
    let (copy, built) = (out.join("sources"), out.join("built"));
    for path in files(Path::new(SOURCES)) {
        let path = path?;
        let target = copy.join(path.strip_prefix(SOURCES)?);
        target.parent().into_iter().try_for_each(fs::create_dir_all)?;
        fs::copy(&path, target)?;
    }
    let build = ["run", "build", "--", "--emptyOutDir", "--outDir", "../built"];
    for arguments in [&["ci", "--no-audit", "--no-fund", "--include=dev"][..], &build] {
        let mut npm = Command::new("npm");
        let status = npm.args(arguments).current_dir(&copy).stdout(std::io::stderr()).status();
        ensure!(status.ok().context(NO_NPM)?.success(), "`npm {}` failed", arguments.join(" "));
    }
    Ok(built)
}

fn files(dir: &Path) -> impl Iterator<Item = walkdir::Result<PathBuf>> {
    let all = WalkDir::new(dir).into_iter().filter_entry(|one| one.file_name() != "node_modules");
    let files = all.filter(|one| !one.as_ref().is_ok_and(|one| one.file_type().is_dir()));
    files.map(|one| one.map(walkdir::DirEntry::into_path))
}
