//! Fuzzes the operations inside a bundle of requests.

use troika_execution::{Service, SystemState, Transaction};
use troika_operations::{Operation, Response, app, kv};
use troika_services::Router;
use troika_store::{State, Thresholds};
use troika_wire::Tag;
use troika_wire::codec::decode;
use troika_wire::envelope::Request;
use troika_wire::level::LEVEL;

const OWNER: Tag = Tag([1; 32]);

/// Operations are separated by 0xFE, and execute one minute apart.
pub fn operations(bytes: &[u8]) {
    let (site, mut state) =
        (Router::new(OWNER), State::in_memory(Thresholds::TINY).expect("memory works"));
    let mut system_state = SystemState::default();
    Transaction::new(&mut state, &mut system_state, 0, 0).raise_level(LEVEL);
    let format = &Operation::Ping.encode()[..1];
    for (step, operation) in (1..).zip(bytes.split(|byte| *byte == 0xfe)) {
        state.end_batch(true);
        let (before, request) =
            (state.savepoint(), Request::new(Some(OWNER), [format, operation].concat()));
        let reply = site.execute(
            &request,
            &mut Transaction::new(&mut state, &mut system_state, step, 60_000 * step),
        );
        // A rejected audited operation still writes its audit entry.
        let is_audited =
            matches!(Operation::decode(&request.operation), Some(Operation::Audited(_)));
        if let Response::Refused(_)
        | Response::App(app::AppResponse::Refused(_))
        | Response::Txn(Err(_))
        | Response::Kv(kv::KvResponse { outcome: Err(_), .. }) =
            decode(&reply.body).expect("the answer decodes")
            && !is_audited
        {
            assert!(state.savepoint() == before, "a refusal wrote");
        }
        site.maintain(&mut Transaction::new(&mut state, &mut system_state, step, 60_000 * step));
    }
}
