//! Giving Halfmoon the old broker's topics and groups. A topic that it has already is left alone.

use anyhow::{Result, anyhow};
use halfmoon_protocol::names;
use halfmoon_protocol::remoting::Frame;
use halfmoon_protocol::remoting::bodies::permission;
use halfmoon_protocol::remoting::codes::request;
use halfmoon_protocol::remoting::headers::{CommitOffset, PutTopic};
use halfmoon_protocol::remoting::tools::{GroupSettings, MESSAGE_TYPE, TopicSettings};

use super::brokers::{Broker, Brokers, queue};
use crate::terminal::{Plain, count, remark, say};

pub async fn run(brokers: &Brokers) -> Result<()> {
    let groups = count(copy_groups(brokers).await?, "group");
    let topics = count(copy_topics(brokers).await?, "topic");
    say(format!("Checked {groups} and created {topics}. New topics are closed to producers."))
}

/// Running consumers may have created their groups here already, since they greet every broker.
async fn copy_groups(Brokers { old, new }: &Brokers) -> Result<u64> {
    let (mut known, groups) = (new.groups().await?, old.groups().await?);
    for (name, group) in &groups {
        // Apache RocketMQ lets push consumers ignore these, so copying them would change behaviour.
        if group.max_retries().is_some() || group.retry_delays_ms().is_some() {
            let name = Plain(name);
            remark(format!("The retry settings of {name} are left out: see `halfmoon group set`."));
        }
        let mut settings = match known.remove(name) {
            Some(here) if here.consume_enable == group.consume_enable => continue,
            Some(here) => here,
            None => GroupSettings::new(name.clone(), true, None, &[]),
        };
        settings.consume_enable = group.consume_enable;
        let put = new.0.call(Frame::request(request::PUT_GROUP, &()).with_json(&settings));
        put.await.map_err(|error| anyhow!("cannot copy the group {name}: {error}"))?;
    }
    Ok(groups.len() as u64)
}

async fn copy_topics(Brokers { old, new }: &Brokers) -> Result<u64> {
    let (known, mut created) = (new.topics().await?, 0);
    for (name, topic) in
        old.topics().await?.iter().filter(|(name, _)| names::owning_group(name).is_none())
    {
        if !known.contains_key(name) {
            let put = create_closed(new, topic).await;
            put.map_err(|error| anyhow!("cannot create the topic {name}: {error}"))?;
            created += 1;
        }
        // A group with an offset in one queue starts at the oldest message in all of them, however
        // late it comes online and wherever its own settings would have started it.
        let first = queue(name, 0);
        for group in old.readers(topic).await? {
            if new.committed(&group, &first).await?.is_none() {
                let offset = new.held(&first).await?.start.0 as i64;
                let start = CommitOffset { group, topic: name.clone(), queue: first.queue, offset };
                new.tell(request::COMMIT_OFFSET, &start).await?;
            }
        }
    }
    Ok(created)
}

/// Consumers that keep their own offsets start at the end of a queue that is new to them, so they
/// must have seen it before anything is written.
async fn create_closed(broker: &Broker, topic: &TopicSettings) -> Result<()> {
    let header = PutTopic {
        topic: topic.topic_name.clone(),
        read_queues: topic.read_queue_nums,
        write_queues: topic.write_queue_nums,
        permissions: topic.perm & permission::READ,
        ..PutTopic::default()
    };
    let mut put = Frame::request(request::PUT_TOPIC, &header);
    if let Some(kind) = topic.attributes.get(MESSAGE_TYPE) {
        put.fields.push_text("attributes", &format!("+{MESSAGE_TYPE}={kind}"));
    }
    Ok(broker.0.call(put).await.map(drop)?)
}
