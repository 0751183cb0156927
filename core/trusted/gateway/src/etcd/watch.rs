//! The Watch service: one stream, and the watchers on it, who take turns.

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
use troika_operations::kv::{Refusal, Revision};
use troika_troxy::Ticket;

use super::call::Call;
use super::dialect::Dialect;
use super::failure::{Code, Failure};
use super::inbox::Inbox;
use super::outbox::Outbox;
use super::subscription::{Fetched, Subscription};

const FETCHES_AT_ONCE: usize = 64;
const NOTICE_INTERVAL: Duration = Duration::from_secs(5);
const READER_PATIENCE: Duration = Duration::from_secs(10);
const NO_WATCHER: WatchId = -1;

type WatchId = i64;

struct Watches {
    call: Call,
    dialect: Dialect,
    outbox: Outbox,
    /// Boxed, because a map keeps room for eleven, and some clients put one on each stream.
    by_id: BTreeMap<WatchId, Box<Subscription>>,
    next_id: WatchId,
    due: VecDeque<WatchId>,
    waking: FuturesUnordered<LocalBoxFuture<'static, (WatchId, Ticket, Revision)>>,
    /// A notice that is asked for, with the watchers that are still short of its revision. None
    /// may go beyond that before it is sent, or a client that resumes would see events twice.
    progress: Option<(Revision, BTreeSet<WatchId>)>,
}

pub fn serve(
    call: Call,
    dialect: Dialect,
    inbox: Inbox,
) -> impl Stream<Item = Result<Bytes, Failure>> {
    let (by_id, due, waking) = Default::default();
    Outbox::open(READER_PATIENCE, |outbox| {
        Watches { call, dialect, outbox, by_id, next_id: 0, due, waking, progress: None }.run(inbox)
    })
}

impl Watches {
    /// Its steps are boxed, so that a stream which only waits is small.
    async fn run(mut self, inbox: Inbox) -> Result<(), Failure> {
        let (mut requests, outbox) =
            (pin!(inbox.all::<WatchRequest>().fuse()), self.outbox.clone());
        let mut notices = interval_at(Instant::now() + NOTICE_INTERVAL, NOTICE_INTERVAL);
        notices.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                () = outbox.closed() => return Ok(()),
                Some(request) = requests.next(), if self.progress.is_none() => Box::pin(self.obey(request?)).await?,
                Some(woken) = self.waking.next() => self.wake(woken),
                _ = notices.tick() => match self.by_id.is_empty() {
                    true => Box::pin(self.call.check_token()).await?,
                    false => self.plan_notices(),
                },
                () = async {}, if !self.due.is_empty() => Box::pin(self.take_turns()).await?,
            }
            while let Some(Some(woken)) = self.waking.next().now_or_never() {
                self.wake(woken);
            }
            if let Some((revision, _)) = self.progress.take_if(|(_, short)| short.is_empty()) {
                Box::pin(self.send(self.blank(NO_WATCHER, revision))).await?;
                let held = self.by_id.iter().filter(|(_, one)| one.vigil.is_none());
                self.due = held.map(|(id, _)| *id).collect();
            }
            if requests.is_done() && self.by_id.is_empty() {
                return Ok(());
            }
        }
    }

    async fn obey(&mut self, request: WatchRequest) -> Result<(), Failure> {
        match request.request {
            Some(Request::CreateRequest(create)) => self.create(create).await?,
            Some(Request::CancelRequest(WatchCancel { watch_id }))
                if self.by_id.contains_key(&watch_id) =>
            {
                self.by_id.remove(&watch_id);
                self.due.retain(|id| *id != watch_id);
                let blank = self.blank(watch_id, self.call.summarize().await?.revision);
                self.send(WatchResponse { canceled: true, ..blank }).await?;
            }
            Some(Request::ProgressRequest(_)) => {
                let revision = self.call.summarize().await?.revision;
                // It would make a watcher of the future resume too early.
                if self.by_id.values().any(|one| one.watcher.through() > revision) {
                    return Ok(());
                }
                let short = self.by_id.iter().filter(|(_, one)| one.watcher.through() < revision);
                let short =
                    short.inspect(|(_, one)| one.vigil.iter().for_each(|vigil| vigil.end()));
                self.progress = Some((revision, short.map(|(id, _)| *id).collect()));
            }
            _ => {}
        }
        Ok(())
    }

    async fn create(&mut self, request: WatchCreate) -> Result<(), Failure> {
        let begin = async {
            if request.watch_id != 0 && self.by_id.contains_key(&request.watch_id) {
                return Err(Failure::invalid(
                    "mvcc: duplicate watch ID provided on the WatchStream",
                ));
            }
            let mut subscription = Box::new(Subscription::new(&request)?);
            let fetched = subscription.fetch(&self.call, Revision::MAX).await?;
            Ok((subscription, fetched))
        };
        let begun = begin.await;
        let revision = match &begun {
            Ok((_, fetched)) => fetched.revision,
            Err(failure)
                if matches!(failure.code(), Code::Unavailable | Code::ResourceExhausted) =>
            {
                return Err(failure.clone());
            }
            Err(_) => self.call.summarize().await?.revision,
        };
        if let Err(failure) = &begun
            && !matches!(failure, Failure::Refused(Refusal::Compacted(_)))
        {
            let refusal =
                WatchResponse { created: true, ..self.cancelled(NO_WATCHER, revision, failure) };
            return self.send(refusal).await;
        }
        let id = if request.watch_id == 0 { self.draw_id() } else { request.watch_id };
        self.send(WatchResponse { created: true, ..self.blank(id, revision) }).await?;
        match begun {
            Ok((subscription, fetched)) => self.deliver(id, subscription, fetched).await,
            Err(failure) => self.send(self.cancelled(id, revision, &failure)).await,
        }
    }

    fn draw_id(&mut self) -> WatchId {
        while self.by_id.contains_key(&self.next_id) {
            self.next_id += 1;
        }
        self.next_id += 1;
        self.next_id - 1
    }

    fn wake(&mut self, (id, ticket, spared_through): (WatchId, Ticket, Revision)) {
        if let Some(one) = self.by_id.get_mut(&id)
            && one.vigil.take_if(|vigil| vigil.ticket == ticket).is_some()
        {
            one.watcher.skip_through(spared_through);
            self.due.push_back(id);
        }
    }

    fn plan_notices(&mut self) {
        for one in self.by_id.values_mut().filter(|one| one.wants_notices) {
            one.is_owed_notice = std::mem::replace(&mut one.is_quiet, true);
            one.vigil.iter().filter(|_| one.is_owed_notice).for_each(|vigil| vigil.end());
        }
    }

    async fn take_turns(&mut self) -> Result<(), Failure> {
        let until = self.progress.as_ref().map_or(Revision::MAX, |(revision, _)| *revision);
        let due = self.due.drain(..self.due.len().min(FETCHES_AT_ONCE));
        let wanted =
            due.filter(|id| self.progress.as_ref().is_none_or(|(_, short)| short.contains(id)));
        let call = &self.call;
        let fetches =
            wanted.filter_map(|id| self.by_id.remove_entry(&id)).map(async |(id, mut one)| {
                let fetched = one.fetch(call, until).await;
                (id, one, fetched)
            });
        for (id, one, fetched) in join_all(fetches).await {
            if let Some((_, short)) = &mut self.progress
                && (fetched.is_err() || one.watcher.through() >= until)
            {
                short.remove(&id);
            }
            match fetched {
                Ok(fetched) => self.deliver(id, one, fetched).await?,
                Err(failure @ Failure::Refused(Refusal::Compacted(_))) => {
                    self.send(self.cancelled(id, 0, &failure)).await?
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(())
    }

    async fn deliver(
        &mut self,
        id: WatchId,
        mut one: Box<Subscription>,
        fetched: Fetched,
    ) -> Result<(), Failure> {
        let Fetched { revision, events } = fetched;
        let is_current = one.watcher.through() == revision && self.progress.is_none();
        if !events.is_empty() || (one.is_owed_notice && is_current) {
            (one.is_quiet, one.is_owed_notice) = (one.is_quiet && events.is_empty(), false);
            for response in one.pack(self.blank(id, revision), events) {
                self.send(response).await?;
            }
        }
        match one.vigil.as_mut().and_then(|vigil| Some((vigil.ticket, vigil.woken.take()?))) {
            Some((ticket, woken)) => self
                .waking
                .push(woken.map(move |spared| (id, ticket, spared.unwrap_or(0))).boxed_local()),
            None => self.due.push_back(id),
        }
        self.by_id.insert(id, one);
        Ok(())
    }

    fn blank(&self, watch_id: WatchId, revision: Revision) -> WatchResponse {
        WatchResponse { header: self.call.header(revision), watch_id, ..WatchResponse::default() }
    }

    fn cancelled(&self, id: WatchId, revision: Revision, why: &Failure) -> WatchResponse {
        let blank = WatchResponse { canceled: true, ..self.blank(id, revision) };
        match why {
            Failure::Refused(Refusal::Compacted(earliest)) => {
                WatchResponse { compact_revision: earliest.max(&1).cast_signed(), ..blank }
            }
            _ => WatchResponse { cancel_reason: why.text().into(), ..blank },
        }
    }

    async fn send(&self, response: WatchResponse) -> Result<(), Failure> {
        self.outbox.send(self.dialect.pieces(response, true)).await
    }
}
