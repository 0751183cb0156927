//! Recompiles the QuickJS that ships with `rquickjs`, with metering added. This copy is linked as a
//! whole archive, so the bindings call it instead of their own.

mod edits;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, ensure};

/// The workspace pins `rquickjs` to this version. Replicas must agree on step counts, so another
/// version needs a new level.
const BINDINGS_VERSION: &str = "0.15.0";
const SOURCES: [&str; 4] = ["quickjs.c", "libregexp.c", "libunicode.c", "dtoa.c"];

fn main() -> anyhow::Result<()> {
    println!("cargo:rerun-if-changed=c");
    println!("cargo:rerun-if-env-changed=CLIPPY_ARGS");
    // Clippy links nothing.
    if env::var_os("CLIPPY_ARGS").is_some() {
        return Ok(());
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let original = find_sources(&out)?;
    let mut build = cc::Build::new();
    for name in SOURCES {
        let text = edits::apply(name, &fs::read_to_string(original.join(name))?)?;
        fs::write(out.join(name), format!("#include \"instrument.h\"\n{text}"))?;
        build.file(out.join(name));
    }
    build
        .file("c/meter.c")
        .includes([Path::new("c"), &original])
        .define("_GNU_SOURCE", None)
        .define("NDEBUG", None)
        // `Atomics.wait` blocks.
        .define("__STDC_NO_ATOMICS__", "1")
        .flags(["-ffp-contract=off", "-fwrapv", "-funsigned-char", "-ftls-model=initial-exec"])
        .opt_level(if env::var("PROFILE")? == "release" { 2 } else { 1 })
        .debug(false)
        .warnings(false)
        .link_lib_modifier("+whole-archive")
        .try_compile("metered_quickjs")?;
    Ok(())
}

/// Cargo has downloaded the sources by now. Querying this workspace would download more crates.
fn find_sources(out: &Path) -> anyhow::Result<PathBuf> {
    let manifest = out.join("finder/Cargo.toml");
    fs::create_dir_all(out.join("finder"))?;
    let text = format!(
        "[package]\nname = 'finder'\nedition = '2024'\n[lib]\npath = 'none.rs'\n[workspace]\n\
         [dependencies]\nrquickjs-sys = '={BINDINGS_VERSION}'\n"
    );
    fs::write(&manifest, text)?;
    let answer = Command::new(env::var("CARGO")?)
        .args(["metadata", "--offline", "--format-version=1", "--filter-platform"])
        .arg(env::var("TARGET")?)
        .arg("--manifest-path")
        .arg(manifest)
        .output()?;
    ensure!(answer.status.success(), "{}", String::from_utf8_lossy(&answer.stderr));
    let metadata: serde_json::Value = serde_json::from_slice(&answer.stdout)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let found = packages.find(|package| package["name"] == "rquickjs-sys");
    let manifest = found.and_then(|package| package["manifest_path"].as_str());
    Ok(Path::new(manifest.context("cargo knows no rquickjs-sys")?).with_file_name("quickjs"))
}
