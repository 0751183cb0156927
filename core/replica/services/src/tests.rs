//! The fixture of all the services' tests: one replica's state, with the router on it.

use std::marker::PhantomData;

use bytes::Bytes;
use troika_execution::{FIRST_SERVICE_KEYSPACE, Service, SystemState, Transaction};
use troika_operations::admin::AdminOperation;
use troika_operations::app::AppResponse;
use troika_operations::auth::{AuthOperation, TokenGrant};
use troika_operations::kv::KvResponse;
use troika_operations::{ClientOperation, Operation, Response};
use troika_store::{Keyspace, State, Thresholds};
use troika_wire::Tag;
use troika_wire::codec::decode;
use troika_wire::envelope::{Credential, IdempotencyKey, Reply, Request};
use troika_wire::level::{LEVEL, Level};

use crate::Router;
use crate::storage::Key;

pub const OWNER: Credential = Tag([1; 32]);

/// Each service's tests add their own methods, for their own `S`.
pub struct TestReplica<S> {
    pub router: Router,
    pub state: State,
    pub system_state: SystemState,
    pub time: u64,
    pub caller: Option<Credential>,
    pub has_idempotency_key: bool,
    service: PhantomData<S>,
}

impl<S> TestReplica<S> {
    pub fn new() -> Self {
        Self::at_level(LEVEL)
    }

    pub fn at_level(level: Level) -> Self {
        let mut replica = Self {
            router: Router::new(OWNER),
            state: State::in_memory(Thresholds::PRODUCTION).unwrap(),
            system_state: SystemState::default(),
            time: 1 << 40,
            caller: Some(OWNER),
            has_idempotency_key: false,
            service: PhantomData,
        };
        replica.transaction().raise_level(level);
        replica
    }

    pub fn transaction(&mut self) -> Transaction<'_> {
        Transaction::new(&mut self.state, &mut self.system_state, 1, self.time)
    }

    pub fn reply_to(&mut self, operation: impl Into<Bytes>) -> Reply {
        let key = IdempotencyKey { key: Default::default(), fingerprint: Default::default() };
        let idempotency_key = self.has_idempotency_key.then(|| key.into());
        let request = Request { idempotency_key, ..Request::new(self.caller, operation) };
        self.state.end_batch(false);
        self.router.execute(
            &request,
            &mut Transaction::new(&mut self.state, &mut self.system_state, 1, self.time),
        )
    }

    /// Also checks that a refusal has written nothing, unless it is audited.
    pub fn send_bytes(&mut self, operation: Bytes) -> (Response, Reply) {
        let is_audited = matches!(Operation::decode(&operation), Some(Operation::Audited(_)));
        self.state.end_batch(false);
        let start = self.state.savepoint();
        let reply = self.reply_to(operation);
        let response = decode(&reply.body).unwrap();
        if let Response::Refused(_)
        | Response::Txn(Err(_))
        | Response::Kv(KvResponse { outcome: Err(_), .. })
        | Response::App(AppResponse::Refused(_)) = response
        {
            assert!(is_audited || self.state.savepoint() == start, "a refusal wrote");
        }
        (response, reply)
    }

    pub fn send(&mut self, operation: impl Into<ClientOperation>) -> Response {
        self.send_bytes(operation.into().into_bytes()).0
    }

    pub fn send_admin(&mut self, operation: AdminOperation) -> Response {
        self.send_bytes(Operation::Admin(operation).encode()).0
    }

    pub fn add_grant(&mut self, byte: u8, grant: TokenGrant) -> Option<Credential> {
        assert_eq!(self.send(AuthOperation::AddToken(Tag([byte; 32]), grant)), Response::Created);
        Some(Tag([byte; 32]))
    }

    /// One clock reading. A step of more than two seconds looks like the end of an outage.
    pub fn advance_time(&mut self, ms: u64) {
        self.time += ms;
        self.router.maintain(&mut Transaction::new(
            &mut self.state,
            &mut self.system_state,
            1,
            self.time,
        ));
    }

    pub fn wait(&mut self, seconds: u64) {
        (0..seconds).for_each(|_| self.advance_time(1000));
    }

    pub fn digest(&self) -> troika_wire::Digest {
        let keyspaces = (FIRST_SERVICE_KEYSPACE..=u8::MAX)
            .map(|it| (it, self.state.range(Keyspace(it), &[], None)));
        let rows = keyspaces
            .flat_map(|(keyspace, rows)| rows.map(move |row| (keyspace, row.value(), row.key)));
        troika_wire::Digest::of("contents", &Vec::from_iter(rows))
    }

    /// How many keys the services have in the state, besides the clock.
    pub fn key_count(&self) -> usize {
        let counts = (FIRST_SERVICE_KEYSPACE..=u8::MAX).filter(|it| *it != Key::Clock.encode()[0]);
        counts.map(|keyspace| self.state.count(Keyspace(keyspace), &[], None) as usize).sum()
    }
}
