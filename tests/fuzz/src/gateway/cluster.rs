//! Replaces Troxy and the replicas with a mock that executes each request immediately.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use troika_api::ClientSettings;
use troika_attest::{Member, SharedKeystore};
use troika_execution::{Service, SystemState, Transaction};
use troika_gateway::AdminHandle;
use troika_runtime::Mailbox;
use troika_services::Router;
use troika_store::{State, Thresholds};
use troika_troxy::{Credentials, Input, Output};
use troika_wire::cache::Via;
use troika_wire::envelope::{Reply, Request};
use troika_wire::level::LEVEL;

use crate::keystores;

pub struct MockCluster {
    shared_keystore: Arc<SharedKeystore>,
    member: Rc<Member>,
    site: Rc<Router>,
    state: RefCell<(State, SystemState)>,
    order: Cell<u64>,
    /// The writes so far, which `copy` replays.
    history: RefCell<Vec<Request>>,
}

pub struct MockNode {
    pub admin_handle: Rc<AdminHandle>,
    troxy: Mailbox<Input>,
}

impl MockCluster {
    pub fn new() -> Self {
        let keystore = keystores::member();
        let member = keystore.member().expect("it has joined");
        let site = Router::new(credentials(&member).owner());
        Self::empty(Arc::new(SharedKeystore::new(keystore, drop)), Rc::new(member), Rc::new(site))
    }

    pub fn copy(&self) -> Self {
        let copy =
            Self::empty(self.shared_keystore.clone(), self.member.clone(), self.site.clone());
        self.history.borrow().iter().for_each(|request| _ = copy.execute(request));
        copy
    }

    fn empty(shared_keystore: Arc<SharedKeystore>, member: Rc<Member>, site: Rc<Router>) -> Self {
        let (mut state, mut system_state) =
            (State::in_memory(Thresholds::TINY).expect("memory works"), SystemState::default());
        Transaction::new(&mut state, &mut system_state, 0, 0).raise_level(LEVEL);
        let (state, order, history) =
            (RefCell::new((state, system_state)), Cell::new(0), RefCell::default());
        Self { shared_keystore, member, site, state, order, history }
    }

    pub fn node(&self) -> MockNode {
        let (shared_keystore, troxy) = (self.shared_keystore.clone(), Mailbox::default());
        MockNode {
            admin_handle: AdminHandle::start(
                &self.member,
                shared_keystore,
                ClientSettings::default(),
                troxy.clone(),
            ),
            troxy,
        }
    }

    /// Executes the node's pending requests, and returns whether it had any input.
    pub fn handle_requests(&self, node: &MockNode) -> bool {
        let mut inputs = Vec::new();
        node.troxy.take(&mut inputs);
        for input in &inputs {
            if let Input::Request(ticket, request)
            | Input::Read(ticket, request)
            | Input::ReadVariant(ticket, request, _) = input
            {
                node.admin_handle.handle_output(Output::Answer(
                    *ticket,
                    Ok(self.execute(request)),
                    Via::Bypass,
                ));
            }
        }
        !inputs.is_empty()
    }

    fn execute(&self, request: &Request) -> Reply {
        let (state, system_state) = &mut *self.state.borrow_mut();
        self.order.update(|order| order + 1);
        state.release_savepoints();
        let (order, before) = (self.order.get(), state.savepoint());
        let reply =
            self.site.execute(request, &mut Transaction::new(state, system_state, order, order));
        if state.savepoint() != before {
            assert!(request.credential.is_some(), "a request without a token has written");
            self.history.borrow_mut().push(request.clone());
        }
        reply
    }
}

fn credentials(member: &Member) -> Credentials {
    Credentials::new(member.secrets.token_key(), member.secrets.owner_token)
}
