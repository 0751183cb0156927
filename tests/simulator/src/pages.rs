//! Uses the site's pages as registers that each hold one number.

use bytes::Bytes;
use troika_operations::site::{
    Content, Page, PageBody, PageRole, ResourceChange, ServedPage, SiteOperation, SiteResponse,
    SiteTarget, SiteWrite,
};
use troika_wire::codec::{decode, encode};

pub fn get(page: u8) -> Bytes {
    encode(&SiteOperation::Get(SiteTarget::at(format!("/{page}")))).into()
}

pub fn put(page: u8, value: u64) -> Bytes {
    let change = ResourceChange::Put(Content::whole("", encode(&value).into()));
    encode(&SiteOperation::Write(SiteWrite::unconditional(
        SiteTarget::at(format!("/{page}")),
        change,
    )))
    .into()
}

pub fn value_put(operation: &[u8]) -> Option<Bytes> {
    let Ok(SiteOperation::Write(write)) = decode(operation) else { return None };
    if let ResourceChange::Put(content) = write.change { Some(content.tail) } else { None }
}

pub fn value_served(served: &ServedPage) -> Option<u64> {
    if let PageBody::Inline(body) = &served.page.body { decode(body).ok() } else { None }
}

pub fn serving(value: u64) -> SiteResponse {
    let Content { content_type, digest, tail, .. } = Content::whole("", encode(&value).into());
    let page =
        Page { content_type, length: tail.len() as u64, digest, body: PageBody::Inline(tail) };
    SiteResponse::Page(ServedPage {
        page,
        modified: 0,
        role: PageRole::Requested,
        is_private: false,
        headers: Vec::new(),
    })
}
