//! Passes the admin stage's requests to the gateway, and collects the node's metrics.

use troika_api::Metrics;
use troika_runtime::agent;
use troika_troxy::Output;

use super::AdminDriver;
use crate::service::known_config;
use crate::{Completion, GatewayRequest};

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

    pub(super) fn metrics(&self) -> anyhow::Result<Metrics> {
        let (config, nodes) = (known_config(&self.keystore), self.member.term.nodes.len());
        let (traffic, (fast_reads, ordered_reads), cache) = self.gateway.load();
        let tls_and_backup = config.tls_and_backup;
        Ok(Metrics {
            status: self.gateway.status()?,
            nodes,
            quorum: self.member.member_keys.protocol().ordering_quorum(nodes),
            level: config.level,
            traffic,
            etcd: self.gateway.etcd_metrics(),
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
