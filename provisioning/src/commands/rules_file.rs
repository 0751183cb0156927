//! Parses a `troika.toml`, and adds line numbers to errors in it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use toml::Spanned;
use toml::de::{DeTable, DeValue};
use troika_agent::files;
use troika_operations::site::{Rules, to_nfc};

pub struct RulesFile {
    pub rules: Rules,
    path: PathBuf,
    /// Each path, pattern and header name, with its line.
    names: Vec<(String, usize)>,
}

impl RulesFile {
    pub fn read(path: &Path) -> Result<Self> {
        let parse = || {
            let text = files::decode_text(&std::fs::read(path)?)?;
            let mut found = Vec::new();
            for (_, value) in DeTable::parse(&text)?.into_inner() {
                gather_names(value, &mut found);
            }
            found.sort_by_key(|(_, offset)| *offset);
            let (mut line, mut counted) = (1, 0);
            for (name, place) in &mut found {
                line += text[counted..*place].matches('\n').count();
                counted = std::mem::replace(place, line);
                Rules::check_header_name(name).map_err(|why| anyhow!("line {line}: {why}"))?;
            }
            let rules = toml::from_str::<Rules>(&text)?.into_nfc();
            anyhow::Ok(Self { rules, path: path.to_owned(), names: found })
        };
        parse().with_context(|| files::cannot_use(path))
    }

    /// The error for a rejected rule begins with that rule's path or name, in quotes.
    pub fn add_location(&self, error: anyhow::Error) -> anyhow::Error {
        let why = error.to_string();
        let place = self.path.display();
        match self.names.iter().find(|(name, _)| why.starts_with(&format!("{name:?}"))) {
            Some((_, line)) => error.context(format!("{place}, line {line}")),
            None => error.context(place.to_string()),
        }
    }
}

/// Collects names with their offsets. In a table only the keys count, not the header values.
fn gather_names(value: Spanned<DeValue>, found: &mut Vec<(String, usize)>) {
    let offset = value.span().start;
    match value.into_inner() {
        DeValue::String(text) => found.push((to_nfc(&text).into_owned(), offset)),
        DeValue::Array(items) => items.into_iter().for_each(|item| gather_names(item, found)),
        DeValue::Table(table) => {
            for (key, value) in table {
                found.push((to_nfc(key.get_ref()).into_owned(), key.span().start));
                if value.get_ref().is_table() {
                    gather_names(value, found);
                }
            }
        }
        _ => {}
    }
}
