//! The operations inside a bundle.

use troika_execution::{Service, SystemState, Transaction};
use troika_operations::site::{Answer, Operation};
use troika_operations::{app, kv};
use troika_services::Site;
use troika_store::State;
use troika_wire::Tag;
use troika_wire::codec::decode;
use troika_wire::envelope::Request;
use troika_wire::level::LEVEL;

const OWNER: Tag = Tag([1; 32]);

/// Each operation ends at a 0xFE. A minute passes between two.
pub fn operations(bytes: &[u8]) {
    let (site, mut state) = (Site::new(OWNER), State::in_memory().expect("memory works"));
    let mut regime = SystemState::default();
    Transaction::new(&mut state, &mut regime, 0, 0).raise_level(LEVEL);
    for (step, operation) in (1..).zip(bytes.split(|byte| *byte == 0xfe)) {
        let (before, request) = (state.digest(), Request::new(Some(OWNER), operation.to_vec()));
        let reply = site
            .execute(&request, &mut Transaction::new(&mut state, &mut regime, step, 60_000 * step));
        // An audited operation that is refused still gets its entry.
        let is_audited = matches!(decode(operation), Ok(Operation::Audited(_)));
        if let Answer::Refused(_)
        | Answer::App(app::Answer::Refused(_))
        | Answer::Txn(Err(_))
        | Answer::Kv(kv::Answer { outcome: Err(_), .. }) =
            decode(&reply.body).expect("the answer decodes")
            && !is_audited
        {
            assert_eq!(state.digest(), before);
        }
        site.tend(&mut Transaction::new(&mut state, &mut regime, step, 60_000 * step));
    }
}
