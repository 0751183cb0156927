//! The admin service as a stage. Each request is an async task on a deterministic executor. A task
//! waits only for an input or for the stage's deadline.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::future::{Either, LocalBoxFuture, select};
use futures_util::stream::{FuturesUnordered, StreamExt};
use troika_api::CommandError;
use troika_attest::{Member, SharedKeystore};
use troika_wire::NodeId;
use troika_wire::stage::{Out, Stage, Time};

use crate::{AdminInput, AdminOutput, AdminService, PendingResult, ReplyTo, Result};

pub struct AdminStage {
    service: Rc<AdminService>,
    tasks: FuturesUnordered<LocalBoxFuture<'static, ()>>,
    woken: Arc<WakeFlag>,
}

/// The tasks' access to the stage's outputs and time.
#[derive(Default)]
pub(crate) struct StageIo {
    now: Cell<Time>,
    outputs: RefCell<Vec<AdminOutput>>,
    timers: RefCell<Vec<(Time, oneshot::Sender<()>)>>,
}

#[derive(Default)]
struct WakeFlag(AtomicBool);

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl AdminStage {
    /// The first turn outputs the sealed config, and starts polling the stored one.
    pub fn new(member: Member, keystore: Arc<SharedKeystore>) -> Self {
        let service = Rc::new(AdminService::new(member, keystore));
        let tasks = FuturesUnordered::<LocalBoxFuture<()>>::new();
        tasks.push(Box::pin(service.clone().poll_config()));
        tasks.push(Box::pin(service.clone().run_acme()));
        Self { service, tasks, woken: Arc::default() }
    }

    fn spawn<T: 'static>(
        &self,
        reply: ReplyTo<T>,
        task: impl AsyncFnOnce(&AdminService) -> Result<T> + 'static,
    ) {
        let service = self.service.clone();
        self.tasks.push(Box::pin(async move {
            let result = task(&service).await;
            service.io.output(AdminOutput::Completed(reply.complete(result)));
        }));
    }
}

impl Stage for AdminStage {
    /// The nodes' admin services communicate only through the replicated config and by gossip.
    type Peer = ();
    type Input = AdminInput;
    type Output = AdminOutput;

    fn handle_peer(&mut self, _: Time, _: NodeId, (): (), _: &mut Out<Self>) {}

    fn handle_input(&mut self, _: Time, input: AdminInput, _: &mut Out<Self>) {
        match input {
            AdminInput::Command(signed, secret, reply) => {
                self.spawn(reply, async move |service| service.execute(&signed, secret).await)
            }
            AdminInput::Challenge(token, reply) => {
                self.spawn(reply, async move |service| service.challenge_response(&token).await)
            }
            AdminInput::ScheduledBackup(reply) => {
                self.spawn(reply, async |service| service.begin_scheduled_backup().await)
            }
            AdminInput::BackupBytes(ticket, reply) => self.spawn(reply, async move |service| {
                service.backup_bytes(&ticket).await.map_err(with_causes)
            }),
            AdminInput::AcmeProgress(attempt, step, reply) => {
                self.spawn(reply, async move |service| service.store_progress(attempt, step).await)
            }
            AdminInput::Completed(completion) => completion.deliver(),
        }
    }

    fn end_turn(&mut self, now: Time, out: &mut Out<Self>) {
        let io = &self.service.io;
        io.now.set(now);
        // Dropping a timer's sender wakes its task.
        io.timers.borrow_mut().retain(|(due, _)| *due > now);
        let waker = Waker::from(self.woken.clone());
        let mut context = Context::from_waker(&waker);
        // `FuturesUnordered` may yield while tasks are still ready, and then sets the flag.
        while self.tasks.poll_next_unpin(&mut context) == Poll::Ready(Some(()))
            || self.woken.0.swap(false, Ordering::Relaxed)
        {}
        io.timers.borrow_mut().retain(|(_, timer)| !timer.is_canceled());
        out.outputs.append(&mut io.outputs.borrow_mut());
    }

    fn deadline(&self) -> Option<Time> {
        self.service.io.timers.borrow().iter().map(|(due, _)| *due).min()
    }

    fn retained(&self) -> usize {
        self.tasks.len()
    }
}

impl StageIo {
    pub fn now(&self) -> Time {
        self.now.get()
    }

    pub fn output(&self, output: AdminOutput) {
        self.outputs.borrow_mut().push(output);
    }

    pub fn request<T: 'static, R: Into<AdminOutput>>(
        &self,
        request: impl FnOnce(ReplyTo<T>) -> R,
    ) -> PendingResult<T> {
        let (reply, result) = ReplyTo::new();
        self.output(request(reply).into());
        result
    }

    pub async fn sleep(&self, duration: Duration) {
        let (timer, fired) = oneshot::channel();
        self.timers.borrow_mut().push((self.now() + duration, timer));
        fired.await.ok();
    }

    pub async fn timeout<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        match select(pin!(work), pin!(self.sleep(limit))).await {
            Either::Left((result, _)) => Some(result),
            Either::Right(_) => None,
        }
    }
}

pub(crate) fn with_causes(error: anyhow::Error) -> CommandError {
    CommandError::invalid(format!("{error:#}"))
}
