//! Transaction ids.

use std::fmt;
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// 32 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(with = "String", rename = "TransactionId")
)]
pub struct TxnId {
    /// Counts from 1, in the order in which transactions begin.
    pub number: u64,
    /// Keeps ids unique when a cluster restored from a backup reuses numbers.
    pub salt: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("a transaction's id has 32 hex digits")]
pub struct TxnIdError;

impl fmt::Display for TxnId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:016x}{:016x}", self.salt, self.number)
    }
}

impl FromStr for TxnId {
    type Err = TxnIdError;

    fn from_str(text: &str) -> Result<Self, TxnIdError> {
        let mut bytes = [0; 16];
        hex::decode_to_slice(text, &mut bytes).or(Err(TxnIdError))?;
        let both = u128::from_be_bytes(bytes);
        Ok(Self { number: both as u64, salt: (both >> 64) as u64 })
    }
}

impl Serialize for TxnId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => serializer.collect_str(self),
            false => (self.number, self.salt).serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for TxnId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.is_human_readable() {
            true => String::deserialize(deserializer)?.parse().map_err(Error::custom),
            false => {
                Deserialize::deserialize(deserializer).map(|(number, salt)| Self { number, salt })
            }
        }
    }
}
