//! What clients ask and what they are told. Every write stores a value of its own.

use troika_operations::site::{Answer, Refusal};
use troika_troxy::{Ticket, Unavailable};
use troika_wire::NodeId;
use troika_wire::codec::decode;
use troika_wire::envelope::{Credential, Reply, Request};

use crate::checkers::{Access, Value, Violation};
use crate::pages;

pub struct Clients {
    credential: Credential,
    /// Indexed by ticket.
    history: Vec<Access>,
    nodes: Vec<NodeId>,
    /// Counts invocations and returns, which orders them even at one simulated instant.
    clock: u64,
}

impl Clients {
    pub fn new(credential: Credential) -> Self {
        Self { credential, history: Vec::new(), nodes: Vec::new(), clock: 0 }
    }

    pub fn invoke(&mut self, node: NodeId, page: u8, write: bool) -> (Ticket, Request) {
        let ticket = self.history.len() as Ticket;
        let value = write.then_some(ticket);
        let operation = if write { pages::put(page, ticket) } else { pages::get(page) };
        self.clock += 1;
        self.history.push(Access { page, write, value, invoked: self.clock, returned: None });
        self.nodes.push(node);
        (ticket, Request::new(Some(self.credential), operation))
    }

    pub fn complete(
        &mut self,
        ticket: Ticket,
        answer: Result<Reply, Unavailable>,
    ) -> Result<(), Violation> {
        let access = &mut self.history[ticket as usize];
        let Ok(reply) = answer else { return Ok(()) };
        let nonsense = || Violation::new("linearizability", format!("a client was told {reply:?}"));
        match (access.write, decode(&reply.body).map_err(|_| nonsense())?) {
            (true, Answer::Created | Answer::Done)
            | (false, Answer::Refused(Refusal::NotFound)) => {}
            (false, Answer::Page(served)) => {
                access.value = Some(pages::value_served(&served).ok_or_else(nonsense)?);
            }
            _ => return Err(nonsense()),
        }
        self.clock += 1;
        match access.returned.replace(self.clock) {
            None => Ok(()),
            Some(_) => Err(Violation::new("exactly-once", "a request was answered twice")),
        }
    }

    pub fn history(&self) -> &[Access] {
        &self.history
    }

    /// What a request wrote or read, once it is answered.
    pub fn result(&self, ticket: Ticket) -> Option<Value> {
        let access = &self.history[ticket as usize];
        access.returned.map(|_| access.value)
    }

    /// How many writes through `node`, from `first` on, have been acknowledged.
    pub fn writes_done(&self, node: NodeId, first: Ticket) -> usize {
        let since = self.history.iter().zip(&self.nodes).skip(first as usize);
        since.filter(|(one, at)| **at == node && one.write && one.returned.is_some()).count()
    }
}
