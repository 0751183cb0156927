//! The settings service: stores what the owner sets at run time.

use troika_operations::Response;
use troika_operations::settings::{SettingsOperation, SiteConfiguration, SiteSettings};

use crate::Result;
use crate::auth::Requester;
use crate::storage::{Key, WriteBatch};

pub fn execute(
    batch: &mut WriteBatch,
    caller: Requester,
    operation: SettingsOperation,
) -> Result<Response> {
    match operation {
        SettingsOperation::Get => Ok(Response::Configuration(SiteConfiguration {
            settings: batch.load_or_default(Key::Settings),
            hosts: batch.load_or_default(Key::Hosts),
            certificate_sites: batch.load_or_default(Key::CertificateSites),
        })),
        SettingsOperation::Change(change) => {
            caller.require_owner(batch)?;
            let settings = batch.load_or_default::<SiteSettings>(Key::Settings).with(change);
            batch.store(Key::Settings, &settings);
            Ok(Response::Settings(settings))
        }
    }
}
