//! Tests rollbacks, and that private folders stay private across them.

use super::*;

fn private(folders: &[&str]) -> Rules {
    Rules { private: folders.iter().map(ToString::to_string).collect(), ..Rules::default() }
}

fn named(folders: &[&str]) -> Vec<String> {
    private(folders).private
}

impl Fixture {
    /// Creates a draft with `/staff/pay`, and a `/page` with that text.
    fn draft(&mut self, text: &'static str, rules: Option<Rules>) -> FolderId {
        let Response::Draft(draft) = self.step(None, ReleaseStep::Begin) else {
            panic!("no draft")
        };
        for (path, text) in [("/page", text), ("/staff/pay", "pay")] {
            let target = SiteTarget { draft: Some(draft), ..SiteTarget::at(path) };
            let put = ResourceChange::Put(Content::whole("text/plain", text.into()));
            self.send(SiteOperation::Write(SiteWrite::unconditional(target, put)));
        }
        if let Some(rules) = rules {
            self.step(Some(draft), ReleaseStep::SetRules { rules, make_public: vec![] });
        }
        draft
    }

    fn deploy(&mut self, text: &'static str) -> FolderId {
        let draft = self.draft(text, None);
        assert_eq!(self.step(Some(draft), PUBLISH), Response::Done);
        draft
    }

    pub fn set_rules(&mut self, rules: Rules, make_public: &[&str]) -> Response {
        self.step(None, ReleaseStep::SetRules { rules, make_public: named(make_public) })
    }

    pub fn is_public(&mut self, path: &str) -> bool {
        let caller = self.caller.take();
        let is_served = self.body(path).is_some();
        self.caller = caller;
        is_served
    }

    pub fn summary(&mut self) -> SiteSummary {
        let Response::Site(summary) = self.step(None, ReleaseStep::Describe) else {
            panic!("no summary")
        };
        summary
    }

    fn shows(&mut self, text: &'static str) -> bool {
        self.body("/page") == Some(PageBody::Inline(text.into()))
    }
}

#[test]
fn rollbacks_go_further_back_and_never_to_what_was_rolled_back_from() {
    let mut site = Fixture::new();
    let [_, _, bad] = ["one", "two", "bad"].map(|text| site.deploy(text));
    site.step(None, ROLL_BACK);
    site.deploy("worse");
    for text in ["two", "one"] {
        assert_eq!(site.step(None, ROLL_BACK), Response::Done);
        assert!(site.shows(text), "{text}");
    }
    site.step(None, ReleaseStep::RollBack { to: Some(bad), make_public: vec![] });
    assert!(site.shows("bad"));
    let unknown = ReleaseStep::RollBack { to: Some(bad + 1), make_public: vec![] };
    assert_eq!(site.step(None, unknown), refused(ServiceError::NoSuchRelease));
    assert_eq!(site.step(None, ReleaseStep::Delete(bad)), refused(ServiceError::IsLive));
}

#[test]
fn an_identical_deployment_replaces_the_live_release_unless_that_was_modified() {
    let mut site = Fixture::new();
    site.deploy("one");
    (0..9).for_each(|_| _ = site.deploy("two"));
    assert_eq!(site.summary().releases.len(), 3);
    site.put("/extra", "by WebDAV");
    site.deploy("two");
    site.step(None, ROLL_BACK);
    assert!(site.shows("two") && site.body("/extra").is_some());
    site.step(None, ROLL_BACK);
    assert!(site.shows("one"));
}

#[test]
fn five_releases_are_kept_and_the_others_give_their_space_back() {
    let mut site = Fixture::new();
    let releases = ["1", "2", "3", "4", "5", "6", "7"].map(|text| site.deploy(text));
    site.pass(0);
    let SiteSummary { releases: kept, used_bytes, .. } = site.summary();
    assert!(kept.iter().map(|one| &one.number).eq(&releases[2..]));
    assert_eq!(site.step(None, ReleaseStep::Delete(releases[5])), Response::Done);
    site.pass(0);
    let after = site.summary();
    assert_eq!((after.used_bytes, after.previous_release), (used_bytes / 5 * 4, Some(releases[4])));
}

#[test]
fn a_private_folder_becomes_public_only_on_request() {
    let mut site = Fixture::new();
    let uncovers = refused(ServiceError::WouldBecomePublic(named(&["/staff/"])));
    site.deploy("one");
    site.deploy("two");
    let older = site.draft("three", None);
    assert_eq!(site.set_rules(private(&["/staff/"]), &[]), Response::Done);
    assert_eq!(site.step(Some(older), PUBLISH), Response::Done);
    for _ in 0..2 {
        assert!(!site.is_public("/staff/pay"));
        assert_eq!(site.step(None, ROLL_BACK), Response::Done);
    }
    assert!(site.shows("one") && !site.is_public("/staff/pay"));

    for rules in [Rules::default(), private(&["/staff/pay"])] {
        assert_eq!(site.set_rules(rules.clone(), &["/other/"]), uncovers);
        let draft = site.draft("four", Some(rules));
        assert_eq!(site.step(Some(draft), PUBLISH), uncovers);
    }
    let draft = site.draft("four", Some(Rules::default()));
    site.step(Some(draft), ReleaseStep::Publish { make_public: named(&["/staff"]) });
    assert!(site.shows("four") && site.is_public("/staff/pay"));
}

#[test]
fn a_private_folder_that_was_deleted_does_not_come_back_public() {
    let mut site = Fixture::new();
    let open = site.deploy("one");
    site.deploy("two");
    site.set_rules(private(&["/staff/"]), &[]);
    site.change("/staff", ResourceChange::Delete);
    assert_eq!(site.set_rules(Rules::default(), &[]), Response::Done);
    site.step(None, ReleaseStep::RollBack { to: Some(open), make_public: vec![] });
    assert!(site.body("/staff/pay").is_some() && !site.is_public("/staff/pay"));
}

#[test]
fn a_rule_that_matches_nothing_is_refused() {
    let mut site = Fixture::new();
    site.deploy("one");
    let headers = |pattern: &str| Rules {
        headers: [(pattern.to_owned(), Default::default())].into(),
        ..Rules::default()
    };
    let fallback = |page: &str| Rules { fallback: Some(page.into()), ..Rules::default() };
    for (text, rules) in [
        ("/Staff/", private(&["/staff/", "/Staff/"])),
        ("/staff", fallback("/staff")),
        ("/staff", headers("/staff")),
        ("/staff/*.js", headers("/staff/*.js")),
        ("/none/*", headers("/none/*")),
    ] {
        let unmatched = refused(ServiceError::Unmatched(text.into()));
        assert_eq!(site.set_rules(rules.clone(), &[]), unmatched);
        let draft = site.draft("two", Some(rules));
        assert_eq!(site.step(Some(draft), PUBLISH), unmatched);
    }
    for rules in
        [headers("/"), headers("/staff/"), headers("*ay"), headers("/st*"), fallback("/page")]
    {
        assert_eq!(site.set_rules(rules, &[]), Response::Done);
    }
}

#[test]
fn a_folder_keeps_demanding_a_certificate_when_it_is_moved_or_rolled_back() {
    let mut site = Fixture::new();
    site.deploy("one");
    let demanding = Rules { client_certificate: named(&["/staff/"]), ..Rules::default() };
    let draft = site.draft("two", Some(demanding));
    assert_eq!(site.step(Some(draft), PUBLISH), Response::Done);
    let reader = site.add_grant(2, TokenGrant { access: Access::Read, ..writer("reader", None) });
    let is_demanded = |site: &mut Fixture, path: &str| {
        let owner = std::mem::replace(&mut site.caller, reader);
        let answer = site.send(SiteOperation::Get(SiteTarget::at(path)));
        site.caller = owner;
        let get = troika_operations::settings::SettingsOperation::Get;
        let Response::Configuration(voted) = site.send(get) else { panic!("no configuration") };
        [answer == refused(ServiceError::NeedsCertificate), voted.certificate_sites.contains("")]
    };
    assert_eq!(is_demanded(&mut site, "/page"), [false, true]);
    let exposed = ServiceError::WouldBecomePublic(named(&["/staff/"]));
    assert_eq!(site.set_rules(private(&["/"]), &[]), refused(exposed));
    let renamed = site.draft("three", Some(private(&["/"])));
    let target = SiteTarget { draft: Some(renamed), ..SiteTarget::at("/staff") };
    let change =
        ResourceChange::Transfer { to: "/new".into(), overwrite: false, how: TransferKind::Move };
    site.send(SiteOperation::Write(SiteWrite::unconditional(target, change)));
    let (folder, path) = ("/staff/".into(), "/new/pay".into());
    assert_eq!(
        site.step(Some(renamed), PUBLISH),
        refused(ServiceError::Republishes { folder, path })
    );
    site.step(None, ROLL_BACK);
    assert_eq!(is_demanded(&mut site, "/staff/pay"), [true, true]);
    site.transfer(TransferKind::Copy, "/staff", "/copy");
    assert_eq!(is_demanded(&mut site, "/copy/pay"), [true, true]);
    assert_eq!(site.set_rules(private(&["/"]), &["/staff/", "/copy/"]), Response::Done);
    assert_eq!(is_demanded(&mut site, "/staff/pay"), [false, false]);
}
