//! The level 3 behaviour of the operations that have changed since.

use troika_operations::app::{self, AppSummary};
use troika_operations::level3::{self, Level3Grant, Level3ReleaseStep, Level3SiteSummary};
use troika_operations::site::{Access, KEPT_PAGES_MAX, Rules, SiteError, SiteResponse, SiteTarget};
use troika_wire::envelope::Credential;

use crate::site::{Caller, Releases, Scope, SiteKey, WriteBatch, drafts, garbage, tokens};

pub fn list_tokens(batch: &mut WriteBatch) -> SiteResponse {
    let credentials = tokens::credentials(batch).into_iter();
    SiteResponse::Level3Tokens(
        credentials.filter_map(|one| batch.load(SiteKey::Token(one))).collect(),
    )
}

pub fn add_token(
    batch: &mut WriteBatch,
    credential: Credential,
    grant: &Level3Grant,
) -> Result<SiteResponse, SiteError> {
    tokens::register(batch, credential, &grant.name, grant.host.as_deref())?;
    batch.store(SiteKey::Token(credential), grant);
    Ok(SiteResponse::Created)
}

pub fn app_response(apps: Vec<AppSummary>) -> app::AppResponse {
    let summary =
        |AppSummary { place: mount_point, live, previous, secrets, keys, data_bytes, .. }| {
            level3::Level3AppSummary { mount_point, live, previous, secrets, keys, data_bytes }
        };
    app::AppResponse::Level3Apps(apps.into_iter().map(summary).collect())
}

pub fn execute_step(
    batch: &mut WriteBatch,
    caller: Caller,
    target: &SiteTarget,
    step: Level3ReleaseStep,
) -> Result<SiteResponse, SiteError> {
    let scope = Scope::resolve(batch, caller, target)?;
    let access = if step == Level3ReleaseStep::Describe { Access::Read } else { Access::Write };
    scope.require(batch, "/", access)?;
    let Scope { site, releases, root, .. } = scope;
    let Releases { live, level_3_previous: previous, .. } = releases;
    match step {
        Level3ReleaseStep::Describe => {
            return Ok(SiteResponse::Level3Site(Level3SiteSummary {
                host: site.to_owned(),
                release: live,
                previous_release: previous,
                rules: batch.load_or_default(SiteKey::Rules(root)),
                used_bytes: batch.space_usage().used_bytes,
            }));
        }
        Level3ReleaseStep::Begin => {
            let draft = drafts::begin(batch, site);
            let rules: Rules = batch.load_or_default(SiteKey::Rules(live));
            batch.store(SiteKey::Rules(draft), &rules);
            return Ok(SiteResponse::Draft(draft));
        }
        Level3ReleaseStep::Keep(_) | Level3ReleaseStep::Publish if scope.is_live() => {
            return Err(SiteError::NoSuchDraft);
        }
        Level3ReleaseStep::Keep(pages) if pages.len() > KEPT_PAGES_MAX => {
            return Err(SiteError::Malformed);
        }
        Level3ReleaseStep::Keep(pages) => {
            let mut missing = Vec::new();
            for (path, digest) in pages {
                match drafts::find_same(batch, live, &path, digest) {
                    Some(same) => _ = drafts::add_shared(batch, root, &path, same)?,
                    None => missing.push(path),
                }
            }
            return Ok(SiteResponse::Missing(missing));
        }
        Level3ReleaseStep::SetRules(rules) => batch.store(SiteKey::Rules(root), &rules),
        Level3ReleaseStep::Publish => {
            drafts::end(batch, root);
            previous.into_iter().for_each(|oldest| garbage::discard_tree(batch, oldest));
            let published = Releases { live: root, level_3_previous: Some(live), ..releases };
            batch.store(SiteKey::Site(site), &published);
        }
        Level3ReleaseStep::RollBack => {
            let back = previous.ok_or(SiteError::NoPreviousRelease)?;
            let swapped =
                Releases { live: back, level_3_previous: Some(live), rolled_back_at: batch.time() };
            batch.store(SiteKey::Site(site), &swapped);
        }
    }
    Ok(SiteResponse::Done)
}
