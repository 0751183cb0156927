//! Clients that read and write pages and record their history. Every write stores a unique value.

use troika_operations::{Response, ServiceError};
use troika_troxy::{RequestError, Ticket};
use troika_wire::NodeId;
use troika_wire::codec::decode;
use troika_wire::envelope::{Credential, Reply, Request};

use crate::checkers::{PageAccess, PageValue, Violation};
use crate::pages;

pub struct PageClients {
    credential: Credential,
    /// Indexed by ticket.
    history: Vec<PageAccess>,
    nodes: Vec<NodeId>,
    /// A logical clock that orders invocations and returns, even at the same simulated instant.
    clock: u64,
}

impl PageClients {
    pub fn new(credential: Credential) -> Self {
        Self { credential, history: Vec::new(), nodes: Vec::new(), clock: 0 }
    }

    pub fn invoke(&mut self, node: NodeId, page: u8, write: bool) -> (Ticket, Request) {
        let ticket = self.history.len() as Ticket;
        let value = write.then_some(ticket);
        let operation = if write { pages::put(page, ticket) } else { pages::get(page) };
        self.clock += 1;
        self.history.push(PageAccess { page, write, value, invoked: self.clock, returned: None });
        self.nodes.push(node);
        (ticket, Request::new(Some(self.credential), operation))
    }

    pub fn complete(
        &mut self,
        ticket: Ticket,
        answer: Result<Reply, RequestError>,
    ) -> Result<(), Violation> {
        let access = &mut self.history[ticket as usize];
        let Ok(reply) = answer else { return Ok(()) };
        let unexpected = || {
            Violation::new(
                "linearizability",
                format!("a client received the unexpected reply {reply:?}"),
            )
        };
        match (access.write, decode(&reply.body).map_err(|_| unexpected())?) {
            (true, Response::Created | Response::Done)
            | (false, Response::Refused(ServiceError::NotFound)) => {}
            (false, Response::Page(served)) => {
                access.value = Some(pages::value_served(&served).ok_or_else(unexpected)?);
            }
            _ => return Err(unexpected()),
        }
        self.clock += 1;
        match access.returned.replace(self.clock) {
            None => Ok(()),
            Some(_) => Err(Violation::new("exactly-once", "a request was answered twice")),
        }
    }

    pub fn history(&self) -> &[PageAccess] {
        &self.history
    }

    /// The value that a request wrote or read, once it is answered.
    pub fn result(&self, ticket: Ticket) -> Option<PageValue> {
        let access = &self.history[ticket as usize];
        access.returned.map(|_| access.value)
    }

    /// How many writes through `node`, from `first` on, have been acknowledged.
    pub fn writes_done(&self, node: NodeId, first: Ticket) -> usize {
        let since = self.history.iter().zip(&self.nodes).skip(first as usize);
        since.filter(|(one, at)| **at == node && one.write && one.returned.is_some()).count()
    }
}
