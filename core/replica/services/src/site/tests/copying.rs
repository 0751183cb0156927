use proptest::prelude::*;

use super::*;
use crate::site::tree::{self, TreeWalk};

const PAGES: usize = 1500;

/// Copying `/from` takes about ten operations.
fn large_folder() -> Fixture {
    let mut site = Fixture::new();
    for page in 0..PAGES {
        let bytes = if page % 100 == 0 { 20_000 } else { 12_000 };
        site.put(&format!("/from/{}/{}/{page}", page % 3, page % 2), vec![page as u8; bytes]);
    }
    site
}

type Entry = (String, Option<Digest>, Vec<Property>);

fn contents(site: &mut Fixture, path: &str) -> Option<Vec<Entry>> {
    let mut transaction = site.transaction();
    let batch = &mut WriteBatch::new(&mut transaction);
    let (mut walk, mut all) = (TreeWalk::below(tree::find_folder(batch, 0, path)?, ""), Vec::new());
    while let Some((_, resource)) = walk.next(batch) {
        all.push((walk.path.clone(), resource.page().map(|page| page.digest), resource.properties));
    }
    Some(all)
}

fn assert_nothing_leaked(mut site: Fixture) {
    for folder in ["/from", "/to", "/0", "/1", "/2"] {
        site.change(folder, ResourceChange::Delete);
    }
    (0..3).for_each(|_| site.pass(2 * MINUTE_MS));
    assert!(site.is_empty());
}

#[test]
fn an_abandoned_copy_is_never_seen_and_is_freed() {
    let mut site = large_folder();
    assert_eq!(site.transfer(TransferKind::Copy, "/from", "/to"), Response::Unfinished);
    assert_eq!(site.put("/from/new", ""), Response::Created);
    assert_eq!(contents(&mut site, "/to"), None);
    assert_nothing_leaked(site);
}

fn patch(xml: String) -> ResourceChange {
    let name = PropertyName { namespace: "urn:test".into(), local: "note".into() };
    ResourceChange::Patch(vec![(name, Some(xml))])
}

#[test]
fn changing_the_properties_of_folders_does_not_restart_a_copy() {
    let mut site = large_folder();
    let responses = (0..20).map(|round| {
        for path in ["/from", "/from/0", "/from/1", "/from/2"] {
            assert_eq!(site.change(path, patch(round.to_string())), Response::Done);
        }
        site.transfer(TransferKind::Copy, "/from", "/to")
    });
    assert!({ responses }.any(|response| response == Response::Created));
    assert!(contents(&mut site, "/to") == contents(&mut site, "/from"));
}

fn any_path() -> impl Strategy<Value = String> {
    prop_oneof![10 => "/from(/[0-3]){1,4}", 1 => "/[0-2]", 1 => "/from"]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(12))]

    #[test]
    fn a_copy_equals_its_original_whatever_is_written_meanwhile(
        rounds in prop::collection::vec(prop::collection::vec((0..6, any_path(), any_path()), 0..8), 4),
    ) {
        let (mut site, mut rounds) = (large_folder(), rounds.into_iter());
        let mut response = site.transfer(TransferKind::Copy, "/from", "/to");
        prop_assert_eq!(&response, &Response::Unfinished);
        while response == Response::Unfinished {
            prop_assert_eq!(contents(&mut site, "/to"), None);
            for (kind, path, other) in rounds.next().unwrap_or_default() {
                match kind {
                    0 => site.put(&path, other),
                    1 => site.change(&path, ResourceChange::Delete),
                    2 => site.change(&path, ResourceChange::MakeFolder),
                    3 => site.transfer(TransferKind::Move, &path, &other),
                    4 => site.change(&path, patch(other)),
                    _ => site.transfer(TransferKind::Copy, &path, &other),
                };
            }
            site.advance_time(0);
            response = site.transfer(TransferKind::Copy, "/from", "/to");
        }
        prop_assert!(contents(&mut site, "/to") == contents(&mut site, "/from"));
        assert_nothing_leaked(site);
    }
}
