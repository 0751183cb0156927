//! WebDAV's LOCK.

use troika_operations::site::{Document, Lock, ResourceChange, escape_path};
use troika_operations::{Response, ServiceError};

use super::Renderer;
use super::xml::{self, Element, escape};
use crate::Result;

const OWNER_BYTES_MAX: usize = 4096;
pub const SUPPORTED: &str = "<D:lockentry><D:lockscope><D:exclusive/></D:lockscope><D:locktype><D:write/></D:locktype></D:lockentry>\
    <D:lockentry><D:lockscope><D:shared/></D:lockscope><D:locktype><D:write/></D:locktype></D:lockentry>";

impl Renderer<'_, '_, '_> {
    pub fn lock(self, is_deep: bool, seconds: u32, random: [u8; 16]) -> Result<Document> {
        let info = xml::read(&self.request.body, "lockinfo")?;
        let change = match &info {
            Some(info) => ResourceChange::Lock(Lock {
                token: uuid::Builder::from_random_bytes(random).into_uuid().urn().to_string(),
                path: self.request.target.path.trim_end_matches('/').to_owned(),
                is_exclusive: info.child("lockscope").and_then(|it| it.child("shared")).is_none(),
                is_deep,
                owner_xml: owner_xml(info)?,
                seconds,
            }),
            None => ResourceChange::Refresh { seconds },
        };
        let Response::Locked { lock, made_page } = self.write(change)? else {
            return Err(ServiceError::Malformed);
        };
        let discovery = format!("<D:lockdiscovery>{}</D:lockdiscovery>", describe(&lock));
        let document = xml::document(if made_page { 201 } else { 200 }, "prop", &discovery);
        Ok(Document { new_lock_token: info.map(|_| lock.token), ..document })
    }
}

pub fn describe(Lock { token, path, is_exclusive, is_deep, owner_xml, seconds }: &Lock) -> String {
    let scope = if *is_exclusive { "exclusive" } else { "shared" };
    let depth = if *is_deep { "infinity" } else { "0" };
    let (token, root) = (escape(token), escape_path(if path.is_empty() { "/" } else { path }));
    format!(
        "<D:activelock><D:locktype><D:write/></D:locktype><D:lockscope><D:{scope}/></D:lockscope>\
         <D:depth>{depth}</D:depth>{owner_xml}<D:timeout>Second-{seconds}</D:timeout>\
         <D:locktoken><D:href>{token}</D:href></D:locktoken><D:lockroot><D:href>{root}</D:href></D:lockroot>\
         </D:activelock>"
    )
}

fn owner_xml(info: &Element) -> Result<String> {
    let owner = info.child("owner").map(Element::to_xml).unwrap_or_default();
    let too_long = || ServiceError::Xml(413, "A lock's owner can have at most 4 KiB.".into());
    Some(owner).filter(|owner| owner.len() <= OWNER_BYTES_MAX).ok_or_else(too_long)
}
