//! Validates messages from peers. No rule depends on the receiver's protocol state.

use troika_wire::bundle::Batch;
use troika_wire::counters::{Certificate, CounterStatement};
use troika_wire::limits::BATCH_BYTES_MAX;
use troika_wire::{NodeId, OrderNumber, ReplicaContext};

use self::ValidationError::{
    BadBatch, CounterDidNotRise, NoQuorum, OmittedPrepare, OutOfRange, UnprovenView, WrongAuthor,
    WrongPillar, WrongProposals,
};
use crate::messages::{CheckpointProof, Decision, PillarMessage, Prepare, ReplicaTag};
use crate::statements;
use crate::view_change::{NewView, ViewCertificate, ViewChange, ViewChangePart, ViewProof};

/// No cluster reaches this order number, and arithmetic below it cannot overflow.
const ORDER_MAX: OrderNumber = 1 << 62;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ValidationError {
    #[error("a certificate is invalid")]
    Forged,
    #[error("the message was sent to the wrong pillar")]
    WrongPillar,
    #[error("a batch is too large, or does not match its proposal")]
    BadBatch,
    #[error("the message lacks a quorum of distinct nodes")]
    NoQuorum,
    #[error("a number in the message is out of range")]
    OutOfRange,
    #[error("a VIEW-CHANGE was not sent by its author")]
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

type ValidationResult = Result<(), ValidationError>;

/// Validates `message`, and returns the certificates that TrInX must still verify.
pub fn validate(
    context: &ReplicaContext,
    pillar: u8,
    from: NodeId,
    message: &PillarMessage,
) -> Result<Vec<Certificate>, ValidationError> {
    let mut validator = Validator { context, pillar, certificates: Vec::new() };
    validator.validate_message(from, message)?;
    Ok(validator.certificates)
}

fn require(condition: bool, error: ValidationError) -> ValidationResult {
    if condition { Ok(()) } else { Err(error) }
}

struct Validator<'a> {
    context: &'a ReplicaContext,
    pillar: u8,
    certificates: Vec<Certificate>,
}

impl Validator<'_> {
    fn validate_message(&mut self, from: NodeId, message: &PillarMessage) -> ValidationResult {
        let epoch = self.context.epoch();
        match message {
            PillarMessage::Prepare(prepare, batch) => self.validate_with_batch(prepare, batch),
            PillarMessage::Commit(proposal, by) => {
                self.validate_pillar(proposal.order)?;
                require(by.node != self.context.leader(proposal.view), NoQuorum)?;
                self.queue_tag(self.pillar, statements::commit(epoch, proposal), by)
            }
            PillarMessage::Decision(Decision { prepare, commits, batch }) => {
                self.validate_with_batch(prepare, batch)?;
                let leader = self.context.leader(prepare.proposal.view);
                self.validate_quorum(commits.iter().map(|by| by.node).chain([leader]))?;
                let statement = statements::commit(epoch, &prepare.proposal);
                self.queue_tags(self.pillar, &statement, commits)
            }
            PillarMessage::CheckpointVote(checkpoint, by) => {
                let owner = self.context.pillar_of_checkpoint(checkpoint.order);
                require(owner == self.pillar, WrongPillar)?;
                self.queue_tag(owner, statements::checkpoint(checkpoint), by)
            }
            PillarMessage::CheckpointProof(proof) => self.validate_checkpoint_proof(proof),
            PillarMessage::Forward(bundle) => {
                require(self.pillar == 0, WrongPillar)?;
                require(bundle.size_bytes() <= BATCH_BYTES_MAX, BadBatch)
            }
            PillarMessage::Suspicions(suspicions) => {
                require(suspicions.len() <= self.context.members.size(), OutOfRange)?;
                suspicions
                    .iter()
                    .try_for_each(|one| self.queue_tag(0, statements::suspicion(one.view), &one.by))
            }
            PillarMessage::Part(part) => match &**part {
                ViewChangePart::ViewChange(view_change) => {
                    require(view_change.body.author == from, WrongAuthor)?;
                    self.validate_view_change(view_change)
                }
                ViewChangePart::Certificate(certificate) => self.validate_certificate(certificate),
                ViewChangePart::NewView(new_view) => self.validate_new_view(new_view),
            },
            PillarMessage::NewViewAck(start, by) => {
                self.queue_tag(0, statements::new_view_ack(start), by)
            }
            PillarMessage::ViewProof(proof) => self.validate_view_proof(proof),
            PillarMessage::Progress(progress) | PillarMessage::Gap(progress) => {
                let highest = progress.stable.max(progress.next_vote).max(progress.next_decision);
                require(highest < ORDER_MAX, OutOfRange)
            }
            PillarMessage::FetchPayloads(wanted) => {
                require(wanted.len() as u64 <= self.context.settings.window, OutOfRange)
            }
            PillarMessage::Payload(batch) => require(batch.is_within_limits(), BadBatch),
        }
    }

    fn validate_view_change(&mut self, view_change: &ViewChange) -> ValidationResult {
        let ViewChange { body, previous, tag } = view_change;
        let epoch = self.context.epoch();
        // A counter that does not increase can certify any number of VIEW-CHANGEs, and does not
        // reveal the last vote.
        let opening = statements::view_start_counter(epoch, body.view);
        require(*previous < opening, CounterDidNotRise)?;

        self.validate_checkpoint_proof(&body.checkpoint)?;
        let base = body.checkpoint.order();
        require(body.proofs.len() <= body.prepares.len(), OutOfRange)?;
        body.proofs.iter().try_for_each(|proof| self.validate_view_proof(proof))?;

        let mut last = base;
        for prepare @ Prepare { proposal, .. } in &body.prepares {
            let in_window =
                (last + 1..=base + self.context.settings.window).contains(&proposal.order);
            require(in_window && proposal.view < body.view, OutOfRange)?;
            last = proposal.order;
            let proven = body.proofs.iter().any(|proof| proof.covers(proposal));
            require(proposal.view == 0 || proven, UnprovenView)?;
            self.validate_prepare(prepare)?;
        }

        let mut shown = body.prepares.iter().map(|prepare| prepare.proposal);
        let complete = (self.context.orders_after(self.pillar, base))
            .take_while(|order| *order <= previous.order)
            .all(|order| shown.next().is_some_and(|p| p.order == order && p.view >= previous.view));
        require(complete, OmittedPrepare)?;

        let statement = statements::view_change(epoch, body, *previous);
        self.queue_tag(self.pillar, statement, &ReplicaTag { node: body.author, tag: *tag })
    }

    fn validate_certificate(&mut self, certificate: &ViewCertificate) -> ValidationResult {
        self.validate_quorum(certificate.view_changes.iter().map(|one| one.body.author))?;
        certificate.view_changes.iter().try_for_each(|view_change| {
            require(view_change.body.view == certificate.view, NoQuorum)?;
            self.validate_view_change(view_change)
        })
    }

    fn validate_new_view(&mut self, new_view: &NewView) -> ValidationResult {
        let NewView { certificate, prepares, tag } = new_view;
        self.validate_certificate(certificate)?;
        // Another pillar's part may reach further, so empty batches may follow the last PREPARE.
        let last_order =
            prepares.last().map_or(0, |last| last.proposal.order).max(certificate.last_order());
        let order_max = certificate.base().order() + self.context.settings.window;
        require(last_order <= order_max, OutOfRange)?;
        let expected = certificate.proposals(self.context, self.pillar, last_order);
        require(prepares.iter().map(|one| one.proposal).eq(expected), WrongProposals)?;
        prepares.iter().try_for_each(|prepare| self.validate_prepare(prepare))?;

        let leader = ReplicaTag { node: self.context.leader(certificate.view), tag: *tag };
        self.queue_tag(self.pillar, statements::new_view(certificate, prepares.len()), &leader)
    }

    fn validate_view_proof(&mut self, ViewProof { start, acks }: &ViewProof) -> ValidationResult {
        self.validate_quorum(acks.iter().map(|by| by.node))?;
        self.queue_tags(0, &statements::new_view_ack(start), acks)
    }

    fn validate_checkpoint_proof(&mut self, proof: &CheckpointProof) -> ValidationResult {
        let CheckpointProof { checkpoint, votes } = proof;
        if *checkpoint == self.context.members.base() {
            return require(votes.is_empty(), OutOfRange);
        }
        require(checkpoint.order < ORDER_MAX, OutOfRange)?;
        self.validate_quorum(votes.iter().map(|by| by.node))?;
        let owner = self.context.pillar_of_checkpoint(checkpoint.order);
        self.queue_tags(owner, &statements::checkpoint(checkpoint), votes)
    }

    fn validate_with_batch(&mut self, prepare: &Prepare, batch: &Batch) -> ValidationResult {
        let matches = batch.digest() == prepare.proposal.batch;
        require(matches && batch.is_within_limits(), BadBatch)?;
        self.validate_prepare(prepare)
    }

    fn validate_prepare(&mut self, Prepare { proposal, tag }: &Prepare) -> ValidationResult {
        self.validate_pillar(proposal.order)?;
        let leader = ReplicaTag { node: self.context.leader(proposal.view), tag: *tag };
        let statement = statements::prepare(self.context.epoch(), proposal);
        self.queue_tag(self.pillar, statement, &leader)
    }

    fn validate_pillar(&self, order: OrderNumber) -> ValidationResult {
        require(self.context.pillar_of(order) == self.pillar, WrongPillar)
    }

    /// Requires exactly a quorum, which also bounds the message's size.
    fn validate_quorum(&self, nodes: impl Iterator<Item = NodeId>) -> ValidationResult {
        let mut nodes: Vec<NodeId> = nodes.collect();
        nodes.sort_unstable();
        let distinct = nodes.windows(2).all(|pair| pair[0] != pair[1]);
        require(distinct && nodes.len() == self.context.quorum(), NoQuorum)
    }

    fn queue_tags(
        &mut self,
        pillar: u8,
        statement: &CounterStatement,
        all: &[ReplicaTag],
    ) -> ValidationResult {
        all.iter().try_for_each(|by| self.queue_tag(pillar, statement.clone(), by))
    }

    fn queue_tag(
        &mut self,
        pillar: u8,
        statement: CounterStatement,
        by: &ReplicaTag,
    ) -> ValidationResult {
        require(by.node.index() < self.context.members.size(), OutOfRange)?;
        self.certificates.push(Certificate { issuer: by.node, pillar, statement, tag: by.tag });
        Ok(())
    }
}
