//! Heartbeats between replicas, which show each peer's liveness, status and alarms.
//!
//! A heartbeat is *fresh* if it echoes a recent heartbeat of this incarnation. Only a fresh one
//! shows a node's current status. Certificates and signatures are valid regardless of freshness.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use troika_wire::epoch::{EpochCertificate, EpochStart, MemberKeys, Position, Signature};
use troika_wire::health::{Alarm, AlarmKind};
use troika_wire::{Digest, Epoch, Incarnation, NodeId, ReplicaContext};

use crate::messages::{Out, PeerMessage};

const FRESH_TICKS: u64 = 16;
const ROLLBACK_REPORT_TICKS: u64 = 100;
/// Members send heartbeats only this often, unless their status changes.
const INTERVAL_TICKS: u64 = 4;
const ALARM_TICKS: u64 = 6000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heartbeat {
    pub status: HeartbeatStatus,
    nonce: (Incarnation, u64),
    echo: Option<(Incarnation, u64)>,
    /// Included for a peer that knows only an earlier epoch.
    pub certificate: Option<EpochCertificate>,
    /// The receiver has less on disk than it once reported.
    sees_rollback: bool,
}

/// The status that a replica reports in its heartbeats.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeartbeatStatus {
    pub known_epoch: Epoch,
    pub is_member: bool,
    pub epoch_min: Epoch,
    /// The position on its disk.
    pub position: Position,
    /// The state digest at `position`, if the node is not a member and has nothing newer in memory.
    pub state: Option<Digest>,
    pub signed: Option<(EpochStart, Signature)>,
    pub alarm_kind: Option<AlarmKind>,
}

pub struct Heartbeats {
    context: ReplicaContext,
    member_keys: MemberKeys,
    ticks: u64,
    peers: BTreeMap<NodeId, Peer>,
    last_sent: HeartbeatStatus,
    is_due: bool,
    /// This node reports its own rollback until this tick, for peers that connected too late to
    /// detect it.
    reports_rollback_until: u64,
    /// The active alarms, each with the tick at which it expires.
    alarms: BTreeMap<Alarm, u64>,
}

#[derive(Default)]
struct Peer {
    nonce: Option<(Incarnation, u64)>,
    known_epoch: Epoch,
    signed: Option<(EpochStart, Signature)>,
    /// The peer's last fresh heartbeat, and the tick that it echoed.
    last_fresh: Option<(Incarnation, HeartbeatStatus, u64)>,
    rolled_back: Option<Incarnation>,
}

impl Heartbeats {
    pub fn new(context: &ReplicaContext, member_keys: &MemberKeys) -> Self {
        Self {
            context: context.clone(),
            member_keys: member_keys.clone(),
            ticks: 0,
            peers: context.others().map(|node| (node, Peer::default())).collect(),
            last_sent: HeartbeatStatus::default(),
            is_due: true,
            reports_rollback_until: 0,
            alarms: BTreeMap::new(),
        }
    }

    pub fn receive(&mut self, from: NodeId, heartbeat: Heartbeat) {
        let Heartbeat { status, nonce, echo, sees_rollback, .. } = heartbeat;
        let Some(peer) = self.peers.get_mut(&from) else { return };
        let (incarnation, _) = nonce;
        match peer.nonce {
            Some(latest) if latest.0 == incarnation && latest.1 > nonce.1 => return,
            Some((same, _)) if same == incarnation => {}
            _ => self.is_due = true,
        }
        (peer.nonce, peer.known_epoch) = (Some(nonce), status.known_epoch);
        if peer.signed != status.signed {
            let is_valid =
                |(start, signature): &_| self.member_keys.is_signed_by(from, start, signature);
            peer.signed = status.signed.clone().filter(is_valid);
        }

        let is_fresh =
            |(echoed, tick): &(_, u64)| *echoed == self.context.incarnation && *tick <= self.ticks;
        let Some((_, tick)) = echo.filter(is_fresh) else { return };
        let before = peer.last_fresh.replace((incarnation, status.clone(), tick));
        let lost_data = before
            .is_some_and(|(old, was, _)| old != incarnation && was.position > status.position);
        if lost_data && status.alarm_kind.is_none() {
            (peer.rolled_back, self.is_due) = (Some(incarnation), true);
            self.raise_alarm(from, AlarmKind::RolledBack);
        }
        if sees_rollback {
            self.reports_rollback_until = self.ticks + ROLLBACK_REPORT_TICKS;
        }
        status.alarm_kind.into_iter().for_each(|alarm_kind| self.raise_alarm(from, alarm_kind));
    }

    pub fn tick(&mut self) {
        self.ticks += 1;
        self.is_due |= !self.last_sent.is_member
            || self.last_sent.signed.is_some()
            || self.ticks.is_multiple_of(INTERVAL_TICKS);
        self.alarms.retain(|_, expires| *expires > self.ticks);
    }

    pub fn ticks(&self) -> u64 {
        self.ticks
    }

    pub fn send(&mut self, mut status: HeartbeatStatus, known: &EpochCertificate, out: &mut Out) {
        let is_rolled_back = self.ticks < self.reports_rollback_until;
        status.alarm_kind = status.alarm_kind.or(is_rolled_back.then_some(AlarmKind::RolledBack));
        // A member's position changes with every write, so that alone triggers no heartbeat.
        let position = if status.is_member { status.position } else { self.last_sent.position };
        let has_changed =
            status != HeartbeatStatus { position, ..std::mem::take(&mut self.last_sent) };
        self.last_sent = status;
        if !std::mem::take(&mut self.is_due) && !has_changed {
            return;
        }
        for (node, peer) in &self.peers {
            let is_member = peer.last_fresh.as_ref().is_some_and(|(_, status, _)| status.is_member);
            let rolled_back = peer.nonce.is_some_and(|(now, _)| peer.rolled_back == Some(now));
            let heartbeat = Heartbeat {
                status: self.last_sent.clone(),
                nonce: (self.context.incarnation, self.ticks),
                echo: peer.nonce,
                certificate: (peer.known_epoch < known.epoch()).then(|| known.clone()),
                sees_rollback: rolled_back && !is_member,
            };
            out.send(*node, PeerMessage::Heartbeat(Box::new(heartbeat)));
        }
        if let Some(kind) = self.last_sent.alarm_kind {
            self.raise_alarm(self.context.me, kind);
        }
    }

    pub fn present(&self) -> impl Iterator<Item = (NodeId, Incarnation, &HeartbeatStatus)> {
        self.peers.iter().filter_map(|(node, peer)| {
            let (incarnation, status, tick) = peer.last_fresh.as_ref()?;
            (self.ticks - tick <= FRESH_TICKS).then_some((*node, *incarnation, status))
        })
    }

    pub fn unreachable(&self) -> Vec<NodeId> {
        let is_absent = |node: &NodeId| self.present().all(|(present, ..)| present != *node);
        self.context.others().filter(is_absent).collect()
    }

    /// A certificate for an epoch above `epoch`, if enough nodes have signed its start.
    pub fn certificate_above(
        &self,
        epoch: Epoch,
        own: Option<&(EpochStart, Signature)>,
    ) -> Option<EpochCertificate> {
        let theirs =
            self.peers.iter().filter_map(|(node, peer)| Some((*node, peer.signed.as_ref()?)));
        let all = theirs.chain(own.map(|own| (self.context.me, own)));
        let later: BTreeMap<NodeId, _> =
            all.filter(|(_, (start, _))| start.members.epoch() > epoch).collect();
        later.values().find_map(|(start, _)| {
            let matching = later.iter().filter(|(_, (other, _))| other == start);
            let signatures: Vec<_> =
                matching.map(|(node, (_, signature))| (*node, *signature)).collect();
            let signers: Vec<_> = signatures.iter().map(|(node, _)| *node).collect();
            self.member_keys
                .has_enough_signers(start, &signers)
                .then(|| EpochCertificate { start: start.clone(), signatures })
        })
    }

    pub fn alarms(&self) -> Vec<Alarm> {
        self.alarms.keys().copied().collect()
    }

    fn raise_alarm(&mut self, node: NodeId, alarm_kind: AlarmKind) {
        let alarm = Alarm { node, kind: alarm_kind };
        let duration = if alarm_kind == AlarmKind::DiskStalled { FRESH_TICKS } else { ALARM_TICKS };
        if self.alarms.insert(alarm, self.ticks + duration).is_none() {
            tracing::error!("alarm: {alarm}");
        }
    }
}
