//! One watcher on a stream. It holds no backlog: its events are fetched when they can be sent.

use bytes::Bytes;
use troika_etcd_proto::watch_create::Filter;
use troika_etcd_proto::{Event, WatchCreate, WatchResponse, event};
use troika_https::budget::{self, Permit};
use troika_operations::kv::{
    self, Found, Keys, Outcome, Position, Previous, REQUEST_BYTES_MAX, Rest, Revision, Wanted,
    Watch, Watcher,
};

use super::call::{Call, check_room};
use super::failure::Failure;
use super::range::{key_value, keys_of};
use crate::client::WriteWaiter;

/// Its place in Troxy's vigils, which also holds its keys. No connection's task allocates that.
const VIGIL_BYTES: usize = 512;
const KEY_COPIES: usize = 2;
/// One revision may take this part of what a client can hold.
const REVISION_SHARE: usize = 2;

pub struct Subscription {
    pub watcher: Watcher,
    /// While it waits for a write.
    pub vigil: Option<WriteWaiter>,
    pub wants_notices: bool,
    /// It has sent nothing since the last round of notices.
    pub is_quiet: bool,
    pub is_owed_notice: bool,
    takes_fragments: bool,
    /// Of the events of a revision that is not whole yet.
    unfinished_bytes: usize,
    _vigil: Permit,
}

pub struct Fetched {
    pub revision: Revision,
    pub events: Vec<Event>,
}

impl Subscription {
    pub fn new(request: &WatchCreate) -> Result<Self, Failure> {
        let start = Some(request.key.clone()).filter(|key| !key.is_empty());
        let keys = keys_of(&start.unwrap_or(Bytes::from_static(&[0])), &request.range_end)?;
        if !keys.contains(keys.start()) {
            return Err(Failure::invalid("mvcc: watcher range is empty"));
        }
        let permit = budget::reserve(VIGIL_BYTES + KEY_COPIES * keys.size_bytes())?;
        let from = u64::try_from(request.start_revision).or(Err(kv::Refusal::Compacted(0)))?;
        let watch = Watch {
            puts: !request.filters.contains(&Filter::Noput.into()),
            deletions: !request.filters.contains(&Filter::Nodelete.into()),
            with_previous: request.prev_kv,
            ..Watch::new(keys, Some(from).filter(|from| *from > 0))
        };
        Ok(Self {
            watcher: Watcher::new(watch),
            vigil: None,
            wants_notices: request.progress_notify,
            is_quiet: true,
            is_owed_notice: false,
            takes_fragments: request.fragment,
            unfinished_bytes: 0,
            _vigil: permit,
        })
    }

    pub async fn fetch(&mut self, call: &Call, until: Revision) -> Result<Fetched, Failure> {
        let told = call.order(self.watcher.ask(until)).await?;
        let (Outcome::Events(events), Some(next)) = (told.outcome, told.next) else {
            return Err(Failure::UNEXPECTED);
        };
        let bytes = events.iter().map(kv::Event::size_bytes).sum();
        check_room(bytes)?;
        let whole = self.watcher.take(events, &next).ok_or(Failure::UNEXPECTED)?;
        self.vigil = told.vigil;
        self.unfinished_bytes = if whole.is_empty() { self.unfinished_bytes + bytes } else { 0 };
        // It would fail again at each try. This makes the client read the keys afresh.
        if self.unfinished_bytes > call.node.budget.client_bytes_max() / REVISION_SHARE {
            return Err(kv::Refusal::Compacted(self.watcher.through() + 2).into());
        }
        let mut fetched = Fetched { revision: told.revision, events: Vec::new() };
        for event in whole {
            fetched.events.push(complete(call, event).await?);
        }
        Ok(fetched)
    }

    /// One response, unless it is long and the client can put fragments together.
    pub fn pack(&self, blank: WatchResponse, events: Vec<Event>) -> Vec<WatchResponse> {
        let (mut responses, mut last, mut bytes) = (Vec::new(), blank.clone(), 0);
        for event in events {
            let size = prost::Message::encoded_len(&event);
            if self.takes_fragments && bytes > 0 && bytes + size > REQUEST_BYTES_MAX {
                let full = std::mem::replace(&mut last, blank.clone());
                responses.push(WatchResponse { fragment: true, ..full });
                bytes = 0;
            }
            bytes += size;
            last.events.push(event);
        }
        responses.push(last);
        responses
    }
}

async fn complete(call: &Call, kv::Event { item, previous }: kv::Event) -> Result<Event, Failure> {
    let previous = match previous {
        Previous::None => None,
        Previous::Here(previous) => Some(previous),
        Previous::LeftOut => {
            let rest = Some(Rest::from_start(Position::start_of(item.modified), Wanted::ALL));
            call.gather(&Keys::One(item.key.clone()), Found { rest, ..Found::default() })
                .await?
                .pop()
        }
    };
    let kind = if item.is_deletion() { event::Kind::Delete } else { event::Kind::Put };
    Ok(Event { r#type: kind.into(), kv: Some(key_value(item)), prev_kv: previous.map(key_value) })
}
