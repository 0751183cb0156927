//! Reads an app's code from a file or a folder on the operator's machine.

use std::collections::BTreeMap;
use std::io::ErrorKind::NotFound;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use troika_agent::files;
use troika_operations::app::{AppCode, CODE_BYTES_MAX, MODULES_MAX};
use walkdir::{DirEntry, WalkDir};

const MAINS: [&str; 6] =
    ["index.js", "index.mjs", "worker.js", "worker.mjs", "main.js", "src/index.js"];
const LEFT_OUT: [&str; 2] = ["node_modules", "package-lock.json"];
const TOO_LARGE: &str = "an app can have 1,000 modules, of 4 MiB together";
const BUNDLE: &str = "esbuild FILE --bundle --format=esm --outfile=app.js";

pub fn read(source: &Path) -> Result<AppCode> {
    if !source.is_dir() {
        let name = source.file_name().unwrap_or_default();
        let name = name.to_str().with_context(|| format!("the name {name:?} is not UTF-8"))?;
        let name = name.to_owned();
        let is_typescript = has_extension(source, &["ts", "mts", "tsx", "jsx"]);
        ensure!(!is_typescript, "{name} must be compiled to JavaScript first: {BUNDLE}");
        return Ok(AppCode { modules: [(name.clone(), read_module(source)?)].into(), main: name });
    }
    let (mut modules, mut bytes) = (BTreeMap::new(), 0);
    let is_wanted = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || LEFT_OUT.contains(&&*name))
    };
    for entry in WalkDir::new(source).follow_links(true).into_iter().filter_entry(is_wanted) {
        let entry = match entry {
            // Editors leave dangling links. If one was a needed module, its import fails later.
            Err(error) if error.io_error().is_some_and(|it| it.kind() == NotFound) => continue,
            entry => entry?,
        };
        if !entry.file_type().is_dir() && has_extension(entry.path(), &["js", "mjs", "json"]) {
            let name = entry.path().strip_prefix(source)?;
            let name = name.to_str().with_context(|| format!("the name {name:?} is not UTF-8"))?;
            let text = read_module(entry.path())?;
            bytes += text.len();
            ensure!(bytes <= CODE_BYTES_MAX && modules.len() < MODULES_MAX, TOO_LARGE);
            modules.insert(name.to_owned(), text);
        }
    }
    Ok(AppCode { main: choose_main(&modules)?, modules })
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    let extension = path.extension().unwrap_or_default();
    extensions.iter().any(|one| extension.eq_ignore_ascii_case(one))
}

fn read_module(path: &Path) -> Result<String> {
    let read = || {
        let metadata = path.metadata()?;
        ensure!(metadata.is_file(), "it is not a regular file");
        // UTF-16 takes twice the bytes.
        ensure!(metadata.len() <= 2 * CODE_BYTES_MAX as u64, TOO_LARGE);
        files::decode_text(&std::fs::read(path)?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn choose_main(modules: &BTreeMap<String, String>) -> Result<String> {
    let package = modules.get("package.json").and_then(|text| serde_json::from_str(text).ok());
    let package: serde_json::Value = package.unwrap_or_default();
    let declared = package["main"].as_str().map(|main| main.trim_start_matches("./"));
    let scripts: Vec<&str> =
        modules.keys().map(String::as_str).filter(|name| !name.ends_with(".json")).collect();
    match (declared.into_iter().chain(MAINS).find(|name| scripts.contains(name)), &scripts[..]) {
        (Some(main), _) | (None, &[main]) => Ok(main.to_owned()),
        (None, []) => bail!("the folder has no JavaScript. TypeScript is compiled first: {BUNDLE}"),
        _ => bail!("the folder needs an index.js, or a package.json whose \"main\" names a module"),
    }
}
