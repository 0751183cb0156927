mod audit;
mod releases;
mod renaming;

use std::collections::BTreeSet;

use bytes::Bytes;
use troika_execution::SystemState;
use troika_operations::site::*;
use troika_store::State;
use troika_wire::level::{LEVEL, Level};
use troika_wire::{Digest, Tag};

use super::*;

const OWNER: Credential = Tag([1; 32]);
const MINUTE_MS: u64 = 60_000;

pub struct Fixture {
    pub state: State,
    pub system_state: SystemState,
    pub time: u64,
    pub caller: Option<Credential>,
}

impl Fixture {
    fn new() -> Self {
        Self::at_level(LEVEL)
    }

    pub fn at_level(level: Level) -> Self {
        let (state, system_state) = (State::in_memory().unwrap(), SystemState::default());
        let mut site = Self { state, system_state, time: 1_000_000, caller: Some(OWNER) };
        site.raise_level(level);
        site
    }

    pub fn raise_level(&mut self, level: Level) {
        Transaction::new(&mut self.state, &mut self.system_state, 0, 0).raise_level(level);
    }

    fn send(&mut self, operation: Bytes) -> (SiteResponse, Option<Bytes>) {
        let before = self.state.digest();
        let is_audited = matches!(decode(&operation), Ok(SiteOperation::Audited(_)));
        let mut transaction =
            Transaction::new(&mut self.state, &mut self.system_state, 1, self.time);
        let reply =
            Site::new(OWNER).execute(&Request::new(self.caller, operation), &mut transaction);
        let response = decode(&reply.body).unwrap();
        assert!(
            !matches!(response, SiteResponse::Refused(_))
                || is_audited
                || self.state.digest() == before,
            "a refusal wrote"
        );
        (
            response,
            reply
                .continuation
                .map(|(Continuation::AtOnce(next) | Continuation::WhenWritten(next))| next),
        )
    }

    pub fn run(&mut self, operation: SiteOperation) -> SiteResponse {
        self.send(encode(&operation).into()).0
    }

    pub fn change(&mut self, path: &str, change: ResourceChange) -> SiteResponse {
        self.run(SiteOperation::Write(SiteWrite::unconditional(SiteTarget::at(path), change)))
    }

    pub fn put(&mut self, path: &str, body: impl Into<Bytes>) -> SiteResponse {
        self.change(path, ResourceChange::Put(Content::whole("text/plain", body.into())))
    }

    fn transfer(&mut self, how: TransferKind, from: &str, to: &str) -> SiteResponse {
        let media_types = [from, to].map(|path| match path.rsplit('.').next() {
            Some("html") => "text/html".to_owned(),
            Some("txt") => "text/plain".to_owned(),
            _ => UNKNOWN_TYPE.to_owned(),
        });
        let media_types = media_types.into();
        self.change(
            from,
            ResourceChange::Transfer { to: to.into(), overwrite: true, how, media_types },
        )
    }

    fn stage(&mut self, blob: Option<BlobId>) -> SiteResponse {
        self.run(SiteOperation::Stage { blob, chunk: vec![7; CHUNK_BYTES].into() })
    }

    pub fn body(&mut self, path: &str) -> Option<PageBody> {
        if let SiteResponse::Page(served) = self.run(SiteOperation::Get(SiteTarget::at(path))) {
            Some(served.page.body)
        } else {
            None
        }
    }

    pub fn step(&mut self, draft: Option<FolderId>, step: ReleaseStep) -> SiteResponse {
        self.run(SiteOperation::Release(SiteTarget { draft, ..SiteTarget::at("/") }, step))
    }

    pub fn wait(&mut self, milliseconds: u64) {
        self.time += milliseconds;
        for _ in 0..9 {
            Site::new(OWNER).maintain(&mut Transaction::new(
                &mut self.state,
                &mut self.system_state,
                1,
                self.time,
            ));
        }
    }

    /// Whether the state equals a new one, apart from the counters in `SpaceUsage`.
    fn is_empty(&self) -> bool {
        let (mut state, mut system_state) = (self.state.clone(), SystemState::default());
        let mut transaction = Transaction::new(&mut state, &mut system_state, 1, 0);
        let space_usage = *WriteBatch::new(&mut transaction).space_usage();
        transaction.delete(encode(&SiteKey::SpaceUsage).into());
        (space_usage.used_bytes, space_usage.retired_bytes, state.digest())
            == (0, 0, Digest::default())
    }
}

const PUBLISH: ReleaseStep = ReleaseStep::Publish { make_public: Vec::new() };
const ROLL_BACK: ReleaseStep = ReleaseStep::RollBack { to: None, make_public: Vec::new() };

fn writer(name: &str, host: Option<String>) -> TokenGrant {
    let (name, pages) = (name.into(), Some("/".into()));
    TokenGrant { name, access: Access::Write, host, pages, keys: None, app: None }
}

fn refused(error: SiteError) -> SiteResponse {
    SiteResponse::Refused(error)
}

#[test]
fn whatever_is_deleted_leaves_nothing_behind() {
    let mut site = Fixture::new();
    for page in 0..100 {
        assert_eq!(
            site.put(&format!("/a/{}/{page}", page % 2), vec![1; 300 * page]),
            SiteResponse::Created
        );
    }
    assert_eq!(site.transfer(TransferKind::Copy, "/a", "/b"), SiteResponse::Created);
    assert_eq!(site.transfer(TransferKind::Move, "/b/0", "/a/1"), SiteResponse::Done);
    assert_eq!(site.change("/a/0", ResourceChange::Delete), SiteResponse::Done);
    site.wait(10 * MINUTE_MS);
    site.wait(10 * MINUTE_MS);
    let Some(PageBody::Blob(blob)) = site.body("/a/1/98") else { panic!("the copy is gone") };
    assert_eq!(
        site.run(SiteOperation::GetChunk { blob, index: 0 }),
        SiteResponse::Chunk(vec![1; 300 * 98].into())
    );

    for folder in ["/a", "/b/"] {
        assert_eq!(site.change(folder, ResourceChange::Delete), SiteResponse::Done);
    }
    site.wait(0);
    assert!(!site.is_empty());
    site.wait(2 * MINUTE_MS);
    assert!(site.is_empty());
}

#[test]
fn a_listing_misses_nothing_that_stays_while_others_go() {
    let mut site = Fixture::new();
    (0..1000).for_each(|page| _ = site.put(&format!("/{page}"), ""));
    let (mut listed, mut doomed) = (BTreeSet::new(), (0..1000).step_by(7));
    let mut next =
        Some(encode(&SiteOperation::List { target: SiteTarget::at("/"), below: None }).into());
    while let Some(operation) = next {
        let (SiteResponse::Listing(entries), then) = site.send(operation) else {
            panic!("no listing")
        };
        listed.extend(entries.into_iter().map(|(name, _)| name));
        for page in doomed.by_ref().take(40) {
            assert_eq!(
                site.change(&format!("/{page}"), ResourceChange::Delete),
                SiteResponse::Done
            );
        }
        next = then;
    }
    assert!((0..1000).all(|page| page % 7 == 0 || listed.contains(&page.to_string())));
}

#[test]
fn a_full_site_refuses_only_what_would_add_to_it() {
    let mut site = Fixture::new();
    site.put("/a", "x".repeat(700));
    let limit = SettingsChange { storage_bytes: Some(500), ..SettingsChange::default() };
    site.run(SiteOperation::Administer(Administration::ChangeSettings(limit)));
    let full = refused(SiteError::StorageFull { limit_bytes: 500 });
    assert_eq!([site.put("/b", ""), site.stage(None)], [full.clone(), full]);
    assert_eq!(site.put("/a", "x".repeat(600)), SiteResponse::Done);
    assert_eq!(site.change("/a", ResourceChange::Delete), SiteResponse::Done);
    assert_eq!(site.put("/b", ""), SiteResponse::Created);
}

#[test]
fn a_replaced_body_outlasts_a_slow_download() {
    let mut site = Fixture::new();
    site.put("/big", vec![1; CHUNK_BYTES]);
    let Some(PageBody::Blob(blob)) = site.body("/big") else { panic!("no blob") };
    site.put("/big", vec![2; CHUNK_BYTES]);
    site.wait(MINUTE_MS);
    assert_eq!(
        site.run(SiteOperation::GetChunk { blob, index: 0 }),
        SiteResponse::Chunk(vec![1; CHUNK_BYTES].into())
    );
    site.wait(MINUTE_MS);
    assert_eq!(site.run(SiteOperation::GetChunk { blob, index: 0 }), refused(SiteError::Expired));
}

#[test]
fn forgotten_uploads_and_drafts_are_cleaned_up() {
    let mut site = Fixture::new();
    let (SiteResponse::Staged(forgotten), SiteResponse::Staged(slow)) =
        (site.stage(None), site.stage(None))
    else {
        panic!("not staged")
    };
    assert!(matches!(site.step(None, ReleaseStep::Begin), SiteResponse::Draft(_)));
    for _ in 0..3 {
        site.wait(4 * MINUTE_MS);
        assert_eq!(site.stage(Some(slow)), SiteResponse::Staged(slow));
    }
    assert_eq!(site.stage(Some(forgotten)), refused(SiteError::Expired));
    (0..2).for_each(|_| site.wait(12 * 60 * MINUTE_MS));
    assert!(site.is_empty());
}

#[test]
fn a_time_jump_after_a_start_expires_no_upload_or_draft() {
    let mut site = Fixture::new();
    let (SiteResponse::Staged(upload), SiteResponse::Draft(draft)) =
        (site.stage(None), site.step(None, ReleaseStep::Begin))
    else {
        panic!("not begun")
    };
    site.wait(365 * 24 * 60 * MINUTE_MS);
    assert_eq!(site.stage(Some(upload)), SiteResponse::Staged(upload));
    assert_eq!(site.step(Some(draft), PUBLISH), SiteResponse::Done);
}

#[test]
fn a_lock_holds_off_other_tokens_until_it_runs_out() {
    let mut site = Fixture::new();
    let other = Tag([2; 32]);
    let grant = writer("other", None);
    site.run(SiteOperation::Administer(Administration::AddToken(other, grant)));
    site.put("/folder/page", "");
    let (token, path) = ("urn:a".to_owned(), "/folder/page".to_owned());
    let if_lists = vec![IfList {
        path: path.clone(),
        conditions: vec![(IfCondition::LockedBy(token.clone()), true)],
    }];
    let lock =
        Lock { token, path, is_exclusive: true, is_deep: false, owner_xml: "".into(), seconds: 60 };
    assert!(matches!(
        site.change("/folder/page", ResourceChange::Lock(lock)),
        SiteResponse::Locked { .. }
    ));

    site.caller = Some(other);
    let conditions = Conditions { if_lists, ..Conditions::default() };
    let with_stolen_token =
        SiteWrite { target: SiteTarget::at("/folder"), conditions, change: ResourceChange::Delete };
    assert_eq!(
        site.run(SiteOperation::Write(Box::new(with_stolen_token))),
        refused(SiteError::Locked)
    );
    site.wait(MINUTE_MS - 1);
    assert_eq!(site.transfer(TransferKind::Move, "/folder", "/away"), refused(SiteError::Locked));
    site.wait(1);
    assert_eq!(site.transfer(TransferKind::Move, "/folder", "/away"), SiteResponse::Created);
}

#[test]
fn a_second_draft_ends_the_first_and_a_rollback_updates_modified_times() {
    let mut site = Fixture::new();
    site.put("/kept", "same");
    site.put("/dropped", "old");
    assert_eq!(site.step(None, ROLL_BACK), refused(SiteError::NoPreviousRelease));
    let (SiteResponse::Draft(first), SiteResponse::Draft(second)) =
        (site.step(None, ReleaseStep::Begin), site.step(None, ReleaseStep::Begin))
    else {
        panic!("no draft")
    };
    assert_eq!(site.step(Some(first), PUBLISH), refused(SiteError::NoSuchDraft));
    let pages = ["/kept", "/dropped"].map(|path| KeptPage {
        path: path.to_owned(),
        digest: Digest::of_bytes(b"same"),
        media_type: UNKNOWN_TYPE.into(),
    });
    assert_eq!(
        site.step(Some(second), ReleaseStep::Keep(pages.into())),
        SiteResponse::Missing(vec!["/dropped".into()])
    );
    assert!(site.body("/dropped").is_some());
    assert_eq!(site.step(Some(second), PUBLISH), SiteResponse::Done);
    assert_eq!(
        (site.body("/kept"), site.body("/dropped")),
        (Some(PageBody::Inline("same".into())), None)
    );

    site.wait(MINUTE_MS);
    assert_eq!(site.step(None, ROLL_BACK), SiteResponse::Done);
    let SiteResponse::Page(served) = site.run(SiteOperation::Get(SiteTarget::at("/dropped")))
    else {
        panic!("not back")
    };
    assert_eq!(served.modified, site.time);
}

#[test]
fn a_rejected_operation_changes_nothing() {
    let mut site = Fixture::new();
    site.put("/folder/page", "");
    assert_eq!(site.put("/folder", ""), refused(SiteError::IsFolder));
    assert_eq!(site.put("/folder/page/below/it", ""), refused(SiteError::NoParent));
    assert_eq!(
        site.transfer(TransferKind::Move, "/folder", "/folder/inside"),
        refused(SiteError::Overlaps)
    );
    assert_eq!(
        site.transfer(TransferKind::Move, "/folder", "/no/parent"),
        refused(SiteError::NoParent)
    );
    assert_eq!(site.change("/", ResourceChange::Delete), refused(SiteError::IsRoot));
    assert_eq!(site.send("garbage".into()).0, refused(SiteError::Malformed));
    (0..copying::COPIED_ENTRIES_MAX).for_each(|page| _ = site.put(&format!("/folder/{page}"), ""));
    assert_eq!(
        site.transfer(TransferKind::Copy, "/folder", "/copy"),
        refused(SiteError::TooMany(SiteLimit::CopiedEntries))
    );
    for stranger in [None, Some(Tag([2; 32]))] {
        site.caller = stranger;
        let answers = [
            site.put("/new", ""),
            site.stage(None),
            site.step(None, ReleaseStep::Begin),
            site.run(SiteOperation::Administer(Administration::ListTokens)),
        ];
        assert!(answers.iter().all(|response| *response == refused(SiteError::Unauthorized)));
    }
}

#[test]
fn nothing_private_is_served_by_another_name() {
    let mut site = Fixture::new();
    site.put("/app/index.html", "secret");
    let page = Some("/app/index.html".to_owned());
    let rules = Rules {
        private: vec!["/app".into()],
        listed: vec!["/".into()],
        fallback: page.clone(),
        not_found: page,
        ..Rules::default()
    };
    assert_eq!(
        site.step(None, ReleaseStep::SetRules { rules, make_public: vec![] }),
        SiteResponse::Done
    );
    assert!(site.body("/app/route").is_some());
    site.caller = None;
    for path in ["/missing", "//app/index.html", "/app/", "/app/route"] {
        assert_eq!(site.body(path), None, "{path}");
    }
    assert_eq!(
        site.run(SiteOperation::List { target: SiteTarget::at("/"), below: None }),
        SiteResponse::Listing(vec![])
    );
}

#[test]
fn a_token_ends_with_its_host() {
    let mut site = Fixture::new();
    let (host, token) = ("a.example".to_owned(), Tag([2; 32]));
    let grant = writer("a", Some(host.clone()));
    let add = Administration::AddHost(host.clone(), None);
    for command in
        [add.clone(), Administration::AddToken(token, grant), Administration::RemoveHost(host), add]
    {
        assert!(matches!(
            site.run(SiteOperation::Administer(command)),
            SiteResponse::Created | SiteResponse::Done
        ));
    }
    site.caller = Some(token);
    assert_eq!(site.run(SiteOperation::Authorize), refused(SiteError::Unauthorized));
}

#[test]
fn a_folders_lock_also_guards_against_folders_made_on_the_way() {
    let mut site = Fixture::new();
    site.put("/folder/old/page", "");
    let (token, path) = ("urn:a".to_owned(), "/folder".to_owned());
    let lock =
        Lock { token, path, is_exclusive: true, is_deep: false, owner_xml: "".into(), seconds: 60 };
    site.change("/folder", ResourceChange::Lock(lock));
    assert_eq!(site.put("/folder/new/deeper/page", ""), refused(SiteError::Locked));
    assert_eq!(site.put("/folder/old/deeper/page", ""), SiteResponse::Created);
}
