//! Each write runs at one order number, and once on each replica.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use troika_execution::{Service, Transaction};
use troika_services::Site;
use troika_wire::codec::decode;
use troika_wire::envelope::{Reply, Request};
use troika_wire::site::Operation;
use troika_wire::{NodeId, Order};

use super::Violation;

#[derive(Default)]
pub struct Executions {
    by_value: BTreeMap<Bytes, (Order, Vec<NodeId>)>,
    pub violation: Option<Violation>,
}

/// The real site, with a witness to the writes that reach it.
pub struct WitnessedSite {
    pub site: Site,
    pub node: NodeId,
    /// A faulty replica has none.
    pub witness: Option<Rc<RefCell<Executions>>>,
}

impl Service for WitnessedSite {
    fn execute(&self, request: &Request, transaction: &mut Transaction) -> Reply {
        if let (Some(witness), Ok(Operation::Put { tail, .. })) =
            (&self.witness, decode(&request.operation))
        {
            witness.borrow_mut().observe(tail, transaction.order(), self.node);
        }
        self.site.execute(request, transaction)
    }
}

impl Executions {
    fn observe(&mut self, value: Bytes, order: Order, node: NodeId) {
        let (first, nodes) = self.by_value.entry(value).or_insert((order, Vec::new()));
        if *first != order || nodes.contains(&node) {
            let detail =
                format!("a write ran at order {first}, and again at {order} on node {node}");
            self.violation.get_or_insert(Violation::new("exactly-once", detail));
        }
        nodes.push(node);
    }
}
