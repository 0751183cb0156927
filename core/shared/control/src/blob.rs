//! Bytes that are base64 in JSON.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use troika_wire::codec::{DecodeError, decode, encode};

/// Bytes, encoded as base64.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Blob(#[cfg_attr(feature = "schema", schemars(with = "String"))] pub Vec<u8>);

impl Blob {
    pub fn encode(value: &impl Serialize) -> Self {
        Self(encode(value))
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, DecodeError> {
        decode(&self.0)
    }
}

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => serializer.serialize_str(&STANDARD.encode(&self.0)),
            false => serializer.serialize_bytes(&self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.is_human_readable() {
            true => STANDARD.decode(String::deserialize(deserializer)?).map_err(Error::custom),
            false => Vec::deserialize(deserializer),
        }
        .map(Self)
    }
}
