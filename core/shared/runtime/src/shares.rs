//! A connection limit that no single client can use up.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex, PoisonError};

const PORTIONS: usize = 64;

/// The first half of the limit is first come, first served. After that, an address gets at most a
/// 64th.
pub struct Shares {
    max: usize,
    taken: Arc<Mutex<Taken>>,
}

#[derive(Default)]
struct Taken {
    total: usize,
    by_client: HashMap<IpAddr, usize>,
}

pub struct Share(Arc<Mutex<Taken>>, IpAddr);

/// One subscriber has an IPv4 address, or a whole IPv6 /64.
pub fn subscriber_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

impl Shares {
    pub fn new(max: usize) -> Self {
        Self { max, taken: Arc::default() }
    }

    pub fn try_acquire(&self, address: IpAddr) -> Option<Share> {
        let client = subscriber_of(address);
        let Taken { total, by_client } =
            &mut *self.taken.lock().unwrap_or_else(PoisonError::into_inner);
        let is_below_share = || by_client.get(&client).is_none_or(|own| *own < self.max / PORTIONS);
        (*total < self.max / 2 || (*total < self.max && is_below_share())).then(|| {
            *total += 1;
            *by_client.entry(client).or_default() += 1;
            Share(self.taken.clone(), client)
        })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let Taken { total, by_client } =
            &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *total -= 1;
        match by_client.get_mut(&self.1) {
            Some(own @ 2..) => *own -= 1,
            _ => _ = by_client.remove(&self.1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greedy_client_leaves_room_for_others() {
        let shares = Shares::new(128);
        let grab = |address: &str| {
            std::iter::from_fn(|| shares.try_acquire(address.parse().unwrap())).collect::<Vec<_>>()
        };
        let greedy = grab("2001:db8::1");
        assert_eq!((greedy.len(), grab("2001:db8::2").len(), grab("192.0.2.1").len()), (64, 0, 2));
        let crowd: Vec<_> = (0..99).flat_map(|client| grab(&format!("192.0.2.{client}"))).collect();
        assert_eq!(crowd.len(), 64);
        drop((greedy, crowd));
        assert!(shares.taken.lock().unwrap().by_client.is_empty());
    }
}
