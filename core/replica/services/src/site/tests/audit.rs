//! An audited operation and its entry happen together, or not at all.

use troika_operations::admin::{self, StoredConfig};
use troika_operations::audit::{Audited, CommandOutcome, Signer};

use super::*;

impl Fixture {
    fn audited(&mut self, revision: Option<u64>, operation: &SiteOperation) -> SiteResponse {
        let signer = revision.map(|revision| Signer {
            name: "ann".into(),
            command: Digest::default(),
            config: StoredConfig { revision, bytes: "".into() },
        });
        let audited = Audited { signer, what: "it".into(), operation: encode(operation).into() };
        self.run(SiteOperation::Audited(Box::new(audited)))
    }

    /// Each entry's caller, and whether its operation succeeded. Latest first.
    fn entries(&mut self) -> Vec<(String, bool)> {
        let ask = SiteOperation::Admin(admin::AdminOperation::Audit { before: u64::MAX });
        let SiteResponse::Admin(admin::AdminResponse::Audit(all)) = self.run(ask) else { panic!() };
        all.into_iter().map(|it| (it.event.by, it.outcome == Some(CommandOutcome::Done))).collect()
    }
}

#[test]
fn an_entry_records_the_caller_and_the_outcome() {
    let (mut site, token) = (Fixture::new(), Tag([2; 32]));
    let add = SiteOperation::Administer(Administration::AddToken(token, writer("ci", None)));
    let revoke = SiteOperation::Administer(Administration::RevokeToken("ci".into()));
    assert_eq!(site.audited(Some(1), &revoke), refused(SiteError::NoSuchName));
    assert_eq!(site.audited(None, &add), SiteResponse::Created);

    let before = site.state.digest();
    let outdated = SiteResponse::Admin(admin::AdminResponse::Outdated);
    assert_eq!([1, 3].map(|at| site.audited(Some(at), &revoke)), [outdated.clone(), outdated]);
    for (caller, error) in [(None, SiteError::Unauthorized), (Some(token), SiteError::Forbidden)] {
        site.caller = caller;
        assert_eq!(site.audited(None, &revoke), refused(error));
    }
    assert_eq!(site.state.digest(), before);

    let begin = SiteOperation::Release(SiteTarget::at("/"), ReleaseStep::Begin);
    assert!(matches!(site.audited(None, &begin), SiteResponse::Draft(_)));
    site.caller = Some(OWNER);
    assert_eq!(site.audited(Some(2), &revoke), SiteResponse::Done);
    let expected =
        [("ann", true), ("the token \"ci\"", true), ("the owner's token", true), ("ann", false)];
    assert_eq!(site.entries(), expected.map(|(by, is_done)| (by.to_owned(), is_done)));
}

#[test]
fn a_token_cannot_grow_the_log_past_the_storage_limit() {
    let (mut site, token) = (Fixture::new(), Tag([2; 32]));
    site.run(SiteOperation::Administer(Administration::AddToken(token, writer("ci", None))));
    let SiteResponse::Draft(draft) = site.step(None, ReleaseStep::Begin) else {
        panic!("no draft")
    };
    site.step(Some(draft), PUBLISH);
    let limit = SettingsChange { storage_bytes: Some(0), ..SettingsChange::default() };
    site.run(SiteOperation::Administer(Administration::ChangeSettings(limit)));
    site.caller = Some(token);
    let mut take = |step| site.audited(None, &SiteOperation::Release(SiteTarget::at("/"), step));
    let answers: Vec<_> = (0..300)
        .map(|_| take(ReleaseStep::RollBack { to: Some(0), make_public: vec![] }))
        .collect();
    let done = answers.iter().take_while(|response| **response == SiteResponse::Done).count();
    assert_eq!(done as u64, crate::site::audit::RESERVE_BYTES / (256 + 2));
    assert_eq!(answers[done], refused(SiteError::StorageFull { limit_bytes: 0 }));
    assert_eq!(take(ReleaseStep::Delete(draft)), SiteResponse::Done);
}
