//! Reads the etcd that is imported.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use clap::Args;
use hyper::Uri;
use openssl::ssl::{SslConnector, SslMethod, SslVerifyMode};
use openssl::x509::store::X509StoreBuilder;
use prost::Message;
use troika_agent::files;
use troika_etcd_proto::watch_request::Request;
use troika_etcd_proto::{
    AuthenticateRequest, AuthenticateResponse, Header, LeasesResponse, Nothing, RangeRequest,
    RangeResponse, TimeToLiveRequest, TimeToLiveResponse, WatchCreate, WatchRequest, WatchResponse,
};
use troika_operations::kv::{KeyValue, LeaseId, Revision, key_after};
use troika_platform::certificates::KeyAndChain;

use super::grpc::{CallError, Channel, Responses};
use crate::certificate_bundle::CertificateBundle;

/// As a key and as a range's end, this selects all keys.
const ALL: Bytes = Bytes::from_static(&[0]);
/// etcd counts all the remaining keys for each page, so pages should be long.
const PAGE_BYTES: usize = 16 << 20;
const FIRST_PAGE_KEYS: i64 = 64;
const OUT_OF_RANGE: u8 = 11;
const UNAUTHENTICATED: u8 = 16;

#[derive(Args)]
pub struct SourceFlags {
    /// The client URLs of the source. The first that answers is used
    #[arg(long, required = true, value_name = "URL", value_delimiter = ',')]
    from: Vec<String>,
    /// The CA of the source's certificate
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// A client certificate for the source
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// Accept any certificate from the source
    #[arg(long)]
    insecure_skip_tls_verify: bool,
    /// A user of the source who may read all keys
    #[arg(long, value_name = "NAME[:PASSWORD]", env = "ETCDCTL_USER", hide_env_values = true)]
    user: Option<String>,
    /// That user's password
    #[arg(long, env = "ETCDCTL_PASSWORD", hide_env_values = true, requires = "user")]
    password: Option<String>,
}

/// The history that the import needs is gone.
#[derive(Debug, thiserror::Error)]
#[error(
    "the source has compacted the revisions that this import needs. Run `troika etcd abort-import`, and import again"
)]
pub struct Compacted;

pub struct Source {
    channel: Channel,
    user: Option<AuthenticateRequest>,
    token: RefCell<Option<String>>,
    page_keys: Cell<i64>,
}

pub struct Page {
    pub items: Vec<KeyValue>,
    /// The keys after this page.
    pub remaining: u64,
}

pub struct Changes(Responses);

impl SourceFlags {
    fn tls(&self) -> Result<SslConnector> {
        let read = |paths: &[&PathBuf]| {
            let mut bundle = CertificateBundle::default();
            paths
                .iter()
                .try_for_each(|path| files::parse_bytes(path, |bytes| bundle.add(bytes, None)))?;
            anyhow::Ok(bundle)
        };
        let mut tls = SslConnector::builder(SslMethod::tls_client())?;
        tls.set_alpn_protos(b"\x02h2")?;
        if let Some(path) = &self.cacert {
            let mut store = X509StoreBuilder::new()?;
            read(&[path])?.certificates.into_iter().try_for_each(|one| store.add_cert(one))?;
            tls.set_cert_store(store.build());
        }
        if let Some((certificate, key)) = self.cert.as_ref().zip(self.key.as_ref()) {
            let CertificateBundle { mut keys, certificates: chain } = read(&[certificate, key])?;
            let key = keys.pop().context("the file of --key has no key")?;
            troika_runtime::tls::set_identity(&mut tls, &KeyAndChain { key, chain })?;
        }
        if self.insecure_skip_tls_verify {
            tls.set_verify(SslVerifyMode::NONE);
        }
        Ok(tls.build())
    }

    fn user(&self) -> Result<Option<AuthenticateRequest>> {
        let Some(user) = &self.user else { return Ok(None) };
        let both =
            self.password.as_deref().map(|password| (&user[..], password)).or(user.split_once(':'));
        let (name, password) =
            both.context("give the user's password, after a colon or with --password")?;
        Ok(Some(AuthenticateRequest { name: name.into(), password: password.into() }))
    }

    /// As in etcdctl, an address without a scheme uses TLS if a flag for it is given.
    fn url(&self, given: &str) -> Result<Uri> {
        let has_tls = self.cacert.is_some() || self.cert.is_some() || self.insecure_skip_tls_verify;
        let (scheme, address) =
            given.split_once("://").unwrap_or((if has_tls { "https" } else { "http" }, given));
        ensure!(["http", "https"].contains(&scheme), "it must begin with http:// or https://");
        Ok(format!("{scheme}://{}/", address.trim_end_matches('/')).parse()?)
    }
}

impl Source {
    pub async fn connect(flags: &SourceFlags) -> Result<Self> {
        let (tls, user, mut failure) =
            (flags.tls()?, flags.user()?, anyhow!("--from names no URL"));
        for given in &flags.from {
            let connect = async {
                let url = flags.url(given)?;
                let tls = (url.scheme_str() == Some("https")).then_some(&tls);
                let channel = Channel::connect(url, tls, !flags.insecure_skip_tls_verify).await?;
                let (token, page_keys) = (RefCell::default(), Cell::new(FIRST_PAGE_KEYS));
                let source = Self { channel, user: user.clone(), token, page_keys };
                source.sign_in().await?;
                source.header().await.map(|_| source)
            };
            match connect.await {
                Ok(source) => return Ok(source),
                Err(error) => failure = error.context(format!("cannot read from {given}")),
            }
        }
        Err(failure)
    }

    /// Has the cluster's id and its current revision.
    pub async fn header(&self) -> Result<Header> {
        self.header_at(0).await
    }

    pub async fn has_revision(&self, revision: Revision) -> Result<bool> {
        match self.header_at(revision).await {
            Err(error) if error.is::<Compacted>() => Ok(false),
            header => header.map(|_| true),
        }
    }

    pub async fn page(&self, after: &[u8], revision: Revision) -> Result<Page> {
        loop {
            let (key, limit, revision) =
                (key_after(after), self.page_keys.get(), revision.cast_signed());
            let request =
                RangeRequest { key, range_end: ALL, limit, revision, ..RangeRequest::default() };
            let found: RangeResponse = match self.unary("KV/Range", &request).await {
                Err(error)
                    if matches!(error.downcast_ref(), Some(CallError::TooLong)) && limit > 1 =>
                {
                    self.page_keys.set(limit / 2);
                    continue;
                }
                found => found?,
            };
            let fitting =
                limit.saturating_mul(PAGE_BYTES as i64) / found.encoded_len().max(1) as i64;
            self.page_keys.set(fitting.clamp(1, limit.saturating_mul(4)));
            let items = Vec::from_iter(found.kvs.into_iter().map(to_item));
            let remaining = found.count.cast_unsigned().saturating_sub(items.len() as u64);
            return Ok(Page { items, remaining: if found.more { remaining.max(1) } else { 0 } });
        }
    }

    pub async fn changes(&self, from: Revision) -> Result<Changes> {
        let start_revision = from.cast_signed();
        let create = WatchCreate {
            key: ALL,
            range_end: ALL,
            start_revision,
            fragment: true,
            ..WatchCreate::default()
        };
        let request = WatchRequest { request: Some(Request::CreateRequest(create)) };
        self.call("Watch/Watch", &request).await.map(Changes)
    }

    pub async fn leases(&self) -> Result<Vec<LeaseId>> {
        let listed: LeasesResponse = self.unary("Lease/LeaseLeases", &Nothing {}).await?;
        Ok(listed.leases.into_iter().map(|lease| lease.id).collect())
    }

    /// The TTL that the lease was granted with, or 0 if it has ended.
    pub async fn ttl_seconds(&self, id: LeaseId) -> Result<u64> {
        let request = TimeToLiveRequest { id, keys: false };
        let lease: TimeToLiveResponse = self.unary("Lease/LeaseTimeToLive", &request).await?;
        Ok(lease.granted_ttl.try_into().unwrap_or(0))
    }

    async fn header_at(&self, revision: Revision) -> Result<Header> {
        let request = RangeRequest {
            key: ALL,
            revision: revision.cast_signed(),
            keys_only: true,
            ..RangeRequest::default()
        };
        self.unary::<RangeResponse>("KV/Range", &request)
            .await?
            .header
            .context("a response has no header")
    }

    async fn sign_in(&self) -> Result<()> {
        let Some(user) = &self.user else { return Ok(()) };
        let signed_in =
            async { self.channel.call("Auth/Authenticate", None, user).await?.next().await };
        match signed_in.await {
            Ok(AuthenticateResponse { token, .. }) => _ = self.token.replace(Some(token)),
            Err(error) if error.to_string().ends_with("authentication is not enabled") => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn call(&self, method: &str, request: &impl Message) -> Result<Responses> {
        let token = self.token.borrow().clone();
        self.channel.call(method, token.as_deref(), request).await
    }

    async fn unary<M: Message + Default>(&self, method: &str, request: &impl Message) -> Result<M> {
        let attempt = async || self.call(method, request).await?.next().await;
        let error = match attempt().await {
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
        match error.downcast_ref() {
            Some(CallError::Status { code: UNAUTHENTICATED, .. }) => {
                self.sign_in().await?;
                attempt().await
            }
            Some(CallError::Status { code: OUT_OF_RANGE, message })
                if message.ends_with("compacted") =>
            {
                bail!(Compacted)
            }
            Some(CallError::Status { message, .. }) if message.ends_with("user name is empty") => {
                Err(error.context("it needs a user, which --user gives"))
            }
            _ => Err(error),
        }
    }
}

impl Changes {
    /// Also returns whether the changes end a revision.
    pub async fn next(&mut self) -> Result<(Vec<KeyValue>, bool)> {
        let response: WatchResponse = self.0.next().await?;
        ensure!(response.compact_revision == 0, Compacted);
        ensure!(!response.canceled, "it cancelled the watch: {:?}", response.cancel_reason);
        let changes = response.events.into_iter().filter_map(|event| event.kv).map(to_item);
        Ok((changes.collect(), !response.fragment))
    }
}

fn to_item(kv: troika_etcd_proto::KeyValue) -> KeyValue {
    let [created, modified, version] =
        [kv.create_revision, kv.mod_revision, kv.version].map(i64::cast_unsigned);
    KeyValue { key: kv.key, value: kv.value, created, modified, version, lease: kv.lease }
}
