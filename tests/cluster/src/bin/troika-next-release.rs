//! A release that can run one level higher. At that level it stores "stage 2" in place of "stage 1".

use std::process::ExitCode;

use troika_cluster_tests::run_altered;
use troika_execution::{Executor, Service, Transaction};
use troika_services::Router;
use troika_wire::envelope::{Reply, Request};
use troika_wire::level::{LEVEL, Level};

const NEXT: Level = LEVEL + 1;

fn main() -> ExitCode {
    run_altered(
        troika_trusted::TrustedComponents {
            level: NEXT,
            ..troika_trusted::TrustedComponents::PRODUCTION
        },
        |init, owner| Box::new(Executor::new(init, Next(Router::new(owner)))),
    )
}

struct Next(Router);

impl Service for Next {
    fn level(&self) -> Level {
        NEXT
    }

    fn execute(&self, request: &Request, transaction: &mut Transaction) -> Reply {
        let mut operation = request.operation.to_vec();
        let found = operation.windows(7).position(|words| words == b"stage 1");
        if let Some(start) = found.filter(|_| transaction.level() == NEXT) {
            operation[start + 6] = b'2';
        }
        self.0.execute(&Request { operation: operation.into(), ..request.clone() }, transaction)
    }

    fn maintain(&self, transaction: &mut Transaction) {
        self.0.maintain(transaction);
    }
}
