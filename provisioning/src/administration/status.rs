//! `troika status`.

use std::collections::BTreeSet;
use std::time::{Duration, UNIX_EPOCH};

use bytesize::ByteSize;
use serde_json::json;
use troika_api::{ClusterStatus, DiskSpace, Mode, StorageStatus};
use troika_wire::Protocol;
use troika_wire::health::{Phase, TransferProgress};

use crate::admin_client::latest_status;
use crate::{CliContext, MemberStatus, NodeEntry, date, is_rejected, table};

const CERTIFICATE_WARNING: Duration = Duration::from_secs(14 * 24 * 60 * 60);
/// These thresholds are the same as in appliance/alerts.yml.
const QUOTA_WARNING_PERCENT: u64 = 80;
const FREE_WARNING_PERCENT: u64 = 10;
const FREE_WARNING_BYTES: u64 = 128 << 20;

pub async fn run(context: &CliContext) -> anyhow::Result<()> {
    let mut admin = context.admin_client()?;
    let mut survey = admin.poll_nodes().await;
    let Some(cluster) = latest_status(&survey).cloned() else {
        survey.sort_by_key(|seen| seen.as_ref().is_err_and(is_rejected));
        let failure =
            survey.pop().and_then(Result::err).unwrap_or(anyhow::anyhow!("there are no nodes"));
        return Err(failure.context("no node returned its status"));
    };
    let voting = survey.iter().flatten().filter(|one| one.is_voting()).count();
    let quorum = cluster.protocol.ordering_quorum(cluster.nodes.len());
    let entries = admin.file.nodes.clone();
    // Only a voted reply proves that it serves. Nodes may be unreachable from here and still vote.
    let is_serving =
        voting > 0 && admin.try_voted_status().await.is_ok() && cluster.restoring.is_none();
    let spare = voting.saturating_sub(quorum);
    let mode = survey.iter().flatten().map(|one| one.node.mode).next().unwrap_or_default();

    let verdict = match (is_serving, spare) {
        (false, _) if cluster.restoring.is_some() => {
            "is being restored; `troika restore` resumes that".to_owned()
        }
        (false, _) => {
            format!("is NOT serving: it needs {quorum} nodes that vote and reach each other")
        }
        (true, 0) => "is serving, and can lose no more nodes".to_owned(),
        (true, 1) => "is serving, and can lose 1 more node".to_owned(),
        (true, _) => format!("is serving, and can lose {spare} more nodes"),
    };
    let attested = if mode == Mode::Sgx { "attested" } else { "NOT attested" };
    let header = ["NODE", "KEY", "STATE", "EPOCH", "VIEW", "EXECUTED", "FREE", "RELEASE", "URL"];
    let rows = entries.iter().zip(&survey).map(row);
    let warnings = warnings(&cluster, &survey);
    let ordering = match cluster.protocol {
        Protocol::Hybster => format!("pillars {}", cluster.settings.pillars),
        Protocol::SplitBft => "SplitBFT".to_owned(),
    };
    let words = format!(
        "Cluster {} {verdict}.\n{mode} mode, {attested}. Term {} (configuration number), level {} (cluster version), {ordering}.\n\n{}\n\n{}{}",
        hex::encode(&cluster.id.0[..8]),
        cluster.term,
        cluster.level,
        table([header.map(str::to_owned).into()].into_iter().chain(rows)),
        table(
            [storage_row(latest_storage(&survey))].into_iter().chain(tls_and_backup_rows(&cluster))
        ),
        warnings.iter().map(|warning| format!("\n! {warning}")).collect::<String>(),
    );
    let to_json = |seen: &anyhow::Result<MemberStatus>| match seen {
        Ok(seen) => json!(seen.node),
        Err(error) => json!({ "error": format!("{error:#}") }),
    };
    let nodes: Vec<_> = survey.iter().map(to_json).collect();
    let value = json!({ "serving": is_serving, "failures_tolerated": spare, "cluster": cluster, "nodes": nodes, "warnings": warnings });
    context.show(&value, words)
}

fn row((entry, seen): (&NodeEntry, &anyhow::Result<MemberStatus>)) -> Vec<String> {
    let mut cells =
        vec![entry.id.to_string(), entry.key.map(|key| key.short()).unwrap_or_default()];
    cells.extend(match seen {
        Err(_) => ["unreachable", "-", "-", "-", "-", "-"].map(str::to_owned),
        Ok(MemberStatus { node, .. }) => {
            let state = match node.phase {
                _ if node.disk_error.is_some() => "disk error",
                Phase::Voting if node.changing_view => "changing view",
                Phase::Voting if node.leader == Some(node.node) => "leading",
                Phase::Voting => "voting",
                Phase::Starting => "starting",
                Phase::Applying => "applying",
                Phase::ColdStart => "cold start",
                Phase::CatchingUp => "catching up",
            };
            let progress = node.transfer.map(describe_transfer).unwrap_or_default();
            [
                format!("{state}{progress}"),
                node.epoch.to_string(),
                node.view.to_string(),
                node.executed.to_string(),
                node.storage
                    .disk
                    .map_or("-".to_owned(), |disk| ByteSize(disk.free_bytes).to_string()),
                node.release.version.clone(),
            ]
        }
    });
    cells.push(entry.url.clone());
    cells
}

fn describe_transfer(TransferProgress { done_bytes, total_bytes }: TransferProgress) -> String {
    format!(" ({}% of {})", percent(done_bytes, total_bytes).min(100), ByteSize(total_bytes))
}

fn percent(part: u64, whole: u64) -> u64 {
    part.saturating_mul(100) / whole.max(1)
}

/// A node that is behind or cut off has an old reading, so this takes the one that is furthest.
fn latest_storage(survey: &[anyhow::Result<MemberStatus>]) -> StorageStatus {
    let nodes = survey.iter().flatten().map(|one| &one.node);
    let known = nodes.filter(|node| node.storage.stored_bytes.is_some());
    known
        .max_by_key(|node| (node.epoch, node.executed))
        .map(|node| node.storage)
        .unwrap_or_default()
}

fn storage_row(storage: StorageStatus) -> Vec<String> {
    let value = match (storage.stored_bytes.map(ByteSize), storage.quota_bytes.map(ByteSize)) {
        (Some(stored), Some(quota)) => format!("{stored} of a quota of {quota}"),
        (Some(stored), None) => stored.to_string(),
        (None, _) => "not known yet".to_owned(),
    };
    vec!["Stored".to_owned(), value]
}

fn is_nearly_full(DiskSpace { free_bytes, capacity_bytes }: DiskSpace) -> bool {
    free_bytes < FREE_WARNING_BYTES || percent(free_bytes, capacity_bytes) < FREE_WARNING_PERCENT
}

fn tls_and_backup_rows(cluster: &ClusterStatus) -> Vec<Vec<String>> {
    let renewed = if cluster.acme.is_some() { ", renewed by ACME" } else { "" };
    let certificate = match &cluster.certificate {
        Some(one) => {
            let (names, until) = (one.names.join(", "), date(one.not_after));
            format!("{names} from {}, until {until}{renewed}", one.issuer)
        }
        None => "each node's own; `troika tls` sets one".to_owned(),
    };
    let schedule = cluster.schedule.map_or("on demand".to_owned(), |one| {
        let every = humantime::format_duration(Duration::from_secs(one.every_seconds));
        format!("every {every}, keeping {} on each node", one.keep)
    });
    let shares = cluster.access.recovery.map(|one| format!("{} of {}", one.threshold, one.shares));
    let shares = shares.unwrap_or("none".to_owned());
    [("Certificate", certificate), ("Backups", schedule), ("Recovery shares", shares)]
        .map(|(name, value)| vec![name.to_owned(), value])
        .into()
}

fn warnings(cluster: &ClusterStatus, survey: &[anyhow::Result<MemberStatus>]) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for (id, seen) in survey.iter().enumerate() {
        let status = match seen {
            Ok(seen) => &seen.node,
            Err(error) => {
                all.insert(format!("node {id}: {error:#}"));
                continue;
            }
        };
        all.extend(status.alarms.iter().map(ToString::to_string));
        let disk_error = status.disk_error.iter();
        all.extend(disk_error.map(|error| format!("node {id} cannot use its disk: {error}")));
        if let Some(disk) = status.storage.disk.filter(|disk| is_nearly_full(*disk)) {
            let free = ByteSize(disk.free_bytes);
            all.insert(format!(
                "node {id} has only {free} free; enlarge its disk, or remove other files from it"
            ));
        }
        let (alarm, refused) = (&status.attestation.collateral_alarm, &status.attestation.refused);
        all.extend(alarm.iter().map(|alarm| format!("node {id}: {alarm}")));
        all.extend(refused.iter().map(|(peer, why)| format!("node {peer} is refused: {why}")));
        for peer in &status.waiting_for {
            if survey.get(peer.index()).is_some_and(Result::is_ok) {
                all.insert(format!("node {id} does not hear node {peer}; if that node has moved, see `troika cluster addresses`"));
            } else if status.phase == Phase::Starting {
                all.insert(format!(
                    "the data is converted only once node {peer} runs release {}",
                    status.release.version
                ));
            } else if status.phase == Phase::ColdStart {
                all.insert(format!("a cold start waits for node {peer}; if that node is lost, see `troika cluster start-without`"));
            }
        }
    }
    let StorageStatus { stored_bytes, quota_bytes, is_importing, .. } = latest_storage(survey);
    if is_importing == Some(true) {
        all.insert("the keys are not served until `troika etcd import` has finished; `troika etcd abort-import` ends it".into());
    }
    let used = stored_bytes.zip(quota_bytes).map(|(stored, quota)| percent(stored, quota));
    if let Some(used) = used.filter(|used| *used >= QUOTA_WARNING_PERCENT) {
        all.insert(format!("the store uses {used}% of its quota; delete data, compact the keys' history, or enlarge the disks"));
    }
    let soon = (UNIX_EPOCH.elapsed().unwrap_or_default() + CERTIFICATE_WARNING).as_secs();
    let expiring = cluster.certificate.as_ref().filter(|one| {
        one.not_after < soon && (cluster.acme.is_none() || cluster.acme_failure.is_some())
    });
    all.extend(
        expiring.map(|one| format!("the certificate is valid only until {}", date(one.not_after))),
    );
    all.extend(cluster.acme_failure.iter().map(|why| format!("ACME failed: {why}")));
    all
}
