mod cluster;

use std::time::Duration;

use futures_util::FutureExt;
use troika_api::CommandErrorKind::{self, Forbidden, Invalid, Outdated, Repeated, Unavailable};
use troika_api::{
    AdminAction, AdminRights, Administrator, CommandResult, Policy, RISK, SignedCommand,
};
use troika_platform::SigningKey;
use troika_wire::{Digest, NodeId};

use self::cluster::TestCluster;

const CHANGE: AdminAction = AdminAction::SetSchedule(None);

impl TestCluster {
    fn command(&self, serial: u64, action: AdminAction) -> SignedCommand {
        self.sign(&self.administrator, serial, action)
    }

    #[track_caller]
    fn accept(&mut self, node: usize, signed: &SignedCommand) {
        assert_eq!(self.execute(node, signed), Ok(CommandResult::Done));
    }

    #[track_caller]
    fn reject(&mut self, node: usize, signed: &SignedCommand, kind: CommandErrorKind) {
        assert_eq!(self.execute(node, signed).map_err(|error| error.kind), Err(kind));
    }

    /// Uses serial 1.
    fn add_second(&mut self, role: AdminRights) -> SigningKey {
        let key = SigningKey::generate().unwrap();
        let second = Administrator { name: "second".into(), key: key.public().unwrap(), role };
        self.accept(0, &self.command(1, AdminAction::SetAdministrator(second)));
        key
    }

    /// Uses serial 2.
    fn remove_second(&mut self) {
        self.accept(0, &self.command(2, AdminAction::RemoveAdministrator("second".into())));
    }
}

fn policy_without_quorum() -> AdminAction {
    AdminAction::SetPolicy {
        policy: Policy { version_min: 7, ..Policy::default() },
        without_quorum: true,
    }
}

#[test]
fn the_bootstrap_is_logged_once_although_every_node_tries() {
    let log = TestCluster::new().audit_log;
    assert_eq!(
        Vec::from_iter(log.iter().map(|one| &*one.what)),
        ["founded the cluster with 3 nodes"]
    );
}

#[test]
fn a_replayed_command_is_rejected_by_every_node_and_has_no_effect() {
    let mut cluster = TestCluster::new();
    let restart = cluster.command(1, AdminAction::Restart);
    cluster.accept(0, &restart);
    (0..3).for_each(|node| cluster.reject(node, &restart, Repeated));
    cluster.accept(1, &cluster.command(2, CHANGE));
    cluster.reject(0, &restart, Outdated);
    assert_eq!((cluster.times_logged(&restart), cluster.restarts), (1, 1));
}

#[test]
fn only_the_next_serial_is_accepted() {
    let mut cluster = TestCluster::new();
    [0, 2]
        .into_iter()
        .for_each(|serial| cluster.reject(0, &cluster.command(serial, CHANGE), Outdated));
    cluster.accept(0, &cluster.command(1, CHANGE));
}

#[test]
fn of_two_concurrent_commands_with_one_serial_only_one_takes_effect() {
    let mut cluster = TestCluster::new();
    let commands = [CHANGE, AdminAction::Restart].map(|action| cluster.command(1, action));
    let results = [0, 1].map(|node| cluster.send(node, &commands[node]));
    cluster.run_for(Duration::from_secs(1));
    let results = results.map(|result| result.now_or_never().unwrap().map_err(|error| error.kind));
    assert_eq!(results, [Ok(CommandResult::Done), Err(Outdated)]);
    assert_eq!((commands.map(|one| cluster.times_logged(&one)), cluster.restarts), ([1, 0], 0));
}

#[test]
fn a_conflict_is_retried_a_limited_number_of_times() {
    let mut cluster = TestCluster::new();
    let command = cluster.command(1, CHANGE);
    cluster.conflicts = 15;
    cluster.reject(0, &command, Unavailable);
    assert_eq!((cluster.conflicts, cluster.times_logged(&command)), (7, 0));
    cluster.accept(0, &command);
    assert_eq!((cluster.conflicts, cluster.times_logged(&command)), (0, 1));
}

#[test]
fn a_retry_after_a_lost_answer_learns_that_the_command_was_executed() {
    let mut cluster = TestCluster::new();
    let command = cluster.command(1, CHANGE);
    cluster.loses_answer = true;
    cluster.reject(0, &command, Unavailable);
    cluster.reject(1, &command, Repeated);
    assert_eq!(cluster.times_logged(&command), 1);
}

#[test]
fn a_read_only_administrator_changes_nothing() {
    let mut cluster = TestCluster::new();
    let second = cluster.add_second(AdminRights::ReadOnly);
    cluster.reject(1, &cluster.sign(&second, 2, CHANGE), Forbidden);
    let status = cluster.execute(1, &cluster.sign(&second, 0, AdminAction::Status { fresh: true }));
    assert!(matches!(status, Ok(CommandResult::Status(_))));
}

#[test]
fn a_removed_administrator_is_rejected_even_by_a_node_that_missed_the_removal() {
    let mut cluster = TestCluster::new();
    let second = cluster.add_second(AdminRights::Admin);
    cluster.without_quorum = vec![2];
    cluster.remove_second();
    assert!(cluster.config(2).access.may_change(&second.public().unwrap()));
    cluster.reject(1, &cluster.sign(&second, 3, CHANGE), Forbidden);
    cluster.reject(2, &cluster.sign(&second, 3, policy_without_quorum()), Forbidden);
}

#[test]
fn a_command_without_a_quorum_applies_at_once_and_is_logged_later() {
    let mut cluster = TestCluster::new();
    let command = cluster.command(1, policy_without_quorum());
    cluster.without_quorum = vec![0, 1, 2];
    cluster.accept(1, &command);
    cluster.reject(1, &command, Repeated);
    let versions = |cluster: &TestCluster| {
        [0, 1, 2].map(|node| cluster.config(node).access.policy.value.version_min)
    };
    assert_eq!((versions(&cluster), cluster.times_logged(&command)), ([0, 7, 0], 0));
    cluster.restore_quorum();
    assert_eq!((versions(&cluster), cluster.times_logged(&command)), ([7; 3], 1));
    cluster.accept(2, &cluster.command(2, CHANGE));
}

#[test]
fn a_command_without_a_quorum_is_dropped_if_its_signer_is_removed_before_it_is_logged() {
    let mut cluster = TestCluster::new();
    let second = cluster.add_second(AdminRights::Admin);
    let command = cluster.sign(&second, 2, policy_without_quorum());
    cluster.without_quorum = vec![2];
    cluster.accept(2, &command);
    cluster.remove_second();
    cluster.restore_quorum();
    assert_eq!((cluster.config(2), cluster.times_logged(&command)), (cluster.config(0), 0));
}

#[test]
fn a_forced_start_is_rejected_with_a_quorum_and_otherwise_logged_later() {
    let mut cluster = TestCluster::new();
    let (absent, state_hash) = (vec![NodeId(2)], Some(Digest::default()));
    let command =
        cluster.command(1, AdminAction::StartWithout { absent, state_hash, risk: RISK.into() });
    cluster.reject(0, &command, Invalid);
    cluster.without_quorum = vec![0, 1, 2];
    let result = cluster.send(0, &command);
    cluster.run_for(Duration::from_secs(1));
    assert_eq!(cluster.times_logged(&command), 0);
    cluster.restore_quorum();
    assert_eq!(result.now_or_never(), Some(Ok(CommandResult::Done)));
    assert_eq!((cluster.times_logged(&command), cluster.config(1).serial), (1, 1));
}

#[test]
fn a_reconfiguration_with_an_unreachable_node_is_rejected_and_keeps_its_serial() {
    let mut cluster = TestCluster::new();
    let Ok(CommandResult::Status(status)) =
        cluster.execute(0, &cluster.command(0, AdminAction::Status { fresh: false }))
    else {
        panic!("there is no status");
    };
    let nodes = status.cluster.unwrap().nodes;
    let command = cluster
        .command(1, AdminAction::Reconfigure { term: 1, nodes, pillars: 1, owner_token: None });
    let reason = cluster.execute(0, &command).unwrap_err().reason;
    assert!(reason.ends_with("is not ready: it does not answer"), "{reason}");
    cluster.accept(0, &cluster.command(1, CHANGE));
}

#[test]
fn a_leadership_transfer_must_name_the_current_view_and_reaches_every_node() {
    let mut cluster = TestCluster::new();
    cluster.reject(
        0,
        &cluster.command(1, AdminAction::TransferLeadership { epoch: 1, view: 1 }),
        Invalid,
    );
    cluster.accept(0, &cluster.command(1, AdminAction::TransferLeadership { epoch: 1, view: 0 }));
    assert_eq!([0, 1, 2].map(|node| cluster.config(node).leadership_transfer), [Some((1, 0)); 3]);
}

#[test]
fn each_node_refreshes_the_settings_twice_a_second() {
    let mut cluster = TestCluster::new();
    cluster.settings_refreshes = 0;
    cluster.run_for(Duration::from_secs(5));
    assert!(
        (3 * 9..=3 * 10).contains(&cluster.settings_refreshes),
        "{}",
        cluster.settings_refreshes
    );
}

#[test]
fn a_node_adopts_a_new_config_while_it_is_still_loading_the_settings() {
    let mut cluster = TestCluster::new();
    cluster.stalled_refreshes = Some(Vec::new());
    cluster.run_for(Duration::from_secs(1));
    cluster.add_second(AdminRights::Admin);
    cluster.run_for(Duration::from_secs(1));
    assert_eq!(cluster.config(2).access.administrators.len(), 2);
}
