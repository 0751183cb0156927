use troika_store::State;
use troika_wire::Tag;

use super::ledger::{RETIRED_MAX, UPLOADS_MAX};
use super::*;

const WRITER: Credential = Tag([1; 32]);

struct Fixture {
    site: Site,
    state: State,
}

impl Fixture {
    fn with_capacity(capacity_bytes: u64) -> Self {
        Self { site: Site { writer: WRITER, capacity_bytes }, state: State::in_memory().unwrap() }
    }

    fn new() -> Self {
        Self::with_capacity(SITE_BYTES_MAX)
    }

    fn send(
        &mut self,
        credential: Option<Credential>,
        operation: Bytes,
    ) -> (Answer, Option<Bytes>) {
        let mut transaction = Transaction::new(&mut self.state, 1, 0);
        let reply = self.site.execute(&Request::new(credential, operation), &mut transaction);
        let next = reply.continuation.map(|next| match next {
            Continuation::AtOnce(operation) | Continuation::WhenWritten(operation) => operation,
        });
        (decode(&reply.body).unwrap(), next)
    }

    fn run(&mut self, operation: Operation) -> Answer {
        self.send(Some(WRITER), encode(&operation).into()).0
    }

    fn stage(&mut self, blob: Option<BlobId>, chunk: &'static str) -> Option<BlobId> {
        match self.run(Operation::Stage { blob, chunk: chunk.into() }) {
            Answer::Staged(blob) => Some(blob),
            other => panic!("{other:?}"),
        }
    }

    fn put(&mut self, path: &str, blob: Option<BlobId>, tail: &str) -> Answer {
        self.run(put_of(path, blob, tail))
    }

    fn get(&mut self, path: &str) -> (Answer, Option<Bytes>) {
        self.send(None, encode(&Operation::Get { path: path.into(), with_body: true }).into())
    }
}

fn put_of(path: &str, blob: Option<BlobId>, tail: &str) -> Operation {
    let tail = tail.to_owned().into();
    Operation::Put { path: path.into(), content_type: "text/plain".into(), blob, tail }
}

fn page(length: u64, first: &'static str) -> Answer {
    Answer::Page { content_type: "text/plain".into(), length, first: first.into() }
}

#[test]
fn a_folder_is_served_by_its_index_page() {
    let mut site = Fixture::new();
    assert_eq!(site.put("/docs/index.html", None, "hi"), Answer::Created);
    assert_eq!(site.get("/docs/"), (page(2, "hi"), None));
    assert_eq!(site.get("/docs").0, Answer::Folder);
    assert_eq!(site.get("/").0, Answer::Refused(Refusal::NotFound));
}

#[test]
fn a_refusal_changes_nothing() {
    let mut site = Fixture::with_capacity(600);
    site.put("/kept", None, "page");
    let blob = site.stage(None, "chunk");
    let before = site.state.digest();

    let writes = [
        put_of("/kept", None, "defaced"),
        Operation::Delete { path: "/kept".into() },
        Operation::Stage { blob, chunk: "more".into() },
        Operation::Abandon { blob: blob.unwrap() },
    ];
    for (write, credential) in writes.iter().flat_map(|w| [(w, None), (w, Some(Tag([2; 32])))]) {
        let (answer, _) = site.send(credential, encode(write).into());
        assert_eq!(answer, Answer::Refused(Refusal::Unauthorized));
    }
    assert_eq!(site.put("/kept", blob, &"x".repeat(400)), Answer::Refused(Refusal::SiteFull));
    assert_eq!(site.put("/kept", Some(99), ""), Answer::Refused(Refusal::Expired));
    assert_eq!(site.put("/folder/", None, ""), Answer::Refused(Refusal::Malformed));
    assert_eq!(site.send(None, "garbage".into()).0, Answer::Refused(Refusal::Malformed));
    assert_eq!(site.state.digest(), before);
}

#[test]
fn replacing_and_deleting_give_space_back() {
    let mut site = Fixture::with_capacity(1000);
    let large = "x".repeat(700);
    assert_eq!(site.put("/a", None, &large), Answer::Created);
    assert_eq!(site.put("/a", None, &large), Answer::Done);
    assert_eq!(site.put("/b", None, ""), Answer::Refused(Refusal::SiteFull));
    assert_eq!(site.run(Operation::Delete { path: "/a".into() }), Answer::Done);
    assert_eq!(site.put("/b", None, &large), Answer::Created);
}

#[test]
fn a_download_keeps_its_version_until_that_is_dropped() {
    let mut site = Fixture::new();
    let blob = site.stage(None, "old ");
    assert_eq!(site.get("/big").0, Answer::Refused(Refusal::NotFound));
    site.put("/big", blob, "version");
    let (first, next) = site.get("/big");
    assert_eq!(first, page(11, "old "));

    let replace = |site: &mut Fixture| {
        let blob = site.stage(None, "new ");
        site.put("/big", blob, "text");
    };
    (0..RETIRED_MAX).for_each(|_| replace(&mut site));
    assert_eq!(site.send(None, next.clone().unwrap()), (Answer::Chunk("version".into()), None));
    replace(&mut site);
    assert_eq!(site.send(None, next.unwrap()).0, Answer::Refused(Refusal::Expired));
}

#[test]
fn forgotten_uploads_make_way_for_live_ones() {
    let mut site = Fixture::new();
    let (forgotten, live) = (site.stage(None, "a"), site.stage(None, "b"));
    for _ in 0..2 * UPLOADS_MAX {
        site.stage(None, "forgotten");
        site.stage(live, "b");
    }
    assert_eq!(site.put("/forgotten", forgotten, ""), Answer::Refused(Refusal::Expired));
    assert_eq!(site.put("/live", live, ""), Answer::Created);
}
