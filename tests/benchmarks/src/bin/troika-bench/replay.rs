//! How long a start takes with a long log: reading, decrypting and executing it.
//!
//! A running node trims its log long before it is this long, so the log is written directly.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Instant;

use anyhow::{anyhow, ensure};
use troika_disk::Disk;
use troika_execution::{Executor, Origin, Service, Transaction};
use troika_operations::site::{Answer, Change, Content, Operation, Target, Write};
use troika_services::Site;
use troika_wire::bundle::{Batch, Bundle, BundleId, Contents, Genuine};
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::{Credential, Reply, Request};
use troika_wire::epoch::{MemberKeys, Position};
use troika_wire::log::{Append, CertifiedCheckpoint, Executed, Record};
use troika_wire::{Digest, Incarnation, MacKey, NodeId, Protocol, ReplicaContext, Settings, Tag};

use crate::Bench;
use crate::report::median;

const REPLAY: &str = "Replaying 800,000 log records";
const RECORDS: u64 = 800_000;
const KEYS: u64 = 10_000;
const WRITER: Credential = Tag([1; 32]);
const INCARNATION: Incarnation = Incarnation([0; 16]);
/// About two certificates.
const PROOF: &[u8] = &[0; 160];

pub fn run(bench: &mut Bench) -> anyhow::Result<()> {
    if !bench.wants(REPLAY) {
        return Ok(());
    }
    let dir = tempfile::tempdir()?;
    let disk =
        Disk { dir: dir.path().to_owned(), key: MacKey::new(&[2; 32]), sync_folders: || Ok(()) };
    let (_, mut log) = disk.open().map_err(|error| anyhow!("{error:?}"))?;
    for first in (1..=RECORDS).step_by(1000) {
        log.append(&Append { floor: 0, records: (first..first + 1000).map(record).collect() })?;
    }
    drop(log);

    let troika = median([replay(&disk)?, replay(&disk)?, replay(&disk)?]);
    bench.report.figure(format!("{REPLAY}, s"), troika).at_most(5.0);
    Ok(())
}

/// A batch with one write of 100 bytes, which is the most that a write can cost to replay.
fn record(order: u64) -> Record {
    let (path, body) = (format!("/{}", order % KEYS), vec![order as u8; 100].into());
    let change = Change::Put(Content::whole("text/plain", body));
    let put = Operation::Write(Write::unconditional(Target::at(path), change));
    let body = encode(&Contents::Requests(vec![Request::new(Some(WRITER), encode(&put))]));
    let id = BundleId { origin: NodeId(0), incarnation: INCARNATION, sequence: order };
    let batch = Batch::new(vec![Bundle::new(id, 1, order, body.into(), |_| Tag([0; 32]))]);
    let position = Position { epoch: 1, order };
    Record::Batch(Executed { position, batch, proof: PROOF.into(), genuine: vec![Genuine::Yes] })
}

fn replay(disk: &Disk) -> anyhow::Result<f64> {
    let roster = MemberKeys::new(Protocol::Hybster, Digest::default(), &[[0; 32]; 3])?;
    let seat = ReplicaContext::new(NodeId(0), Incarnation([1; 16]), &roster, Settings::default());
    let mut first_epoch = roster.genesis().clone();
    first_epoch.start.members =
        seat.members.admitting(seat.me, INCARNATION, 1, seat.members.base());
    first_epoch.start.follows = Some(0);
    let (stored, start) = (Rc::new(Cell::new(0)), Instant::now());

    let (mut recovered, _log) = disk.open().map_err(|error| anyhow!("{error:?}"))?;
    recovered.label = Some(encode(&CertifiedCheckpoint::base_of(first_epoch)).into());
    let origin = Origin { seat, roster, audit: |_, _| None, recovered };
    let _executor = Executor::new(origin, Counting(Site::new(WRITER), stored.clone()));
    let seconds = start.elapsed().as_secs_f64();
    ensure!(stored.get() == RECORDS, "only {} writes were replayed", stored.get());
    Ok(seconds)
}

struct Counting(Site, Rc<Cell<u64>>);

impl Service for Counting {
    fn execute(&self, request: &Request, transaction: &mut Transaction) -> Reply {
        let reply = self.0.execute(request, transaction);
        let is_stored = matches!(decode(&reply.body), Ok(Answer::Created | Answer::Done));
        self.1.set(self.1.get() + u64::from(is_stored));
        reply
    }
}
