//! Renders `/metrics` for Prometheus.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use serde::Serialize;
use troika_api::{
    ClientLoad, EtcdMetrics, LATENCY_BOUNDS_US, Metrics, NodeStatus, StorageStatus, Traffic,
};
use troika_wire::health::{AlarmKind, Phase};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// By number, and spelled as in etcd's own metrics.
const GRPC_CODES: [&str; 17] = [
    "OK",
    "Canceled",
    "Unknown",
    "InvalidArgument",
    "DeadlineExceeded",
    "NotFound",
    "AlreadyExists",
    "PermissionDenied",
    "ResourceExhausted",
    "FailedPrecondition",
    "Aborted",
    "OutOfRange",
    "Unimplemented",
    "Internal",
    "Unavailable",
    "DataLoss",
    "Unauthenticated",
];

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
        out.storage(metrics.status.storage)?;
        let quorum = metrics.quorum as u64;
        out.gauge("quorum", "Nodes that must vote for the cluster to serve.", quorum)?;
        out.traffic(&metrics.traffic)?;
        out.etcd(&metrics.etcd)?;
        out.clients(&metrics.clients)?;
        let help = "The cluster's level: the version of its behaviour and formats.";
        out.gauge("level", help, metrics.level)?;
        let help = "Views that this node has seen established.";
        out.counters("view_changes", help, "", [("", metrics.view_changes)])?;
        let help = "Reads, by how they were answered.";
        let reads = [("fast", metrics.fast_reads), ("ordered", metrics.ordered_reads)];
        out.counters("reads", help, "path", reads)?;
        out.gauge("cache_serving", "Whether the cache answers reads.", metrics.cache.serving)?;
        out.gauge("cache_bytes", "Bytes in the fast-read cache.", metrics.cache.bytes as u64)?;
        out.gauge("acme_failing", "Whether the last ACME attempt failed.", metrics.acme_fails)?;
        if let Some(expiry) = metrics.certificate_not_after {
            let help = "When the cluster's certificate expires.";
            out.gauge("certificate_expiry_timestamp_seconds", help, expiry)?;
        }
        if let Some(schedule) = metrics.schedule {
            let help = "The time between scheduled backups.";
            out.gauge("backup_interval_seconds", help, schedule.every_seconds)?;
            let help = "When this node last wrote a scheduled backup, or 0.";
            out.gauge("last_backup_timestamp_seconds", help, self.last_backup.unwrap_or(0))?;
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
        let help = "This node's id, mode and version.";
        let mut info = self.0.encode_descriptor("node_info", help, None, MetricType::Gauge)?;
        info.encode_family(&labels)?.encode_gauge(&1_i64)?;
        self.gauge("nodes", "The cluster's size.", nodes as u64)?;
        let help = "Peers that this node has not heard from lately.";
        self.gauge("nodes_unheard", help, status.waiting_for.len() as u64)?;
        let help = "Whether this node votes.";
        self.gauge("voting", help, status.phase == Phase::Voting && status.disk_error.is_none())?;
        let help = "Whether this node is the leader.";
        self.gauge("leader", help, status.leader == Some(status.node))?;
        self.gauge("term", "The number of the cluster's configuration. It rises when nodes, pillars or secrets change.", status.term)?;
        self.gauge("epoch", "Rises when a node is admitted.", status.epoch)?;
        self.gauge("view", "Rises within an epoch when the leader changes.", status.view)?;
        self.gauge("executed", "The last batch that was executed.", status.executed)?;
        let help = "Whether this node cannot use its disk.";
        self.gauge("disk_error", help, status.disk_error.is_some())?;
        let help = "Whether its collateral is missing, or expires within a week.";
        self.gauge("collateral_alarm", help, status.attestation.collateral_alarm.is_some())?;
        let help = "Peers whose evidence this node refuses.";
        self.gauge("peers_refused", help, status.attestation.refused.len() as u64)?;
        let help = "Nodes with each kind of alarm.";
        let mut alarms = self.0.encode_descriptor("alarms", help, None, MetricType::Gauge)?;
        for kind in
            [AlarmKind::RolledBack, AlarmKind::Damaged, AlarmKind::Diverged, AlarmKind::DiskStalled]
        {
            let count = status.alarms.iter().filter(|alarm| alarm.kind == kind).count() as i64;
            alarms.encode_family(&[("trouble", name_of(kind))])?.encode_gauge(&count)?;
        }
        Ok(())
    }

    /// A value that is not known yet is left out, because 0 would raise an alert.
    fn storage(&mut self, storage: StorageStatus) -> fmt::Result {
        let StorageStatus { stored_bytes, quota_bytes, disk, keys, leases, .. } = storage;
        let (free, capacity) = disk.map(|disk| (disk.free_bytes, disk.capacity_bytes)).unzip();
        let gauges = [
            ("stored_bytes", "The size of all live data in the store.", stored_bytes),
            ("quota_bytes", "The limit on that size, which follows from the disks.", quota_bytes),
            ("disk_free_bytes", "Free space on the disk of this node's data.", free),
            ("disk_capacity_bytes", "That free space plus this node's data files.", capacity),
            ("keys", "The number of etcd's keys.", keys),
            ("leases", "The number of etcd's leases.", leases),
        ];
        gauges.into_iter().try_for_each(|(name, help, value)| {
            value.map_or(Ok(()), |value| self.gauge(name, help, value))
        })
    }

    fn traffic(&mut self, traffic: &Traffic) -> fmt::Result {
        let Traffic { responses, latencies, latency_sum_us } = traffic;
        let classes = ["1xx", "2xx", "3xx", "4xx", "5xx"].into_iter().zip(*responses);
        self.counters("responses", "Responses of the HTTPS endpoint.", "class", classes)?;
        let help = "The time until a response begins, sampled for one request in 16.";
        let encoder =
            self.0.encode_descriptor("response_seconds", help, None, MetricType::Histogram)?;
        encode_latencies(encoder, latencies, *latency_sum_us)
    }

    fn etcd(&mut self, EtcdMetrics { methods, watchers }: &EtcdMetrics) -> fmt::Result {
        self.gauge("watchers", "Watchers of etcd's keys on this node.", *watchers)?;
        let methods = methods.iter().filter_map(|(name, metrics)| {
            let (service, method) = name.split_once('/')?;
            Some((vec![("grpc_service", service), ("grpc_method", method)], metrics))
        });
        let help = "Calls of etcd's API that have begun, over gRPC or JSON.";
        let mut started =
            self.0.encode_descriptor("grpc_started", help, None, MetricType::Counter)?;
        for (labels, metrics) in methods.clone() {
            started
                .encode_family(&labels)?
                .encode_counter::<NoLabelSet, _, u64>(&metrics.started, None)?;
        }
        let help = "Calls that have ended, by their status code.";
        let mut handled =
            self.0.encode_descriptor("grpc_handled", help, None, MetricType::Counter)?;
        for (labels, metrics) in methods.clone() {
            for (code, count) in GRPC_CODES.into_iter().zip(metrics.handled).filter(|it| it.1 > 0) {
                let labels = [&labels[..], &[("grpc_code", code)]].concat();
                handled
                    .encode_family(&labels)?
                    .encode_counter::<NoLabelSet, _, u64>(&count, None)?;
            }
        }
        let help = "The duration of a call, sampled for one in 16 of each method.";
        let mut durations =
            self.0.encode_descriptor("grpc_handling_seconds", help, None, MetricType::Histogram)?;
        for (labels, metrics) in methods {
            encode_latencies(
                durations.encode_family(&labels)?,
                &metrics.latencies,
                metrics.latency_sum_us,
            )?;
        }
        Ok(())
    }

    fn clients(&mut self, load: &ClientLoad) -> fmt::Result {
        let ClientLoad { memory_bytes, memory_budget_bytes, connections, refused, shed } = *load;
        self.gauge("client_memory_bytes", "Memory in use for client connections.", memory_bytes)?;
        let help = "The memory budget for client connections.";
        self.gauge("client_memory_budget_bytes", help, memory_budget_bytes)?;
        self.gauge("connections", "Open connections of the HTTPS endpoint.", connections)?;
        let help = "Requests that were refused, by the limit that was reached.";
        let causes = [
            ("memory", refused.memory),
            ("connections", refused.connections),
            ("queue", refused.queue),
        ];
        self.counters("refusals", help, "cause", causes)?;
        let help = "Connections that were closed to free memory.";
        let kinds = [("stalled", shed.stalled), ("largest", shed.largest)];
        self.counters("shed_connections", help, "kind", kinds)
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

fn encode_latencies(mut encoder: MetricEncoder, counts: &[u64], sum_us: u64) -> fmt::Result {
    let bounds =
        LATENCY_BOUNDS_US.map(|bound| bound as f64 / 1e6).into_iter().chain([f64::INFINITY]);
    let buckets = Vec::from_iter(bounds.zip(counts.iter().copied()));
    encoder.encode_histogram::<NoLabelSet>(sum_us as f64 / 1e6, counts.iter().sum(), &buckets, None)
}

fn name_of(value: impl Serialize) -> String {
    serde_json::to_value(value).unwrap_or_default().as_str().unwrap_or_default().to_owned()
}
