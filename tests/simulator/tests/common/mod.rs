//! Helpers that the scripted tests share.

use std::time::Duration;

use troika_simulator::World;

#[track_caller]
pub fn wait_ms(world: &mut World, milliseconds: u64) {
    assert_eq!(world.run_for(Duration::from_millis(milliseconds)), Ok(()));
}
