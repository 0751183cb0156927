//! Follows the replicated settings and host certificates. They come as voted replies.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use troika_attest::{SharedKeystore, WrappingKeys};
use troika_https::HostCertificates;
use troika_https::budget::MemoryBudget;
use troika_operations::site::{Answer, Configuration, Hosts, Operation, SiteSettings};
use troika_troxy::Input;
use troika_wire::Digest;
use troika_wire::cache::CacheSettings;

use crate::client::Client;
use crate::memory::Memory;
use crate::problem::Problem;

const INTERVAL: Duration = Duration::from_millis(500);

pub struct Follower {
    pub safe: WrappingKeys,
    pub keeper: Arc<SharedKeystore>,
    pub certificates: HostCertificates,
    /// None until they have been read once.
    pub settings: Cell<Option<SiteSettings>>,
    loaded: Mutex<Hosts>,
    memory: Memory,
    budget: Rc<MemoryBudget>,
}

impl Follower {
    pub fn new(
        safe: WrappingKeys,
        keeper: Arc<SharedKeystore>,
        memory: Memory,
        budget: Rc<MemoryBudget>,
    ) -> Self {
        Self {
            safe,
            keeper,
            memory,
            budget,
            certificates: HostCertificates::default(),
            settings: Cell::new(None),
            loaded: Mutex::default(),
        }
    }

    pub async fn follow(&self, client: &Client) {
        loop {
            self.refresh(client).await.ok();
            tokio::time::sleep(INTERVAL).await;
        }
    }

    pub async fn refresh(&self, client: &Client) -> Result<Configuration, Problem> {
        let Answer::Configuration(configuration) =
            client.read(None, &Operation::Configuration).await.answer?
        else {
            return Err(Problem::UNEXPECTED);
        };
        self.load_certificates(client, &configuration.hosts).await?;
        let settings = configuration.settings;
        if self.settings.replace(Some(settings)) != Some(settings) {
            self.budget.resize(self.memory.client_bytes(settings.cache_bytes));
            let bytes = self.memory.cache_bytes(settings.cache_bytes);
            client.tell(Input::Configure(CacheSettings { bytes, ..settings.cache() }));
        }
        Ok(configuration)
    }

    async fn load_certificates(&self, client: &Client, hosts: &Hosts) -> Result<(), Problem> {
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
            let Answer::Chunk(sealed) =
                client.order(None, &Operation::Certificate(host.clone())).await?
            else {
                return Err(Problem::UNEXPECTED);
            };
            let opened = self.safe.unlock_identity(host, &sealed).map_err(Into::into);
            if let Err(error) = opened.and_then(|identity| self.certificates.set(host, &identity)) {
                tracing::error!("cannot use a host's certificate: {error}");
            }
            loaded.insert(host.clone(), Some(Digest::of_bytes(&sealed)));
        }
        Ok(())
    }
}
