//! An audited operation and its entry happen together, or not at all.

use troika_operations::admin::{AdminOperation, AdminResponse, StoredConfig};
use troika_operations::audit::{Audited, CommandOutcome, Signer};
use troika_operations::auth::AuthOperation;
use troika_operations::settings::{SettingsChange, SettingsOperation};
use troika_operations::site::{ReleaseStep, SiteOperation, SiteTarget};
use troika_operations::{ClientOperation, Operation, Response, ServiceError};
use troika_wire::{Digest, Tag};

use crate::site::tests::{Fixture, PUBLISH, refused, writer};
use crate::tests::OWNER;

impl Fixture {
    fn audited(
        &mut self,
        revision: Option<u64>,
        operation: &(impl Into<ClientOperation> + Clone),
    ) -> Response {
        let signer = revision.map(|revision| Signer {
            name: "ann".into(),
            command: Digest::default(),
            config: StoredConfig { revision, bytes: "".into() },
        });
        let audited =
            Audited { signer, what: "it".into(), operation: operation.clone().into().into_bytes() };
        self.send_bytes(Operation::Audited(Box::new(audited)).encode()).0
    }

    /// Each entry's caller, and whether its operation succeeded. Latest first.
    fn entries(&mut self) -> Vec<(String, bool)> {
        let ask = AdminOperation::Audit { before: u64::MAX };
        let Response::Admin(AdminResponse::Audit(all)) = self.send_admin(ask) else { panic!() };
        all.into_iter().map(|it| (it.event.by, it.outcome == Some(CommandOutcome::Done))).collect()
    }
}

#[test]
fn an_entry_records_the_caller_and_the_outcome() {
    let (mut site, token) = (Fixture::new(), Tag([2; 32]));
    let add = AuthOperation::AddToken(token, writer("ci", None));
    let revoke = AuthOperation::RevokeToken("ci".into());
    assert_eq!(site.audited(Some(1), &revoke), refused(ServiceError::NoSuchName));
    assert_eq!(site.audited(None, &add), Response::Created);

    let before = site.digest();
    let outdated = Response::Admin(AdminResponse::Outdated);
    assert_eq!([1, 3].map(|at| site.audited(Some(at), &revoke)), [outdated.clone(), outdated]);
    for (caller, error) in
        [(None, ServiceError::Unauthorized), (Some(token), ServiceError::Forbidden)]
    {
        site.caller = caller;
        assert_eq!(site.audited(None, &revoke), refused(error));
    }
    assert_eq!(site.digest(), before);

    let begin = SiteOperation::Release(SiteTarget::at("/"), ReleaseStep::Begin);
    assert!(matches!(site.audited(None, &begin), Response::Draft(_)));
    site.caller = Some(OWNER);
    assert_eq!(site.audited(Some(2), &revoke), Response::Done);
    let expected =
        [("ann", true), ("the token \"ci\"", true), ("the owner's token", true), ("ann", false)];
    assert_eq!(site.entries(), expected.map(|(by, is_done)| (by.to_owned(), is_done)));
}

#[test]
fn a_token_cannot_grow_the_log_past_the_storage_limit() {
    let (mut site, token) = (Fixture::new(), Tag([2; 32]));
    site.send(AuthOperation::AddToken(token, writer("ci", None)));
    let Response::Draft(draft) = site.step(None, ReleaseStep::Begin) else { panic!("no draft") };
    site.step(Some(draft), PUBLISH);
    let limit = SettingsChange { storage_bytes: Some(0), ..SettingsChange::default() };
    site.send(SettingsOperation::Change(limit));
    site.caller = Some(token);
    let mut take = |step| site.audited(None, &SiteOperation::Release(SiteTarget::at("/"), step));
    let answers: Vec<_> = (0..300)
        .map(|_| take(ReleaseStep::RollBack { to: Some(0), make_public: vec![] }))
        .collect();
    let done = answers.iter().take_while(|response| **response == Response::Done).count();
    assert_eq!(done as u64, super::audit::RESERVE_BYTES / (256 + 2));
    assert_eq!(answers[done], refused(ServiceError::StorageFull { limit_bytes: 0 }));
    assert_eq!(take(ReleaseStep::Delete(draft)), Response::Done);
}
