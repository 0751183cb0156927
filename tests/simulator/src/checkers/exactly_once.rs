//! Checks that each write runs at only one order number, and at most once per incarnation.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use troika_execution::{Service, Transaction};
use troika_services::Router;
use troika_wire::envelope::{Reply, Request};
use troika_wire::{Incarnation, OrderNumber};

use super::Violation;
use crate::pages;

#[derive(Default)]
pub struct Executions {
    by_value: BTreeMap<Bytes, (OrderNumber, Vec<Incarnation>)>,
    pub violation: Option<Violation>,
}

/// The real site service, with an observer that records the writes it executes.
pub struct ObservedSite {
    pub site: Router,
    pub incarnation: Incarnation,
    /// `None` on a faulty replica.
    pub observer: Option<Rc<RefCell<Executions>>>,
}

impl Service for ObservedSite {
    fn execute(&self, request: &Request, transaction: &mut Transaction) -> Reply {
        if let (Some(observer), Some(value)) =
            (&self.observer, pages::value_put(&request.operation))
        {
            observer.borrow_mut().observe(value, transaction.order(), self.incarnation);
        }
        self.site.execute(request, transaction)
    }

    fn maintain(&self, transaction: &mut Transaction) {
        self.site.maintain(transaction);
    }
}

impl Executions {
    fn observe(&mut self, value: Bytes, order: OrderNumber, replica: Incarnation) {
        let (first, replicas) = self.by_value.entry(value).or_insert((order, Vec::new()));
        if *first != order || replicas.contains(&replica) {
            let detail = format!("a write ran at order {first}, and again at {order}");
            self.violation.get_or_insert(Violation::new("exactly-once", detail));
        }
        replicas.push(replica);
    }
}
