//! One watcher on a stream. It holds no backlog: its events are fetched when they can be sent.

use bytes::Bytes;
use troika_etcd::watch_create::Filter;
use troika_etcd::{Event, WatchCreate, WatchResponse, event};
use troika_wire::kv::{
    self, Found, Keys, Outcome, Position, Previous, REQUEST_BYTES_MAX, Rest, Revision, Wanted,
    Watch, Watcher,
};

use super::call::Call;
use super::failure::Failure;
use super::range::{key_value, keys_of};
use super::room::Loan;
use crate::client::Vigil;

/// With its place in Troxy's vigils, which also holds its keys.
const OVERHEAD_BYTES: usize = 2048;
const KEY_COPIES: usize = 3;
/// One revision may take this part of the node's room.
const REVISION_SHARE: usize = 2;

pub struct Subscription {
    pub watcher: Watcher,
    /// While it waits for a write.
    pub vigil: Option<Vigil>,
    pub wants_notices: bool,
    /// It has sent nothing since the last round of notices.
    pub is_quiet: bool,
    pub is_owed_notice: bool,
    takes_fragments: bool,
    /// For the events of a revision that is not whole yet.
    unfinished: Loan,
    _own: Loan,
}

pub struct Fetched {
    pub revision: Revision,
    pub events: Vec<Event>,
    pub loan: Loan,
}

impl Subscription {
    pub fn new(call: &Call, request: &WatchCreate) -> Result<Self, Failure> {
        let start = Some(request.key.clone()).filter(|key| !key.is_empty());
        let keys = keys_of(&start.unwrap_or(Bytes::from_static(&[0])), &request.range_end)?;
        if !keys.contains(keys.start()) {
            return Err(Failure::invalid("mvcc: watcher range is empty"));
        }
        let mut own = Loan::NONE_FREE;
        call.lend(&mut own, OVERHEAD_BYTES + KEY_COPIES * keys.size_bytes())?;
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
            unfinished: Loan::default(),
            _own: own,
        })
    }

    pub async fn fetch(&mut self, call: &Call, until: Revision) -> Result<Fetched, Failure> {
        let told = call.order(self.watcher.ask(until)).await?;
        let (Outcome::Events(events), Some(next)) = (told.outcome, told.next) else {
            return Err(Failure::UNEXPECTED);
        };
        call.lend(&mut self.unfinished, events.iter().map(kv::Event::size_bytes).sum())?;
        let whole = self.watcher.take(events, &next).ok_or(Failure::UNEXPECTED)?;
        self.vigil = told.vigil;
        // It would fail again at each try. This makes the client read the keys afresh.
        if self.unfinished.bytes() > call.node.room.bytes_max / REVISION_SHARE && whole.is_empty() {
            return Err(kv::Refusal::Compacted(self.watcher.through() + 2).into());
        }
        let loan =
            if whole.is_empty() { Loan::default() } else { std::mem::take(&mut self.unfinished) };
        let mut fetched = Fetched { revision: told.revision, events: Vec::new(), loan };
        for event in whole {
            fetched.events.push(complete(call, event, &mut fetched.loan).await?);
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

async fn complete(
    call: &Call,
    kv::Event { item, previous }: kv::Event,
    loan: &mut Loan,
) -> Result<Event, Failure> {
    let previous = match previous {
        Previous::None => None,
        Previous::Here(previous) => Some(previous),
        Previous::LeftOut => {
            let rest = Some(Rest::from_start(Position::start_of(item.modified), Wanted::ALL));
            call.gather(&Keys::One(item.key.clone()), Found { rest, ..Found::default() }, loan)
                .await?
                .pop()
        }
    };
    let kind = if item.is_deletion() { event::Kind::Delete } else { event::Kind::Put };
    Ok(Event { r#type: kind.into(), kv: Some(key_value(item)), prev_kv: previous.map(key_value) })
}
