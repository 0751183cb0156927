//! A rendered document stays within a reply's size, whatever the client asks for.

use super::*;

fn find(path: &str, depth: Depth, names: &str) -> SiteOperation {
    let body = format!("<propfind xmlns='DAV:'><prop>{names}</prop></propfind>").into();
    let (target, conditions) = (SiteTarget::at(path), Conditions::default());
    let kind = DocumentKind::PropFind(depth);
    SiteOperation::Render(Box::new(DocumentRequest { target, conditions, kind, body, after: None }))
}

#[test]
fn long_rows_are_paged_and_none_is_missed_while_pages_are_deleted() {
    let mut site = Fixture::new();
    (0..100).for_each(|page| _ = site.put(&format!("/{page}"), ""));
    let names: String = (0..3000).map(|number| format!("<missing{number}/>")).collect();
    let mut next = Some(Operation::Site(find("/", Depth::One, &names)).encode());
    let (mut listed, mut doomed) = (BTreeSet::new(), (0..100).step_by(10));
    while let Some(operation) = next {
        let (Response::Document(part), reply) = site.send_bytes(operation) else { panic!() };
        assert!(reply.body.len() < 512 * 1024);
        listed.extend(part.rows.into_iter().map(|(key, _)| key));
        doomed.next().map(|page| site.change(&format!("/{page}"), ResourceChange::Delete));
        next = reply.continuation.map(|next| next.operation().clone());
    }
    assert!((0..100).all(|page| page % 10 == 0 || listed.contains(&format!("1{page}"))));
}

#[test]
fn a_repeated_name_is_answered_once_and_an_overlong_description_is_refused() {
    let mut site = Fixture::new();
    let lock = |site: &mut Fixture, number: u32| {
        let (token, path, owner_xml) = (number.to_string(), "/page".into(), String::new());
        let lock =
            Lock { token, path, is_exclusive: false, is_deep: false, owner_xml, seconds: 60 };
        assert!(matches!(
            site.change("/page", ResourceChange::Lock(lock)),
            Response::Locked { .. }
        ));
    };
    let repeated = find("/page", Depth::Zero, &"<lockdiscovery/>".repeat(4000));
    lock(&mut site, 0);
    let Response::Document(document) = site.send(repeated.clone()) else { panic!() };
    assert_eq!(document.head.matches("<D:activelock>").count(), 1);
    (1..2500).for_each(|number| lock(&mut site, number));
    assert!(matches!(site.send(repeated), Response::Refused(ServiceError::Xml(507, _))));
}

#[test]
fn a_long_reply_to_a_patch_is_not_kept_for_an_idempotency_key() {
    let mut site = Fixture::new();
    site.put("/page", "");
    let names = format!("<a xmlns='{}'/>", "n".repeat(1000)).repeat(9);
    let body = format!(
        "<propertyupdate xmlns='DAV:'><remove><prop>{names}</prop></remove></propertyupdate>"
    )
    .into();
    let (target, conditions, kind) =
        (SiteTarget::at("/page"), Conditions::default(), DocumentKind::PropPatch);
    let patch = SiteOperation::Render(Box::new(DocumentRequest {
        target,
        conditions,
        kind,
        body,
        after: None,
    }));
    assert!(matches!(site.send(patch.clone()), Response::Document(_)));
    site.has_idempotency_key = true;
    assert!(matches!(site.send(patch), Response::Refused(ServiceError::Xml(413, _))));
}
