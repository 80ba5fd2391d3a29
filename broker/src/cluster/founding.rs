//! How nodes that have never been in a group become one, with no command from an operator.
//!
//! A group is founded only when every listed node has answered, and none has been in one. So a node
//! that has lost its disk can never found a second group: it finds the first, or waits. The founder is
//! the node that has a single broker's data, or else the one with the lowest id.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;
use tracing::info;

use super::{ClusterError, Node, raft};

const ASK_EVERY: Duration = Duration::from_millis(200);

/// Returns once there is a group. If another node founded it, its leader will call.
pub(super) async fn settle(node: &Node) -> Result<(), ClusterError> {
    let (addresses, own) = (&node.settings().cluster.nodes, node.report());
    if !own.is_blank {
        return Ok(());
    }
    let mut last_told = Vec::new();
    loop {
        let answers = join_all(addresses.iter().map(|address| node.probe(address))).await;
        let (mut reports, mut silent) = (BTreeMap::new(), Vec::new());
        for (address, answer) in addresses.iter().zip(answers) {
            match answer {
                Ok(report) => _ = reports.insert(report.id, (address.clone(), report)),
                Err(error) => silent.push(format!("{address} ({error})")),
            }
        }
        let others = || reports.values().filter(|(_, report)| report.id != own.id);
        if own.has_data
            && let Some((other, _)) = others().find(|(_, it)| it.has_data || !it.is_blank)
        {
            let dir = node.settings().data_dir.clone();
            return Err(ClusterError::HasData { dir, other: other.clone() });
        } else if others().any(|(_, report)| !report.is_blank) {
            info!("joining the cluster; a node at a new address needs `halfmoon cluster add`");
            return Ok(());
        } else if !silent.is_empty() {
            if silent != last_told {
                info!("a new cluster needs all its nodes; waiting for {}", silent.join(", "));
                last_told = silent;
            }
        } else if !reports.contains_key(&own.id) {
            return Err(ClusterError::NotListed);
        } else if own.has_data || others().all(|(_, other)| !other.has_data && other.id > own.id) {
            // A broker with data serves on alone, as safe as it was, until the others have copied it.
            let voters =
                reports.keys().copied().filter(|&id| id == own.id || !own.has_data).collect();
            let nodes = reports.into_iter().map(|(id, (address, _))| (id, address)).collect();
            let policy = node.settings().policy.clone();
            node.require_users().await?;
            info!("founding the cluster");
            return Ok(raft::found(&node.log, &node.machine, nodes, voters, policy).await?);
        }
        sleep(ASK_EVERY).await;
    }
}
