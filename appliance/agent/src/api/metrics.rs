//! Renders `/metrics` for Prometheus.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use serde::Serialize;
use troika_api::{ClientLoad, LATENCY_BOUNDS_US, Metrics, NodeStatus, Traffic};
use troika_wire::health::{AlarmKind, Phase};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Debug)]
struct Scrape {
    /// `None` unless the node is a member of a cluster.
    metrics: Option<Metrics>,
    last_backup: Option<u64>,
}

struct MetricsWriter<'a>(DescriptorEncoder<'a>);

pub fn render(metrics: Option<Metrics>, last_backup: Option<u64>) -> String {
    let (mut registry, mut page) = (Registry::with_prefix("troika"), String::new());
    registry.register_collector(Box::new(Scrape { metrics, last_backup }));
    text::encode(&mut page, &registry).ok();
    page
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut out = MetricsWriter(encoder);
        out.gauge("member", "Whether this node is a member of a cluster.", self.metrics.is_some())?;
        let Some(metrics) = &self.metrics else { return Ok(()) };
        out.node_status(&metrics.status, metrics.nodes)?;
        out.gauge(
            "quorum",
            "Nodes that must vote for the cluster to serve.",
            metrics.quorum as u64,
        )?;
        out.traffic(&metrics.traffic)?;
        out.clients(&metrics.clients)?;
        out.gauge(
            "level",
            "The cluster's level: the version of its behaviour and formats.",
            metrics.level,
        )?;
        out.counters(
            "view_changes",
            "Views that this node has seen established.",
            "",
            [("", metrics.view_changes)],
        )?;
        out.counters(
            "reads",
            "Reads, by how they were answered.",
            "path",
            [("fast", metrics.fast_reads), ("ordered", metrics.ordered_reads)],
        )?;
        out.gauge("cache_serving", "Whether the cache answers reads.", metrics.cache.serving)?;
        out.gauge("cache_bytes", "Bytes in the fast-read cache.", metrics.cache.bytes as u64)?;
        out.gauge("acme_failing", "Whether the last ACME attempt failed.", metrics.acme_fails)?;
        for (name, help, value) in [
            (
                "certificate_expiry_timestamp_seconds",
                "When the cluster's certificate expires.",
                metrics.certificate_not_after,
            ),
            (
                "backup_interval_seconds",
                "The time between scheduled backups.",
                metrics.schedule.map(|one| one.every_seconds),
            ),
            (
                "last_backup_timestamp_seconds",
                "When this node last wrote a scheduled backup, or 0.",
                metrics.schedule.map(|_| self.last_backup.unwrap_or(0)),
            ),
        ] {
            value.into_iter().try_for_each(|value| out.gauge(name, help, value))?;
        }
        Ok(())
    }
}

impl MetricsWriter<'_> {
    fn node_status(&mut self, status: &NodeStatus, nodes: usize) -> fmt::Result {
        let labels = [
            ("node", status.node.to_string()),
            ("mode", status.mode.to_string()),
            ("version", status.release.version.clone()),
        ];
        let mut info = self.0.encode_descriptor(
            "node_info",
            "This node's id, mode and version.",
            None,
            MetricType::Gauge,
        )?;
        info.encode_family(&labels)?.encode_gauge(&1_i64)?;
        self.gauge("nodes", "The cluster's size.", nodes as u64)?;
        self.gauge(
            "nodes_unheard",
            "Peers that this node has not heard from lately.",
            status.waiting_for.len() as u64,
        )?;
        self.gauge(
            "voting",
            "Whether this node votes.",
            status.phase == Phase::Voting && status.disk_error.is_none(),
        )?;
        self.gauge(
            "leader",
            "Whether this node is the leader.",
            status.leader == Some(status.node),
        )?;
        self.gauge("term", "The number of the cluster's configuration. It rises when nodes, pillars or secrets change.", status.term)?;
        self.gauge("epoch", "Rises when a node is admitted.", status.epoch)?;
        self.gauge("view", "Rises within an epoch when the leader changes.", status.view)?;
        self.gauge("executed", "The last batch that was executed.", status.executed)?;
        self.gauge(
            "disk_error",
            "Whether this node cannot use its disk.",
            status.disk_error.is_some(),
        )?;
        self.gauge(
            "collateral_alarm",
            "Whether its collateral is missing, or expires within a week.",
            status.attestation.collateral_alarm.is_some(),
        )?;
        self.gauge(
            "peers_refused",
            "Peers whose evidence this node refuses.",
            status.attestation.refused.len() as u64,
        )?;
        let mut alarms = self.0.encode_descriptor(
            "alarms",
            "Nodes with each kind of alarm.",
            None,
            MetricType::Gauge,
        )?;
        for kind in
            [AlarmKind::RolledBack, AlarmKind::Damaged, AlarmKind::Diverged, AlarmKind::DiskStalled]
        {
            let count = status.alarms.iter().filter(|alarm| alarm.kind == kind).count() as i64;
            alarms.encode_family(&[("trouble", name_of(kind))])?.encode_gauge(&count)?;
        }
        Ok(())
    }

    fn traffic(
        &mut self,
        Traffic { responses, latencies, latency_sum_us }: &Traffic,
    ) -> fmt::Result {
        let classes = ["1xx", "2xx", "3xx", "4xx", "5xx"].into_iter().zip(*responses);
        self.counters("responses", "Responses of the HTTPS endpoint.", "class", classes)?;
        let bounds =
            LATENCY_BOUNDS_US.map(|bound| bound as f64 / 1e6).into_iter().chain([f64::INFINITY]);
        let buckets: Vec<_> = bounds.zip(*latencies).collect();
        let help = "The time until a response begins, sampled for one request in 16.";
        self.0
            .encode_descriptor("response_seconds", help, None, MetricType::Histogram)?
            .encode_histogram::<NoLabelSet>(
                *latency_sum_us as f64 / 1e6,
                latencies.iter().sum(),
                &buckets,
                None,
            )
    }

    fn clients(&mut self, load: &ClientLoad) -> fmt::Result {
        let ClientLoad { memory_bytes, memory_budget_bytes, connections, refused, shed } = *load;
        self.gauge("client_memory_bytes", "Memory in use for client connections.", memory_bytes)?;
        self.gauge(
            "client_memory_budget_bytes",
            "The memory budget for client connections.",
            memory_budget_bytes,
        )?;
        self.gauge("connections", "Open connections of the HTTPS endpoint.", connections)?;
        self.counters(
            "refusals",
            "Requests that were refused, by the limit that was reached.",
            "cause",
            [
                ("memory", refused.memory),
                ("connections", refused.connections),
                ("queue", refused.queue),
            ],
        )?;
        self.counters(
            "shed_connections",
            "Connections that were closed to free memory.",
            "kind",
            [("stalled", shed.stalled), ("largest", shed.largest)],
        )
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl Into<u64>) -> fmt::Result {
        let value = i64::try_from(value.into()).unwrap_or(i64::MAX);
        self.0.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)
    }

    /// An empty `label` is left out.
    fn counters<'a>(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        counts: impl IntoIterator<Item = (&'a str, u64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        counts.into_iter().try_for_each(|(value, count)| match label {
            "" => family.encode_counter::<NoLabelSet, _, u64>(&count, None),
            _ => family
                .encode_family(&[(label, value)])?
                .encode_counter::<NoLabelSet, _, u64>(&count, None),
        })
    }
}

fn name_of(value: impl Serialize) -> String {
    serde_json::to_value(value)
        .ok()
        .and_then(|name| name.as_str().map(str::to_owned))
        .unwrap_or_default()
}
