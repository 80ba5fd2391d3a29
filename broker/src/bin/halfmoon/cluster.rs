//! `halfmoon cluster`: status, add, remove, transfer and verify.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use halfmoon_client::admin::Admin;
use halfmoon_protocol::api::{self, NodeRole};
use itertools::Itertools;

use crate::config::node_address;
use crate::examples;
use crate::remote::{Api, Why};
use crate::terminal::Column::{Elastic, Number, Text};
use crate::terminal::{Paint, Plain, Table, confirm, count, remark, say, words};

const ASK_EVERY: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(30);

/// See and change the nodes that replicate a broker
#[derive(clap::Args)]
pub struct Cluster {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    api: Api,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List the nodes of every shard, with who leads and who is behind
    #[command(after_help = examples(&[("halfmoon cluster status", "through any node")]))]
    Status,
    /// Take in an empty node that is running at a new address
    #[command(after_help = examples(&[("halfmoon cluster add 10.0.0.4", "it copies the data, then votes")]))]
    Add {
        /// The node's host, and its --cluster-port if that is not 9878
        #[arg(value_name = "HOST[:PORT]", value_parser = node_address)]
        node: String,
        #[command(flatten)]
        why: Why,
    },
    /// Remove a node for good
    #[command(after_help = examples(&[("halfmoon cluster remove 10.0.0.1", "running or not")]))]
    Remove {
        /// The node, as `halfmoon cluster status` names it
        #[arg(value_name = "HOST[:PORT]", value_parser = node_address)]
        node: String,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        why: Why,
    },
    /// Make another node the leader
    #[command(after_help = examples(&[
        ("halfmoon cluster transfer", "to the follower that lacks least"),
        ("halfmoon cluster transfer 10.0.0.2", "to this one"),
    ]))]
    Transfer {
        /// The next leader
        #[arg(value_name = "HOST[:PORT]", value_parser = node_address)]
        node: Option<String>,
        #[command(flatten)]
        why: Why,
    },
    /// Check that every node holds the same state, while traffic goes on
    #[command(after_help = examples(&[("halfmoon cluster verify", "each node reads all its data once")]))]
    Verify,
}

impl Cluster {
    pub async fn run(self) -> Result<()> {
        let Self { verb, api } = self;
        let admin = api.admin()?;
        match verb {
            Verb::Status => match &admin.shards().await?[..] {
                [api::Shard { cluster: Some(cluster), .. }] => api.print(cluster, show),
                // The broker says why it has no nodes.
                [] => api.print(&admin.cluster().await?, show),
                shards => api.print(&shards, |shards| show_shards(shards)),
            },
            Verb::Add { node, why } => {
                api.print(&why.given_to(&admin).add_node(&node).await?, show)
            }
            Verb::Remove { node, yes, why } => {
                confirm(&format!("Remove {node} from the cluster?"), yes)?;
                api.print(&why.given_to(&admin).remove_node(&node).await?, show)
            }
            Verb::Transfer { node, why } => {
                api.print(&transfer(&why.given_to(&admin), node).await?, show)
            }
            Verb::Verify => api.print(&verify(&admin).await?, |cluster| {
                say(format!(
                    "All {} hold the same state.",
                    count(cluster.nodes.len() as u64, "node")
                )
                .good())
            }),
        }
    }
}

fn show(cluster: &api::Cluster) -> Result<()> {
    let columns =
        [Text("NODE"), Text("ROLE"), Number("BEHIND"), Text("RELEASE"), Elastic("TROUBLE")];
    let mut table = Table::new(&columns);
    for api::ClusterNode { address, role, lag, release, trouble, .. } in &cluster.nodes {
        let lag = lag.map_or("all".into(), |lag| lag.to_string());
        let [release, trouble] = [release, trouble].map(|it| it.as_deref().unwrap_or_default());
        table.row(&[address, &words(role), &lag, &release, &trouble]);
    }
    table.print()?;
    remark(match cluster.spare_nodes {
        0 => "\nThe cluster cannot spare a node.".wary(),
        spare => format!("\nThe cluster can spare {}.", count(spare, "node")).faint(),
    });
    Ok(())
}

fn show_shards(shards: &[api::Shard]) -> Result<()> {
    for (index, api::Shard { name, trouble, cluster }) in shards.iter().enumerate() {
        say(format!("{}Shard {}", if index > 0 { "\n" } else { "" }, Plain(name).strong()))?;
        trouble.iter().try_for_each(|it| say(format!("It is away: {}", Plain(it)).bad()))?;
        cluster.iter().try_for_each(show)?;
    }
    Ok(())
}

async fn transfer(admin: &Admin, to: Option<String>) -> Result<api::Cluster> {
    let mut term = admin.cluster().await?.term;
    let api::NodeAddress { address } = admin.transfer_leadership(&api::Transfer { to }).await?;
    let (began, again) = (Instant::now(), api::Transfer { to: Some(address.clone()) });
    while began.elapsed() < PATIENCE {
        if let Ok(cluster) = admin.cluster().await {
            if cluster.nodes.iter().any(|it| it.role == NodeRole::Leader && it.address == address) {
                return Ok(cluster);
            }
            // A third node may have won the election.
            if cluster.term > term && admin.transfer_leadership(&again).await.is_ok() {
                term = cluster.term;
            }
        }
        tokio::time::sleep(ASK_EVERY).await;
    }
    bail!("{address} did not take over; see `halfmoon cluster status`")
}

async fn verify(admin: &Admin) -> Result<api::Cluster> {
    let mut wanted = admin.start_digests().await?.entry;
    remark("Each node is reading all its data. Ctrl-C stops the wait, but not them.".faint());
    let mut all_answered_at = Instant::now();
    loop {
        let cluster = admin.cluster().await?;
        let mut silent = cluster.nodes.iter().filter(|it| it.release.is_none());
        match silent.find_map(|it| Some((&it.address, it.trouble.as_ref()?))) {
            None => all_answered_at = Instant::now(),
            Some((address, trouble)) => ensure!(
                all_answered_at.elapsed() < PATIENCE,
                "{address} cannot be asked: {trouble}; bring it back, or remove it"
            ),
        }
        let digests =
            cluster.nodes.iter().filter_map(|it| Some((it.digest.as_ref()?, &it.address)));
        // Someone else may have asked since.
        wanted = digests.clone().map(|(digest, _)| digest.entry).fold(wanted, u64::max);
        let ready: Vec<_> = digests.filter(|(digest, _)| digest.entry == wanted).collect();
        if ready.len() == cluster.nodes.len() {
            ensure!(
                ready.iter().map(|(digest, _)| digest).all_equal(),
                "the nodes differ ({}); keep a copy of the odd one's data directory, and start it \
                 with an empty one",
                ready.iter().map(|(it, node)| format!("{node} has {:.8}", it.hash)).join(", ")
            );
            return Ok(cluster);
        }
        tokio::time::sleep(5 * ASK_EVERY).await;
    }
}
