//! Checks that a history of reads and writes is linearizable, using Gibbons and Korach's test for
//! registers with unique written values.
//!
//! A value's write and reads must take effect together. If one of them returned before another
//! began, the register held the value throughout that interval: a *forward zone*. Otherwise they
//! all overlap in a *backward zone*, and the register held the value at some point in it. A history
//! is linearizable if and only if no forward zones overlap and no backward zone lies within a
//! forward zone.

use std::collections::BTreeMap;

use super::Violation;

/// `None` is a missing page, which is every register's initial value.
pub type PageValue = Option<u64>;

#[derive(Clone, Copy, Debug)]
pub struct PageAccess {
    pub page: u8,
    pub write: bool,
    pub value: PageValue,
    pub invoked: u64,
    /// A write that never returned may take effect at any later time, or not at all.
    pub returned: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
struct Zone {
    write_invoked: u64,
    first_return: u64,
    last_invocation: u64,
}

pub fn check_linearizable(history: &[PageAccess]) -> Result<(), Violation> {
    let fail = |detail| Err(Violation::new("linearizability", detail));
    let mut zones = BTreeMap::<(u8, PageValue), Zone>::new();
    for &PageAccess { page, write, value, invoked, returned } in history {
        zones.insert((page, None), Zone { write_invoked: 0, first_return: 0, last_invocation: 0 });
        if write {
            let first_return = returned.unwrap_or(u64::MAX);
            let zone = Zone { write_invoked: invoked, first_return, last_invocation: invoked };
            zones.insert((page, value), zone);
        }
    }
    for read in history.iter().filter(|access| !access.write) {
        let Some(returned) = read.returned else { continue };
        let zone = zones.get_mut(&(read.page, read.value));
        let Some(zone) = zone.filter(|zone| zone.write_invoked < returned) else {
            return fail(format!("{read:?} saw a value that nobody had written"));
        };
        zone.first_return = zone.first_return.min(returned);
        zone.last_invocation = zone.last_invocation.max(read.invoked);
    }

    let forward_zones = zones.iter().filter(|(_, zone)| zone.first_return < zone.last_invocation);
    for (&(page, value), forward) in forward_zones {
        // One condition covers both an overlapping forward zone and an enclosed backward zone.
        let conflict =
            zones.range((page, None)..=(page, Some(u64::MAX))).find(|((_, other), zone)| {
                *other != value
                    && zone.first_return < forward.last_invocation
                    && zone.last_invocation > forward.first_return
            });
        if let Some(((_, other), _)) = conflict {
            return fail(format!("page {page} showed {value:?} both before and after {other:?}"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(value: u64, invoked: u64, returned: Option<u64>) -> PageAccess {
        PageAccess { page: 0, write: true, value: Some(value), invoked, returned }
    }

    fn read(value: PageValue, invoked: u64, returned: u64) -> PageAccess {
        PageAccess { page: 0, write: false, value, invoked, returned: Some(returned) }
    }

    #[test]
    fn accepts_concurrent_and_unanswered_writes() {
        let overlapping = [write(1, 1, Some(4)), write(2, 2, Some(3)), read(Some(1), 5, 6)];
        let late =
            [write(1, 1, None), write(2, 2, Some(3)), read(Some(2), 4, 5), read(Some(1), 6, 7)];
        assert_eq!(check_linearizable(&overlapping), Ok(()));
        assert_eq!(check_linearizable(&late), Ok(()));
    }

    #[test]
    fn rejects_stale_unwritten_early_and_non_monotonic_reads() {
        let histories: [&[PageAccess]; 5] = [
            &[write(1, 1, Some(2)), read(None, 3, 4)],
            &[write(1, 1, Some(2)), write(2, 3, Some(4)), read(Some(1), 5, 6)],
            &[read(Some(9), 1, 2)],
            &[read(Some(1), 1, 2), write(1, 3, Some(4))],
            &[write(1, 1, None), read(Some(1), 2, 3), read(None, 4, 5)],
        ];
        for history in histories {
            assert!(check_linearizable(history).is_err(), "{history:?}");
        }
    }
}
