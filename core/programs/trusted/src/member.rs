//! The trusted threads of a node that has joined a cluster.

use std::sync::Arc;
use std::time::Duration;

use troika_admin::{Errands, Gossip};
use troika_attest::Member;
use troika_control::start_config::StartConfig;
use troika_platform::certificates::KeyAndChain;
use troika_runtime::links::{Gate, Links, Mesh, TROXY_CHANNEL};
use troika_runtime::{Mailbox, Multiplexer, Outlet, Thread, drive, spawn_vital};
use troika_trinx::Trinx;
use troika_troxy::{Credentials, Input, Output, RequestAuthenticator, Troxy};
use troika_wire::bundle::UnixMs;
use troika_wire::counters::{Answer, Call};

use crate::control::Program;
use crate::front::Door;
use crate::replica::Desk;
use crate::{Attached, Attachment, Parts, Replica};

const CLOCK_INTERVAL: Duration = Duration::from_secs(1);

/// Must be called once in an incarnation, as counters start at zero.
pub fn start(
    program: &Program,
    (member, errands): (Member, Errands),
    door: Door,
    replica: &mut impl Replica,
) -> anyhow::Result<Vec<Thread>> {
    let Program { launch, keeper, link_key, parts: Parts { front, clock, .. }, .. } = program;
    let (key, roster) = (member.secrets.cluster_key(), member.roster.clone());
    let briefing = StartConfig {
        cluster: member.cluster,
        roster: roster.clone(),
        me: member.node,
        incarnation: keeper.vault().evidence().identity.incarnation,
        settings: member.term.settings,
    };
    let (seat, (gate, inquiries)) = (briefing.seat(), Gate::new());
    let own = KeyAndChain::of_link(link_key, &keeper.vault().certify_link(link_key.public()?)?)?;
    let mesh = Arc::new(Mesh::new(&briefing, &own, gate.clone())?);

    let counters = |pillar| -> Desk<Vec<Call>, Vec<Answer>> {
        let mut trinx = Trinx::new(&key, &roster, &seat, pillar);
        Box::new(move |calls| calls.iter().map(|call| trinx.answer(call)).collect())
    };
    let (inbox, notary, mut switchboard) = (
        Mailbox::default(),
        RequestAuthenticator::new(&key, seat.protocol),
        Multiplexer::default(),
    );
    let Attached { deliver, gauges, beside_troxy, mut threads } = replica.attach(Attachment {
        launch,
        keeper,
        briefing: &briefing,
        owner: Credentials::new(member.secrets.token_key(), member.secrets.owner_token).owner(),
        gate,
        mesh: mesh.clone(),
        switchboard: &mut switchboard,
        troxy: Outlet::to(&inbox, Input::Replica),
        counters: (0..seat.settings.pillars).map(counters).collect(),
        notary: Box::new(move |call| notary.answer(call)),
    })?;

    let troxy = Troxy::new(&seat, &roster, &key, keeper.vault().node_key());
    let (front, clock, line) = (*front, *clock, switchboard.add_line(TROXY_CHANNEL));
    let door = Door { troxy: Some((member, errands, inbox.clone())), ..door };
    let news = Gossip::new(keeper.clone());
    let told = news.clone();
    threads.push(Thread::spawn("troxy", move || async move {
        beside_troxy();
        spawn_vital(read_clock(clock, inbox.clone()));
        let mut to_clients = front(door)?;
        drive(troxy, inbox, Links::open(&mesh, line), gauges, Vec::new(), |output| {
            match output {
                Output::Replica(message) => deliver(message),
                for_clients => {
                    told.hear(&for_clients);
                    to_clients(for_clients)
                }
            }
            None
        })
        .await
    })?);

    let (keeper, peer) = (keeper.clone(), program.peer.try_clone()?);
    threads.push(Thread::spawn("switchboard", move || {
        spawn_vital(inquiries.answer(async move |inquiry| Ok(keeper.vault().answer(inquiry))));
        news.spread(&mut switchboard);
        switchboard.operate_in_public(peer)
    })?);
    Ok(threads)
}

async fn read_clock(clock: fn() -> UnixMs, troxy: Mailbox<Input>) -> anyhow::Result<()> {
    loop {
        troxy.post(Input::Clock(clock()));
        troxy.gauge().ring();
        tokio::time::sleep(CLOCK_INTERVAL).await;
    }
}
