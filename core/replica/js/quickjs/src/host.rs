//! All that a script can reach outside its heap.

use std::borrow::Cow;
use std::ffi::CStr;

use bytes::Bytes;

use crate::Steps;

pub trait Host {
    /// For the global function `host`. An error is thrown as a `TypeError`. If the steps run out,
    /// the script stops, whatever is returned.
    fn call(&mut self, arguments: &[Argument], steps: &mut Steps) -> Result<Value, String>;

    /// For `Date`, in milliseconds.
    fn now(&mut self) -> i64;

    /// The name of the module that `importer` means by `specifier`.
    fn resolve(&self, importer: &str, specifier: &str) -> Result<String, String>;

    fn source(&self, module: &str) -> Option<&CStr>;
}

#[derive(Clone, Copy, Debug)]
pub enum Argument<'a> {
    /// Also for any type that is not below.
    Nothing,
    Number(f64),
    /// UTF-8, but for surrogates that have no partner.
    Text(&'a [u8]),
    /// A `Uint8Array`.
    Bytes(&'a [u8]),
}

impl<'a> Argument<'a> {
    pub fn text(self) -> Option<Cow<'a, str>> {
        let Self::Text(bytes) = self else { return None };
        let mend = |chunk: std::str::Utf8Chunk<'a>| {
            // A surrogate makes three invalid chunks, and is one character.
            [chunk.valid(), if chunk.invalid() == [0xed] { "\u{fffd}" } else { "" }]
        };
        Some(
            str::from_utf8(bytes)
                .map_or_else(|_| bytes.utf8_chunks().flat_map(mend).collect(), Cow::Borrowed),
        )
    }

    pub fn size_bytes(self) -> usize {
        if let Self::Text(bytes) | Self::Bytes(bytes) = self { bytes.len() } else { 0 }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    #[default]
    Null,
    Number(f64),
    Text(String),
    Bytes(Bytes),
    List(Vec<Value>),
}

impl Value {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into())
    }

    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self::List(items.into_iter().collect())
    }
}
