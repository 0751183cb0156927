//! What a stage holds depends on the settings and the requests under way, never on how long the
//! run has been.

use troika_wire::ReplicaContext;

use super::Violation;
use crate::node::Port;

/// `loose_bundles` counts those that were submitted to the node and are not yet executed there.
pub fn check_memory(
    seat: &ReplicaContext,
    port: Port,
    retained: usize,
    requests: usize,
    loose_bundles: usize,
) -> Result<(), Violation> {
    let (window, nodes) = (seat.settings.window as usize, seat.members.size());
    let checkpoints = 2 * window / seat.settings.checkpoint_interval as usize + 2;
    let bound = match port {
        Port::Troxy => requests,
        Port::Executor => 4 * window + 2 * checkpoints + nodes + 4,
        // The log, messages that await TrInX, view-change parts, checkpoint votes, the backlog.
        _ => 5 * window + nodes * (4 * window + 3 * window + checkpoints + 16) + loose_bundles,
    };
    if retained <= bound {
        return Ok(());
    }
    let detail = format!("{port:?} of node {} holds {retained} items, above {bound}", seat.me);
    Err(Violation::new("bounded memory", detail))
}
