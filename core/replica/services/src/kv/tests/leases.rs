//! When a lease ends, given the clock of the node that its request arrived at.

use super::*;

impl Fixture {
    /// Grants a lease of 3 s at a node whose clock is this far from the agreed time.
    fn with_lease(ahead_ms: i64) -> Self {
        let mut fixture = Self::new();
        let arrived = fixture.time.saturating_add_signed(ahead_ms);
        fixture.request(KvOperation::GrantAt { id: 7, ttl_seconds: 3, arrived }).unwrap();
        fixture
    }

    /// Returns how long the lease lasts from now on.
    fn lasts_ms(&mut self, step_ms: u64) -> u64 {
        let start = self.time;
        while self.request(KvOperation::Inspect { id: 7, keys_after: None }).is_ok() {
            assert!(self.time < start + 60_000);
            self.advance_time(step_ms);
        }
        self.time - start
    }
}

#[test]
fn a_lease_counts_from_its_arrival_and_a_wrong_clock_moves_that_only_a_little() {
    let lasted = [0, 900, -400, -600, i64::MIN, i64::MAX]
        .map(|ahead_ms| Fixture::with_lease(ahead_ms).lasts_ms(100));
    assert_eq!(lasted, [3600, 4500, 3600, 5100, 5100, 5100]);

    let mut fixture = Fixture::with_lease(0);
    fixture.wait(2);
    fixture.request(KvOperation::RenewAt(7, fixture.time + 300)).unwrap();
    assert_eq!(fixture.lasts_ms(100), 3900);
}

#[test]
fn clients_get_time_to_reconnect_after_an_outage_but_a_stalling_cluster_ends_leases_too() {
    for outage_ms in [1900, 86_400_000] {
        let mut fixture = Fixture::with_lease(0);
        fixture.wait(if outage_ms < 2000 { 1 } else { 3 });
        fixture.advance_time(outage_ms);
        assert_eq!(fixture.lasts_ms(100), 2000);
    }
    assert_eq!(Fixture::with_lease(0).lasts_ms(1600), 6400);
}
