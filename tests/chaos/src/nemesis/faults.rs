//! How each fault begins and ends.

use std::time::Duration;

use alluvion_harness::{Links, binary, last_release, proxy::PASS};
use clap::ValueEnum;
use rand::{RngExt, seq::IndexedRandom};
use tokio::time::{sleep, timeout};

use super::Nemesis;
use crate::{
    clients::{SWITCHING, switch_mode},
    site::{Machine, Site, store},
    stage::REQUEST_LIMIT,
};

/// A relay reads a node id from one byte.
const MOST_NODES: usize = 60;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Fault {
    Kill,
    KillAll,
    Pause,
    /// A broker runs for a twentieth of the time.
    Starve,
    Isolate,
    /// One link, in both directions.
    Sever,
    /// All that a broker sends, or all that it is sent.
    OneWay,
    Delay,
    ClockJump,
    WipedDisk,
    FullDisk,
    TornLog,
    /// The log loses writes that were synced.
    LyingDisk,
    /// A clean stop, and then damage to sled's folder.
    DamagedView,
    /// A data directory is copied, and the copy is later put back.
    RolledBackDisk,
    Throttle,
    Hang,
    LostReplies,
    TruncatedBodies,
    LateWrites,
    /// A proxy answers 404.
    FalseNotFound,
    LostCheckpoint,
    JoinOrLeave,
    RecreateTopic,
    SwitchMode,
    /// The cluster begins on the last release. Its brokers move to this build, and some move back for a while.
    Upgrade,
    /// Every disk is lost, and the cluster is restored. That ends a round.
    LostCluster,
}

/// What a fault takes for itself, on each of its brokers. The network can have many at once.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Process,
    Clock,
    Store,
    Network,
}

pub struct Active {
    fault: Fault,
    nodes: Vec<usize>,
    links: Links,
    pub until: Duration,
}

impl Fault {
    fn loses_disk(self) -> bool {
        matches!(self, Self::WipedDisk | Self::LyingDisk | Self::RolledBackDisk)
    }
    fn part(self) -> Part {
        use Fault::*;
        match self {
            ClockJump => Part::Clock,
            Throttle | Hang | LostReplies | TruncatedBodies | LateWrites | FalseNotFound => {
                Part::Store
            }
            Isolate | Sever | OneWay | Delay | RecreateTopic | SwitchMode | LostCheckpoint => {
                Part::Network
            }
            _ => Part::Process,
        }
    }
}

impl Nemesis {
    /// Of an upgrade's moves, the second is back to the last release, and all others are forward.
    fn rolls_back(&self) -> bool {
        self.counts.get(&Fault::Upgrade) == Some(&1)
    }

    /// The brokers that `fault` may be given to.
    fn free(&self, site: &Site, fault: Fault) -> Vec<usize> {
        let is_taken = |node: &usize| {
            let clashes =
                |it: &&Active| it.fault.part() == fault.part() && fault.part() != Part::Network;
            self.active.iter().filter(clashes).any(|it| it.nodes.contains(node))
        };
        let suits = |machine: &Machine| match fault {
            // The last release does not withstand these.
            Fault::RolledBackDisk | Fault::FalseNotFound | Fault::LostCheckpoint
                if site.is_upgrading =>
            {
                false
            }
            Fault::FullDisk => machine.small_disk().is_some(),
            _ if fault.loses_disk() => !self.has_lost_disk && !machine.is_leaving,
            Fault::Upgrade => {
                site.is_upgrading && (machine.broker.program == binary()) == self.rolls_back()
            }
            Fault::LostCluster => false,
            Fault::JoinOrLeave => self.leaving.is_none(),
            _ => true,
        };
        let free = site.machines.iter().filter(|(node, machine)| !is_taken(node) && suits(machine));
        free.map(|(node, _)| *node).collect()
    }

    fn set_links(&self, site: &Site) {
        let all = self.active.iter().map(|active| &active.links);
        let cut = all.clone().flat_map(|links| links.cut.iter().copied()).collect();
        site.relays.set(Links { cut, delay: all.map(|links| links.delay).sum() });
    }

    /// `None` if it cannot be done now.
    pub(super) async fn inflict(&mut self, site: &mut Site, fault: Fault) -> Option<()> {
        let (free, rolls_back, random) =
            (self.free(site, fault), self.rolls_back(), &mut self.random);
        let node = *free.choose(random)?;
        let others: Vec<_> = site.machines.keys().copied().filter(|other| *other != node).collect();
        let (outward, inward) =
            (others.iter().map(|it| (node, *it)), others.iter().map(|it| (*it, node)));
        // Some are over before anyone notices, and some outlast every timeout.
        let longest_ms = *[2_000, 8_000, 15_000, 40_000].choose(random)?;
        let lasts = Duration::from_millis(random.random_range(longest_ms / 4..longest_ms));
        let mut active = Active {
            fault,
            nodes: vec![node],
            links: Links::default(),
            until: self.stage.now() + lasts,
        };
        let (machine, mut detail) = (site.machines.get_mut(&node)?, String::new());
        match fault {
            Fault::Kill => machine.kill(),
            Fault::KillAll => {
                active.nodes = free;
                active.nodes.iter().for_each(|node| site.machines.get_mut(node).unwrap().kill());
            }
            Fault::Pause => machine.signal("STOP"),
            Fault::Starve => machine.set_starved(true),
            Fault::RolledBackDisk => machine.copy_disk(),
            Fault::LostCheckpoint => {
                detail = store::delete_checkpoint(site, random.random::<u32>() as usize).await?
            }
            Fault::LostCluster => return None,
            Fault::Upgrade => {
                machine.signal("TERM");
                machine.broker.program = if rolls_back { last_release() } else { binary() };
                detail = if rolls_back { "back" } else { "forward" }.to_owned();
            }
            Fault::Isolate => active.links.cut.extend(outward.chain(inward)),
            Fault::Sever => active.links.cut.extend([(node, others[0]), (others[0], node)]),
            Fault::OneWay if random.random() => active.links.cut.extend(outward),
            Fault::OneWay => active.links.cut.extend(inward),
            Fault::Delay => active.links.delay = Duration::from_millis(random.random_range(5..600)),
            Fault::ClockJump => {
                let seconds = *[5, 60, 600, 7200].choose(random)? * *[-1, 1].choose(random)?;
                machine.set_clock(seconds);
                detail = format!("by {seconds} s");
            }
            Fault::WipedDisk => machine.wipe(),
            Fault::FullDisk => machine.small_disk()?.fill(),
            Fault::TornLog => machine.tear_log(random.random()),
            Fault::LyingDisk => machine.lose_synced_writes(),
            Fault::DamagedView => machine.signal("TERM"),
            Fault::Throttle
            | Fault::Hang
            | Fault::LostReplies
            | Fault::TruncatedBodies
            | Fault::FalseNotFound
            | Fault::LateWrites => {
                let (share, late_by) =
                    (*[0.1, 0.5, 1.0].choose(random)?, self.stage.plan.latest_write());
                active.nodes = if random.random() { free } else { active.nodes };
                for node in &active.nodes {
                    site.machines[node].proxy.set_rule(store::rule(
                        fault,
                        share,
                        (lasts, late_by),
                        random.random(),
                    ));
                }
                detail = format!("{share} of requests");
            }
            Fault::JoinOrLeave => return self.change_members(site, node).await,
            Fault::RecreateTopic => self.stage.recreate.notify_one(),
            Fault::SwitchMode => {
                detail = switch_mode(&self.stage, SWITCHING.choose(random)?, random);
                let (stage, command) = (self.stage.clone(), detail.clone());
                tokio::spawn(async move { timeout(REQUEST_LIMIT, stage.cli(&command)).await });
            }
        }
        self.has_lost_disk |= fault.loses_disk();
        if fault.part() == Part::Process && fault != Fault::FullDisk {
            active
                .nodes
                .iter()
                .for_each(|node| site.machines.get_mut(node).unwrap().is_held = true);
        }
        let detail =
            if active.links == Links::default() { detail } else { format!("{:?}", active.links) };
        self.stage.say(format!("{fault:?} {:?} for {lasts:.1?} {detail}", active.nodes));
        if !matches!(fault, Fault::RecreateTopic | Fault::SwitchMode | Fault::LostCheckpoint) {
            self.active.push(active);
            self.set_links(site);
        }
        Some(())
    }

    /// A broker joins if the cluster is at its size, and otherwise `node` leaves.
    async fn change_members(&mut self, site: &mut Site, node: usize) -> Option<()> {
        if site.machines.len() == self.stage.plan.brokers {
            site.machines.keys().last().filter(|last| **last < MOST_NODES)?;
            self.stage.say(format!("broker {} joins", site.add().await));
            return Some(());
        }
        self.stage.say(format!("broker {node} is asked to leave"));
        site.machines.get_mut(&node)?.is_leaving = true;
        let stage = self.stage.clone();
        let leave = async move {
            let command = format!("cluster decommission {node} --timeout 20 --yes");
            while stage
                .cli(&command)
                .await
                .is_err_and(|it| !it.to_string().contains("is not a member"))
            {
                sleep(Duration::from_secs(1)).await;
            }
        };
        self.leaving = Some((node, tokio::spawn(leave)));
        Some(())
    }

    pub(super) fn heal(&mut self, site: &mut Site, active: Active) {
        self.set_links(site);
        for node in &active.nodes {
            let Some(machine) = site.machines.get_mut(node) else { continue };
            match (active.fault, active.fault.part()) {
                (Fault::Pause, _) => machine.signal("CONT"),
                (Fault::Starve, _) => machine.set_starved(false),
                (Fault::RolledBackDisk, _) => machine.put_copy_back(),
                (Fault::Upgrade, _) => machine.kill(),
                (Fault::FullDisk, _) => machine.small_disk().unwrap().free(),
                (Fault::DamagedView, _) => machine.damage_view(self.random.random()),
                (_, Part::Clock) => machine.set_clock(0),
                (_, Part::Store) => machine.proxy.set_rule(|_| PASS),
                _ => {}
            }
            machine.is_held &= active.fault.part() != Part::Process;
        }
    }
}
