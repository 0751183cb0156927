//! Measures a start with a long log: reading, decrypting and executing it.
//!
//! A running node trims its log well before this length, so the log is written directly.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Instant;

use anyhow::{anyhow, ensure};
use troika_disk::Disk;
use troika_execution::{Executor, ExecutorInit, Service, Transaction};
use troika_operations::site::{Content, ResourceChange, SiteOperation, SiteTarget, SiteWrite};
use troika_operations::{Operation, Response};
use troika_services::Router;
use troika_wire::bundle::{Batch, Bundle, BundleContents, BundleId, BundleVerdict};
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::{Credential, Reply, Request};
use troika_wire::epoch::{MemberKeys, Position};
use troika_wire::log::{Append, CertifiedCheckpoint, ExecutedBatch, LogRecord};
use troika_wire::{Digest, Incarnation, MacKey, NodeId, Protocol, ReplicaContext, Settings, Tag};

use crate::Bench;
use crate::report::median;

const REPLAY: &str = "Replaying 800,000 log records";
const RECORDS: u64 = 800_000;
const KEYS: u64 = 10_000;
const WRITER: Credential = Tag([1; 32]);
const INCARNATION: Incarnation = Incarnation([0; 16]);
/// About the size of two TrInX certificates.
const PROOF: &[u8] = &[0; 160];

pub fn run(bench: &mut Bench) -> anyhow::Result<()> {
    if !bench.is_selected(REPLAY) {
        return Ok(());
    }
    let dir = tempfile::tempdir()?;
    let disk = Disk {
        dir: dir.path().to_owned(),
        key: MacKey::new(&[2; 32]),
        database: troika_disk::DATABASE,
        sync_folders: || Ok(()),
    };
    let (_, mut log) = disk.open().map_err(|error| anyhow!("{error:?}"))?;
    for first in (1..=RECORDS).step_by(1000) {
        log.append(&Append { epoch_min: 0, records: (first..first + 1000).map(record).collect() })?;
    }
    drop(log);

    let troika = median([replay(&disk)?, replay(&disk)?, replay(&disk)?]);
    bench.report.add_measurement(format!("{REPLAY}, s"), troika).at_most(5.0);
    Ok(())
}

/// Builds a batch with a single 100-byte write, the worst case for replay cost per write.
fn record(order: u64) -> LogRecord {
    let (path, body) = (format!("/{}", order % KEYS), vec![order as u8; 100].into());
    let change = ResourceChange::Put(Content::whole("text/plain", body));
    let put = SiteOperation::Write(SiteWrite::unconditional(SiteTarget::at(path), change));
    let body = encode(&BundleContents::Requests(vec![Request::new(
        Some(WRITER),
        Operation::Site(put).encode(),
    )]));
    let id = BundleId { origin: NodeId(0), incarnation: INCARNATION, sequence: order };
    let batch = Batch::new(vec![Bundle::new(id, 1, order, body.into(), |_| Tag([0; 32]))]);
    let position = Position { epoch: 1, order };
    LogRecord::Batch(ExecutedBatch {
        position,
        batch,
        proof: PROOF.into(),
        verdicts: vec![BundleVerdict::Authentic],
    })
}

fn replay(disk: &Disk) -> anyhow::Result<f64> {
    let member_keys = MemberKeys::new(Protocol::Hybster, Digest::default(), &[[0; 32]; 3])?;
    let context =
        ReplicaContext::new(NodeId(0), Incarnation([1; 16]), &member_keys, Settings::default());
    let mut first_epoch = member_keys.genesis().clone();
    first_epoch.start.members =
        context.members.admitting(context.me, INCARNATION, 1, context.members.base());
    first_epoch.start.follows = Some(0);
    let (stored, start) = (Rc::new(Cell::new(0)), Instant::now());

    let (mut recovered, _log) = disk.open().map_err(|error| anyhow!("{error:?}"))?;
    recovered.label = Some(encode(&CertifiedCheckpoint::from_epoch_base(first_epoch)).into());
    let origin = ExecutorInit { context, member_keys, check_proof: |_, _| None, recovered };
    let _executor = Executor::new(origin, CountingService(Router::new(WRITER), stored.clone()));
    let seconds = start.elapsed().as_secs_f64();
    ensure!(stored.get() == RECORDS, "only {} writes were replayed", stored.get());
    Ok(seconds)
}

struct CountingService(Router, Rc<Cell<u64>>);

impl Service for CountingService {
    fn execute(&self, request: &Request, transaction: &mut Transaction) -> Reply {
        let reply = self.0.execute(request, transaction);
        let is_stored = matches!(decode(&reply.body), Ok(Response::Created | Response::Done));
        self.1.set(self.1.get() + u64::from(is_stored));
        reply
    }
}
