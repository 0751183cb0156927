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
    pub regime: SystemState,
    pub time: u64,
    pub caller: Option<Credential>,
}

impl Fixture {
    fn new() -> Self {
        Self::at_level(LEVEL)
    }

    pub fn at_level(level: Level) -> Self {
        let (state, regime) = (State::in_memory().unwrap(), SystemState::default());
        let mut site = Self { state, regime, time: 1_000_000, caller: Some(OWNER) };
        site.raise_level(level);
        site
    }

    pub fn raise_level(&mut self, level: Level) {
        Transaction::new(&mut self.state, &mut self.regime, 0, 0).raise_level(level);
    }

    fn send(&mut self, operation: Bytes) -> (Answer, Option<Bytes>) {
        let before = self.state.digest();
        let is_audited = matches!(decode(&operation), Ok(Operation::Audited(_)));
        let mut transaction = Transaction::new(&mut self.state, &mut self.regime, 1, self.time);
        let reply =
            Site::new(OWNER).execute(&Request::new(self.caller, operation), &mut transaction);
        let answer = decode(&reply.body).unwrap();
        assert!(
            !matches!(answer, Answer::Refused(_)) || is_audited || self.state.digest() == before,
            "a refusal wrote"
        );
        (
            answer,
            reply
                .continuation
                .map(|(Continuation::AtOnce(next) | Continuation::WhenWritten(next))| next),
        )
    }

    pub fn run(&mut self, operation: Operation) -> Answer {
        self.send(encode(&operation).into()).0
    }

    pub fn change(&mut self, path: &str, change: Change) -> Answer {
        self.run(Operation::Write(Write::unconditional(Target::at(path), change)))
    }

    pub fn put(&mut self, path: &str, body: impl Into<Bytes>) -> Answer {
        self.change(path, Change::Put(Content::whole("text/plain", body.into())))
    }

    fn transfer(&mut self, how: Transfer, from: &str, to: &str) -> Answer {
        let media_types = [from, to].map(|path| match path.rsplit('.').next() {
            Some("html") => "text/html".to_owned(),
            Some("txt") => "text/plain".to_owned(),
            _ => UNKNOWN_TYPE.to_owned(),
        });
        let media_types = media_types.into();
        self.change(from, Change::Transfer { to: to.into(), overwrite: true, how, media_types })
    }

    fn stage(&mut self, blob: Option<BlobId>) -> Answer {
        self.run(Operation::Stage { blob, chunk: vec![7; CHUNK_BYTES].into() })
    }

    pub fn body(&mut self, path: &str) -> Option<Body> {
        if let Answer::Page(served) = self.run(Operation::Get(Target::at(path))) {
            Some(served.page.body)
        } else {
            None
        }
    }

    pub fn step(&mut self, draft: Option<FolderId>, step: Step) -> Answer {
        self.run(Operation::Release(Target { draft, ..Target::at("/") }, step))
    }

    pub fn wait(&mut self, milliseconds: u64) {
        self.time += milliseconds;
        for _ in 0..9 {
            Site::new(OWNER).tend(&mut Transaction::new(
                &mut self.state,
                &mut self.regime,
                1,
                self.time,
            ));
        }
    }

    /// Whether the state is as a new one, apart from the ledger's counters.
    fn is_empty(&self) -> bool {
        let (mut state, mut regime) = (self.state.clone(), SystemState::default());
        let mut transaction = Transaction::new(&mut state, &mut regime, 1, 0);
        let ledger = *Records::new(&mut transaction).ledger();
        transaction.delete(encode(&Key::Ledger).into());
        (ledger.used_bytes, ledger.retired_bytes, state.digest()) == (0, 0, Digest::default())
    }
}

const PUBLISH: Step = Step::Publish { make_public: Vec::new() };
const ROLL_BACK: Step = Step::RollBack { to: None, make_public: Vec::new() };

fn writer(name: &str, host: Option<String>) -> Grant {
    let (name, pages) = (name.into(), Some("/".into()));
    Grant { name, access: Access::Write, host, pages, keys: None, app: None }
}

fn refused(refusal: Refusal) -> Answer {
    Answer::Refused(refusal)
}

#[test]
fn whatever_is_deleted_leaves_nothing_behind() {
    let mut site = Fixture::new();
    for page in 0..100 {
        assert_eq!(
            site.put(&format!("/a/{}/{page}", page % 2), vec![1; 300 * page]),
            Answer::Created
        );
    }
    assert_eq!(site.transfer(Transfer::Copy, "/a", "/b"), Answer::Created);
    assert_eq!(site.transfer(Transfer::Move, "/b/0", "/a/1"), Answer::Done);
    assert_eq!(site.change("/a/0", Change::Delete), Answer::Done);
    site.wait(10 * MINUTE_MS);
    site.wait(10 * MINUTE_MS);
    let Some(Body::Blob(blob)) = site.body("/a/1/98") else { panic!("the copy is gone") };
    assert_eq!(
        site.run(Operation::GetChunk { blob, index: 0 }),
        Answer::Chunk(vec![1; 300 * 98].into())
    );

    for folder in ["/a", "/b/"] {
        assert_eq!(site.change(folder, Change::Delete), Answer::Done);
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
    let mut next = Some(encode(&Operation::List { target: Target::at("/"), below: None }).into());
    while let Some(operation) = next {
        let (Answer::Listing(entries), then) = site.send(operation) else { panic!("no listing") };
        listed.extend(entries.into_iter().map(|(name, _)| name));
        for page in doomed.by_ref().take(40) {
            assert_eq!(site.change(&format!("/{page}"), Change::Delete), Answer::Done);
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
    site.run(Operation::Administer(Administration::ChangeSettings(limit)));
    let full = refused(Refusal::StorageFull { limit_bytes: 500 });
    assert_eq!([site.put("/b", ""), site.stage(None)], [full.clone(), full]);
    assert_eq!(site.put("/a", "x".repeat(600)), Answer::Done);
    assert_eq!(site.change("/a", Change::Delete), Answer::Done);
    assert_eq!(site.put("/b", ""), Answer::Created);
}

#[test]
fn a_replaced_body_outlasts_a_slow_download() {
    let mut site = Fixture::new();
    site.put("/big", vec![1; CHUNK_BYTES]);
    let Some(Body::Blob(blob)) = site.body("/big") else { panic!("no blob") };
    site.put("/big", vec![2; CHUNK_BYTES]);
    site.wait(MINUTE_MS);
    assert_eq!(
        site.run(Operation::GetChunk { blob, index: 0 }),
        Answer::Chunk(vec![1; CHUNK_BYTES].into())
    );
    site.wait(MINUTE_MS);
    assert_eq!(site.run(Operation::GetChunk { blob, index: 0 }), refused(Refusal::Expired));
}

#[test]
fn forgotten_uploads_and_drafts_are_cleaned_up() {
    let mut site = Fixture::new();
    let (Answer::Staged(forgotten), Answer::Staged(slow)) = (site.stage(None), site.stage(None))
    else {
        panic!("not staged")
    };
    assert!(matches!(site.step(None, Step::Begin), Answer::Draft(_)));
    for _ in 0..3 {
        site.wait(4 * MINUTE_MS);
        assert_eq!(site.stage(Some(slow)), Answer::Staged(slow));
    }
    assert_eq!(site.stage(Some(forgotten)), refused(Refusal::Expired));
    (0..2).for_each(|_| site.wait(12 * 60 * MINUTE_MS));
    assert!(site.is_empty());
}

#[test]
fn the_leap_of_time_after_a_start_ends_no_upload_or_draft() {
    let mut site = Fixture::new();
    let (Answer::Staged(upload), Answer::Draft(draft)) =
        (site.stage(None), site.step(None, Step::Begin))
    else {
        panic!("not begun")
    };
    site.wait(365 * 24 * 60 * MINUTE_MS);
    assert_eq!(site.stage(Some(upload)), Answer::Staged(upload));
    assert_eq!(site.step(Some(draft), PUBLISH), Answer::Done);
}

#[test]
fn a_lock_holds_off_other_tokens_until_it_runs_out() {
    let mut site = Fixture::new();
    let other = Tag([2; 32]);
    let grant = writer("other", None);
    site.run(Operation::Administer(Administration::AddToken(other, grant)));
    site.put("/folder/page", "");
    let (token, path) = ("urn:a".to_owned(), "/folder/page".to_owned());
    let claims =
        vec![Claim { path: path.clone(), facts: vec![(Fact::LockedBy(token.clone()), true)] }];
    let lock =
        Lock { token, path, is_exclusive: true, is_deep: false, owner_xml: "".into(), seconds: 60 };
    assert!(matches!(site.change("/folder/page", Change::Lock(lock)), Answer::Locked { .. }));

    site.caller = Some(other);
    let conditions = Conditions { claims, ..Conditions::default() };
    let with_stolen_token =
        Write { target: Target::at("/folder"), conditions, change: Change::Delete };
    assert_eq!(site.run(Operation::Write(Box::new(with_stolen_token))), refused(Refusal::Locked));
    site.wait(MINUTE_MS - 1);
    assert_eq!(site.transfer(Transfer::Move, "/folder", "/away"), refused(Refusal::Locked));
    site.wait(1);
    assert_eq!(site.transfer(Transfer::Move, "/folder", "/away"), Answer::Created);
}

#[test]
fn a_second_draft_ends_the_first_and_a_rollback_is_news() {
    let mut site = Fixture::new();
    site.put("/kept", "same");
    site.put("/dropped", "old");
    assert_eq!(site.step(None, ROLL_BACK), refused(Refusal::NoPreviousRelease));
    let (Answer::Draft(first), Answer::Draft(second)) =
        (site.step(None, Step::Begin), site.step(None, Step::Begin))
    else {
        panic!("no draft")
    };
    assert_eq!(site.step(Some(first), PUBLISH), refused(Refusal::NoSuchDraft));
    let pages = ["/kept", "/dropped"].map(|path| KeptPage {
        path: path.to_owned(),
        digest: Digest::of_bytes(b"same"),
        media_type: UNKNOWN_TYPE.into(),
    });
    assert_eq!(
        site.step(Some(second), Step::Keep(pages.into())),
        Answer::Missing(vec!["/dropped".into()])
    );
    assert!(site.body("/dropped").is_some());
    assert_eq!(site.step(Some(second), PUBLISH), Answer::Done);
    assert_eq!(
        (site.body("/kept"), site.body("/dropped")),
        (Some(Body::Inline("same".into())), None)
    );

    site.wait(MINUTE_MS);
    assert_eq!(site.step(None, ROLL_BACK), Answer::Done);
    let Answer::Page(served) = site.run(Operation::Get(Target::at("/dropped"))) else {
        panic!("not back")
    };
    assert_eq!(served.modified, site.time);
}

#[test]
fn what_cannot_be_done_changes_nothing() {
    let mut site = Fixture::new();
    site.put("/folder/page", "");
    assert_eq!(site.put("/folder", ""), refused(Refusal::IsFolder));
    assert_eq!(site.put("/folder/page/below/it", ""), refused(Refusal::NoParent));
    assert_eq!(
        site.transfer(Transfer::Move, "/folder", "/folder/inside"),
        refused(Refusal::Overlaps)
    );
    assert_eq!(site.transfer(Transfer::Move, "/folder", "/no/parent"), refused(Refusal::NoParent));
    assert_eq!(site.change("/", Change::Delete), refused(Refusal::IsRoot));
    assert_eq!(site.send("garbage".into()).0, refused(Refusal::Malformed));
    (0..copying::COPIED_ENTRIES_MAX).for_each(|page| _ = site.put(&format!("/folder/{page}"), ""));
    assert_eq!(
        site.transfer(Transfer::Copy, "/folder", "/copy"),
        refused(Refusal::TooMany(Counted::CopiedEntries))
    );
    for stranger in [None, Some(Tag([2; 32]))] {
        site.caller = stranger;
        let answers = [
            site.put("/new", ""),
            site.stage(None),
            site.step(None, Step::Begin),
            site.run(Operation::Administer(Administration::ListTokens)),
        ];
        assert!(answers.iter().all(|answer| *answer == refused(Refusal::Unauthorized)));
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
    assert_eq!(site.step(None, Step::SetRules { rules, make_public: vec![] }), Answer::Done);
    assert!(site.body("/app/route").is_some());
    site.caller = None;
    for path in ["/missing", "//app/index.html", "/app/", "/app/route"] {
        assert_eq!(site.body(path), None, "{path}");
    }
    assert_eq!(
        site.run(Operation::List { target: Target::at("/"), below: None }),
        Answer::Listing(vec![])
    );
}

#[test]
fn a_token_ends_with_its_host() {
    let mut site = Fixture::new();
    let (host, token) = ("a.example".to_owned(), Tag([2; 32]));
    let grant = writer("a", Some(host.clone()));
    let add = Administration::AddHost(host.clone(), None);
    for order in
        [add.clone(), Administration::AddToken(token, grant), Administration::RemoveHost(host), add]
    {
        assert!(matches!(site.run(Operation::Administer(order)), Answer::Created | Answer::Done));
    }
    site.caller = Some(token);
    assert_eq!(site.run(Operation::Authorize), refused(Refusal::Unauthorized));
}

#[test]
fn a_folders_lock_also_guards_against_folders_made_on_the_way() {
    let mut site = Fixture::new();
    site.put("/folder/old/page", "");
    let (token, path) = ("urn:a".to_owned(), "/folder".to_owned());
    let lock =
        Lock { token, path, is_exclusive: true, is_deep: false, owner_xml: "".into(), seconds: 60 };
    site.change("/folder", Change::Lock(lock));
    assert_eq!(site.put("/folder/new/deeper/page", ""), refused(Refusal::Locked));
    assert_eq!(site.put("/folder/old/deeper/page", ""), Answer::Created);
}
