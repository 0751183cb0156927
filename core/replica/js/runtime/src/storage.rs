//! `env.kv`: its limits and its cost in steps.

use bytes::Bytes;
use troika_quickjs::{HostResult, HostValue, StepBudget};
use troika_wire::bundle::UnixMs;

use crate::natives::NativeArguments;

const KEY_BYTES_MAX: usize = 1024;
const VALUE_BYTES_MAX: usize = 1024 * 1024;
const STEPS_PER_READ: usize = 4000;
const STEPS_PER_WRITE: usize = 8000;
const STEPS_PER_WRITTEN_BYTE: usize = 4;
const STEPS_PER_LISTED_KEY: usize = 200;

pub type KeyVisitor<'a> = dyn FnMut(&str, bool) -> bool + 'a;

/// An app's keys as one request sees them, including its own writes.
pub trait AppStorage {
    fn get(&mut self, key: &str) -> Option<Bytes>;

    /// `None` deletes the key. Returns how many bytes of the old value had to be read.
    fn set(&mut self, key: &str, value: Option<Bytes>) -> usize;

    /// Visits the keys in order until `visit` returns false. Keys that this request has deleted are
    /// visited too, with `false`, because skipping them costs steps.
    fn list(&mut self, prefix: &str, after: Option<&str>, visit: &mut KeyVisitor);

    fn now(&mut self) -> UnixMs;
}

pub fn call(
    storage: &mut dyn AppStorage,
    name: &str,
    arguments: &NativeArguments,
    steps: &mut StepBudget,
) -> HostResult {
    let key = arguments.text(0).or(Err("A key must be a string."))?;
    if key.len() > KEY_BYTES_MAX {
        return Err("A key can have at most 1,024 bytes.".into());
    }
    steps.spend(if matches!(name, "put" | "delete") { STEPS_PER_WRITE } else { STEPS_PER_READ })?;
    match name {
        "get" => {
            let value = storage.get(&key);
            steps.spend(value.as_ref().map_or(0, Bytes::len))?;
            Ok(value.map_or(HostValue::Null, |it| HostValue::text(String::from_utf8_lossy(&it))))
        }
        "list" => {
            let (after, mut keys) = (arguments.text(1).ok(), Vec::new());
            let limit = arguments.count(2).unwrap_or(usize::MAX);
            storage.list(&key, after.as_deref(), &mut |key, exists| {
                let is_wanted =
                    keys.len() < limit && steps.spend(STEPS_PER_LISTED_KEY + key.len()).is_ok();
                keys.extend((is_wanted && exists).then(|| HostValue::text(key)));
                is_wanted
            });
            Ok(HostValue::List(keys))
        }
        "put" => {
            let why = "A value must be a string. JSON.stringify() makes one of most things.";
            let value = arguments.text(1).or(Err(why))?;
            if value.len() > VALUE_BYTES_MAX {
                return Err("A value can have at most 1 MiB.".into());
            }
            steps.spend(STEPS_PER_WRITTEN_BYTE * (key.len() + value.len()))?;
            let value = Some(value.into_owned().into());
            steps.spend(storage.set(&key, value)).map(|()| HostValue::Null)
        }
        _ => steps.spend(storage.set(&key, None)).map(|()| HostValue::Null),
    }
}
