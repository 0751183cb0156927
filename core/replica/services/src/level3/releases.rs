//! Releases as they behaved at level 3, which kept only the previous one.

use troika_operations::auth::Access;
use troika_operations::site::{KEPT_PAGES_MAX, Rules, SiteTarget};
use troika_operations::{Response, ServiceError};
use troika_wire::codec::encode;
use troika_wire::envelope::Reply;

use super::formats::Level3ReleaseStep as Step;
use crate::Result;
use crate::auth::Requester;
use crate::site::{Releases, Scope, drafts, garbage};
use crate::storage::{Key, WriteBatch};

/// The position of `Response::Site`.
const SITE_RESPONSE: u8 = 10;

pub fn execute_step(
    batch: &mut WriteBatch,
    caller: Requester,
    target: &SiteTarget,
    step: Step,
) -> Result<Reply> {
    let scope = Scope::resolve(batch, caller, target)?;
    let access = if step == Step::Describe { Access::Read } else { Access::Write };
    scope.require(batch, "/", access)?;
    let Scope { site, releases, root, .. } = scope;
    let Releases { live, level_3_previous: previous, .. } = releases;
    match step {
        Step::Describe => {
            let rules: Rules = batch.load_or_default(Key::Rules(root));
            let summary = (site, live, previous, rules, batch.space_usage().used_bytes);
            return Ok(Reply::new(encode(&(SITE_RESPONSE, summary))));
        }
        Step::Begin => {
            let draft = drafts::begin(batch, site);
            let rules: Rules = batch.load_or_default(Key::Rules(live));
            batch.store(Key::Rules(draft), &rules);
            return Ok(Response::Draft(draft).into_reply());
        }
        Step::Keep(_) | Step::Publish if scope.is_live() => {
            return Err(ServiceError::NoSuchDraft);
        }
        Step::Keep(pages) if pages.len() > KEPT_PAGES_MAX => {
            return Err(ServiceError::Malformed);
        }
        Step::Keep(pages) => {
            let mut missing = Vec::new();
            for (path, digest) in pages {
                match drafts::find_same(batch, live, &path, digest) {
                    Some(same) => _ = drafts::add_shared(batch, root, &path, same)?,
                    None => missing.push(path),
                }
            }
            return Ok(Response::Missing(missing).into_reply());
        }
        Step::SetRules(rules) => batch.store(Key::Rules(root), &rules),
        Step::Publish => {
            drafts::end(batch, root);
            previous.into_iter().for_each(|oldest| garbage::discard_tree(batch, oldest));
            let published = Releases { live: root, level_3_previous: Some(live), ..releases };
            batch.store(Key::Site(site), &published);
        }
        Step::RollBack => {
            let back = previous.ok_or(ServiceError::NoPreviousRelease)?;
            let swapped =
                Releases { live: back, level_3_previous: Some(live), rolled_back_at: batch.time() };
            batch.store(Key::Site(site), &swapped);
        }
    }
    Ok(Response::Done.into_reply())
}
