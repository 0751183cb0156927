//! Uses the site's pages as registers that each hold one number.

use bytes::Bytes;
use troika_operations::site::{
    Content, Page, PageBody, PageRole, ResourceChange, ServedPage, SiteOperation, SiteTarget,
    SiteWrite,
};
use troika_operations::{Operation, Response};
use troika_wire::codec::{decode, encode};

pub fn get(page: u8) -> Bytes {
    Operation::Site(SiteOperation::Get(SiteTarget::at(format!("/{page}")))).encode()
}

pub fn put(page: u8, value: u64) -> Bytes {
    let change = ResourceChange::Put(Content::whole("", encode(&value).into()));
    Operation::Site(SiteOperation::Write(SiteWrite::unconditional(
        SiteTarget::at(format!("/{page}")),
        change,
    )))
    .encode()
}

pub fn value_put(operation: &[u8]) -> Option<Bytes> {
    let Some(Operation::Site(SiteOperation::Write(write))) = Operation::decode(operation) else {
        return None;
    };
    if let ResourceChange::Put(content) = write.change { Some(content.tail) } else { None }
}

pub fn value_served(served: &ServedPage) -> Option<u64> {
    if let PageBody::Inline(body) = &served.page.body { decode(body).ok() } else { None }
}

pub fn serving(value: u64) -> Response {
    let Content { content_type, digest, tail, .. } = Content::whole("", encode(&value).into());
    let page =
        Page { content_type, length: tail.len() as u64, digest, body: PageBody::Inline(tail) };
    Response::Page(ServedPage {
        page,
        modified: 0,
        role: PageRole::Requested,
        is_private: false,
        headers: Vec::new(),
    })
}
