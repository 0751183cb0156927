//! Runs the admin stage on Troxy's thread, and connects it to the gateway, the agent, the network
//! and the clock.

mod acme;
mod agent_requests;
mod event_recorder;
mod gateway;
mod gossip;
mod storage;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout_at};
use troika_attest::{Member, SharedKeystore};
use troika_gateway::AdminHandle;
use troika_runtime::{agent, spawn_critical};
use troika_wire::bundle::UnixMs;
use troika_wire::stage::{Effects, Stage, Time};

pub use self::agent_requests::{AgentRequestQueue, AgentRequestSender};
use self::event_recorder::EventRecorder;
pub use self::gossip::Gossip;
use self::storage::StorageReports;
use crate::stage::with_causes;
use crate::{AdminInput, AdminOutput, AdminStage, Completion, PendingResult, ReplyTo};

pub struct AdminDriver {
    gateway: Rc<AdminHandle>,
    member: Member,
    keystore: Arc<SharedKeystore>,
    event_recorder: RefCell<EventRecorder>,
    storage: StorageReports,
    /// The limit on the agent's running requests bounds this queue.
    inputs: mpsc::UnboundedSender<AdminInput>,
}

impl AdminDriver {
    pub fn start(
        member: Member,
        keystore: Arc<SharedKeystore>,
        gateway: Rc<AdminHandle>,
        requests: AgentRequestQueue,
    ) -> Rc<Self> {
        let mut stage = AdminStage::new(member.clone(), keystore.clone());
        let ((inputs, mut inbox), event_recorder) = (mpsc::unbounded_channel(), RefCell::default());
        let storage = StorageReports::default();
        let driver = Rc::new(Self { gateway, member, keystore, event_recorder, storage, inputs });
        // The gateway must have the sealed config before it serves a client.
        driver.end_turn(&mut stage, Time::ZERO);
        let (start, own) = (Instant::now(), driver.clone());
        spawn_local(async move {
            loop {
                let input = match stage.deadline() {
                    Some(due) => timeout_at(start + due, inbox.recv()).await.unwrap_or_default(),
                    None => inbox.recv().await,
                };
                if let Some(input) = input {
                    stage.handle_input(start.elapsed(), input, &mut Effects::default());
                }
                own.end_turn(&mut stage, start.elapsed());
            }
        });
        spawn_critical(requests.run(driver.clone()));
        driver
    }

    fn end_turn(self: &Rc<Self>, stage: &mut AdminStage, now: Time) {
        let mut out = Effects::default();
        stage.end_turn(now, &mut out);
        for output in out.outputs {
            match output {
                AdminOutput::Update(update) => self.gateway.update(update),
                AdminOutput::Request(request) => {
                    self.spawn(async |driver| driver.call_gateway(*request).await)
                }
                AdminOutput::FetchAdministrators(node, reply) => self.spawn(async move |driver| {
                    let fetch = gossip::fetch_administrators(&driver.keystore, &node);
                    reply.complete_with(async { fetch.await.map_err(with_causes) }).await
                }),
                AdminOutput::FetchEvidence(node, reply) => self.spawn(async move |driver| {
                    let fetch = gossip::fetch_evidence(&driver.keystore, &node);
                    reply.complete_with(async { fetch.await.map_err(with_causes) }).await
                }),
                AdminOutput::OrderCertificate(state, now, reply) => {
                    self.spawn(async move |driver| {
                        let order = driver.order_certificate(&state, now);
                        reply.complete_with(async { order.await.map_err(with_causes) }).await
                    })
                }
                AdminOutput::ReadClock(reply) => {
                    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
                    self.send(AdminInput::Completed(reply.complete(Ok(now.as_millis() as UnixMs))));
                }
                AdminOutput::PermitUpdate { ticket, root } => agent::permit_update(ticket, root),
                AdminOutput::Restart => restart_soon(),
                AdminOutput::Completed(completion) => completion.deliver(),
            }
        }
    }

    /// Runs one of the stage's requests, and sends the stage its result.
    fn spawn(self: &Rc<Self>, work: impl AsyncFnOnce(&Self) -> Option<Completion> + 'static) {
        let driver = self.clone();
        spawn_local(async move {
            if let Some(completion) = work(&driver).await {
                driver.send(AdminInput::Completed(completion));
            }
        });
    }

    fn call<T: 'static>(&self, input: impl FnOnce(ReplyTo<T>) -> AdminInput) -> PendingResult<T> {
        let (reply, result) = ReplyTo::new();
        self.send(input(reply));
        result
    }

    fn send(&self, input: AdminInput) {
        self.inputs.send(input).ok();
    }
}

fn restart_soon() {
    spawn_local(async {
        sleep(agent::RESTART_DELAY).await;
        agent::restart()
    });
}
