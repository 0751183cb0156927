//! Stands in for Troxy and the replicas: it executes each request at once.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use troika_api::Clients;
use troika_attest::{Member, SharedKeystore};
use troika_execution::{Service, SystemState, Transaction};
use troika_gateway::GatewayState;
use troika_runtime::Mailbox;
use troika_services::Site;
use troika_store::State;
use troika_troxy::{Credentials, Input, Output};
use troika_wire::cache::Via;
use troika_wire::envelope::{Reply, Request};
use troika_wire::level::LEVEL;

use crate::vaults;

pub struct Cluster {
    keeper: Arc<SharedKeystore>,
    member: Rc<Member>,
    site: Rc<Site>,
    state: RefCell<(State, SystemState)>,
    order: Cell<u64>,
    /// What a copy must write to have the same data.
    history: RefCell<Vec<Request>>,
}

pub struct Node {
    pub standing: Rc<GatewayState>,
    troxy: Mailbox<Input>,
}

impl Cluster {
    pub fn new() -> Self {
        let vault = vaults::member();
        let member = vault.member().expect("it has joined");
        let site = Site::new(credentials(&member).owner());
        Self::empty(Arc::new(SharedKeystore::new(vault, drop)), Rc::new(member), Rc::new(site))
    }

    pub fn copy(&self) -> Self {
        let copy = Self::empty(self.keeper.clone(), self.member.clone(), self.site.clone());
        self.history.borrow().iter().for_each(|request| _ = copy.execute(request));
        copy
    }

    fn empty(keeper: Arc<SharedKeystore>, member: Rc<Member>, site: Rc<Site>) -> Self {
        let (mut state, mut regime) =
            (State::in_memory().expect("memory works"), SystemState::default());
        Transaction::new(&mut state, &mut regime, 0, 0).raise_level(LEVEL);
        let (state, order, history) =
            (RefCell::new((state, regime)), Cell::new(0), RefCell::default());
        Self { keeper, member, site, state, order, history }
    }

    pub fn node(&self) -> Node {
        let (keeper, troxy) = (self.keeper.clone(), Mailbox::default());
        Node {
            standing: GatewayState::begin(&self.member, keeper, Clients::default(), troxy.clone()),
            troxy,
        }
    }

    /// Returns whether anything was asked.
    pub fn answer(&self, node: &Node) -> bool {
        let mut inputs = Vec::new();
        node.troxy.take(&mut inputs);
        for input in &inputs {
            if let Input::Request(ticket, request)
            | Input::Read(ticket, request)
            | Input::ReadVariant(ticket, request, _) = input
            {
                node.standing.hear(Output::Answer(*ticket, Ok(self.execute(request)), Via::Bypass));
            }
        }
        !inputs.is_empty()
    }

    fn execute(&self, request: &Request) -> Reply {
        let (state, regime) = &mut *self.state.borrow_mut();
        self.order.update(|order| order + 1);
        let (order, before) = (self.order.get(), state.digest());
        let reply = self.site.execute(request, &mut Transaction::new(state, regime, order, order));
        if state.digest() != before {
            assert!(request.credential.is_some(), "a request without a token has written");
            self.history.borrow_mut().push(request.clone());
        }
        reply
    }
}

fn credentials(member: &Member) -> Credentials {
    Credentials::new(member.secrets.token_key(), member.secrets.owner_token)
}
