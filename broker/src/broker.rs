//! What front ends share: the way to propose a change, and the ways to read.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use halfmoon_protocol::{Name, QueueOffset};
use halfmoon_store::tables::Deed;
use halfmoon_store::{Queue, Store};
use tokio::sync::{Notify, oneshot};
use tokio_util::task::TaskTracker;
use tracing::warn;

use crate::access::Access;
use crate::arrivals::Arrivals;
use crate::checker::DueChecks;
use crate::clients::Clients;
use crate::disk;
use crate::ports::{Advertised, Ports};
use crate::progress::{MOST_TRAILING, TrailingOffsets};
use crate::rules::{Audited, Command, Effect, MoveOffsets, Outcome, Proposal, Refusal, Rule};
use crate::traffic::Traffic;
use crate::tuning::Tuning;
use crate::vitals::Vitals;
use crate::warnings::Warnings;
use crate::writer::{self, Durable, Outcomes, Submission};
use crate::{Addresses, Settings};

/// What a command holds besides what its request brought, roughly.
pub const COMMAND_BYTES: usize = 256;

pub struct Broker {
    pub settings: Settings,
    pub addresses: Addresses,
    pub ports: Arc<Ports>,
    /// The nodes that this broker leads, if it is replicated.
    pub cluster: Option<crate::cluster::Group>,
    pub store: Store,
    pub access: Access,
    pub clients: Clients,
    pub arrivals: Arrivals,
    pub leases: crate::leases::Queues,
    pub trailing_offsets: TrailingOffsets,
    pub disk: disk::Guard,
    pub due_checks: DueChecks,
    pub job_started: Notify,
    pub traffic: Traffic,
    pub tuning: Tuning,
    pub warnings: Arc<Warnings>,
    pub vitals: Vitals,
    pub writer: writer::Queue,
    /// Everything that may still propose. The writer is stopped only after these have ended.
    pub tasks: TaskTracker,
}

/// Why a proposal or a read came to nothing.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{0}; {remedy}", remedy = .0.remedy())]
    Store(#[from] halfmoon_store::Error),
    #[error("the broker is stopping; try again once it is back")]
    Stopping,
}

impl Broker {
    pub fn new(
        settings: Settings,
        addresses: Addresses,
        ports: Arc<Ports>,
        store: Store,
        writer: writer::Queue,
    ) -> Self {
        let (clients, arrivals, trailing_offsets, due_checks, tasks) = Default::default();
        Self {
            access: Access::default(),
            disk: disk::Guard::new(&settings.data_dir, settings.disk_reserve),
            vitals: Vitals::default(),
            leases: Default::default(),
            traffic: Traffic::since(writer::now()),
            tuning: Tuning::new(settings.policy.clone()),
            warnings: ports.warnings.clone(),
            cluster: None,
            settings,
            addresses,
            ports,
            store,
            clients,
            arrivals,
            trailing_offsets,
            due_checks,
            job_started: Notify::new(),
            writer,
            tasks,
        }
    }

    /// The shards that this broker is one of, if there are several.
    pub fn shards(&self) -> Option<crate::cluster::Shards> {
        self.cluster.as_ref()?.shards()
    }

    /// The address in the offset ids that operators see. Tools dial it, and it tells shards apart.
    pub fn id_address(&self, reached: IpAddr) -> SocketAddr {
        let own = self.shards().and_then(|shards| shards.own_ip());
        Advertised::of(&self.settings, self.addresses).in_numbers(own.unwrap_or(reached))
    }

    /// Queues `commands`, whose requests held `request_bytes`. They are applied whether or not anyone
    /// waits for the outcomes, which arrive once they are durable.
    pub fn submit(
        &self,
        commands: Vec<Command>,
        request_bytes: usize,
    ) -> oneshot::Receiver<Outcomes> {
        let (reply, outcomes) = oneshot::channel();
        let bytes = request_bytes + COMMAND_BYTES * commands.len();
        self.writer.push(Submission { commands, bytes, reply });
        outcomes
    }

    /// Whether `command` would make the writer wait for the disk.
    pub fn is_cold(&self, command: &Command) -> bool {
        command.reads().is_some_and(|position| !self.store.is_recent(position))
    }

    /// Like [`submit`](Self::submit), once the records that `commands` need are in the caches.
    pub fn warm_and_submit(
        &self,
        commands: Vec<Command>,
        request_bytes: usize,
    ) -> oneshot::Receiver<Outcomes> {
        let (reply, outcomes) = oneshot::channel();
        let bytes = request_bytes + COMMAND_BYTES * commands.len();
        let expected = self.writer.expect(bytes);
        let (store, writer) = (self.store.clone(), self.writer.clone());
        self.tasks.spawn_blocking(move || {
            let mut reader = store.reader();
            // A read that fails here fails again in the writer, which knows what to do about it.
            for position in commands.iter().filter_map(Command::reads) {
                if let Ok(Some(record)) = reader.record(position) {
                    _ = reader.original(record.content);
                }
            }
            writer.push(Submission { bytes, commands, reply });
            drop(expected);
        });
        outcomes
    }

    /// Queues `command` at once and by itself, and gives its outcome once it is durable.
    pub fn apply(
        &self,
        command: Command,
    ) -> impl Future<Output = Result<Outcome, Failure>> + use<> {
        let outcomes = match self.is_cold(&command) {
            true => self.warm_and_submit(vec![command], 0),
            false => self.submit(vec![command], 0),
        };
        async move {
            let outcome = outcomes.await.ok().and_then(|mut outcomes| outcomes.pop());
            Ok(outcome.ok_or(Failure::Stopping)??)
        }
    }

    /// Queues `proposal` at once, behind every offset committed so far, and gives its output once it
    /// is durable.
    pub fn propose<P: Proposal>(
        &self,
        proposal: P,
    ) -> impl Future<Output = Result<P::Output, Failure>> + use<P> {
        self.propose_holding(proposal, 0)
    }

    /// Like [`propose`](Self::propose), for one that holds `bytes` of a client's.
    pub fn propose_holding<P: Proposal>(
        &self,
        proposal: P,
        bytes: usize,
    ) -> impl Future<Output = Result<P::Output, Failure>> + use<P> {
        let outcomes = self.submit_behind_offsets(proposal.into(), bytes);
        async move {
            let last = outcomes.await.ok().and_then(|mut outcomes| outcomes.pop());
            Ok(P::output(last.ok_or(Failure::Stopping)??))
        }
    }

    /// Queues `command` behind every offset committed so far. Its outcome is the last.
    pub fn submit_behind_offsets(
        &self,
        command: Command,
        request_bytes: usize,
    ) -> oneshot::Receiver<Outcomes> {
        self.trailing_offsets.drain(|mut commands| {
            commands.push(command);
            self.submit(commands, request_bytes)
        })
    }

    /// Makes every offset committed so far durable, and so visible in the store.
    pub async fn write_offsets(&self) -> Result<(), Failure> {
        let written = self.trailing_offsets.drain(|commands| self.submit(commands, 0));
        written.await.map(drop).map_err(|_| Failure::Stopping)
    }

    /// Commits an offset that nobody waits for.
    pub fn commit_unawaited(&self, group: Name, queue: Queue, offset: QueueOffset) {
        // While the disk stalls they would pile up unseen. The writer's queue has a bound.
        if self.trailing_offsets.commit(group, queue, offset) >= MOST_TRAILING {
            self.trailing_offsets.drain(|commands| self.submit(commands, 32 * MOST_TRAILING));
        }
    }

    /// Moves a group to `offsets`, whether or not its members are running.
    pub async fn reset_offsets(
        &self,
        group: Name,
        offsets: Vec<(Queue, QueueOffset)>,
        deed: Deed,
    ) -> Result<(), Failure> {
        // From here on their commits from before the reset are ignored, and their next pull is sent
        // to the new offset.
        for member in self.clients.consumers(&group) {
            member.redirect(&group, &offsets);
        }
        self.propose(Audited::new(deed, MoveOffsets { group, offsets: offsets.clone() })).await?;
        offsets.into_iter().for_each(|(queue, _)| self.arrivals.announce(queue));
        Ok(())
    }

    /// Runs `read` where it may wait for the disk.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Store) -> halfmoon_store::Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        let store = self.store.clone();
        match self.tasks.spawn_blocking(move || read(&store)).await {
            Ok(result) => Ok(result?),
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            Err(_) => Err(Failure::Stopping),
        }
    }

    /// Acts on a batch that has become durable, and has `reply` answer those who waited for it.
    pub fn release(&self, Durable { effects, tallies, took }: Durable, reply: impl FnOnce()) {
        if let Some(took) = took {
            self.vitals.count_batch(&tallies, took);
            self.traffic.count_sends(&tallies);
        }
        let mut grown = Vec::new();
        for effect in effects {
            match effect {
                Effect::Arrival(queue) => grown.push(queue),
                Effect::CheckDue { group, at } => self.due_checks.expect(&group, at),
                Effect::Standing { group, queue, standing } => {
                    self.update_standing(group, queue, standing)
                }
                Effect::JobStarted => self.job_started.notify_one(),
                Effect::UsersChanged(users) => self.follow_users(users),
                Effect::Loss(loss) => warn!(topic = %loss.topic, "retention {loss}"),
                Effect::Trouble(trouble) => self.warnings.count(trouble),
            }
        }
        // Producers wait for their replies before they send more, so those leave before pulls wake.
        reply();
        grown.into_iter().for_each(|queue| self.arrivals.announce(queue));
    }
}
