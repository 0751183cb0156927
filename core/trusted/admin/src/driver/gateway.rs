//! Every use of the gateway by the admin service.

use std::rc::Rc;

use troika_api::Metrics;
use troika_gateway::AdminHandle;
pub use troika_gateway::rejection_reason;
use troika_https::HostCertificates;
use troika_runtime::agent;
use troika_troxy::Output;

use super::AdminDriver;
use crate::service::known_config;
use crate::{Completion, GatewayRequest, GatewayUpdate};

pub type SharedAdminHandle = Rc<AdminHandle>;

impl AdminDriver {
    pub fn handle_output(&self, output: Output) {
        self.event_recorder.borrow_mut().handle_output(&output, agent::record_event);
        self.gateway.handle_output(output);
    }

    pub(super) async fn call_gateway(&self, request: GatewayRequest) -> Option<Completion> {
        let gateway = &self.gateway;
        match request {
            GatewayRequest::Execute(operation, reply) => {
                reply.complete_with(gateway.execute_admin(operation)).await
            }
            GatewayRequest::SiteCommand(command, reply) => {
                reply.complete_with(gateway.execute(command)).await
            }
            GatewayRequest::SiteChange(command, signer, reply) => {
                reply.complete_with(gateway.execute_signed(command, signer)).await
            }
            GatewayRequest::CheckDraft(host, draft, reply) => {
                reply.complete_with(gateway.check_draft(&host, draft)).await
            }
            GatewayRequest::RefreshSettings(reply) => {
                reply.complete_with(gateway.refresh_settings()).await
            }
            GatewayRequest::Status(reply) => Some(reply.complete(gateway.status())),
            GatewayRequest::Activity(after, reply) => {
                Some(reply.complete(Ok(gateway.activity(after))))
            }
        }
    }

    pub(super) fn update_gateway(&self, update: GatewayUpdate) {
        let gateway = &self.gateway;
        match update {
            GatewayUpdate::Config { is_restoring, is_migrating, addresses } => {
                gateway.set_data_state(is_restoring, is_migrating);
                gateway.set_addresses(&addresses);
            }
            GatewayUpdate::Certificate(identity) => {
                if let Err(error) = gateway.certificates().set(HostCertificates::ANY, &identity) {
                    tracing::error!("cannot use the cluster's certificate: {error:#}");
                }
            }
            GatewayUpdate::TransferLeadership(epoch, view) => {
                gateway.transfer_leadership((epoch, view))
            }
            GatewayUpdate::ForceStart(forced_start) => gateway.force_start(forced_start),
        }
    }

    pub(super) fn metrics(&self) -> anyhow::Result<Metrics> {
        let (config, (traffic, (fast_reads, ordered_reads), cache)) =
            (known_config(&self.keystore), self.gateway.load());
        let tls_and_backup = config.tls_and_backup;
        Ok(Metrics {
            status: self.gateway.status()?,
            nodes: self.member.term.nodes.len(),
            quorum: self
                .member
                .member_keys
                .protocol()
                .ordering_quorum(self.member.term.nodes.len()),
            level: config.level,
            traffic,
            clients: self.gateway.client_load(),
            fast_reads,
            ordered_reads,
            view_changes: self.event_recorder.borrow().view_changes,
            cache,
            certificate_not_after: tls_and_backup.certificate.map(|(summary, _)| summary.not_after),
            acme_fails: tls_and_backup.acme.is_some_and(|acme| acme.failure.is_some()),
            schedule: tls_and_backup.schedule,
        })
    }
}
