//! The interface through which a script reaches anything outside its heap.

use std::borrow::Cow;
use std::ffi::CStr;

use bytes::Bytes;

use crate::StepBudget;

pub type HostResult = Result<HostValue, String>;

pub trait ScriptHost {
    /// Implements the global function `host`. An error is thrown as a `TypeError`. If the steps run
    /// out, the script stops regardless of the result.
    fn call(&mut self, arguments: &[HostArgument], steps: &mut StepBudget) -> HostResult;

    /// The time for `Date`, in milliseconds.
    fn now(&mut self) -> i64;

    /// Resolves `specifier`, as imported by `importer`, to a module name.
    fn resolve(&self, importer: &str, specifier: &str) -> Result<String, String>;

    fn source(&self, module: &str) -> Option<&CStr>;
}

#[derive(Clone, Copy, Debug)]
pub enum HostArgument<'a> {
    /// Also stands for any type that is not listed below.
    Nothing,
    Number(f64),
    /// UTF-8, except for unpaired surrogates.
    Text(&'a [u8]),
    /// A `Uint8Array`.
    Bytes(&'a [u8]),
}

impl<'a> HostArgument<'a> {
    pub fn text(self) -> Option<Cow<'a, str>> {
        let Self::Text(bytes) = self else { return None };
        let replace_invalid = |chunk: std::str::Utf8Chunk<'a>| {
            // A surrogate makes three invalid chunks, and is one character.
            [chunk.valid(), if chunk.invalid() == [0xed] { "\u{fffd}" } else { "" }]
        };
        Some(str::from_utf8(bytes).map_or_else(
            |_| bytes.utf8_chunks().flat_map(replace_invalid).collect(),
            Cow::Borrowed,
        ))
    }

    pub fn size_bytes(self) -> usize {
        if let Self::Text(bytes) | Self::Bytes(bytes) = self { bytes.len() } else { 0 }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum HostValue {
    #[default]
    Null,
    Number(f64),
    Text(String),
    Bytes(Bytes),
    List(Vec<HostValue>),
}

impl HostValue {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into())
    }

    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self::List(items.into_iter().collect())
    }
}
