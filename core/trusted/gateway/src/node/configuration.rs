//! The replicated settings and host certificates, which are read by a vote and then applied.

use std::cell::Cell;
use std::sync::Arc;

use tokio::sync::Mutex;
use troika_attest::{SharedKeystore, WrappingKeys};
use troika_https::HostCertificates;
use troika_operations::Response;
use troika_operations::settings::{Hosts, SettingsOperation, SiteConfiguration, SiteSettings};
use troika_operations::site::SiteOperation;
use troika_wire::Digest;
use troika_wire::cache::CacheSettings;

use crate::http::{Problem, Result};
use crate::node::Node;
use crate::node::client::TroxyClient;
use crate::node::memory::MemoryLayout;

pub struct LiveConfig {
    pub wrapping_keys: WrappingKeys,
    pub keystore: Arc<SharedKeystore>,
    pub certificates: HostCertificates,
    /// `None` until the settings have been read once.
    pub settings: Cell<Option<SiteSettings>>,
    /// Data is not served until the whole backup has been restored.
    pub is_restoring: Cell<bool>,
    /// An older release's data is not served until it has been migrated.
    pub is_migrating: Cell<bool>,
    loaded: Mutex<Hosts>,
    memory: MemoryLayout,
}

impl LiveConfig {
    pub fn new(keys: WrappingKeys, keystore: Arc<SharedKeystore>, memory: MemoryLayout) -> Self {
        Self {
            wrapping_keys: keys,
            keystore,
            memory,
            certificates: HostCertificates::default(),
            settings: Cell::new(None),
            is_restoring: Cell::new(false),
            is_migrating: Cell::new(false),
            loaded: Mutex::default(),
        }
    }

    /// Fails while a backup is being restored, or an older release's data is being migrated.
    pub fn check_data_ready(&self) -> Result<()> {
        if self.is_restoring.get() {
            return Err(Problem::unavailable("The cluster is being restored from a backup."));
        }
        let migrating = Problem::unavailable(
            "The data is from an older release. It is migrated once all nodes run this release.",
        );
        if self.is_migrating.get() { Err(migrating) } else { Ok(()) }
    }

    async fn load_certificates(&self, client: &TroxyClient, hosts: &Hosts) -> Result<()> {
        let mut loaded = self.loaded.lock().await;
        let is_gone = |host: &String| hosts.get(host).is_none_or(Option::is_none);
        for (gone, _) in loaded.extract_if(.., |host, _| is_gone(host)) {
            self.certificates.remove(&gone);
        }
        for (host, digest) in hosts {
            if digest.is_none() || loaded.get(host) == Some(digest) {
                continue;
            }
            let answer = client.order(None, SiteOperation::Certificate(host.clone())).await?;
            let Response::Chunk(wrapped) = answer else {
                return Err(Problem::UNEXPECTED);
            };
            let opened = self.wrapping_keys.unwrap_identity(host, &wrapped).map_err(Into::into);
            if let Err(error) = opened.and_then(|identity| self.certificates.set(host, &identity)) {
                tracing::error!("cannot use a host's certificate: {error}");
            }
            loaded.insert(host.clone(), Some(Digest::of_bytes(&wrapped)));
        }
        Ok(())
    }
}

impl Node {
    pub async fn refresh_settings(&self) -> Result<SiteConfiguration> {
        let Self { client, config, budget, .. } = self;
        let answer = client.read(None, SettingsOperation::Get).await.answer?;
        let Response::Configuration(voted) = answer else { return Err(Problem::UNEXPECTED) };
        config.load_certificates(client, &voted.hosts).await?;
        let sites = voted.hosts.keys().map(String::as_str).chain([""]);
        let asking = sites.map(|site| (site.to_owned(), voted.certificate_sites.contains(site)));
        // Empty unless some site asks, because each change ends the clients' TLS sessions.
        let asking = asking.filter(|_| !voted.certificate_sites.is_empty());
        config.certificates.set_asking(asking.collect());
        let settings = voted.settings;
        if config.settings.replace(Some(settings)) != Some(settings) {
            budget.resize(config.memory.client_bytes(settings.cache_bytes));
            let bytes = config.memory.cache_bytes(settings.cache_bytes);
            client.configure_cache(CacheSettings { bytes, ..settings.cache() });
        }
        Ok(voted)
    }
}
