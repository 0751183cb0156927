//! Validates JSON requests, and converts them to the transaction service's operations.

use bytes::Bytes;
use troika_api::txn::{self as json, Text};
use troika_operations::kv::{KEY_BYTES_MAX, REQUEST_BYTES_MAX};
use troika_operations::txn::{
    AfterSteps, IDLE_SECONDS_MAX, STEPS_MAX, TxnOptions, TxnRequest, TxnStep, TxnTarget,
};

use crate::http::{Problem, Result, require};

const DEFAULT_IDLE_SECONDS: u32 = 30;

pub fn begin(request: json::Begin) -> Result<TxnRequest> {
    let json::Begin { mode, idle_seconds, retry_of, steps: first } = request;
    let idle_seconds = idle_seconds.unwrap_or(DEFAULT_IDLE_SECONDS);
    require((1..=IDLE_SECONDS_MAX).contains(&idle_seconds), "idle_seconds must be from 1 to 300.")?;
    let salt = u64::from_be_bytes(troika_platform::random().or(Err(Problem::UNEXPECTED))?);
    let target = TxnTarget::New(TxnOptions { mode, idle_seconds, retry_of, salt });
    Ok(TxnRequest { target, steps: steps(first)?, then: AfterSteps::KeepOpen })
}

pub fn steps(steps: Vec<json::Step>) -> Result<Vec<TxnStep>> {
    if steps.len() > STEPS_MAX {
        return Err(Problem::too_large("A request can have at most 1,000 steps."));
    }
    let steps: Vec<TxnStep> = steps.into_iter().map(step).collect::<Result<_, _>>()?;
    let size_bytes = |step: &TxnStep| match step {
        TxnStep::Get { key, .. } | TxnStep::Delete { key } => key.len(),
        TxnStep::Range { keys, .. } => keys.size_bytes(),
        TxnStep::Put { key, value } => key.len() + value.len(),
    };
    if steps.iter().map(size_bytes).sum::<usize>() > REQUEST_BYTES_MAX {
        let why = "The keys and values of one request can have at most 1.5 MiB.";
        return Err(Problem::too_large(why));
    }
    Ok(steps)
}

fn step(step: json::Step) -> Result<TxnStep> {
    Ok(match step {
        json::Step::Get(get) => TxnStep::Get { key: key(get.key)?, for_update: get.for_update },
        json::Step::Put(put) => TxnStep::Put { key: key(put.key)?, value: put.value.0 },
        json::Step::Delete(delete) => TxnStep::Delete { key: key(delete.key)? },
        json::Step::Range(range) => self::range(range)?,
    })
}

fn range(range: json::Range) -> Result<TxnStep> {
    require(range.limit != Some(0), "A limit must be at least 1.")?;
    let bounds = [&range.prefix, &range.from, &range.after, &range.before];
    bounds.into_iter().flatten().try_for_each(|bound| check_length(&bound.0))?;
    let limit = range.limit.unwrap_or(u32::MAX);
    Ok(TxnStep::Range { keys: range.keys(), limit, for_update: range.for_update })
}

fn key(Text(key): Text) -> Result<Bytes> {
    require(!key.is_empty(), "A key cannot be empty.")?;
    check_length(&key).map(|()| key)
}

fn check_length(key: &[u8]) -> Result<()> {
    require(key.len() <= KEY_BYTES_MAX, "A key can have at most 64 KiB.")
}
