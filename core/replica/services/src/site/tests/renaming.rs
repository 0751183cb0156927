//! What MOVE and COPY do to types, rules and the length of paths.

use super::*;
use crate::site::tree::WALKED_ENTRIES_MAX;

#[test]
fn a_guessed_type_follows_the_name_and_a_declared_one_stays() {
    let (long, gbk) = ("é".repeat(CHUNK_BYTES / 2), "<meta charset=gbk>".to_owned());
    for (from, stored, body, to, expected) in [
        ("/a.tmp", UNKNOWN_TYPE, &long, "/a.html", "text/html; charset=utf-8"),
        ("/a.tmp", UNKNOWN_TYPE, &gbk, "/a.html", "text/html"),
        ("/a.html", "text/html; charset=utf-8", &gbk, "/a.html~", UNKNOWN_TYPE),
        ("/a.txt", "text/plain; charset=koi8-r", &gbk, "/a.html", "text/html; charset=koi8-r"),
        ("/a.txt", "text/plain", &long, "/b.txt", "text/plain"),
        ("/a.txt", "text/x-mine", &gbk, "/a.html", "text/x-mine"),
    ] {
        for how in [TransferKind::Move, TransferKind::Copy] {
            let mut site = Fixture::new();
            site.change(from, ResourceChange::Put(Content::whole(stored, body.clone().into())));
            assert_eq!(site.transfer(how, from, to), Response::Created);
            let Response::Page(served) = site.send(SiteOperation::Get(SiteTarget::at(to))) else {
                panic!()
            };
            assert_eq!(served.page.content_type, expected, "{from} to {to}");
        }
    }
}

#[test]
fn a_private_folder_stays_private_under_a_new_name() {
    let mut site = Fixture::new();
    for path in ["/a/staff/pay", "/a/staff/news", "/a/open"] {
        site.put(path, "");
    }
    site.set_rules(Rules { private: vec!["/a/staff/".into()], ..Rules::default() }, &[]);
    site.transfer(TransferKind::Copy, "/a/staff/", "/copy");
    site.transfer(TransferKind::Move, "/a", "/b/");
    site.transfer(TransferKind::Move, "/b/staff/news", "/b/news");
    let paths = ["/copy/pay", "/b/staff/pay", "/b/open", "/b/news"];
    assert!(paths.iter().all(|path| site.body(path).is_some()));
    assert_eq!(paths.map(|path| site.is_public(path)), [false, false, true, true]);
}

#[test]
fn no_new_name_pushes_a_path_past_the_limit() {
    let mut site = Fixture::new();
    let rest = format!("/{}", "n".repeat(PATH_BYTES_MAX - 4));
    site.put(&format!("/a{rest}"), "deep");
    let too_long = refused(ServiceError::PathTooLong);
    for how in [TransferKind::Copy, TransferKind::Move] {
        assert_eq!(site.transfer(how, "/a", "/abc"), too_long);
    }
    assert_eq!(site.transfer(TransferKind::CopyWithoutEntries, "/a", "/abc"), Response::Created);
    assert_eq!(site.transfer(TransferKind::Move, "/a", "/ab/"), Response::Created);
    assert!(site.body(&format!("/ab{rest}")).is_some());

    // For a folder that is too large to walk, the longest path that the site has had is used.
    let mut site = Fixture::new();
    (0..=WALKED_ENTRIES_MAX).for_each(|page| _ = site.put(&format!("/a/{page}"), ""));
    for (from, to) in [("/a", "/a.old"), ("/a.old", "/a")].repeat(17) {
        assert_eq!(site.transfer(TransferKind::Move, from, to), Response::Created);
    }
    assert_eq!(site.transfer(TransferKind::Move, "/a", "/ab"), Response::Created);
    site.put(&format!("/ab{rest}"), "deep");
    assert_eq!(site.transfer(TransferKind::Move, "/ab", "/abc"), too_long);
}
