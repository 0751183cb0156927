use std::cell::RefCell;
use std::future::poll_fn;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::{LocalSet, yield_now};

use super::*;

#[global_allocator]
static ALLOCATOR: troika_allocator::MeteringAllocator = troika_allocator::MeteringAllocator;

const MIB: usize = 1 << 20;

fn open(budget: &Rc<MemoryBudget>, address: &str) -> Rc<Account> {
    Account::open(budget, address.parse().unwrap())
}

fn run_as<T>(account: &Rc<Account>, work: impl FnOnce() -> T) -> T {
    Task::new(account.clone(), async { work() }).now_or_never().unwrap().unwrap()
}

/// Opens connections of 1 MiB each until one is refused.
fn fill(budget: &Rc<MemoryBudget>, address: &str) -> Vec<(Rc<Account>, Permit)> {
    let one = || {
        let account = open(budget, address);
        run_as(&account, || reserve(MIB).ok()).map(|permit| (account, permit))
    };
    std::iter::from_fn(one).take(1000).collect()
}

fn still_open(connections: &[(Rc<Account>, Permit)]) -> usize {
    connections.iter().filter(|(account, _)| !account.is_closed()).count()
}

fn wait(budget: &MemoryBudget, seconds: u64) {
    budget.now.update(|now| now + Duration::from_secs(seconds));
}

#[test]
fn one_client_gets_most_of_the_memory_until_another_needs_it() {
    let budget = MemoryBudget::new(160 * MIB);
    let first = fill(&budget, "2001:db8::1");
    assert_eq!((first.len(), budget.client_bytes_max()), (111, 112 * MIB));
    assert_eq!(fill(&budget, "2001:db8::2").len(), 0, "the same subscriber");

    let other = open(&budget, "192.0.2.1");
    assert!(run_as(&other, || can_allocate(20 * MIB)) && still_open(&first) == 111);
    assert!(run_as(&other, || can_allocate(40 * MIB)) && still_open(&first) == 89);
    assert!(!run_as(&other, || can_allocate(113 * MIB)));
    drop((first, other));
    let load = budget.load();
    assert_eq!((load.memory_bytes, load.connections, budget.closing_bytes.get()), (0, 0, 0));
    assert_eq!((load.refused.memory, load.shed.largest, load.shed.stalled), (2, 22, 0));
}

#[test]
fn a_large_client_loses_its_stalled_connections_before_a_small_one_does() {
    let budget = MemoryBudget::new(160 * MIB);
    let small = open(&budget, "192.0.2.1");
    let _above_shed_threshold = run_as(&small, || reserve(11 * MIB).unwrap());
    let large = fill(&budget, "192.0.2.2");
    wait(&budget, 3);
    large[..90].iter().for_each(|(account, _)| account.record_activity());
    let more = fill(&budget, "192.0.2.2");
    assert_eq!((still_open(&large[..90]), still_open(&large[90..]), more.len()), (90, 0, 13));
    assert!(!small.is_closed());

    wait(&budget, 8);
    large.iter().chain(&more).for_each(|(account, _)| account.waits.set(1));
    assert!(!fill(&budget, "192.0.2.2").is_empty() && small.is_closed());
}

#[test]
fn the_smallest_clients_keep_their_idle_connections() {
    let budget = MemoryBudget::new(160 * MIB);
    let idle = open(&budget, "192.0.2.1");
    let _held = run_as(&idle, || reserve(MIB).unwrap());
    let large = fill(&budget, "192.0.2.2");
    large.iter().for_each(|(account, _)| account.waits.set(1));
    for seconds in [3, 60] {
        wait(&budget, seconds);
        assert!(fill(&budget, "192.0.2.2").is_empty() && !idle.is_closed());
    }
    assert!(run_as(&open(&budget, "192.0.2.3"), || can_allocate(40 * MIB)) && !idle.is_closed());
    budget.resize(32 * MIB);
    assert!(still_open(&large) == 28 && !idle.is_closed());
}

#[test]
fn idle_connections_at_many_addresses_are_closed_to_free_memory() {
    let budget = MemoryBudget::new(16 * MIB);
    let one = |host: u16| {
        let account = open(&budget, &format!("2001:db8:{host:x}::1"));
        run_as(&account, || can_allocate(0)).then_some(account)
    };
    let crowd: Vec<_> = (0..1000).map_while(one).collect();
    assert!(crowd.len() < 1000);
    wait(&budget, 3);
    assert!(run_as(&open(&budget, "192.0.2.1"), || can_allocate(8 * MIB)));
}

#[test]
fn the_budget_shrinks_when_the_heap_runs_out_and_then_grows_back() {
    let budget = MemoryBudget::new(256 * MIB);
    let held = fill(&budget, "192.0.2.1");
    let mib_after = |step: fn(&MemoryBudget), times| {
        (0..times).for_each(|_| step(&budget));
        budget.enforce();
        (budget.load().memory_budget_bytes >> 20, still_open(&held))
    };
    assert_eq!(mib_after(MemoryBudget::recover, 1), (256, 179));
    assert_eq!(mib_after(MemoryBudget::shrink, 1), (134, 125));
    assert_eq!(mib_after(MemoryBudget::shrink, 9).0, 64);
    assert_eq!(mib_after(|budget| budget.resize(256 * MIB), 1).0, 64);
    assert_eq!(mib_after(MemoryBudget::recover, 64).0, 128);
    assert_eq!(mib_after(MemoryBudget::recover, 999).0, 256);
}

#[test]
fn a_token_is_one_client_at_any_number_of_addresses() {
    let budget = MemoryBudget::new(160 * MIB);
    let held: Vec<_> = (0..=255)
        .map_while(|host| {
            run_as(&open(&budget, &format!("192.0.2.{host}")), || {
                identify(ClientId::Token([1; 32]));
                identify(ClientId::Token([host; 32]));
                reserve(MIB).ok()
            })
        })
        .collect();
    assert_eq!(held.len(), 111);
}

#[test]
fn the_owner_is_admitted_when_other_clients_have_used_the_budget() {
    let budget = MemoryBudget::new(160 * MIB);
    let one = |host| run_as(&open(&budget, &format!("192.0.2.{host}")), || reserve(MIB).ok());
    let crowd: Vec<_> = (0..=255).map_while(one).collect();
    assert_eq!(crowd.len(), 139);
    let account = open(&budget, "192.0.2.1");
    assert!(!run_as(&account, || can_allocate(8 * MIB)));
    run_as(&account, || identify(ClientId::Owner));
    assert!(run_as(&account, || can_allocate(8 * MIB)));
}

#[tokio::test]
async fn a_connection_that_exceeds_the_budget_is_closed_with_all_of_its_tasks() {
    let budget = MemoryBudget::new(16 * MIB);
    let hold = |mib| async move {
        let _held = std::hint::black_box(vec![0_u8; mib * MIB]);
        std::future::pending::<()>().await
    };
    let (modest, greedy) = (open(&budget, "192.0.2.1"), open(&budget, "192.0.2.2"));
    let test = async {
        spawn_local(Task::new(modest.clone(), hold(2)));
        let tasks = run_as(&greedy, || [(); 20].map(|()| spawn(hold(1))));
        drop(greedy);
        for task in tasks {
            assert_eq!(task.await.unwrap(), None);
        }
        assert_eq!((budget.load().memory_bytes >> 20, budget.closing_bytes.get()), (2, 0));
    };
    LocalSet::new().run_until(test).await;
    assert!(!modest.is_closed());
}

#[tokio::test]
async fn a_client_with_many_waiters_gets_no_more_turns_than_one_with_few() {
    let (budget, semaphore) = (MemoryBudget::new(16 * MIB), Rc::new(FairSemaphore::new(2)));
    let served = Rc::new(RefCell::new(String::new()));
    let test = async {
        let (all, mut tasks) = (semaphore.acquire(9).await, Vec::new());
        for (name, address, count) in [('a', "192.0.2.1", 6), ('b', "192.0.2.2", 2)] {
            for _ in 0..count {
                let (semaphore, served) = (semaphore.clone(), served.clone());
                tasks.push(spawn_local(Task::new(open(&budget, address), async move {
                    let _turn = semaphore.acquire(2).await;
                    served.borrow_mut().push(name);
                })));
            }
        }
        yield_now().await;
        let impatient = semaphore.acquire_within(1, Duration::from_millis(1));
        assert!(Task::new(open(&budget, "192.0.2.3"), impatient).await.unwrap().is_none());
        drop(all);
        for task in tasks {
            task.await.unwrap();
        }
    };
    LocalSet::new().run_until(test).await;
    assert_eq!((served.borrow().as_str(), budget.load().refused.queue), ("ababaaaa", 1));
    assert!(semaphore.acquire(2).now_or_never().is_some());
}

#[tokio::test]
async fn a_client_with_many_connections_reads_no_more_than_one_with_few() {
    let budget = MemoryBudget::new(160 * MIB);
    let reads = Rc::new(RefCell::new(Vec::new()));
    let test = async {
        spawn_local(budget.clone().run());
        for connection in 0..=300 {
            let account = open(&budget, if connection < 300 { "192.0.2.1" } else { "192.0.2.2" });
            let reads = reads.clone();
            spawn_local(async move {
                loop {
                    poll_fn(|context| account.poll_turn_to_read(context)).await;
                    account.add_work(64 * 1024);
                    reads.borrow_mut().push(connection);
                }
            });
        }
        while reads.borrow().len() < 2000 {
            yield_now().await;
        }
    };
    LocalSet::new().run_until(test).await;
    let count = |connection| reads.borrow().iter().filter(|one| **one == connection).count();
    assert!(count(300) >= 980, "{}", count(300));
    assert!(count(100) > 0, "the others take turns");
}

#[tokio::test]
async fn neither_old_nor_new_connections_of_a_client_hold_up_the_others() {
    let budget = MemoryBudget::new(160 * MIB);
    let reads = Rc::new(RefCell::new(Vec::new()));
    let read = |is_old: bool| {
        let (account, reads) = (open(&budget, "192.0.2.1"), reads.clone());
        account.add_work(if is_old { 200 * 1024 } else { 0 });
        spawn_local(async move {
            poll_fn(|context| account.poll_turn_to_read(context)).await;
            account.add_work(64 * 1024);
            reads.borrow_mut().push(is_old);
        })
    };
    let test = async {
        spawn_local(budget.clone().run());
        let tasks: Vec<_> = (0..200).map(|connection| read(connection < 100)).collect();
        for task in tasks {
            task.await.unwrap();
        }
    };
    LocalSet::new().run_until(test).await;
    let old = reads.borrow()[..40].iter().filter(|is_old| **is_old).count();
    assert!((16..=24).contains(&old), "{old}");
}
