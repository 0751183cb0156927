//! A member's office, and how it reads and amends the government.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::task::spawn_local;
use troika_api::{CommandError, PublicKey, SignedCommand, Versioned};
use troika_attest::{ClusterConfig, Member, SharedKeystore};
use troika_gateway::GatewayState;
use troika_operations::admin::{Answer, AuditEvent, ConfigUpdate, Operation, StoredConfig};
use troika_runtime::{agent, spawn_vital};
use troika_troxy::Output;
use troika_wire::bundle::UnixMs;
use troika_wire::codec::{decode, encode};
use troika_wire::level::LEVEL_MIN;
use troika_wire::term::Term;

use crate::Errands;
use crate::backups::Backups;
use crate::event_recorder::EventRecorder;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(500);
const AMENDMENT_ATTEMPTS: usize = 8;

pub struct AdminService {
    pub standing: Rc<GatewayState>,
    pub(crate) member: Member,
    pub(crate) keeper: Arc<SharedKeystore>,
    pub(crate) chronicle: RefCell<EventRecorder>,
    pub(crate) backups: Backups,
    /// Of the cluster's locked key and chain, once they are served.
    pub(crate) served: RefCell<Option<troika_wire::Digest>>,
    /// An order to start without some nodes, with its serial and signer, until there is a quorum to log it.
    pub(crate) unlogged: RefCell<Option<(u64, PublicKey, AuditEvent)>>,
    followed: Cell<Option<u64>>,
}

/// An amendment in the making.
pub(crate) struct Bill {
    pub government: ClusterConfig,
    /// The agreed time.
    pub now: UnixMs,
    pub deed: Option<AuditEvent>,
    pub successor: Option<Term>,
    pub imported: Option<u64>,
}

impl Bill {
    fn new(government: ClusterConfig, now: UnixMs) -> Self {
        Self { government, now, deed: None, successor: None, imported: None }
    }
}

pub(crate) fn next_revision(government: &mut ClusterConfig) -> StoredConfig {
    government.revision += 1;
    StoredConfig { revision: government.revision, bytes: encode(government).into() }
}

pub(crate) fn system_time(time: UnixMs) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(time)
}

pub(crate) fn unexpected() -> CommandError {
    CommandError::unavailable("the replicas agreed on an answer that does not fit")
}

impl AdminService {
    pub fn open(
        member: Member,
        keeper: Arc<SharedKeystore>,
        standing: Rc<GatewayState>,
        errands: Errands,
    ) -> Rc<Self> {
        let office = Rc::new(Self {
            standing,
            member,
            keeper,
            chronicle: RefCell::default(),
            backups: Backups::default(),
            served: RefCell::default(),
            unlogged: RefCell::default(),
            followed: Cell::default(),
        });
        office.enforce(&office.known());
        spawn_vital(errands.run(office.clone()));
        spawn_local(office.clone().keep_following());
        spawn_local(office.clone().keep_certified());
        office
    }

    pub fn hear(&self, output: Output) {
        self.chronicle.borrow_mut().hear(&output, agent::record);
        self.standing.hear(output);
    }

    /// The latest that this node has seen, with the orders that it has taken since.
    pub(crate) fn known(&self) -> ClusterConfig {
        self.keeper.vault().enrolment().map(|one| one.government.clone()).unwrap_or_default()
    }

    /// As it is stored now. The cache may answer.
    pub(crate) async fn follow(&self) -> Result<ClusterConfig, CommandError> {
        self.read(Operation::Follow).await.map(|(government, _)| government)
    }

    /// Makes the change that `draft` asks for, and drafts it again if another came first.
    pub(crate) async fn amend<T>(
        &self,
        mut draft: impl AsyncFnMut(&mut Bill) -> Result<T, CommandError>,
    ) -> Result<T, CommandError> {
        self.until_current(async |mut bill| {
            let before = bill.government.clone();
            let drafted = draft(&mut bill).await?;
            Ok((bill.government == before || self.pass(bill).await?).then_some(drafted))
        })
        .await
    }

    /// `attempt` gets the government as it is stored, and gives nothing if another change came first.
    pub(crate) async fn until_current<T>(
        &self,
        mut attempt: impl AsyncFnMut(Bill) -> Result<Option<T>, CommandError>,
    ) -> Result<T, CommandError> {
        for _ in 0..AMENDMENT_ATTEMPTS {
            let mut bill = self.begin_bill().await?;
            if self.log_arrears(&mut bill) {
                self.pass(bill).await?;
            } else if let Some(outcome) = attempt(bill).await? {
                return Ok(outcome);
            }
        }
        Err(CommandError::unavailable("other changes keep coming first"))
    }

    async fn begin_bill(&self) -> Result<Bill, CommandError> {
        let (government, now) = self.read(Operation::Consult).await?;
        if government.term != self.member.term.number {
            return Err(CommandError::unavailable("the term is ending"));
        }
        let now = now.ok_or_else(unexpected)?;
        Ok(Bill::new(government, now))
    }

    pub(crate) async fn pass(
        &self,
        Bill { mut government, deed, successor, imported, .. }: Bill,
    ) -> Result<bool, CommandError> {
        let stored = next_revision(&mut government);
        // The replicas leave the older release's behaviour before the migration, and the government after.
        let level = government.level.max(LEVEL_MIN);
        let amendment = ConfigUpdate { government: stored, level, deed, successor, imported };
        let has_passed =
            self.standing.govern(Operation::Amend(Box::new(amendment))).await? == Answer::Done;
        if has_passed {
            self.adopt(&government)?;
        }
        Ok(has_passed)
    }

    async fn read(
        &self,
        operation: Operation,
    ) -> Result<(ClusterConfig, Option<UnixMs>), CommandError> {
        let Answer::Government(stored, time) = self.standing.govern(operation).await? else {
            return Err(unexpected());
        };
        let government = match stored.revision {
            0 => self.keeper.vault().first_government()?,
            _ => decode(&stored.bytes).map_err(|_| unexpected())?,
        };
        self.adopt(&government)?;
        Ok((government, time))
    }

    fn adopt(&self, government: &ClusterConfig) -> Result<(), CommandError> {
        if self.followed.get() < Some(government.revision) {
            self.keeper.change(|vault| {
                vault.adopt(government.clone());
                Ok(())
            })?;
            self.followed.set(Some(government.revision));
            self.enforce(government);
        }
        Ok(())
    }

    fn enforce(&self, government: &ClusterConfig) {
        self.standing.is_restoring.set(government.restoring.is_some());
        self.standing.is_migrating.set(government.level < LEVEL_MIN);
        self.standing.set_addresses(&government.statutes.addresses.value);
        government.deposed.into_iter().for_each(|view| self.standing.depose(view));
        if let Err(error) = self.serve_certificate(&government.possessions) {
            tracing::error!("cannot use the cluster's certificate: {error:#}");
        }
    }

    async fn keep_following(self: Rc<Self>) {
        loop {
            if let Ok(government) = self.follow().await {
                if government.level < LEVEL_MIN && government.restoring.is_none() {
                    self.upgrade().await.ok();
                } else if self.log_arrears(&mut Bill::new(government, 0)) {
                    self.amend(async |_| Ok(())).await.ok();
                }
            }
            tokio::time::sleep(FOLLOW_INTERVAL).await;
        }
    }

    /// Puts one thing that was done without a quorum in the bill. Returns whether there was any.
    fn log_arrears(&self, Bill { government, deed, .. }: &mut Bill) -> bool {
        // The backup's own log is on its way.
        if government.restoring.is_some() {
            government.serial = government.serial.max(self.known().latest_serial());
            return false;
        }
        let known = self.known().statutes;
        let of_order = |order: &Option<SignedCommand>, what: &str| {
            let order = order.as_ref()?;
            let by = known.holder(&order.administrator)?.0.to_owned();
            Some(AuditEvent { by, what: what.to_owned(), command: Some(order.digest()) })
        };
        let stored = &mut government.statutes;
        self.unlogged.borrow_mut().take_if(|(serial, signer, _)| {
            *serial <= government.serial || !stored.may_change(signer)
        });
        if government.revision == 0 {
            let by = stored.administrators.iter().map(|first| first.name.clone()).collect();
            let what = format!("founded the cluster with {} nodes", self.member.term.nodes.len());
            *deed = Some(AuditEvent { by, what, command: None });
        } else if let Some((serial, _, order)) = self.unlogged.borrow().clone() {
            (government.serial, *deed) = (serial, Some(order));
        } else if catch_up(&mut stored.policy, &known.policy) {
            *deed = of_order(&known.policy.order, "set the attestation policy, without a quorum");
        } else if catch_up(&mut stored.addresses, &known.addresses) {
            *deed = of_order(&known.addresses.order, "set the nodes' addresses");
        }
        government.serial = government.latest_serial();
        deed.is_some()
    }
}

fn catch_up<T: Clone>(stored: &mut Versioned<T>, known: &Versioned<T>) -> bool {
    let is_behind = known.serial > stored.serial;
    stored.update(known);
    is_behind
}
