//! What the web's APIs leave to libraries. Each is a function of its arguments, paid for in steps.

mod containment;
mod forms;
mod hashes;
mod text;
mod urls;

use std::borrow::Cow;

use troika_quickjs::{Argument, Steps, Value};

const BYTES_PER_STEP: usize = 4;
const WRONG_TYPE: &str = "An argument has the wrong type.";

pub struct Arguments<'a>(&'a [Argument<'a>]);

impl<'a> Arguments<'a> {
    /// The first names the function.
    pub fn of(all: &'a [Argument<'a>], steps: &mut Steps) -> Result<(Cow<'a, str>, Self), String> {
        steps.spend(all.iter().map(|one| one.size_bytes()).sum::<usize>() / BYTES_PER_STEP)?;
        Ok((Self(all).text(0)?, Self(all.get(1..).unwrap_or_default())))
    }

    pub fn text(&self, index: usize) -> Result<Cow<'a, str>, String> {
        self.0.get(index).and_then(|one| one.text()).ok_or_else(|| WRONG_TYPE.into())
    }

    /// Text counts as its UTF-8.
    pub fn bytes(&self, index: usize) -> Result<Cow<'a, [u8]>, String> {
        if let Some(Argument::Bytes(bytes)) = self.0.get(index) {
            return Ok(Cow::Borrowed(bytes));
        }
        Ok(match self.text(index)? {
            Cow::Borrowed(text) => text.as_bytes().into(),
            Cow::Owned(text) => text.into_bytes().into(),
        })
    }

    pub fn count(&self, index: usize) -> Result<usize, String> {
        match self.0.get(index) {
            Some(Argument::Number(number @ 0.0..)) => Ok(*number as usize),
            _ => Err(WRONG_TYPE.into()),
        }
    }
}

pub fn call(name: &str, arguments: &Arguments, steps: &mut Steps) -> Result<Value, String> {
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
    containment::contain(|| native(arguments, steps))
        .unwrap_or_else(|| Err("That input cannot be read.".into()))
}
