//! Administrators' commands to the keys. They run with the owner's credential.

use std::rc::Rc;

use bytes::Bytes;
use hyper::StatusCode;
use troika_api::{Blob, KeyCommand, KeyEntry, KeyListing, SiteOutcome};
use troika_wire::kv::{
    Action, Comparison, Effect, Item, KEY_BYTES_MAX, Keys, Operand, Operation, REQUEST_BYTES_MAX,
    Relation, Revision, Step, Wanted,
};

use super::call::Call;
use super::failure::Failure;
use crate::Standing;
use crate::problem::Problem;

const LISTED_MAX: u64 = 50;
const LISTED_VALUE_BYTES_MAX: usize = 200;
const LOGGED_KEY_BYTES_MAX: usize = 200;
const CHANGED: Problem = Problem::new(
    StatusCode::CONFLICT,
    "That key has been written meanwhile, so nothing is changed.",
);

/// The words for the audit log, if it changes anything.
pub fn deed(command: &KeyCommand) -> Result<Option<String>, Problem> {
    let name = |Blob(key): &Blob| match key.len() {
        1..=KEY_BYTES_MAX => Ok(format!(
            "{:?}",
            String::from_utf8_lossy(&key[..key.len().min(LOGGED_KEY_BYTES_MAX)])
        )),
        _ => Err(Problem::bad_request("A key has from 1 byte to 64 KiB.")),
    };
    Ok(Some(match command {
        KeyCommand::List { .. } | KeyCommand::Get { .. } => return Ok(None),
        KeyCommand::Put { key, value, .. } if key.0.len() + value.0.len() > REQUEST_BYTES_MAX => {
            return Err(Problem::bad_request("A key and its value can have at most 1.5 MiB."));
        }
        KeyCommand::Put { key, .. } => format!("ordered the key {} written", name(key)?),
        KeyCommand::Delete { key, .. } => format!("ordered the key {} deleted", name(key)?),
        KeyCommand::KeepHistory { seconds: 0 } => "ordered the keys' history kept for good".into(),
        KeyCommand::KeepHistory { seconds } => {
            format!("ordered the keys' history kept for {seconds} s")
        }
    }))
}

pub async fn obey(node: &Rc<Standing>, command: KeyCommand) -> Result<SiteOutcome, Problem> {
    let call = Call { node: node.clone(), credential: Some(node.owner) };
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
        KeyCommand::Put { key, value, modified } => {
            let (key, value) = (Bytes::from(key.0), Some(value.0.into()));
            let lease = (modified == 0).then_some(0);
            let put = Action::Put { key: key.clone(), value, lease, with_previous: false };
            change(&call, key, modified, put).await
        }
        KeyCommand::Delete { key, modified } => {
            let delete =
                Action::Delete { keys: Keys::One(key.0.clone().into()), with_previous: false };
            change(&call, key.0.into(), modified, delete).await
        }
        KeyCommand::KeepHistory { seconds } => {
            call.order(Operation::KeepHistory(seconds)).await?;
            Ok(SiteOutcome::Done)
        }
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
    call: &Call,
    key: Bytes,
    modified: Revision,
    action: Action,
) -> Result<SiteOutcome, Problem> {
    let operand = Operand::Modified(modified.cast_signed());
    let is_unchanged = Comparison { keys: Keys::One(key), relation: Relation::Equal, operand };
    let program =
        vec![Action::Test(vec![is_unchanged]).into(), Step { guard: Some((0, true)), action }];
    let has_held = call.run(program).await?.1.first() == Some(&Effect::Tested(true));
    if has_held { Ok(SiteOutcome::Done) } else { Err(CHANGED) }
}
