//! The Watch service: one stream and its watchers, which are served round-robin.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{LocalBoxFuture, join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, Stream, StreamExt};
use tokio::time::{Instant, MissedTickBehavior, interval_at};
use troika_etcd_proto::watch_request::Request;
use troika_etcd_proto::{WatchCancel, WatchCreate, WatchRequest, WatchResponse};
use troika_operations::kv::{KvError, Revision};
use troika_troxy::Ticket;

use super::error::{EtcdError, GrpcCode, Result};
use super::framing::Framing;
use super::reader::MessageReader;
use super::subscription::{Fetched, Subscription};
use super::writer::MessageWriter;
use crate::node::Caller;

const FETCHES_AT_ONCE: usize = 64;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
pub const READER_TIMEOUT: Duration = Duration::from_secs(10);
const NO_WATCHER: WatchId = -1;
const DUPLICATE_ID: EtcdError =
    EtcdError::invalid("mvcc: duplicate watch ID provided on the WatchStream");

type WatchId = i64;

struct Watches {
    caller: Caller,
    framing: Framing,
    writer: MessageWriter,
    /// Boxed, because a B-tree node has room for eleven values, and some clients open a stream per
    /// watcher.
    by_id: BTreeMap<WatchId, Box<Subscription>>,
    next_id: WatchId,
    due: VecDeque<WatchId>,
    waking: FuturesUnordered<LocalBoxFuture<'static, (WatchId, Ticket, Revision)>>,
    /// A requested progress notification, with the watchers that are still behind its revision. No
    /// watcher may pass that revision before it is sent, or a client that resumes would see events
    /// twice.
    progress: Option<(Revision, BTreeSet<WatchId>)>,
}

pub fn serve(
    caller: Caller,
    framing: Framing,
    reader: MessageReader,
) -> impl Stream<Item = Result<Bytes>> {
    let (by_id, due, waking) = Default::default();
    MessageWriter::open(READER_TIMEOUT, |writer| {
        Watches { caller, framing, writer, by_id, next_id: 0, due, waking, progress: None }
            .run(reader)
    })
}

impl Watches {
    /// The handlers are boxed, so that an idle stream's future is small.
    async fn run(mut self, reader: MessageReader) -> Result<()> {
        let (mut requests, writer) =
            (pin!(reader.into_stream::<WatchRequest>().fuse()), self.writer.clone());
        let mut progress_timer = interval_at(Instant::now() + PROGRESS_INTERVAL, PROGRESS_INTERVAL);
        progress_timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                () = writer.closed() => return Ok(()),
                Some(request) = requests.next(), if self.progress.is_none() => Box::pin(self.handle_request(request?)).await?,
                Some(woken) = self.waking.next() => self.wake(woken),
                _ = progress_timer.tick() => match self.by_id.is_empty() {
                    true => Box::pin(self.caller.check_token()).await?,
                    false => self.schedule_progress(),
                },
                () = async {}, if !self.due.is_empty() => Box::pin(self.fetch_due()).await?,
            }
            while let Some(Some(woken)) = self.waking.next().now_or_never() {
                self.wake(woken);
            }
            if let Some((revision, _)) = self.progress.take_if(|(_, behind)| behind.is_empty()) {
                Box::pin(self.send(self.blank(NO_WATCHER, revision))).await?;
                let held = self.by_id.iter().filter(|(_, one)| one.waiter.is_none());
                self.due = held.map(|(id, _)| *id).collect();
            }
            if requests.is_done() && self.by_id.is_empty() {
                return Ok(());
            }
        }
    }

    async fn handle_request(&mut self, request: WatchRequest) -> Result<()> {
        match request.request {
            Some(Request::CreateRequest(create)) => self.create(create).await?,
            Some(Request::CancelRequest(WatchCancel { watch_id }))
                if self.by_id.contains_key(&watch_id) =>
            {
                self.by_id.remove(&watch_id);
                self.due.retain(|id| *id != watch_id);
                let blank = self.blank(watch_id, self.caller.summarize().await?.revision);
                self.send(WatchResponse { canceled: true, ..blank }).await?;
            }
            Some(Request::ProgressRequest(_)) => {
                let revision = self.caller.summarize().await?.revision;
                // A notification would make a watcher that starts at a future revision resume too
                // early.
                if self.by_id.values().any(|one| one.watcher.delivered_revision() > revision) {
                    return Ok(());
                }
                let all = self.by_id.iter();
                let behind = all.filter(|(_, one)| one.watcher.delivered_revision() < revision);
                let behind =
                    behind.inspect(|(_, one)| one.waiter.iter().for_each(|waiter| waiter.cancel()));
                self.progress = Some((revision, behind.map(|(id, _)| *id).collect()));
            }
            _ => {}
        }
        Ok(())
    }

    async fn create(&mut self, request: WatchCreate) -> Result<()> {
        let begin = async {
            if request.watch_id != 0 && self.by_id.contains_key(&request.watch_id) {
                return Err(DUPLICATE_ID);
            }
            let mut subscription = Box::new(Subscription::new(&self.caller, &request)?);
            let fetched = subscription.fetch(&self.caller, Revision::MAX).await?;
            Ok((subscription, fetched))
        };
        let begun = begin.await;
        let revision = match &begun {
            Ok((_, fetched)) => fetched.revision,
            Err(error)
                if matches!(error.code(), GrpcCode::Unavailable | GrpcCode::ResourceExhausted) =>
            {
                return Err(error.clone());
            }
            Err(_) => self.caller.summarize().await?.revision,
        };
        if let Err(error) = &begun
            && !matches!(error, EtcdError::Refused(KvError::Compacted(_)))
        {
            let refusal =
                WatchResponse { created: true, ..self.cancelled(NO_WATCHER, revision, error) };
            return self.send(refusal).await;
        }
        let id = if request.watch_id == 0 { self.allocate_id() } else { request.watch_id };
        self.send(WatchResponse { created: true, ..self.blank(id, revision) }).await?;
        match begun {
            Ok((subscription, fetched)) => self.deliver(id, subscription, fetched).await,
            Err(error) => self.send(self.cancelled(id, revision, &error)).await,
        }
    }

    fn allocate_id(&mut self) -> WatchId {
        while self.by_id.contains_key(&self.next_id) {
            self.next_id += 1;
        }
        self.next_id += 1;
        self.next_id - 1
    }

    fn wake(&mut self, (id, ticket, unchanged_through): (WatchId, Ticket, Revision)) {
        if let Some(one) = self.by_id.get_mut(&id)
            && one.waiter.take_if(|waiter| waiter.ticket == ticket).is_some()
        {
            one.watcher.skip_through(unchanged_through);
            self.due.push_back(id);
        }
    }

    fn schedule_progress(&mut self) {
        for one in self.by_id.values_mut().filter(|one| one.wants_progress) {
            one.is_progress_due = std::mem::replace(&mut one.is_quiet, true);
            one.waiter.iter().filter(|_| one.is_progress_due).for_each(|waiter| waiter.cancel());
        }
    }

    async fn fetch_due(&mut self) -> Result<()> {
        let until = self.progress.as_ref().map_or(Revision::MAX, |(revision, _)| *revision);
        let due = self.due.drain(..self.due.len().min(FETCHES_AT_ONCE));
        let wanted =
            due.filter(|id| self.progress.as_ref().is_none_or(|(_, behind)| behind.contains(id)));
        let caller = &self.caller;
        let fetches =
            wanted.filter_map(|id| self.by_id.remove_entry(&id)).map(async |(id, mut one)| {
                let fetched = one.fetch(caller, until).await;
                (id, one, fetched)
            });
        for (id, one, fetched) in join_all(fetches).await {
            if let Some((_, behind)) = &mut self.progress
                && (fetched.is_err() || one.watcher.delivered_revision() >= until)
            {
                behind.remove(&id);
            }
            match fetched {
                Ok(fetched) => self.deliver(id, one, fetched).await?,
                Err(error @ EtcdError::Refused(KvError::Compacted(_))) => {
                    self.send(self.cancelled(id, 0, &error)).await?
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn deliver(
        &mut self,
        id: WatchId,
        mut one: Box<Subscription>,
        fetched: Fetched,
    ) -> Result<()> {
        let Fetched { revision, events } = fetched;
        let is_current = one.watcher.delivered_revision() == revision && self.progress.is_none();
        if !events.is_empty() || (one.is_progress_due && is_current) {
            (one.is_quiet, one.is_progress_due) = (one.is_quiet && events.is_empty(), false);
            for response in one.to_responses(self.blank(id, revision), events) {
                self.send(response).await?;
            }
        }
        match one.waiter.as_mut().and_then(|waiter| Some((waiter.ticket, waiter.woken.take()?))) {
            Some((ticket, woken)) => self
                .waking
                .push(woken.map(move |spared| (id, ticket, spared.unwrap_or(0))).boxed_local()),
            None => self.due.push_back(id),
        }
        self.by_id.insert(id, one);
        Ok(())
    }

    fn blank(&self, watch_id: WatchId, revision: Revision) -> WatchResponse {
        WatchResponse { header: self.caller.header(revision), watch_id, ..WatchResponse::default() }
    }

    fn cancelled(&self, id: WatchId, revision: Revision, why: &EtcdError) -> WatchResponse {
        let blank = WatchResponse { canceled: true, ..self.blank(id, revision) };
        match why {
            EtcdError::Refused(KvError::Compacted(earliest)) => {
                WatchResponse { compact_revision: earliest.max(&1).cast_signed(), ..blank }
            }
            _ => WatchResponse { cancel_reason: why.text().into(), ..blank },
        }
    }

    async fn send(&self, response: WatchResponse) -> Result<()> {
        self.writer.send(self.framing.chunks(response, true)).await
    }
}
