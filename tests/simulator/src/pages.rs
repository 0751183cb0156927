//! The site as registers: each page holds one number.

use bytes::Bytes;
use troika_operations::site::{
    Answer, Body, Change, Content, Operation, Page, Role, Served, Target, Write,
};
use troika_wire::codec::{decode, encode};

pub fn get(page: u8) -> Bytes {
    encode(&Operation::Get(Target::at(format!("/{page}")))).into()
}

pub fn put(page: u8, value: u64) -> Bytes {
    let change = Change::Put(Content::whole("", encode(&value).into()));
    encode(&Operation::Write(Write::unconditional(Target::at(format!("/{page}")), change))).into()
}

pub fn value_put(operation: &[u8]) -> Option<Bytes> {
    let Ok(Operation::Write(write)) = decode(operation) else { return None };
    if let Change::Put(content) = write.change { Some(content.tail) } else { None }
}

pub fn value_served(served: &Served) -> Option<u64> {
    if let Body::Inline(body) = &served.page.body { decode(body).ok() } else { None }
}

pub fn serving(value: u64) -> Answer {
    let Content { content_type, digest, tail, .. } = Content::whole("", encode(&value).into());
    let page = Page { content_type, length: tail.len() as u64, digest, body: Body::Inline(tail) };
    Answer::Page(Served {
        page,
        modified: 0,
        role: Role::Asked,
        is_private: false,
        headers: Vec::new(),
    })
}
