//! Administrators' commands to the keys. They run with the owner's credential.

use bytes::Bytes;
use hyper::StatusCode;
use troika_api::{Blob, KeyCommand, KeyEntry, KeyListing, SiteOutcome};
use troika_operations::kv::{
    Action, Answer, Comparison, Effect, Item, KEY_BYTES_MAX, Keys, Operand, Operation, Outcome,
    Program, REQUEST_BYTES_MAX, Relation, Revision, Step, Wanted,
};
use troika_operations::site::CHUNK_BYTES;
use troika_wire::codec::encode;

use super::call::Call;
use super::failure::Failure;
use crate::commands::{self, Sender};
use crate::problem::Problem;
use crate::staged::Staged;

const LISTED_MAX: u64 = 50;
const LISTED_VALUE_BYTES_MAX: usize = 200;
const LOGGED_KEY_BYTES_MAX: usize = 200;
const CHANGED: Problem = Problem::new(
    StatusCode::CONFLICT,
    "That key has been written meanwhile, so nothing is changed.",
);

pub async fn run(sender: &Sender<'_>, command: KeyCommand) -> Result<SiteOutcome, Problem> {
    let call = Call { node: sender.node.clone(), credential: sender.credential };
    match command {
        KeyCommand::List { prefix, after } => {
            let start = Bytes::from(prefix.0.clone().max([&after.0[..], &[0]].concat()));
            let keys = match Keys::with_prefix(prefix.0.into()) {
                Keys::Between(_, end) => Keys::Between(start, end),
                _ => Keys::From(start),
            };
            list(&call, keys, LISTED_VALUE_BYTES_MAX).await
        }
        KeyCommand::Get { key } => list(&call, Keys::One(key.0.into()), usize::MAX).await,
        KeyCommand::Put { key, value, .. } if key.0.len() + value.0.len() > REQUEST_BYTES_MAX => {
            Err(Problem::bad_request("A key and its value can have at most 1.5 MiB."))
        }
        KeyCommand::Put { key, value, modified } => {
            let (key, value) = (Bytes::from(key.0), Some(value.0.into()));
            let lease = (modified == 0).then_some(0);
            let put = Action::Put { key: key.clone(), value, lease, with_previous: false };
            change(sender, key, modified, put, "written").await
        }
        KeyCommand::Delete { key, modified } => {
            let delete =
                Action::Delete { keys: Keys::One(key.0.clone().into()), with_previous: false };
            change(sender, key.0.into(), modified, delete, "deleted").await
        }
        KeyCommand::KeepHistory { seconds } => {
            let span = if seconds == 0 { "good".to_owned() } else { format!("{seconds} s") };
            let what = format!("ordered the keys' history kept for {span}");
            commands::outcome_of(
                sender.change(what, &Operation::KeepHistory(seconds).into()).await?,
            )
        }
    }
}

pub fn outcome_of(answer: Answer) -> Result<SiteOutcome, Problem> {
    match answer.outcome.map_err(Failure::from)? {
        Outcome::Ran(effects) if effects.contains(&Effect::Tested(false)) => Err(CHANGED),
        _ => Ok(SiteOutcome::Done),
    }
}

async fn list(call: &Call, keys: Keys, value_bytes_max: usize) -> Result<SiteOutcome, Problem> {
    let wanted = Wanted { items: LISTED_MAX, values: true };
    let read = Action::Read { keys: keys.clone(), revision: None, wanted };
    let Some(Effect::Accessed { found, .. }) = call.run(vec![read.into()]).await?.1.pop() else {
        return Err(Problem::UNEXPECTED);
    };
    let mut entries = Vec::new();
    let take = |items: Vec<Item>| {
        entries.extend(items.into_iter().map(
            |Item { key, value, modified, version, lease, .. }| KeyEntry {
                key: Blob(key.into()),
                value: Blob(value[..value.len().min(value_bytes_max)].into()),
                bytes: value.len() as u64,
                modified,
                version,
                lease: (lease != 0).then(|| format!("{lease:016x}")),
            },
        ));
        Ok::<_, Failure>(())
    };
    let count = call.finish(&keys, found, take).await?;
    Ok(SiteOutcome::Keys(KeyListing { store: call.summarize().await?, entries, count }))
}

async fn change(
    sender: &Sender<'_>,
    key: Bytes,
    modified: Revision,
    action: Action,
    done: &str,
) -> Result<SiteOutcome, Problem> {
    if !(1..=KEY_BYTES_MAX).contains(&key.len()) {
        return Err(Problem::bad_request("A key has from 1 byte to 64 KiB."));
    }
    let shown = String::from_utf8_lossy(&key[..key.len().min(LOGGED_KEY_BYTES_MAX)]);
    let what = format!("ordered the key {shown:?} {done}");
    let operand = Operand::Modified(modified.cast_signed());
    let is_unchanged = Comparison { keys: Keys::One(key), relation: Relation::Equal, operand };
    let program: Program =
        vec![Action::Test(vec![is_unchanged]).into(), Step { guard: Some((0, true)), action }];

    let mut encoded = encode(&program);
    // The government travels in the same operation, and needs the room.
    if encoded.len() % CHUNK_BYTES > CHUNK_BYTES / 2 {
        encoded.resize(encoded.len().next_multiple_of(CHUNK_BYTES), 0);
    }
    let mut tail = Bytes::from(encoded);
    let (staged, chunks) = Staged::chunks_of(sender.node, sender.credential, &mut tail).await?;
    let operation = Operation::RunStaged { blob: staged.blob.unwrap_or(0), chunks, tail };
    commands::outcome_of(sender.change(what, &operation.into()).await?)
}
