//! Connects each host's admin stage to its Troxy and its peers, in place of the real driver.

use std::rc::Rc;
use std::sync::Arc;

use troika_admin::{
    AdminInput, AdminOutput, AdminStage, Completion, GatewayRequest, GatewayUpdate, ReplyTo,
    signers_of,
};
use troika_api::{CommandError, NodeStatus};
use troika_attest::{ClusterConfig, SharedKeystore};
use troika_operations::admin::{AdminOperation, AdminResponse};
use troika_operations::{Operation, Response};
use troika_troxy::{Input, Ticket};
use troika_wire::codec::decode;
use troika_wire::envelope::{Reply, Request};

use super::setup_violation;
use crate::World;
use crate::checkers::Violation;
use crate::hosts::SimulatedHost;
use crate::node::{LocalMessage, StagePort};
use crate::world::HostId;

const FIRST_TICKET: Ticket = 1 << 60;

pub fn owns(ticket: Ticket) -> bool {
    (FIRST_TICKET..2 * FIRST_TICKET).contains(&ticket)
}

pub struct SimulatedAdmin {
    pub stage: AdminStage,
    keystore: Arc<SharedKeystore>,
}

impl SimulatedAdmin {
    pub fn sealed_config(&self) -> Option<Rc<ClusterConfig>> {
        self.keystore.lock().membership().map(|one| Rc::new(one.config.clone()))
    }
}

impl World {
    pub(crate) fn boot_admin_stage(&mut self, id: HostId) -> Result<(), Violation> {
        let SimulatedHost { node: me, running, .. } = &mut self.hosts[id];
        let (Some(admin), Some(node)) = (&self.admin, running) else { return Ok(()) };
        let config = node.disk.sealed_config.as_deref().unwrap_or(&admin.first_config);
        let keystore = admin.keystores.open(*me, config).map_err(setup_violation)?;
        let member = keystore.member().ok_or_else(|| setup_violation("a node is not a member"))?;
        let keystore = Arc::new(SharedKeystore::new(keystore, drop));
        node.admin =
            Some(SimulatedAdmin { stage: AdminStage::new(member, keystore.clone()), keystore });
        self.end_turn_by(id, StagePort::Admin, self.now());
        Ok(())
    }

    pub(crate) fn handle_admin_output(
        &mut self,
        id: HostId,
        output: AdminOutput,
    ) -> Result<(), Violation> {
        let unsupported = || Err(setup_violation("the admin stage needs what is not simulated"));
        match output {
            AdminOutput::Completed(completion) => {
                self.hosts[id].seen.admin_commands -= 1;
                completion.deliver();
            }
            AdminOutput::Request(request) => match *request {
                GatewayRequest::Execute(operation, reply) => {
                    self.execute_admin(id, operation, reply)
                }
                GatewayRequest::RefreshSettings(reply) => self.complete(id, reply.complete(Ok(()))),
                GatewayRequest::Status(reply) => {
                    let status =
                        self.node_status(id).ok_or_else(|| setup_violation("no status"))?;
                    self.complete(id, reply.complete(Ok(status)));
                }
                _ => return unsupported(),
            },
            AdminOutput::Update(GatewayUpdate::Config { .. }) => {}
            AdminOutput::Update(GatewayUpdate::TransferLeadership(epoch, view)) => self.post(
                id,
                StagePort::Client,
                LocalMessage::Troxy(Input::TransferLeadership(epoch, view)),
            ),
            AdminOutput::FetchAdministrators(key, reply) => {
                let peer = self
                    .admin
                    .as_ref()
                    .and_then(|admin| admin.keystores.history.term().id_of(&key));
                let peer = peer.filter(|peer| !self.network.cuts.contains(&(peer.index(), id)));
                let config = peer.and_then(|peer| {
                    self.hosts[peer.index()].running.as_ref()?.disk.sealed_config.clone()
                });
                let answer = config.map(|config| (config.revision, signers_of(&config.access)));
                self.complete(
                    id,
                    reply.complete(answer.ok_or(CommandError::unavailable("no answer"))),
                );
            }
            _ => return unsupported(),
        }
        Ok(())
    }

    pub(super) fn execute_admin(
        &mut self,
        id: HostId,
        operation: AdminOperation,
        reply: ReplyTo<AdminResponse>,
    ) {
        let Some(admin) = &mut self.admin else { return };
        let ticket = FIRST_TICKET + admin.operations.len() as Ticket;
        admin.operations.push(Some(reply));
        let input =
            if operation == AdminOperation::GetConfig { Input::Read } else { Input::Request };
        let request = Request::new(None, Operation::Admin(operation).encode());
        self.hosts[id].seen.requests += 1;
        self.post(id, StagePort::Client, LocalMessage::Troxy(input(ticket, request)));
    }

    pub(crate) fn handle_admin_reply(
        &mut self,
        id: HostId,
        ticket: Ticket,
        reply: Option<Reply>,
    ) -> Result<(), Violation> {
        let result = match reply.map(|reply| decode(&reply.body)) {
            None => Err(CommandError::unavailable("no quorum answered in time")),
            Some(Ok(Response::Admin(response))) => Ok(response),
            Some(other) => {
                return Err(Violation::new(
                    "agreement",
                    format!("the admin stage received {other:?}"),
                ));
            }
        };
        let index = (ticket - FIRST_TICKET) as usize;
        let waiting = self.admin.as_mut().and_then(|admin| admin.operations[index].take());
        let waiting =
            waiting.ok_or(Violation::new("exactly-once", "a request was answered twice"))?;
        self.complete(id, waiting.complete(result));
        Ok(())
    }

    fn complete(&mut self, id: HostId, completion: Completion) {
        // The first config is stored before the stages start.
        if self.hosts[id].running.as_ref().is_some_and(|node| node.admin.is_none()) {
            return completion.deliver();
        }
        self.post(id, StagePort::Client, LocalMessage::Admin(AdminInput::Completed(completion)));
    }

    fn node_status(&self, id: HostId) -> Option<NodeStatus> {
        let SimulatedHost { node, running, status, health, .. } = &self.hosts[id];
        let keystore = running.as_ref()?.admin.as_ref()?.keystore.lock();
        let identity = &keystore.evidence().identity;
        Some(NodeStatus {
            node: *node,
            mode: identity.mode,
            term: 0,
            epoch: health.epoch,
            phase: health.phase,
            waiting_for: health.unheard.clone(),
            alarms: health.alarms.clone(),
            disk_error: None,
            storage: Default::default(),
            transfer: health.transfer,
            view: status.map_or(0, |status| status.ordering.view),
            leader: status.map(|status| status.ordering.leader),
            changing_view: status.is_some_and(|status| !status.ordering.established),
            executed: status.map_or(0, |status| status.executed),
            pillars: Vec::new(),
            proposal: health.proposal,
            release: identity.release.clone(),
            attestation: keystore.status()?,
        })
    }
}
