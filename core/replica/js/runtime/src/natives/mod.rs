//! Native functions behind the web APIs. Each is pure, and is charged in steps.

mod forms;
mod hashes;
mod panics;
mod text;
mod urls;

use std::borrow::Cow;

use troika_quickjs::{HostArgument, HostResult, StepBudget};

const BYTES_PER_STEP: usize = 4;
const WRONG_TYPE: &str = "An argument has the wrong type.";

pub struct NativeArguments<'a>(&'a [HostArgument<'a>]);

impl<'a> NativeArguments<'a> {
    /// The first argument is the function's name.
    pub fn parse(
        all: &'a [HostArgument<'a>],
        steps: &mut StepBudget,
    ) -> Result<(Cow<'a, str>, Self), String> {
        steps.spend(all.iter().map(|one| one.size_bytes()).sum::<usize>() / BYTES_PER_STEP)?;
        Ok((Self(all).text(0)?, Self(all.get(1..).unwrap_or_default())))
    }

    pub fn text(&self, index: usize) -> Result<Cow<'a, str>, String> {
        self.0.get(index).and_then(|one| one.text()).ok_or_else(|| WRONG_TYPE.into())
    }

    /// Text is converted to UTF-8.
    pub fn bytes(&self, index: usize) -> Result<Cow<'a, [u8]>, String> {
        if let Some(HostArgument::Bytes(bytes)) = self.0.get(index) {
            return Ok(Cow::Borrowed(bytes));
        }
        Ok(match self.text(index)? {
            Cow::Borrowed(text) => text.as_bytes().into(),
            Cow::Owned(text) => text.into_bytes().into(),
        })
    }

    pub fn count(&self, index: usize) -> Result<usize, String> {
        match self.0.get(index) {
            Some(HostArgument::Number(number @ 0.0..)) => Ok(*number as usize),
            _ => Err(WRONG_TYPE.into()),
        }
    }
}

pub fn call(name: &str, arguments: &NativeArguments, steps: &mut StepBudget) -> HostResult {
    let native = match name {
        "encode" => text::encode,
        "decode" => text::decode,
        "encoding" => text::encoding,
        "parse url" => urls::parse,
        "change url" => urls::change,
        "parse query" => forms::parse_query,
        "escape for query" => forms::escape_for_query,
        "parse multipart" => forms::parse_multipart,
        "digest" => hashes::digest,
        "hmac" => hashes::hmac,
        "pbkdf2" => hashes::pbkdf2,
        _ => return Err("That is unavailable outside a request.".into()),
    };
    panics::catch_panic(|| native(arguments, steps))
        .unwrap_or_else(|| Err("That input cannot be read.".into()))
}
