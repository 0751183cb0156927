//! Administrators' signed commands to the key-value store. They run with the owner's credential.

use bytes::Bytes;
use hyper::StatusCode;
use troika_api::{Blob, KeyCommand, KeyEntry, KeyListing, SiteCommandResult};
use troika_operations::kv::{
    Comparison, KEY_BYTES_MAX, KeySelector, KeyValue, KvAction, KvOperation, KvOutcome, KvProgram,
    KvResponse, KvStep, KvStepResult, Operand, REQUEST_BYTES_MAX, ReadOptions, Relation, Revision,
};
use troika_wire::codec::encode;

use super::CommandSender;
use crate::etcd::EtcdError;
use crate::http::{Problem, Result, require};
use crate::node::Caller;
use crate::node::staged::StagedBlob;

const LISTED_MAX: u64 = 50;
const LISTED_VALUE_BYTES_MAX: usize = 200;
const LOGGED_KEY_BYTES_MAX: usize = 200;
const CHANGED: Problem = Problem::new(
    StatusCode::CONFLICT,
    "That key has been written meanwhile, so nothing is changed.",
);

pub async fn run(sender: &CommandSender<'_>, command: KeyCommand) -> Result<SiteCommandResult> {
    let caller = &sender.caller;
    match command {
        KeyCommand::List { prefix, after } => {
            let start = Bytes::from(prefix.0.clone().max([&after.0[..], &[0]].concat()));
            let keys = match KeySelector::with_prefix(prefix.0.into()) {
                KeySelector::Between(_, end) => KeySelector::Between(start, end),
                _ => KeySelector::From(start),
            };
            list(caller, keys, LISTED_VALUE_BYTES_MAX).await
        }
        KeyCommand::Get { key } => list(caller, KeySelector::One(key.0.into()), usize::MAX).await,
        KeyCommand::Put { key, value, .. } if key.0.len() + value.0.len() > REQUEST_BYTES_MAX => {
            Err(Problem::bad_request("A key and its value can have at most 1.5 MiB."))
        }
        KeyCommand::Put { key, value, modified } => {
            let (key, value) = (Bytes::from(key.0), Some(value.0.into()));
            let lease = (modified == 0).then_some(0);
            let put = KvAction::Put { key: key.clone(), value, lease, with_previous: false };
            change(sender, key, modified, put, "written").await
        }
        KeyCommand::Delete { key, modified } => {
            let keys = KeySelector::One(key.0.clone().into());
            let delete = KvAction::Delete { keys, with_previous: false };
            change(sender, key.0.into(), modified, delete, "deleted").await
        }
        KeyCommand::KeepHistory { seconds } => {
            let span = if seconds == 0 { "good".to_owned() } else { format!("{seconds} s") };
            let what = format!("ordered the keys' history kept for {span}");
            super::outcome_of(sender.order_audited(what, KvOperation::KeepHistory(seconds)).await?)
        }
    }
}

pub fn outcome_of(answer: KvResponse) -> Result<SiteCommandResult> {
    match answer.outcome.map_err(EtcdError::from)? {
        KvOutcome::Ran(effects) if effects.contains(&KvStepResult::Tested(false)) => Err(CHANGED),
        _ => Ok(SiteCommandResult::Done),
    }
}

async fn list(
    caller: &Caller,
    keys: KeySelector,
    value_bytes_max: usize,
) -> Result<SiteCommandResult> {
    let options = ReadOptions { items: LISTED_MAX, values: true };
    let read = KvAction::Read { keys: keys.clone(), revision: None, options };
    let reply = caller.read_kv(KvOperation::Run(vec![read.into()]), keys.start(), false).await?;
    let KvOutcome::Ran(mut results) = reply.outcome else {
        return Err(Problem::UNEXPECTED);
    };
    let Some(KvStepResult::Accessed { found, .. }) = results.pop() else {
        return Err(Problem::UNEXPECTED);
    };
    let mut entries = Vec::new();
    let take = |items: Vec<KeyValue>| {
        for KeyValue { key, value, modified, version, lease, .. } in items {
            let (key, bytes) = (Blob(key.into()), value.len() as u64);
            let value = Blob(value[..value.len().min(value_bytes_max)].into());
            let lease = (lease != 0).then(|| format!("{lease:016x}"));
            entries.push(KeyEntry { key, value, bytes, modified, version, lease });
        }
        Ok::<_, EtcdError>(())
    };
    let count = caller.scan_rest(found, |rest| keys.scan(rest), take).await?;
    Ok(SiteCommandResult::Keys(KeyListing { store: caller.summarize().await?, entries, count }))
}

async fn change(
    sender: &CommandSender<'_>,
    key: Bytes,
    modified: Revision,
    action: KvAction,
    done: &str,
) -> Result<SiteCommandResult> {
    require((1..=KEY_BYTES_MAX).contains(&key.len()), "A key has from 1 byte to 64 KiB.")?;
    let shown = String::from_utf8_lossy(&key[..key.len().min(LOGGED_KEY_BYTES_MAX)]);
    let what = format!("ordered the key {shown:?} {done}");
    let operand = Operand::Modified(modified.cast_signed());
    let is_unchanged =
        Comparison { keys: KeySelector::One(key), relation: Relation::Equal, operand };
    let program: KvProgram =
        vec![KvAction::Test(vec![is_unchanged]).into(), KvStep { guard: Some((0, true)), action }];

    let (payload, _chunks) =
        StagedBlob::for_request(&sender.caller, encode(&program).into()).await?;
    super::outcome_of(sender.order_audited(what, KvOperation::RunStaged(payload.into())).await?)
}
