//! Seeing and changing who is in the cluster.

use halfmoon_protocol::api::{self, Act};
use halfmoon_store::tables::Actor;

use super::{Admin, Result};
use crate::cluster::{Group, MemberError};
use crate::rules::Tick;

impl Admin {
    fn group_of_nodes(&self) -> Result<&Group> {
        Ok(self.broker.cluster.as_ref().ok_or(MemberError::NoCluster)?)
    }

    /// Members change in an entry of their own, so the record cannot share a write with the act.
    async fn record(&self, actor: Actor, act: Act, address: &str) -> Result<()> {
        self.audited(actor, act, address, String::new(), Tick).await
    }

    pub async fn cluster(&self) -> Result<api::Cluster> {
        Ok(self.group_of_nodes()?.status().await?)
    }

    /// This shard alone, or none if the broker is not replicated.
    pub async fn shards(&self) -> Result<Vec<api::Shard>> {
        let Some(group) = &self.broker.cluster else { return Ok(Vec::new()) };
        let (name, cluster) = (self.settings().broker_name.clone(), group.status().await?);
        Ok(vec![api::Shard { name, trouble: None, cluster: Some(cluster) }])
    }

    pub async fn add_node(&self, address: &str, actor: Actor) -> Result<api::Cluster> {
        self.group_of_nodes()?.add(address).await?;
        self.record(actor, Act::AddNode, address).await?;
        self.cluster().await
    }

    pub async fn remove_node(&self, address: &str, actor: Actor) -> Result<api::Cluster> {
        self.group_of_nodes()?.remove(address).await?;
        self.record(actor, Act::RemoveNode, address).await?;
        self.cluster().await
    }

    pub async fn transfer(&self, to: Option<&str>, actor: Actor) -> Result<api::NodeAddress> {
        let group = self.group_of_nodes()?;
        let successor = group.candidate(to).await?;
        self.record(actor, Act::TransferLeadership, &successor.address).await?;
        group.hand_over(&successor)?;
        Ok(api::NodeAddress { address: successor.address })
    }

    pub async fn start_digests(&self) -> Result<api::DigestsStarted> {
        Ok(api::DigestsStarted { entry: self.group_of_nodes()?.start_digest().await? })
    }
}
