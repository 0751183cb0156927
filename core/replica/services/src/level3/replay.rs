//! The operations that have changed since level 3.

use troika_operations::app::{self, AppSummary};
use troika_operations::level3::{self, Grant, SiteSummary, Step};
use troika_operations::site::{Access, Answer, KEPT_PAGES_MAX, Refusal, Rules, Target};
use troika_wire::envelope::Credential;

use crate::site::{Caller, Key, Records, Releases, Scope, drafts, garbage, tokens};

pub fn list_tokens(records: &mut Records) -> Answer {
    let credentials = tokens::credentials(records).into_iter();
    Answer::Level3Tokens(credentials.filter_map(|one| records.load(Key::Token(one))).collect())
}

pub fn add_token(
    records: &mut Records,
    credential: Credential,
    grant: &Grant,
) -> Result<Answer, Refusal> {
    tokens::register(records, credential, &grant.name, grant.host.as_deref())?;
    records.store(Key::Token(credential), grant);
    Ok(Answer::Created)
}

pub fn app_answer(apps: Vec<AppSummary>) -> app::Answer {
    let summary = |AppSummary { place, live, previous, secrets, keys, data_bytes, .. }| {
        level3::AppSummary { place, live, previous, secrets, keys, data_bytes }
    };
    app::Answer::Level3Apps(apps.into_iter().map(summary).collect())
}

pub fn take_step(
    records: &mut Records,
    caller: Caller,
    target: &Target,
    step: Step,
) -> Result<Answer, Refusal> {
    let scope = Scope::of(records, caller, target)?;
    let access = if step == Step::Describe { Access::Read } else { Access::Write };
    scope.require(records, "/", access)?;
    let Scope { site, releases, root, .. } = scope;
    let Releases { live, level_3_previous: previous, .. } = releases;
    match step {
        Step::Describe => {
            return Ok(Answer::Level3Site(SiteSummary {
                host: site.to_owned(),
                release: live,
                previous_release: previous,
                rules: records.load_or_default(Key::Rules(root)),
                used_bytes: records.ledger().used_bytes,
            }));
        }
        Step::Begin => {
            let draft = drafts::begin(records, site);
            let rules: Rules = records.load_or_default(Key::Rules(live));
            records.store(Key::Rules(draft), &rules);
            return Ok(Answer::Draft(draft));
        }
        Step::Keep(_) | Step::Publish if scope.is_live() => return Err(Refusal::NoSuchDraft),
        Step::Keep(pages) if pages.len() > KEPT_PAGES_MAX => return Err(Refusal::Malformed),
        Step::Keep(pages) => {
            let mut missing = Vec::new();
            for (path, digest) in pages {
                match drafts::find_same(records, live, &path, digest) {
                    Some(same) => _ = drafts::add_shared(records, root, &path, same)?,
                    None => missing.push(path),
                }
            }
            return Ok(Answer::Missing(missing));
        }
        Step::SetRules(rules) => records.store(Key::Rules(root), &rules),
        Step::Publish => {
            drafts::end(records, root);
            previous.into_iter().for_each(|oldest| garbage::discard_tree(records, oldest));
            let published = Releases { live: root, level_3_previous: Some(live), ..releases };
            records.store(Key::Site(site), &published);
        }
        Step::RollBack => {
            let back = previous.ok_or(Refusal::NoPreviousRelease)?;
            let swapped = Releases {
                live: back,
                level_3_previous: Some(live),
                rolled_back_at: records.time(),
            };
            records.store(Key::Site(site), &swapped);
        }
    }
    Ok(Answer::Done)
}
