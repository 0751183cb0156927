//! The stage that runs in place of execution until the data is converted.
//!
//! It asks every peer what it has saved, which also shows that all run this release. Until then it
//! changes no file. A crash before the converted state is saved only makes it begin again.

use std::collections::BTreeMap;
use std::time::Duration;

use troika_disk::{Disk, DiskOpenError};
use troika_execution::{Input, Output, PeerMessage, RestartReason, UpgradeMessage};
use troika_store::{StoreError, is_of_format_1};
use troika_wire::boundary::{AuthenticatorRequest, AuthenticatorResponse, FromReplica};
use troika_wire::codec::encode;
use troika_wire::epoch::MemberKeys;
use troika_wire::health::Health;
use troika_wire::log::CertifiedCheckpoint;
use troika_wire::ordering::{FromOrdering, ProofChecker};
use troika_wire::stage::{Stage, Time};
use troika_wire::{NodeId, ReplicaContext};

use crate::import::{Import, ImportStatus};
use crate::{Format1Database, Out};

const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const REPORT_INTERVAL: Duration = Duration::from_secs(10);

pub struct Conversion {
    context: ReplicaContext,
    member_keys: MemberKeys,
    check_proof: ProofChecker,
    disk: Disk,
    own: Option<Format1Database>,
    answers: BTreeMap<NodeId, Option<CertifiedCheckpoint>>,
    /// The newest checkpoint that is known to be genuine.
    newest: Option<CertifiedCheckpoint>,
    /// The checkpoint whose proof the trusted part is verifying.
    verifying: Option<CertifiedCheckpoint>,
    import: Option<Import>,
    due: Option<Time>,
    next_report: Time,
    reported_unheard: Vec<NodeId>,
}

impl Conversion {
    pub fn new(
        context: ReplicaContext,
        member_keys: MemberKeys,
        check_proof: ProofChecker,
        disk: Disk,
        own: Option<Format1Database>,
    ) -> Self {
        let newest = own.as_ref().and_then(|own| own.saved.clone());
        let (answers, verifying, import, next_report, reported_unheard) = Default::default();
        Self {
            context,
            member_keys,
            check_proof,
            disk,
            own,
            answers,
            newest,
            verifying,
            import,
            due: Some(Time::ZERO),
            next_report,
            reported_unheard,
        }
    }

    /// Returns how long to wait before the next step, or `None` once the state is saved.
    fn step(&mut self, now: Time, out: &mut Out) -> Result<Option<Duration>, StoreError> {
        let is_report_due = now >= self.next_report;
        if is_report_due {
            self.next_report = now + REPORT_INTERVAL;
        }
        let unheard =
            Vec::from_iter(self.context.others().filter(|it| !self.answers.contains_key(it)));
        if unheard != self.reported_unheard {
            self.reported_unheard.clone_from(&unheard);
            let health = Health { unheard: unheard.clone(), ..Health::default() };
            out.output(Output::Troxy(FromReplica::Health(health)));
        }
        if !unheard.is_empty() {
            if is_report_due {
                let nodes = Vec::from_iter(unheard.iter().map(NodeId::to_string)).join(", ");
                tracing::warn!(
                    "this node's data is from an earlier release, and stays untouched until all nodes run this one; waiting for node {nodes}"
                );
            }
            unheard
                .into_iter()
                .for_each(|node| out.send(node, PeerMessage::Upgrade(UpgradeMessage::AskSaved)));
            return Ok(Some(RETRY_INTERVAL));
        }
        if self.verify_next(out) {
            return Ok(Some(RETRY_INTERVAL));
        }
        let import = match &mut self.import {
            Some(import) => import,
            None => {
                let (empty, _) = self.disk.open_store().map_err(to_store_error)?;
                let root = self.newest.as_ref().map(|newest| newest.checkpoint().state);
                self.import.insert(Import::new(empty.to_state(), root.unwrap_or_default()))
            }
        };
        if is_report_due {
            tracing::info!(records = import.leaves, "converting the data of the earlier release");
        }
        Ok(match import.step(self.own.as_ref())? {
            ImportStatus::Working => Some(Duration::ZERO),
            ImportStatus::Missing(rows) => {
                out.broadcast(PeerMessage::Upgrade(UpgradeMessage::FetchRows(rows)));
                Some(RETRY_INTERVAL)
            }
            ImportStatus::Done => {
                let (state, label) = (import.state.seal(), self.newest.as_ref().map(encode));
                // Release 0.1.0 rejects the new log file. Until then, as after a lack of space, it
                // can still open the data.
                state.store().write_blocks()?;
                self.disk.open_log().map_err(to_store_error)?;
                state.store().save(&state, label.unwrap_or_default().into())?;
                None
            }
        })
    }

    /// Returns whether a peer's checkpoint is being verified.
    fn verify_next(&mut self, out: &mut Out) -> bool {
        while self.verifying.is_none()
            && let Some(offered) = self.answers.values_mut().find_map(Option::take)
        {
            let (certificate, stable) = (&offered.certificate, offered.stable.clone());
            let is_newer = self.newest.as_ref().is_none_or(|it| offered.position() > it.position());
            let is_signed =
                certificate == self.member_keys.genesis() || self.member_keys.verify(certificate);
            if !is_newer
                || !is_signed
                || certificate.start.successor.is_some()
                || !is_of_format_1(offered.checkpoint().state)
            {
                continue;
            }
            let context =
                ReplicaContext { members: certificate.members().clone(), ..self.context.clone() };
            let check =
                |(at, proof)| (self.check_proof)(&context, &FromOrdering::Stable(at, proof));
            if let Some(certificates) = stable.map_or(Some(Vec::new()), check) {
                out.output(Output::Authenticator(AuthenticatorRequest::Verify(
                    0,
                    context.members,
                    certificates,
                )));
                self.verifying = Some(offered);
            }
        }
        self.verifying.is_some()
    }

    fn wake(&mut self, now: Time) {
        self.due = self.due.map(|_| now);
    }
}

fn to_store_error(error: DiskOpenError) -> StoreError {
    match error {
        DiskOpenError::Store(error) => error,
        DiskOpenError::NewerFormat(format) => {
            StoreError::Unavailable(format!("the data has the newer format {format}"))
        }
    }
}

impl Stage for Conversion {
    type Peer = PeerMessage;
    type Input = Input;
    type Output = Output;

    fn handle_peer(&mut self, now: Time, from: NodeId, message: PeerMessage, out: &mut Out) {
        let PeerMessage::Upgrade(message) = message else { return };
        match message {
            UpgradeMessage::AskSaved => {
                out.send(from, PeerMessage::Upgrade(UpgradeMessage::Saved(None)))
            }
            UpgradeMessage::Saved(saved) if !self.answers.contains_key(&from) => {
                self.answers.insert(from, saved.map(|saved| *saved));
                self.wake(now);
            }
            UpgradeMessage::Rows(rows) => {
                let Some(import) = &mut self.import else { return };
                if rows.iter().filter(|row| import.accept(row)).count() > 0 {
                    self.wake(now);
                }
            }
            UpgradeMessage::Saved(_) | UpgradeMessage::FetchRows(_) => {}
        }
    }

    fn handle_input(&mut self, now: Time, input: Input, _out: &mut Out) {
        if let Input::Authenticator(AuthenticatorResponse::Verified(_, is_valid)) = input {
            self.newest = self.verifying.take().filter(|_| is_valid).or(self.newest.take());
            self.wake(now);
        }
    }

    fn end_turn(&mut self, now: Time, out: &mut Out) {
        if self.due.take_if(|due| *due <= now).is_some() {
            match self.step(now, out) {
                Ok(Some(pause)) => self.due = Some(now + pause),
                Ok(None) => out.output(Output::Restart(RestartReason::Converted)),
                Err(error) => out.output(Output::Restart(RestartReason::Store(error))),
            }
        }
    }

    fn deadline(&self) -> Option<Time> {
        self.due
    }

    fn retained(&self) -> usize {
        self.answers.len()
    }
}
