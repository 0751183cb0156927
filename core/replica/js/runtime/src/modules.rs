//! Holds the modules of an app and of the web APIs, and resolves imports.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};

use troika_operations::app::AppCode;
use troika_wire::level::Level;

use crate::STRICT_LEVEL;
use crate::log::truncate;

/// Cannot collide with an app's modules, whose paths never begin with a slash.
const WEB_FOLDER: &str = "/troika/";
pub const WEB_MAIN: &CStr = c"/troika/main.js";
/// The specifier by which the web APIs import the app's main module.
const APP: &str = "troika:app";

macro_rules! web {
    ($folder:literal: $($name:literal)+) => {
        [$(($name, include_str!(concat!("../", $folder, "/", $name)))),+]
    };
}

const WEB: [(&str, &str); 20] = web! { "web":
    "blob.js" "body.js" "bytes.js" "clone.js" "console.js" "cookies.js" "crypto.js" "encoding.js"
    "env.js" "form.js" "globals.js" "headers.js" "host.js" "locales.js" "main.js" "messages.js"
    "options.js" "stream.js" "unavailable.js" "url.js"
};

/// Below [`STRICT_LEVEL`], these replace the modules with the same names.
const WEB_LEVEL_3: [(&str, &str); 10] = web! { "web-level-3":
    "clone.js" "cookies.js" "crypto.js" "env.js" "globals.js" "host.js" "main.js" "messages.js"
    "stream.js" "unavailable.js"
};

pub struct Modules {
    main: String,
    sources: BTreeMap<String, CString>,
}

impl Modules {
    pub fn web(level: Level) -> Self {
        let mut texts = BTreeMap::from(WEB);
        if level < STRICT_LEVEL {
            texts.extend(WEB_LEVEL_3);
        }
        let source = |(name, text)| (format!("{WEB_FOLDER}{name}"), to_c_string(text));
        Self { main: String::new(), sources: texts.into_iter().map(source).collect() }
    }

    pub fn from_code(AppCode { main, modules }: AppCode) -> Result<Self, String> {
        let is_plain = |name: &str| {
            name.len() <= 255
                && !name.contains(char::is_control)
                && name.split('/').all(|part| !matches!(part, "" | "." | ".."))
        };
        if let Some(name) = modules.keys().find(|name| !is_plain(name)) {
            return Err(format!("{:?} is no path within an app.", truncate(name, 300)));
        }
        if !modules.contains_key(&main) {
            return Err(format!("The app has no module {:?}.", truncate(&main, 300)));
        }
        let sources = modules.into_iter().map(|(name, text)| {
            let source = as_script(&name, text.strip_prefix('\u{feff}').unwrap_or(&text));
            (name, source)
        });
        Ok(Self { main, sources: sources.collect() })
    }

    pub fn size_bytes(&self) -> usize {
        self.sources.values().map(|source| source.count_bytes()).sum()
    }

    pub fn source(&self, module: &str) -> Option<&CStr> {
        self.sources.get(module).map(CString::as_c_str)
    }

    pub fn resolve(&self, importer: &str, specifier: &str) -> Result<String, String> {
        if importer.starts_with(WEB_FOLDER) {
            let in_web_folder = specifier.replacen("./", WEB_FOLDER, 1);
            return Ok(if specifier == APP { self.main.clone() } else { in_web_folder });
        }
        let import_error =
            |why: &str| format!("{importer} imports \"{}\": {why}", truncate(specifier, 80));
        if !specifier.starts_with("./") && !specifier.starts_with("../") {
            return Err(import_error(
                "an app has only its own files, and no Node.js. Bundle packages into it, such as with esbuild.",
            ));
        }
        let mut path: Vec<&str> = importer.split('/').collect();
        path.pop();
        for part in specifier.split('/').filter(|part| *part != ".") {
            match part {
                ".." => drop(path.pop().ok_or_else(|| import_error("that is outside the app."))?),
                name => path.push(name),
            }
        }
        let name = path.join("/");
        let candidates = [name.clone(), format!("{name}.js"), format!("{name}/index.js")];
        let found = candidates.into_iter().find(|name| self.sources.contains_key(name));
        found.ok_or_else(|| import_error("the app has no such file."))
    }
}

fn as_script(name: &str, text: &str) -> CString {
    if !name.ends_with(".json") {
        return to_c_string(text);
    }
    let escaped = text.replace('\\', r"\\").replace('\'', r"\'");
    let escaped = escaped.replace('\n', r"\n").replace('\r', r"\r");
    to_c_string(&format!("export default JSON.parse('{escaped}')"))
}

/// A zero byte is legal only in a string, a pattern or a comment, where its escape means the same.
fn to_c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\x00")).unwrap_or_default()
}
