//! One watcher on a stream. It holds no backlog: its events are fetched when they can be sent.

use std::rc::Rc;

use bytes::Bytes;
use troika_etcd_proto::watch_create::Filter;
use troika_etcd_proto::{Event, WatchCreate, WatchResponse, event};
use troika_https::budget::{self, Permit};
use troika_operations::kv::{
    HistoryPosition, KeySelector, KvError, KvOutcome, KvWatch, Previous, REQUEST_BYTES_MAX,
    RangeResult, ReadOptions, Revision, ScanCursor, WatchEvent, Watcher,
};

use super::call::check_memory;
use super::error::{EtcdError, Result};
use super::range::key_value;
use crate::node::Caller;
use crate::node::client::WriteWaiter;

/// The memory of the watcher's entry in Troxy's waiters, which also holds its keys. It is reserved
/// explicitly, because no connection's task allocates it.
const WAITER_BYTES: usize = 512;
const KEY_COPIES: usize = 2;
/// One revision's events may take the client's memory budget divided by this.
const REVISION_SHARE: usize = 2;

pub struct Subscription {
    pub watcher: Watcher,
    /// Present while the watcher waits for a write.
    pub waiter: Option<WriteWaiter>,
    pub wants_progress: bool,
    /// Whether nothing has been sent since the last round of progress notifications.
    pub is_quiet: bool,
    pub is_progress_due: bool,
    accepts_fragments: bool,
    /// The size of the buffered events of an incomplete revision.
    unfinished_bytes: usize,
    _waiter_permit: Permit,
    _counted: Rc<()>,
}

pub struct Fetched {
    pub revision: Revision,
    pub events: Vec<Event>,
}

impl Subscription {
    pub fn new(caller: &Caller, request: &WatchCreate) -> Result<Self> {
        let start = Some(request.key.clone()).filter(|key| !key.is_empty());
        let keys =
            KeySelector::from_etcd(&start.unwrap_or(Bytes::from_static(&[0])), &request.range_end)?;
        if !keys.contains(keys.start()) {
            return Err(EtcdError::invalid("mvcc: watcher range is empty"));
        }
        let permit = budget::reserve(WAITER_BYTES + KEY_COPIES * keys.size_bytes())?;
        let from = u64::try_from(request.start_revision).or(Err(KvError::Compacted(0)))?;
        let watch = KvWatch {
            puts: !request.filters.contains(&Filter::Noput.into()),
            deletions: !request.filters.contains(&Filter::Nodelete.into()),
            with_previous: request.prev_kv,
            ..KvWatch::new(keys, Some(from).filter(|from| *from > 0))
        };
        Ok(Self {
            watcher: Watcher::new(watch),
            waiter: None,
            wants_progress: request.progress_notify,
            is_quiet: true,
            is_progress_due: false,
            accepts_fragments: request.fragment,
            unfinished_bytes: 0,
            _waiter_permit: permit,
            _counted: caller.node.metrics.etcd_calls.watchers.clone(),
        })
    }

    pub async fn fetch(&mut self, caller: &Caller, until: Revision) -> Result<Fetched> {
        let reply = caller.order_kv(self.watcher.next_operation(until)).await?;
        let (KvOutcome::Events(events), Some(next)) = (reply.outcome, reply.next) else {
            return Err(EtcdError::UNEXPECTED);
        };
        let bytes = events.iter().map(WatchEvent::size_bytes).sum();
        check_memory(bytes)?;
        let whole = self
            .watcher
            .handle_reply(reply.revision, events, &next)
            .ok_or(EtcdError::UNEXPECTED)?;
        self.waiter = reply.waiter;
        self.unfinished_bytes = if whole.is_empty() { self.unfinished_bytes + bytes } else { 0 };
        // A retry would fail again. Reporting a compaction makes the client reread the keys.
        if self.unfinished_bytes > caller.node.budget.client_bytes_max() / REVISION_SHARE {
            return Err(KvError::Compacted(self.watcher.delivered_revision() + 2).into());
        }
        let mut fetched = Fetched { revision: reply.revision, events: Vec::new() };
        for event in whole {
            fetched.events.push(complete(caller, event).await?);
        }
        Ok(fetched)
    }

    /// Waits until there are events.
    pub async fn next_events(&mut self, caller: &Caller) -> Result<Fetched> {
        loop {
            if let Some(waiter) = self.waiter.take() {
                self.watcher.skip_through(waiter.woken().await);
            }
            let fetched = self.fetch(caller, Revision::MAX).await?;
            if !fetched.events.is_empty() {
                return Ok(fetched);
            }
        }
    }

    /// Returns one response, unless it is long and the client accepts fragments.
    pub fn to_responses(&self, blank: WatchResponse, events: Vec<Event>) -> Vec<WatchResponse> {
        let (mut responses, mut last, mut bytes) = (Vec::new(), blank.clone(), 0);
        for event in events {
            let size = prost::Message::encoded_len(&event);
            if self.accepts_fragments && bytes > 0 && bytes + size > REQUEST_BYTES_MAX {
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

async fn complete(caller: &Caller, WatchEvent { item, previous }: WatchEvent) -> Result<Event> {
    let previous = match previous {
        Previous::None => None,
        Previous::Included(previous) => Some(previous),
        Previous::Omitted => {
            let start = HistoryPosition::start_of(item.modified);
            let rest = Some(ScanCursor::from_start(start, ReadOptions::ALL));
            let unread = RangeResult { rest, ..RangeResult::default() };
            caller.collect_items(&KeySelector::One(item.key.clone()), unread).await?.pop()
        }
    };
    let kind = if item.is_deletion() { event::Kind::Delete } else { event::Kind::Put };
    Ok(Event { r#type: kind.into(), kv: Some(key_value(item)), prev_kv: previous.map(key_value) })
}
