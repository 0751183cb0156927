//! `TextEncoder` and `TextDecoder`.

use encoding_rs::{Encoding, REPLACEMENT};
use troika_quickjs::{Steps, Value};

use super::Arguments;

pub fn encode(arguments: &Arguments, _: &mut Steps) -> Result<Value, String> {
    Ok(Value::Bytes(arguments.bytes(0)?.into_owned().into()))
}

/// The name that a label stands for.
pub fn encoding(arguments: &Arguments, _: &mut Steps) -> Result<Value, String> {
    let name = |encoding: &'static Encoding| Value::Text(encoding.name().to_ascii_lowercase());
    Ok(find(&arguments.text(0)?).map_or(Value::Null, name))
}

/// Takes a label, bytes, and whether an error is fatal. A byte order mark is kept.
pub fn decode(arguments: &Arguments, steps: &mut Steps) -> Result<Value, String> {
    let encoding = find(&arguments.text(0)?).ok_or("There is no such encoding.")?;
    let bytes = arguments.bytes(1)?;
    steps.spend(bytes.len())?;
    match encoding.decode_without_bom_handling(&bytes) {
        (_, true) if arguments.count(2) == Ok(1) => {
            Err(format!("The bytes are not valid {}.", encoding.name()))
        }
        (text, _) => Ok(Value::text(text)),
    }
}

fn find(label: &str) -> Option<&'static Encoding> {
    Encoding::for_label(label.as_bytes()).filter(|encoding| *encoding != REPLACEMENT)
}
