//! Every rule that a message must meet before it counts. None depends on the receiver's state.

use troika_wire::bundle::Batch;
use troika_wire::counters::{Certificate, Statement};
use troika_wire::limits::BATCH_BYTES_MAX;
use troika_wire::{NodeId, OrderNumber, ReplicaContext};

use crate::messages::{CheckpointProof, Decision, Endorsement, Message, Prepare};
use crate::roles::Roles;
use crate::statements;
use crate::view_change::{NewView, Part, ViewCertificate, ViewChange, ViewProof};

/// No cluster gets this far, and arithmetic below it cannot overflow.
const ORDER_MAX: OrderNumber = 1 << 62;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("a certificate is forged")]
    Forged,
    #[error("it was sent to the wrong pillar")]
    WrongPillar,
    #[error("a batch is too large, or is not the one proposed")]
    BadBatch,
    #[error("it lacks a quorum of distinct nodes")]
    NoQuorum,
    #[error("a number in it is out of range")]
    OutOfRange,
    #[error("a VIEW-CHANGE came from another node than its author")]
    WrongAuthor,
    #[error("a VIEW-CHANGE did not raise its counter")]
    CounterDidNotRise,
    #[error("a VIEW-CHANGE holds a PREPARE of a view that is not proven established")]
    UnprovenView,
    #[error("a VIEW-CHANGE omits a PREPARE that its author voted for")]
    OmittedPrepare,
    #[error("a NEW-VIEW's proposals do not follow from its certificate")]
    WrongProposals,
}

type Checked = Result<(), Flaw>;

/// Returns the certificates that TrInX has yet to verify.
pub fn scrutinize(
    seat: &ReplicaContext,
    pillar: u8,
    from: NodeId,
    message: &Message,
) -> Result<Vec<Certificate>, Flaw> {
    let mut scrutiny = Scrutiny { seat, pillar, certificates: Vec::new() };
    scrutiny.message(from, message)?;
    Ok(scrutiny.certificates)
}

fn require(holds: bool, flaw: Flaw) -> Checked {
    if holds { Ok(()) } else { Err(flaw) }
}

struct Scrutiny<'a> {
    seat: &'a ReplicaContext,
    pillar: u8,
    certificates: Vec<Certificate>,
}

impl Scrutiny<'_> {
    fn message(&mut self, from: NodeId, message: &Message) -> Checked {
        let epoch = self.seat.members.epoch();
        match message {
            Message::Prepare(prepare, batch) => self.prepare_with_batch(prepare, batch),
            Message::Commit(proposal, by) => {
                self.owned(proposal.order)?;
                require(by.node != self.seat.leader(proposal.view), Flaw::NoQuorum)?;
                self.endorsement(self.pillar, statements::commit(epoch, proposal), by)
            }
            Message::Decision(Decision { prepare, commits, batch }) => {
                self.prepare_with_batch(prepare, batch)?;
                let leader = self.seat.leader(prepare.proposal.view);
                self.quorum(commits.iter().map(|by| by.node).chain([leader]))?;
                let statement = statements::commit(epoch, &prepare.proposal);
                self.endorsements(self.pillar, &statement, commits)
            }
            Message::CheckpointVote(checkpoint, by) => {
                let owner = self.seat.pillar_of_checkpoint(checkpoint.order);
                require(owner == self.pillar, Flaw::WrongPillar)?;
                self.endorsement(owner, statements::checkpoint(checkpoint), by)
            }
            Message::CheckpointProof(proof) => self.checkpoint_proof(proof),
            Message::Forward(bundle) => {
                require(self.pillar == 0, Flaw::WrongPillar)?;
                require(bundle.size_bytes() <= BATCH_BYTES_MAX, Flaw::BadBatch)
            }
            Message::Suspicions(suspicions) => {
                require(suspicions.len() <= self.seat.members.size(), Flaw::OutOfRange)?;
                suspicions.iter().try_for_each(|one| {
                    self.endorsement(0, statements::suspicion(one.view), &one.by)
                })
            }
            Message::Part(part) => match &**part {
                Part::ViewChange(view_change) => {
                    require(view_change.testimony.author == from, Flaw::WrongAuthor)?;
                    self.view_change(view_change)
                }
                Part::Certificate(certificate) => self.view_certificate(certificate),
                Part::NewView(new_view) => self.new_view(new_view),
            },
            Message::NewViewAck(start, by) => {
                self.endorsement(0, statements::new_view_ack(start), by)
            }
            Message::ViewProof(proof) => self.view_proof(proof),
            Message::Progress(progress) | Message::Gap(progress) => {
                let highest = progress.stable.max(progress.next_vote).max(progress.next_decision);
                require(highest < ORDER_MAX, Flaw::OutOfRange)
            }
            Message::FetchPayloads(wanted) => {
                require(wanted.len() as u64 <= self.seat.settings.window, Flaw::OutOfRange)
            }
            Message::Payload(batch) => require(batch.is_within_limits(), Flaw::BadBatch),
        }
    }

    fn view_change(&mut self, ViewChange { testimony, previous, tag }: &ViewChange) -> Checked {
        let epoch = self.seat.members.epoch();
        // A counter that stays put can certify any number of testimonies, and shows no last vote.
        let opening = statements::view_opening(epoch, testimony.view);
        require(*previous < opening, Flaw::CounterDidNotRise)?;

        self.checkpoint_proof(&testimony.checkpoint)?;
        let base = testimony.checkpoint.order();
        require(testimony.proofs.len() <= testimony.prepares.len(), Flaw::OutOfRange)?;
        testimony.proofs.iter().try_for_each(|proof| self.view_proof(proof))?;

        let mut last = base;
        for prepare @ Prepare { proposal, .. } in &testimony.prepares {
            let in_window = (last + 1..=base + self.seat.settings.window).contains(&proposal.order);
            require(in_window && proposal.view < testimony.view, Flaw::OutOfRange)?;
            last = proposal.order;
            let proven = testimony.proofs.iter().any(|proof| proof.covers(proposal));
            require(proposal.view == 0 || proven, Flaw::UnprovenView)?;
            self.prepare(prepare)?;
        }

        let mut shown = testimony.prepares.iter().map(|prepare| prepare.proposal);
        let complete = (self.seat.orders_after(self.pillar, base))
            .take_while(|order| *order <= previous.order)
            .all(|order| shown.next().is_some_and(|p| p.order == order && p.view >= previous.view));
        require(complete, Flaw::OmittedPrepare)?;

        let statement = statements::view_change(epoch, testimony, *previous);
        self.endorsement(self.pillar, statement, &Endorsement { node: testimony.author, tag: *tag })
    }

    fn view_certificate(&mut self, certificate: &ViewCertificate) -> Checked {
        self.quorum(certificate.view_changes.iter().map(|one| one.testimony.author))?;
        certificate.view_changes.iter().try_for_each(|view_change| {
            require(view_change.testimony.view == certificate.view, Flaw::NoQuorum)?;
            self.view_change(view_change)
        })
    }

    fn new_view(&mut self, NewView { certificate, prepares, tag }: &NewView) -> Checked {
        self.view_certificate(certificate)?;
        // Another pillar's part may reach further, so empty batches may follow the survivors.
        let top = prepares.last().map_or(0, |last| last.proposal.order).max(certificate.top());
        require(top <= certificate.base().order() + self.seat.settings.window, Flaw::OutOfRange)?;
        let expected = certificate.proposals(self.seat, self.pillar, top);
        require(prepares.iter().map(|one| one.proposal).eq(expected), Flaw::WrongProposals)?;
        prepares.iter().try_for_each(|prepare| self.prepare(prepare))?;

        let leader = Endorsement { node: self.seat.leader(certificate.view), tag: *tag };
        self.endorsement(self.pillar, statements::new_view(certificate, prepares.len()), &leader)
    }

    fn view_proof(&mut self, ViewProof { start, acks }: &ViewProof) -> Checked {
        self.quorum(acks.iter().map(|by| by.node))?;
        self.endorsements(0, &statements::new_view_ack(start), acks)
    }

    fn checkpoint_proof(&mut self, proof: &CheckpointProof) -> Checked {
        let CheckpointProof { checkpoint, votes } = proof;
        if *checkpoint == self.seat.members.base() {
            return require(votes.is_empty(), Flaw::OutOfRange);
        }
        require(checkpoint.order < ORDER_MAX, Flaw::OutOfRange)?;
        self.quorum(votes.iter().map(|by| by.node))?;
        let owner = self.seat.pillar_of_checkpoint(checkpoint.order);
        self.endorsements(owner, &statements::checkpoint(checkpoint), votes)
    }

    fn prepare_with_batch(&mut self, prepare: &Prepare, batch: &Batch) -> Checked {
        let matches = batch.digest() == prepare.proposal.batch;
        require(matches && batch.is_within_limits(), Flaw::BadBatch)?;
        self.prepare(prepare)
    }

    fn prepare(&mut self, Prepare { proposal, tag }: &Prepare) -> Checked {
        self.owned(proposal.order)?;
        let leader = Endorsement { node: self.seat.leader(proposal.view), tag: *tag };
        let statement = statements::prepare(self.seat.members.epoch(), proposal);
        self.endorsement(self.pillar, statement, &leader)
    }

    fn owned(&self, order: OrderNumber) -> Checked {
        require(self.seat.pillar_of(order) == self.pillar, Flaw::WrongPillar)
    }

    /// Exactly a quorum, so that a message's size is bounded too.
    fn quorum(&self, nodes: impl Iterator<Item = NodeId>) -> Checked {
        let mut nodes: Vec<NodeId> = nodes.collect();
        nodes.sort_unstable();
        let distinct = nodes.windows(2).all(|pair| pair[0] != pair[1]);
        require(distinct && nodes.len() == self.seat.quorum(), Flaw::NoQuorum)
    }

    fn endorsements(&mut self, pillar: u8, statement: &Statement, all: &[Endorsement]) -> Checked {
        all.iter().try_for_each(|by| self.endorsement(pillar, statement.clone(), by))
    }

    fn endorsement(&mut self, pillar: u8, statement: Statement, by: &Endorsement) -> Checked {
        require(by.node.index() < self.seat.members.size(), Flaw::OutOfRange)?;
        self.certificates.push(Certificate { issuer: by.node, pillar, statement, tag: by.tag });
        Ok(())
    }
}
