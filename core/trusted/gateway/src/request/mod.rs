//! The context of one request: its client, credential and target, and helpers to submit its
//! operations.

pub mod body;
pub mod conditions;
mod if_header;

use std::cell::Cell;
use std::net::IpAddr;
use std::rc::Rc;

use bytes::Bytes;
use hyper::StatusCode;
use hyper::header::{AsHeaderName, HOST, HeaderName, ORIGIN};
use hyper::http::request::Parts;
use serde::Serialize;
use troika_api::site::DRAFT_HEADER;
use troika_operations::auth::AuthOperation;
use troika_operations::site::{ResourceChange, SiteOperation, SiteTarget, SiteWrite};
use troika_operations::{ClientOperation, Response, ServiceError};
use troika_wire::Digest;
use troika_wire::cache::Via;
use troika_wire::envelope::{Credential, IdempotencyKey};

use crate::http::{IDEMPOTENCY_KEY, Problem, Result, host, path, require, token};
use crate::node::{Caller, Node};

const IDEMPOTENCY_KEY_BYTES_MAX: usize = 255;

pub struct RequestContext<'a> {
    pub node: &'a Node,
    pub head: &'a Parts,
    pub client: IpAddr,
    pub target: SiteTarget,
    pub caller: Caller,
    /// The credential of the client's certificate. It is the caller's too, unless there is a token.
    pub certificate: Option<Credential>,
    /// How the read that determines the response was answered.
    pub via: Cell<Option<Via>>,
    /// Whether some of the body has been read and not put back.
    pub has_taken_body: Cell<bool>,
    body_put_back: Cell<Bytes>,
}

impl<'a> RequestContext<'a> {
    pub fn new(node: &'a Rc<Node>, head: &'a Parts, client: IpAddr) -> Result<Self> {
        let draft = head.headers.get(DRAFT_HEADER).map(|draft| {
            let number = draft.to_str().ok().and_then(|draft| draft.parse().ok());
            number.ok_or(Problem::bad_request("Troika-Draft must be a draft's number."))
        });
        let target = SiteTarget {
            host: host(head)?,
            draft: draft.transpose()?,
            path: path::normalize(head.uri.path())?,
        };
        let credential =
            token::from_headers(&head.headers).map(|token| node.credentials.from_token(&token));
        let caller = Caller { node: node.clone(), credential };
        let (via, has_taken_body, body_put_back) = Default::default();
        Ok(Self {
            node,
            head,
            client,
            target,
            caller,
            certificate: None,
            via,
            has_taken_body,
            body_put_back,
        })
    }

    /// Puts back all that has been read of the body, for the next reader.
    pub fn put_back(&self, body: Bytes) {
        self.has_taken_body.set(false);
        self.body_put_back.set(body);
    }

    pub fn take_body(&self) -> Bytes {
        self.has_taken_body.set(true);
        self.body_put_back.take()
    }

    pub fn header(&self, name: impl AsHeaderName) -> Option<&'a str> {
        Some(str::from_utf8(self.head.headers.get(name)?.as_bytes()).unwrap_or("\u{fffd}"))
    }

    /// The items of a comma-separated header, across all of its lines.
    pub fn header_items(&self, name: &HeaderName) -> impl Iterator<Item = &'a str> + use<'a> {
        let lines = self.head.headers.get_all(name).into_iter();
        lines.flat_map(|line| line.to_str().unwrap_or_default().split(',')).map(str::trim)
    }

    /// The host and port that the client asked for.
    pub fn authority(&self) -> &'a str {
        let authority = self.head.uri.authority().map(|authority| authority.as_str());
        authority
            .or(self.header(HOST))
            .unwrap_or("localhost")
            .rsplit('@')
            .next()
            .unwrap_or_default()
    }

    /// A browser presents its certificate for any page's form or script. So it does not count
    /// where [`Self::require_bearer`] applies, or in a write from another origin.
    pub fn may_use_certificate(&self) -> bool {
        let is_own = |origin: &str| origin.strip_prefix("https://") == Some(self.authority());
        !path::is_reserved(&self.target.path)
            && (self.head.method.is_safe() || self.header(ORIGIN).is_none_or(is_own))
    }

    pub fn require_token(&self) -> Result<()> {
        self.caller.credential.map(drop).ok_or(ServiceError::Unauthorized.into())
    }

    /// Rejects Basic authentication, which a browser adds automatically to any page's script or
    /// form.
    pub fn require_bearer(&self) -> Result<()> {
        self.require_token()?;
        let why = "This route takes its token only as \"Authorization: Bearer TOKEN\".";
        let is_bearer = token::is_bearer(&self.head.headers);
        if is_bearer { Ok(()) } else { Err(Problem::new(StatusCode::FORBIDDEN, why)) }
    }

    /// The replicas check the token again for each chunk and for the write. Checking first keeps
    /// the body out of ordering if the token may write nothing at all.
    pub async fn require_writer(&self) -> Result<()> {
        self.require_token()?;
        if !self.caller.is_owner() {
            self.caller.read(AuthOperation::CheckWriter).await.answer?;
            self.caller.charge_to_token();
        }
        Ok(())
    }

    pub async fn read(&self, operation: impl Into<ClientOperation>) -> Result<Response> {
        let voted = self.caller.read(operation).await;
        self.record_read(voted.via);
        voted.answer
    }

    pub fn record_read(&self, via: Via) {
        self.via.set(Some(via));
        self.node.metrics.read_stats.borrow_mut().count(via, &self.target);
    }

    pub fn new_write(&self, change: ResourceChange) -> Result<Box<SiteWrite>> {
        let conditions = conditions::parse(self)?;
        Ok(Box::new(SiteWrite { target: self.target.clone(), conditions, change }))
    }

    pub async fn write(&self, change: ResourceChange) -> Result<Response> {
        let write = self.new_write(change)?;
        let key = self.site_idempotency_key(&(&write.conditions, &write.change)).await?;
        let is_repeatable = matches!(write.change, ResourceChange::Transfer { .. });
        let operation = SiteOperation::Write(write);
        if !is_repeatable {
            return self.order(operation, key).await;
        }
        loop {
            match self.order(operation.clone(), key).await? {
                Response::Unfinished => {}
                response => return Ok(response),
            }
        }
    }

    pub async fn order(
        &self,
        operation: impl Into<ClientOperation>,
        key: Option<IdempotencyKey>,
    ) -> Result<Response> {
        self.node.client.order_with_key(self.caller.credential, operation.into(), key).await.answer
    }

    /// The site that serves the request's host name. Empty for the default site.
    pub async fn site(&self) -> Result<&str> {
        let operation = SiteOperation::HasSite(self.target.host.clone());
        match self.node.client.read(None, operation).await.answer? {
            Response::HasSite(has_site) => Ok(if has_site { &self.target.host } else { "" }),
            _ => Err(Problem::UNEXPECTED),
        }
    }

    /// The idempotency key for a write. It is scoped by site and not by host name, because each
    /// node may have a different name for the default site.
    pub async fn site_idempotency_key(
        &self,
        contents: &impl Serialize,
    ) -> Result<Option<IdempotencyKey>> {
        if !self.head.headers.contains_key(IDEMPOTENCY_KEY) {
            return Ok(None);
        }
        self.idempotency_key_for_site(Box::pin(self.site()).await?, contents)
    }

    /// Each site has its own namespace of idempotency keys.
    pub fn idempotency_key_for_site(
        &self,
        site: &str,
        contents: &impl Serialize,
    ) -> Result<Option<IdempotencyKey>> {
        Ok(self.idempotency_key(contents)?.map(|mut given| {
            if !site.is_empty() {
                given.key = Digest::of("idempotency-key of a site", &(given.key, site));
            }
            given
        }))
    }

    /// Parses `Idempotency-Key`, which lets a write be resent through any node and still run once.
    /// `contents` is what must be the same each time, besides the method and the path.
    pub fn idempotency_key(&self, contents: &impl Serialize) -> Result<Option<IdempotencyKey>> {
        let mut keys = self.head.headers.get_all(IDEMPOTENCY_KEY).iter();
        let Some(key) = keys.next().map(|key| key.as_bytes()) else { return Ok(None) };
        // The draft standard quotes the key, and most clients do not.
        let key = key.strip_prefix(b"\"").and_then(|key| key.strip_suffix(b"\"")).unwrap_or(key);
        let is_valid =
            (1..=IDEMPOTENCY_KEY_BYTES_MAX).contains(&key.len()) && keys.next().is_none();
        require(is_valid, "There can be one Idempotency-Key, of 1 to 255 bytes.")?;
        let SiteTarget { draft, path, .. } = &self.target;
        let key = Digest::of("idempotency-key", &(self.caller.credential, key));
        Ok(Some(IdempotencyKey {
            key: self.certificate.map_or(key, |it| Digest::of("key of a certificate", &(key, it))),
            fingerprint: Digest::of("request", &(self.head.method.as_str(), draft, path, contents)),
        }))
    }
}
