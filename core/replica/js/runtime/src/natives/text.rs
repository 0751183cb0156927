//! `TextEncoder` and `TextDecoder`.

use encoding_rs::{Encoding, REPLACEMENT};
use troika_quickjs::{HostResult, HostValue, StepBudget};

use super::NativeArguments;

pub fn encode(arguments: &NativeArguments, _: &mut StepBudget) -> HostResult {
    Ok(HostValue::Bytes(arguments.bytes(0)?.into_owned().into()))
}

/// Returns the name of the encoding that a label stands for.
pub fn encoding(arguments: &NativeArguments, _: &mut StepBudget) -> HostResult {
    let name = |encoding: &'static Encoding| HostValue::Text(encoding.name().to_ascii_lowercase());
    Ok(find(&arguments.text(0)?).map_or(HostValue::Null, name))
}

/// Takes a label, bytes, and whether an error is fatal. A byte order mark is kept.
pub fn decode(arguments: &NativeArguments, steps: &mut StepBudget) -> HostResult {
    let encoding = find(&arguments.text(0)?).ok_or("There is no such encoding.")?;
    let bytes = arguments.bytes(1)?;
    steps.spend(bytes.len())?;
    match encoding.decode_without_bom_handling(&bytes) {
        (_, true) if arguments.count(2) == Ok(1) => {
            Err(format!("The bytes are not valid {}.", encoding.name()))
        }
        (text, _) => Ok(HostValue::text(text)),
    }
}

fn find(label: &str) -> Option<&'static Encoding> {
    Encoding::for_label(label.as_bytes()).filter(|encoding| *encoding != REPLACEMENT)
}
