//! An audited operation and its entry happen together, or not at all.

use troika_operations::admin::{self, StoredConfig};
use troika_operations::audit::{Audited, CommandOutcome, Signer};

use super::*;

impl Fixture {
    fn audited(&mut self, revision: Option<u64>, operation: &Operation) -> Answer {
        let signer = revision.map(|revision| Signer {
            name: "ann".into(),
            command: Digest::default(),
            government: StoredConfig { revision, bytes: "".into() },
        });
        let audited = Audited { signer, what: "it".into(), operation: encode(operation).into() };
        self.run(Operation::Audited(Box::new(audited)))
    }

    /// Who did each, and whether it was done. Latest first.
    fn entries(&mut self) -> Vec<(String, bool)> {
        let ask = Operation::Govern(admin::Operation::Audit { before: u64::MAX });
        let Answer::Governed(admin::Answer::Audit(all)) = self.run(ask) else { panic!() };
        all.into_iter().map(|it| (it.deed.by, it.outcome == Some(CommandOutcome::Done))).collect()
    }
}

#[test]
fn an_entry_shows_who_it_was_and_what_came_of_it() {
    let (mut site, token) = (Fixture::new(), Tag([2; 32]));
    let add = Operation::Administer(Administration::AddToken(token, writer("ci", None)));
    let revoke = Operation::Administer(Administration::RevokeToken("ci".into()));
    assert_eq!(site.audited(Some(1), &revoke), refused(Refusal::NoSuchName));
    assert_eq!(site.audited(None, &add), Answer::Created);

    let before = site.state.digest();
    let outdated = Answer::Governed(admin::Answer::Outdated);
    assert_eq!([1, 3].map(|at| site.audited(Some(at), &revoke)), [outdated.clone(), outdated]);
    for (caller, refusal) in [(None, Refusal::Unauthorized), (Some(token), Refusal::Forbidden)] {
        site.caller = caller;
        assert_eq!(site.audited(None, &revoke), refused(refusal));
    }
    assert_eq!(site.state.digest(), before);

    let begin = Operation::Release(Target::at("/"), Step::Begin);
    assert!(matches!(site.audited(None, &begin), Answer::Draft(_)));
    site.caller = Some(OWNER);
    assert_eq!(site.audited(Some(2), &revoke), Answer::Done);
    let expected =
        [("ann", true), ("the token \"ci\"", true), ("the owner's token", true), ("ann", false)];
    assert_eq!(site.entries(), expected.map(|(by, is_done)| (by.to_owned(), is_done)));
}

#[test]
fn a_token_cannot_grow_the_log_past_the_storage_limit() {
    let (mut site, token) = (Fixture::new(), Tag([2; 32]));
    site.run(Operation::Administer(Administration::AddToken(token, writer("ci", None))));
    let Answer::Draft(draft) = site.step(None, Step::Begin) else { panic!("no draft") };
    site.step(Some(draft), PUBLISH);
    let limit = SettingsChange { storage_bytes: Some(0), ..SettingsChange::default() };
    site.run(Operation::Administer(Administration::ChangeSettings(limit)));
    site.caller = Some(token);
    let mut take = |step| site.audited(None, &Operation::Release(Target::at("/"), step));
    let answers: Vec<_> =
        (0..300).map(|_| take(Step::RollBack { to: Some(0), make_public: vec![] })).collect();
    let done = answers.iter().take_while(|answer| **answer == Answer::Done).count();
    assert_eq!(done as u64, crate::site::audit::RESERVE_BYTES / (256 + 2));
    assert_eq!(answers[done], refused(Refusal::StorageFull { limit_bytes: 0 }));
    assert_eq!(take(Step::Delete(draft)), Answer::Done);
}
