mod copying;
mod documents;
mod releases;
mod renaming;

use std::collections::BTreeSet;

use bytes::Bytes;
use troika_operations::auth::{Access, AuthOperation, TokenGrant};
use troika_operations::blobs::{BlobId, BlobOperation, BlobPurpose, CHUNK_BYTES};
use troika_operations::settings::{SettingsChange, SettingsOperation};
use troika_operations::site::*;
use troika_operations::{ClientOperation, Operation, Response, ServiceError};
use troika_wire::{Digest, Tag};

use crate::storage::WriteBatch;
use crate::storage::clock::STEP_MS_MAX;
use crate::tests::TestReplica;

const MINUTE_MS: u64 = 60_000;

pub struct Sites;
pub type Fixture = TestReplica<Sites>;

impl Fixture {
    pub fn change(&mut self, path: &str, change: ResourceChange) -> Response {
        self.send(SiteOperation::Write(SiteWrite::unconditional(SiteTarget::at(path), change)))
    }

    pub fn put(&mut self, path: &str, body: impl Into<Bytes>) -> Response {
        self.change(path, ResourceChange::Put(Content::whole("text/plain", body.into())))
    }

    fn transfer(&mut self, how: TransferKind, from: &str, to: &str) -> Response {
        self.change(from, ResourceChange::Transfer { to: to.into(), overwrite: true, how })
    }

    fn stage(&mut self, blob: Option<BlobId>) -> Response {
        self.send(BlobOperation::Stage {
            index: None,
            purpose: BlobPurpose::Page,
            blob,
            chunk: vec![7; CHUNK_BYTES].into(),
        })
    }

    pub fn body(&mut self, path: &str) -> Option<PageBody> {
        if let Response::Page(served) = self.send(SiteOperation::Get(SiteTarget::at(path))) {
            Some(served.page.body)
        } else {
            None
        }
    }

    pub fn step(&mut self, draft: Option<FolderId>, step: ReleaseStep) -> Response {
        self.send(SiteOperation::Release(SiteTarget { draft, ..SiteTarget::at("/") }, step))
    }

    /// Lets time pass without an outage, and maintenance finish.
    pub fn pass(&mut self, milliseconds: u64) {
        self.advance_time(0);
        (0..milliseconds / STEP_MS_MAX).for_each(|_| self.advance_time(STEP_MS_MAX));
        self.advance_time(milliseconds % STEP_MS_MAX);
        (0..8).for_each(|_| self.advance_time(0));
    }

    /// Whether nothing is stored but the counters in `SpaceUsage`.
    fn is_empty(&mut self) -> bool {
        let usage = WriteBatch::new(&mut self.transaction()).space_usage().clone();
        (usage.used_bytes, usage.retired_bytes, self.key_count()) == (0, 0, 1)
    }
}

pub const PUBLISH: ReleaseStep = ReleaseStep::Publish { make_public: Vec::new() };
const ROLL_BACK: ReleaseStep = ReleaseStep::RollBack { to: None, make_public: Vec::new() };

pub fn writer(name: &str, host: Option<String>) -> TokenGrant {
    let (name, pages) = (name.into(), Some("/".into()));
    TokenGrant {
        name,
        access: Access::Write,
        host,
        pages,
        keys: None,
        app: None,
        certificate: None,
    }
}

pub fn refused(error: ServiceError) -> Response {
    Response::Refused(error)
}

#[test]
fn whatever_is_deleted_leaves_nothing_behind() {
    let mut site = Fixture::new();
    for page in 0..100 {
        assert_eq!(
            site.put(&format!("/a/{}/{page}", page % 2), vec![1; 300 * page]),
            Response::Created
        );
    }
    assert_eq!(site.transfer(TransferKind::Copy, "/a", "/b"), Response::Created);
    assert_eq!(site.transfer(TransferKind::Move, "/b/0", "/a/1"), Response::Done);
    assert_eq!(site.change("/a/0", ResourceChange::Delete), Response::Done);
    site.pass(10 * MINUTE_MS);
    site.pass(10 * MINUTE_MS);
    let Some(PageBody::Blob(blob)) = site.body("/a/1/98") else { panic!("the copy is gone") };
    assert_eq!(
        site.send(BlobOperation::GetChunk { blob, index: 0 }),
        Response::Chunk(vec![1; 300 * 98].into())
    );

    for folder in ["/a", "/b/"] {
        assert_eq!(site.change(folder, ResourceChange::Delete), Response::Done);
    }
    site.pass(0);
    assert!(!site.is_empty());
    site.pass(2 * MINUTE_MS);
    assert!(site.is_empty());
}

#[test]
fn a_listing_misses_nothing_that_stays_while_others_go() {
    let mut site = Fixture::new();
    (0..1000).for_each(|page| _ = site.put(&format!("/{page}"), ""));
    let (mut listed, mut doomed) = (BTreeSet::new(), (0..1000).step_by(7));
    let mut next = Some(
        Operation::Site(SiteOperation::List { target: SiteTarget::at("/"), after: None }).encode(),
    );
    while let Some(operation) = next {
        let (Response::Listing(entries), reply) = site.send_bytes(operation) else {
            panic!("no listing")
        };
        listed.extend(entries.into_iter().map(|(name, _)| name));
        for page in doomed.by_ref().take(40) {
            assert_eq!(site.change(&format!("/{page}"), ResourceChange::Delete), Response::Done);
        }
        next = reply.continuation.map(|next| next.operation().clone());
    }
    assert!((0..1000).all(|page| page % 7 == 0 || listed.contains(&page.to_string())));
}

#[test]
fn a_full_site_refuses_only_what_would_add_to_it() {
    let mut site = Fixture::new();
    site.put("/a", "x".repeat(700));
    let limit = SettingsChange { storage_bytes: Some(500), ..SettingsChange::default() };
    site.send(SettingsOperation::Change(limit));
    let full = refused(ServiceError::StorageFull { limit_bytes: 500 });
    assert_eq!([site.put("/b", ""), site.stage(None)], [full.clone(), full]);
    assert_eq!(site.put("/a", "x".repeat(600)), Response::Done);
    assert_eq!(site.change("/a", ResourceChange::Delete), Response::Done);
    assert_eq!(site.put("/b", ""), Response::Created);
}

#[test]
fn chunks_may_be_staged_in_any_order() {
    let mut site = Fixture::new();
    let Response::Staged(blob) = site.stage(None) else { panic!("not staged") };
    let chunk = |byte: u32| Bytes::from(vec![byte as u8; CHUNK_BYTES]);
    for index in [3, 1, 2] {
        let (purpose, chunk) = (BlobPurpose::Page, chunk(index));
        site.send(BlobOperation::Stage { purpose, blob: Some(blob), index: Some(index), chunk });
    }
    let content = Content { blob: Some(blob), ..Content::whole("text/plain", "tail".into()) };
    assert_eq!(site.change("/big", ResourceChange::Put(content)), Response::Created);
    let chunks = [0, 1, 2, 3, 4].map(|index| site.send(BlobOperation::GetChunk { blob, index }));
    assert!(chunks == [chunk(7), chunk(1), chunk(2), chunk(3), "tail".into()].map(Response::Chunk));
}

#[test]
fn a_replaced_body_outlasts_a_slow_download() {
    let mut site = Fixture::new();
    site.put("/big", vec![1; CHUNK_BYTES]);
    let Some(PageBody::Blob(blob)) = site.body("/big") else { panic!("no blob") };
    site.put("/big", vec![2; CHUNK_BYTES]);
    site.pass(MINUTE_MS);
    assert_eq!(
        site.send(BlobOperation::GetChunk { blob, index: 0 }),
        Response::Chunk(vec![1; CHUNK_BYTES].into())
    );
    site.pass(MINUTE_MS);
    assert_eq!(
        site.send(BlobOperation::GetChunk { blob, index: 0 }),
        refused(ServiceError::Expired)
    );
}

#[test]
fn forgotten_uploads_and_drafts_are_cleaned_up() {
    let mut site = Fixture::new();
    let (Response::Staged(forgotten), Response::Staged(slow)) =
        (site.stage(None), site.stage(None))
    else {
        panic!("not staged")
    };
    assert!(matches!(site.step(None, ReleaseStep::Begin), Response::Draft(_)));
    for _ in 0..3 {
        site.pass(4 * MINUTE_MS);
        assert_eq!(site.stage(Some(slow)), Response::Staged(slow));
    }
    assert_eq!(site.stage(Some(forgotten)), refused(ServiceError::Expired));
    (0..2).for_each(|_| site.pass(12 * 60 * MINUTE_MS));
    assert!(site.is_empty());
}

#[test]
fn a_time_jump_after_a_start_expires_no_upload_draft_or_lock() {
    let mut site = Fixture::new();
    let (token, path) = ("urn:a".into(), "/page".into());
    let lock =
        Lock { token, path, is_exclusive: true, is_deep: false, owner_xml: "".into(), seconds: 60 };
    site.change("/page", ResourceChange::Lock(lock));
    let (Response::Staged(upload), Response::Draft(draft)) =
        (site.stage(None), site.step(None, ReleaseStep::Begin))
    else {
        panic!("not begun")
    };
    site.advance_time(365 * 24 * 60 * MINUTE_MS);
    assert_eq!(site.put("/page", ""), refused(ServiceError::Locked));
    assert_eq!(site.stage(Some(upload)), Response::Staged(upload));
    assert_eq!(site.step(Some(draft), PUBLISH), Response::Done);
}

#[test]
fn a_lock_holds_off_other_tokens_until_it_runs_out() {
    let mut site = Fixture::new();
    let other = Tag([2; 32]);
    let grant = writer("other", None);
    site.send(AuthOperation::AddToken(other, grant));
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
        Response::Locked { .. }
    ));

    site.caller = Some(other);
    let conditions = Conditions { if_lists, ..Conditions::default() };
    let with_stolen_token =
        SiteWrite { target: SiteTarget::at("/folder"), conditions, change: ResourceChange::Delete };
    assert_eq!(
        site.send(SiteOperation::Write(Box::new(with_stolen_token))),
        refused(ServiceError::Locked)
    );
    site.pass(MINUTE_MS - 1);
    assert_eq!(
        site.transfer(TransferKind::Move, "/folder", "/away"),
        refused(ServiceError::Locked)
    );
    site.pass(1);
    assert_eq!(site.transfer(TransferKind::Move, "/folder", "/away"), Response::Created);
}

#[test]
fn a_second_draft_ends_the_first_and_a_rollback_updates_modified_times() {
    let mut site = Fixture::new();
    site.put("/kept", "same");
    site.put("/dropped", "old");
    assert_eq!(site.step(None, ROLL_BACK), refused(ServiceError::NoPreviousRelease));
    let (Response::Draft(first), Response::Draft(second)) =
        (site.step(None, ReleaseStep::Begin), site.step(None, ReleaseStep::Begin))
    else {
        panic!("no draft")
    };
    assert_eq!(site.step(Some(first), PUBLISH), refused(ServiceError::NoSuchDraft));
    let pages = ["/kept", "/dropped"]
        .map(|path| KeptPage { path: path.to_owned(), digest: Digest::of_bytes(b"same") });
    assert_eq!(
        site.step(Some(second), ReleaseStep::Keep(pages.into())),
        Response::Missing(vec!["/dropped".into()])
    );
    assert!(site.body("/dropped").is_some());
    assert_eq!(site.step(Some(second), PUBLISH), Response::Done);
    assert_eq!(
        (site.body("/kept"), site.body("/dropped")),
        (Some(PageBody::Inline("same".into())), None)
    );

    site.pass(MINUTE_MS);
    assert_eq!(site.step(None, ROLL_BACK), Response::Done);
    let Response::Page(served) = site.send(SiteOperation::Get(SiteTarget::at("/dropped"))) else {
        panic!("not back")
    };
    assert_eq!(served.modified, site.time);
}

#[test]
fn a_rejected_operation_changes_nothing() {
    let mut site = Fixture::new();
    site.put("/folder/page", "");
    assert_eq!(site.put("/folder", ""), refused(ServiceError::IsFolder));
    assert_eq!(site.put("/folder/page/below/it", ""), refused(ServiceError::NoParent));
    assert_eq!(
        site.transfer(TransferKind::Move, "/folder", "/folder/inside"),
        refused(ServiceError::Overlaps)
    );
    assert_eq!(
        site.transfer(TransferKind::Move, "/folder", "/no/parent"),
        refused(ServiceError::NoParent)
    );
    assert_eq!(site.change("/", ResourceChange::Delete), refused(ServiceError::IsRoot));
    assert_eq!(site.send_bytes("garbage".into()).0, refused(ServiceError::Malformed));
    for stranger in [None, Some(Tag([2; 32]))] {
        site.caller = stranger;
        let answers = [
            site.put("/new", ""),
            site.stage(None),
            site.step(None, ReleaseStep::Begin),
            site.send(AuthOperation::ListTokens),
        ];
        assert!(answers.iter().all(|response| *response == refused(ServiceError::Unauthorized)));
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
        Response::Done
    );
    assert!(site.body("/app/route").is_some());
    site.caller = None;
    for path in ["/missing", "//app/index.html", "/app/", "/app/route"] {
        assert_eq!(site.body(path), None, "{path}");
    }
    assert_eq!(
        site.send(SiteOperation::List { target: SiteTarget::at("/"), after: None }),
        Response::Listing(vec![])
    );
}

#[test]
fn a_token_ends_with_its_host() {
    let mut site = Fixture::new();
    let (host, token) = ("a.example".to_owned(), Tag([2; 32]));
    let grant = writer("a", Some(host.clone()));
    let add = ClientOperation::from(SiteOperation::AddHost(host.clone(), None));
    for command in [
        add.clone(),
        AuthOperation::AddToken(token, grant).into(),
        SiteOperation::RemoveHost(host).into(),
        add,
    ] {
        assert!(matches!(site.send(command), Response::Created | Response::Done));
    }
    site.caller = Some(token);
    assert_eq!(site.send(AuthOperation::CheckWriter), refused(ServiceError::Unauthorized));
}

#[test]
fn a_folders_lock_also_guards_against_folders_made_on_the_way() {
    let mut site = Fixture::new();
    site.put("/folder/old/page", "");
    let (token, path) = ("urn:a".to_owned(), "/folder".to_owned());
    let lock =
        Lock { token, path, is_exclusive: true, is_deep: false, owner_xml: "".into(), seconds: 60 };
    site.change("/folder", ResourceChange::Lock(lock));
    assert_eq!(site.put("/folder/new/deeper/page", ""), refused(ServiceError::Locked));
    assert_eq!(site.put("/folder/old/deeper/page", ""), Response::Created);
}
