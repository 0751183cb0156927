//! The replica program with a site service that corrupts any operation containing "diverge".

use std::process::ExitCode;

use troika_cluster_tests::run_altered;
use troika_execution::{Executor, Service, Transaction};
use troika_services::Router;
use troika_wire::envelope::{Reply, Request};

fn main() -> ExitCode {
    run_altered(troika_trusted::TrustedComponents::PRODUCTION, |init, owner| {
        Box::new(Executor::new(init, Diverging(Router::new(owner))))
    })
}

struct Diverging(Router);

impl Service for Diverging {
    fn execute(&self, request: &Request, transaction: &mut Transaction) -> Reply {
        let mut operation = request.operation.to_vec();
        if let Some(start) = operation.windows(7).position(|word| word == b"diverge") {
            operation[start] = b'D';
        }
        self.0.execute(&Request { operation: operation.into(), ..request.clone() }, transaction)
    }

    fn maintain(&self, transaction: &mut Transaction) {
        self.0.maintain(transaction);
    }
}
