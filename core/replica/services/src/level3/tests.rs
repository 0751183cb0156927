//! Tests the migration. The cluster tests open and replay data that release 0.1.0 itself stored.

use troika_operations::Response;
use troika_operations::admin::{AdminOperation, AdminResponse};
use troika_operations::auth::{Access, AuthOperation};
use troika_operations::site::*;
use troika_wire::Tag;
use troika_wire::codec::encode;
use troika_wire::level::LEVEL;

use super::formats::{Level3Grant, Level3Operation, Level3OwnerOperation, Level3ReleaseStep};
use crate::site::tests::Fixture;

const DECOMPOSED: &str = "/bu\u{308}ro";
const COMPOSED: &str = "/b\u{fc}ro";

/// Returns the number of steps.
fn migrate(site: &mut Fixture) -> usize {
    site.transaction().raise_level(LEVEL);
    let step = AdminOperation::Migrate { imported: None };
    (1..).find(|_| site.send_admin(step.clone()) == Response::Admin(AdminResponse::Done)).unwrap()
}

fn replay(site: &mut Fixture, operation: Level3Operation) -> Response {
    site.send_bytes(encode(&operation).into()).0
}

fn old_step(site: &mut Fixture, draft: Option<FolderId>, step: Level3ReleaseStep) -> Response {
    replay(site, Level3Operation::Release(SiteTarget { draft, ..SiteTarget::at("/") }, step))
}

#[test]
fn names_that_differ_only_in_form_both_stay_and_stay_private() {
    let mut site = Fixture::at_level(3);
    site.put(&format!("{DECOMPOSED}{DECOMPOSED}.txt"), "first");
    site.put(&format!("{DECOMPOSED}{COMPOSED}.txt"), "second");
    site.put(&format!("{COMPOSED}/third"), "third");
    (0..2500).for_each(|page| _ = site.put(&format!("/many{DECOMPOSED}{page}"), "many"));
    let (folder, token) = (format!("{DECOMPOSED}/"), Tag([2; 32]));
    let rules = super::formats::Level3Rules {
        private: vec![folder.clone()],
        listed: vec![folder.clone()],
        ..Default::default()
    };
    let grant = Level3Grant { name: "a".into(), access: Access::Read, prefix: folder, host: None };
    replay(&mut site, Level3Operation::Owner(Level3OwnerOperation::AddToken(token, grant)));
    old_step(&mut site, None, Level3ReleaseStep::SetRules(rules));

    // A renamed page sorts later than before, so it is visited twice.
    assert_eq!(migrate(&mut site), 6);
    for (path, body) in [
        (format!("{COMPOSED} (2){COMPOSED} (2).txt"), "first"),
        (format!("{COMPOSED} (2){COMPOSED}.txt"), "second"),
        (format!("{COMPOSED}/third"), "third"),
    ] {
        assert_eq!(site.body(&path), Some(PageBody::Inline(body.into())), "{path}");
        assert!(!site.is_public(&path), "{path}");
    }
    assert_eq!(site.summary().rules.listed, [format!("{COMPOSED} (2)/")]);
    let owner = site.caller.replace(token);
    assert!(site.body(&format!("{COMPOSED} (2){COMPOSED}.txt")).is_some());
    assert_eq!(site.body(&format!("{COMPOSED}/third")), None);
    site.caller = owner;
    assert!((0..2500).all(|page| site.is_public(&format!("/many{COMPOSED}{page}"))));

    for folder in ["/many".to_owned(), COMPOSED.to_owned(), format!("{COMPOSED} (2)")] {
        assert_eq!(site.change(&folder, ResourceChange::Delete), Response::Done);
    }
    (0..2).for_each(|_| site.pass(0));
    assert_eq!(site.summary().used_bytes, 0);
}

#[test]
fn a_rolled_back_release_is_kept_but_is_not_the_rollback_target() {
    let mut site = Fixture::at_level(3);
    let Response::Draft(bad) = old_step(&mut site, None, Level3ReleaseStep::Begin) else {
        panic!()
    };
    old_step(&mut site, Some(bad), Level3ReleaseStep::Publish);
    old_step(&mut site, None, Level3ReleaseStep::RollBack);
    migrate(&mut site);
    let SiteSummary { release, previous_release, releases, .. } = site.summary();
    assert_eq!((release, previous_release), (0, None));
    assert!(releases.iter().map(|one| one.number).eq([0, bad]));
}

#[test]
fn stored_tokens_keep_their_rights() {
    let mut site = Fixture::at_level(3);
    site.send(SiteOperation::AddHost("a.test".into(), None));
    let tokens = [("all", "/", None), ("folder", DECOMPOSED, None), ("host", "/", Some("a.test"))];
    for (byte, (name, prefix, host)) in (2..).zip(tokens) {
        let (name, prefix, host) = (name.into(), prefix.into(), host.map(Into::into));
        let grant = Level3Grant { name, access: Access::Write, prefix, host };
        replay(
            &mut site,
            Level3Operation::Owner(Level3OwnerOperation::AddToken(Tag([byte; 32]), grant)),
        );
    }
    migrate(&mut site);
    let Response::Tokens(grants) = site.send(AuthOperation::ListTokens) else { panic!() };
    let scopes: Vec<_> = grants.into_iter().map(|one| (one.pages.unwrap(), one.keys)).collect();
    let keys = format!("{DECOMPOSED}/").into();
    assert_eq!(
        scopes,
        [("/".into(), Some("".into())), (COMPOSED.into(), Some(keys)), ("/".into(), None)]
    );
}
