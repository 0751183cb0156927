//! Who is there: each replica's hellos to the others, and what follows from them.
//!
//! A hello is *fresh* if it echoes a recent hello of this incarnation. Only fresh ones show what
//! a node is now. Certificates and signatures speak for themselves.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use troika_wire::epoch::{EpochCertificate, EpochStart, MemberKeys, Position, Signature};
use troika_wire::health::{Alarm, AlarmKind};
use troika_wire::{Digest, Epoch, Incarnation, NodeId, ReplicaContext};

use crate::messages::{Out, PeerMessage};

const FRESH_TICKS: u64 = 16;
const CONFESSION_TICKS: u64 = 100;
/// Members speak only this often unless they have news.
const QUIET_TICKS: u64 = 4;
const ALARM_TICKS: u64 = 6000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub report: Report,
    nonce: (Incarnation, u64),
    echo: Option<(Incarnation, u64)>,
    /// For a peer that knows only an earlier epoch.
    pub certificate: Option<EpochCertificate>,
    /// The receiver has less on disk than it once reported.
    sees_rollback: bool,
}

/// What a replica says of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub known_epoch: Epoch,
    pub is_member: bool,
    pub floor: Epoch,
    /// What is on its disk.
    pub position: Position,
    /// The digest at that position, if it is no member and has nothing else in memory.
    pub state: Option<Digest>,
    pub signed: Option<(EpochStart, Signature)>,
    pub trouble: Option<AlarmKind>,
}

pub struct RollCall {
    seat: ReplicaContext,
    roster: MemberKeys,
    ticks: u64,
    peers: BTreeMap<NodeId, Peer>,
    said: Report,
    is_due: bool,
    /// Up to this tick it passes on that it was rolled back, for a peer whose link came too late to see it.
    confesses_until: u64,
    /// Each with the tick at which it lapses.
    alarms: BTreeMap<Alarm, u64>,
}

#[derive(Default)]
struct Peer {
    nonce: Option<(Incarnation, u64)>,
    known_epoch: Epoch,
    signed: Option<(EpochStart, Signature)>,
    /// Its last fresh hello, and the tick that it echoed.
    heard: Option<(Incarnation, Report, u64)>,
    rolled_back: Option<Incarnation>,
}

impl RollCall {
    pub fn new(seat: &ReplicaContext, roster: &MemberKeys) -> Self {
        Self {
            seat: seat.clone(),
            roster: roster.clone(),
            ticks: 0,
            peers: seat.others().map(|node| (node, Peer::default())).collect(),
            said: Report::default(),
            is_due: true,
            confesses_until: 0,
            alarms: BTreeMap::new(),
        }
    }

    pub fn hear(&mut self, from: NodeId, Hello { report, nonce, echo, sees_rollback, .. }: Hello) {
        let Some(peer) = self.peers.get_mut(&from) else { return };
        let (incarnation, _) = nonce;
        match peer.nonce {
            Some(latest) if latest.0 == incarnation && latest.1 > nonce.1 => return,
            Some((same, _)) if same == incarnation => {}
            _ => self.is_due = true,
        }
        (peer.nonce, peer.known_epoch) = (Some(nonce), report.known_epoch);
        if peer.signed != report.signed {
            let is_genuine =
                |(start, signature): &_| self.roster.is_signed_by(from, start, signature);
            peer.signed = report.signed.clone().filter(is_genuine);
        }

        let is_fresh =
            |(echoed, tick): &(_, u64)| *echoed == self.seat.incarnation && *tick <= self.ticks;
        let Some((_, tick)) = echo.filter(is_fresh) else { return };
        let before = peer.heard.replace((incarnation, report.clone(), tick));
        let lost_data = before
            .is_some_and(|(old, was, _)| old != incarnation && was.position > report.position);
        if lost_data && report.trouble.is_none() {
            (peer.rolled_back, self.is_due) = (Some(incarnation), true);
            self.raise(from, AlarmKind::RolledBack);
        }
        if sees_rollback {
            self.confesses_until = self.ticks + CONFESSION_TICKS;
        }
        report.trouble.into_iter().for_each(|trouble| self.raise(from, trouble));
    }

    pub fn tick(&mut self) {
        self.ticks += 1;
        self.is_due |= !self.said.is_member
            || self.said.signed.is_some()
            || self.ticks.is_multiple_of(QUIET_TICKS);
        self.alarms.retain(|_, lapses| *lapses > self.ticks);
    }

    pub fn ticks(&self) -> u64 {
        self.ticks
    }

    pub fn speak(&mut self, mut report: Report, known: &EpochCertificate, out: &mut Out) {
        report.trouble =
            report.trouble.or((self.ticks < self.confesses_until).then_some(AlarmKind::RolledBack));
        // A member's position changes with every write, and is no news.
        let position = if report.is_member { report.position } else { self.said.position };
        let has_news = report != Report { position, ..std::mem::take(&mut self.said) };
        self.said = report;
        if !std::mem::take(&mut self.is_due) && !has_news {
            return;
        }
        for (node, peer) in &self.peers {
            let hello = Hello {
                report: self.said.clone(),
                nonce: (self.seat.incarnation, self.ticks),
                echo: peer.nonce,
                certificate: (peer.known_epoch < known.epoch()).then(|| known.clone()),
                sees_rollback: !peer.heard.as_ref().is_some_and(|(_, report, _)| report.is_member)
                    && peer
                        .rolled_back
                        .is_some_and(|one| peer.nonce.is_some_and(|(now, _)| now == one)),
            };
            out.send(*node, PeerMessage::Hello(Box::new(hello)));
        }
        self.said.trouble.into_iter().for_each(|trouble| self.raise(self.seat.me, trouble));
    }

    pub fn present(&self) -> impl Iterator<Item = (NodeId, Incarnation, &Report)> {
        self.peers.iter().filter_map(|(node, peer)| {
            let (incarnation, report, tick) = peer.heard.as_ref()?;
            (self.ticks - tick <= FRESH_TICKS).then_some((*node, *incarnation, report))
        })
    }

    pub fn unheard(&self) -> Vec<NodeId> {
        self.seat
            .others()
            .filter(|node| self.present().all(|(present, ..)| present != *node))
            .collect()
    }

    /// A start above `epoch` that enough nodes have signed, this one perhaps among them.
    pub fn certificate_above(
        &self,
        epoch: Epoch,
        own: Option<&(EpochStart, Signature)>,
    ) -> Option<EpochCertificate> {
        let theirs =
            self.peers.iter().filter_map(|(node, peer)| Some((*node, peer.signed.as_ref()?)));
        let all = theirs.chain(own.map(|own| (self.seat.me, own)));
        let later: BTreeMap<NodeId, _> =
            all.filter(|(_, (start, _))| start.members.epoch() > epoch).collect();
        later.values().find_map(|(start, _)| {
            let matching = later.iter().filter(|(_, (other, _))| other == start);
            let signatures: Vec<_> =
                matching.map(|(node, (_, signature))| (*node, *signature)).collect();
            let signers: Vec<_> = signatures.iter().map(|(node, _)| *node).collect();
            self.roster
                .suffice(start, &signers)
                .then(|| EpochCertificate { start: start.clone(), signatures })
        })
    }

    pub fn alarms(&self) -> Vec<Alarm> {
        self.alarms.keys().copied().collect()
    }

    fn raise(&mut self, node: NodeId, trouble: AlarmKind) {
        let alarm = Alarm { node, trouble };
        let lasts = if trouble == AlarmKind::DiskStalled { FRESH_TICKS } else { ALARM_TICKS };
        if self.alarms.insert(alarm, self.ticks + lasts).is_none() {
            tracing::error!("alarm: {alarm}");
        }
    }
}
