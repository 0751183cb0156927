//! Reads the replicated settings and host certificates, by voted reads, and applies them.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::Mutex;
use troika_attest::{SharedKeystore, WrappingKeys};
use troika_https::HostCertificates;
use troika_https::budget::MemoryBudget;
use troika_operations::site::{
    Hosts, SiteConfiguration, SiteOperation, SiteResponse, SiteSettings,
};
use troika_troxy::Input;
use troika_wire::Digest;
use troika_wire::cache::CacheSettings;

use crate::client::TroxyClient;
use crate::memory::MemoryLayout;
use crate::problem::Problem;

pub struct SettingsPoller {
    pub wrapping_keys: WrappingKeys,
    pub keystore: Arc<SharedKeystore>,
    pub certificates: HostCertificates,
    /// `None` until the settings have been read once.
    pub settings: Cell<Option<SiteSettings>>,
    loaded: Mutex<Hosts>,
    memory: MemoryLayout,
    budget: Rc<MemoryBudget>,
}

impl SettingsPoller {
    pub fn new(
        wrapping_keys: WrappingKeys,
        keystore: Arc<SharedKeystore>,
        memory: MemoryLayout,
        budget: Rc<MemoryBudget>,
    ) -> Self {
        Self {
            wrapping_keys,
            keystore,
            memory,
            budget,
            certificates: HostCertificates::default(),
            settings: Cell::new(None),
            loaded: Mutex::default(),
        }
    }

    pub async fn refresh(&self, client: &TroxyClient) -> Result<SiteConfiguration, Problem> {
        let SiteResponse::Configuration(configuration) =
            client.read(None, &SiteOperation::Configuration).await.answer?
        else {
            return Err(Problem::UNEXPECTED);
        };
        self.load_certificates(client, &configuration.hosts).await?;
        let settings = configuration.settings;
        if self.settings.replace(Some(settings)) != Some(settings) {
            self.budget.resize(self.memory.client_bytes(settings.cache_bytes));
            let bytes = self.memory.cache_bytes(settings.cache_bytes);
            client.send(Input::Configure(CacheSettings { bytes, ..settings.cache() }));
        }
        Ok(configuration)
    }

    async fn load_certificates(&self, client: &TroxyClient, hosts: &Hosts) -> Result<(), Problem> {
        let mut loaded = self.loaded.lock().await;
        for (gone, _) in
            loaded.extract_if(.., |host, _| hosts.get(host).is_none_or(Option::is_none))
        {
            self.certificates.remove(&gone);
        }
        for (host, digest) in hosts {
            if digest.is_none() || loaded.get(host) == Some(digest) {
                continue;
            }
            let SiteResponse::Chunk(sealed) =
                client.order(None, &SiteOperation::Certificate(host.clone())).await?
            else {
                return Err(Problem::UNEXPECTED);
            };
            let opened = self.wrapping_keys.unwrap_identity(host, &sealed).map_err(Into::into);
            if let Err(error) = opened.and_then(|identity| self.certificates.set(host, &identity)) {
                tracing::error!("cannot use a host's certificate: {error}");
            }
            loaded.insert(host.clone(), Some(Digest::of_bytes(&sealed)));
        }
        Ok(())
    }
}
