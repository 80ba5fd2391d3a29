//! Carrying dead letters over. Each copy names its source, so what has been carried is read from
//! Halfmoon itself, and a run that was cut short goes on where it stopped.

use anyhow::{Result, ensure};
use foldhash::HashSet;
use futures_util::future::try_join_all;
use halfmoon_protocol::remoting::bodies::permission;
use halfmoon_protocol::remoting::codes::request;
use halfmoon_protocol::remoting::headers::{self, Pull, Pulled};
use halfmoon_protocol::remoting::record::Record;
use halfmoon_protocol::remoting::tools::{TOOLS_GROUP, TopicSettings};
use halfmoon_protocol::remoting::{Frame, PullFlags, SysFlag};
use halfmoon_protocol::{Name, OffsetId, names, properties};

use super::brokers::{Broker, Brokers, queues};
use crate::terminal::{Plain, count, remark, say};

/// On a copy, the offset id of the old broker's dead letter.
const CARRIED_FROM: &str = "CARRIED_FROM";
const PAGE_MESSAGES: i32 = 32;

pub async fn run(brokers: &Brokers) -> Result<()> {
    let carry = async |page: Vec<Record>| {
        try_join_all(page.into_iter().map(|letter| carry(&brokers.new, letter))).await.map(drop)
    };
    let carried = with_uncarried(brokers, carry).await?;
    if carried.is_empty() {
        return say("No dead letter is left to carry over.");
    }
    carried.iter().try_for_each(|(group, letters)| {
        say(format!("Carried over {} of {}.", count(*letters, "dead letter"), Plain(group)))
    })
}

/// Gives `visit` the dead letters that Halfmoon lacks, and says how many each group had.
pub async fn with_uncarried(
    Brokers { old, new }: &Brokers,
    mut visit: impl AsyncFnMut(Vec<Record>) -> Result<()>,
) -> Result<Vec<(Name, u64)>> {
    let (known, mut counts) = (new.topics().await?, Vec::new());
    for (name, topic) in old.topics().await? {
        let Some(group) = names::group_of_dead_letter_topic(&name) else { continue };
        if let Some(reader) = old.readers(&topic).await?.first() {
            let (name, reader) = (Plain(&name), Plain(reader));
            remark(format!(
                "{name} is not carried over, because {reader} reads it and would get each letter \
                 twice. If that group is out of use, delete it on the old broker."
            ));
            continue;
        }
        let mut carried = HashSet::<OffsetId>::default();
        if let Some(copies) = known.get(&name) {
            let source = |copy: &Record| copy.message.properties.get(CARRIED_FROM)?.parse().ok();
            let note = async |page: Vec<Record>| {
                carried.extend(page.iter().filter_map::<OffsetId, _>(source));
                Ok(())
            };
            read_all(new, copies, note).await?;
        }
        let mut uncarried = 0;
        let sift = async |mut page: Vec<Record>| {
            page.retain(|letter| !carried.contains(&letter.offset_id()));
            uncarried += page.len() as u64;
            visit(page).await
        };
        read_all(old, &topic, sift).await?;
        counts.extend((uncarried > 0).then(|| (group.into(), uncarried)));
    }
    Ok(counts)
}

async fn read_all(
    broker: &Broker,
    topic: &TopicSettings,
    mut visit: impl AsyncFnMut(Vec<Record>) -> Result<()>,
) -> Result<()> {
    let (name, address) = (&topic.topic_name, broker.0.address());
    ensure!(
        topic.perm & permission::READ != 0,
        "{name} is closed to consumers; run `mqadmin updateTopicPerm -b {address} -t {name} -p 6`"
    );
    for queue in queues(topic) {
        let mut left = broker.held(&queue).await?;
        while !left.is_empty() {
            let pull = Pull {
                group: TOOLS_GROUP.into(),
                topic: name.clone(),
                queue: queue.queue,
                offset: left.start.0 as i64,
                max_messages: PAGE_MESSAGES,
                flags: PullFlags { has_subscription: true, ..PullFlags::default() },
                expression: Some("*".into()),
                expression_type: Some("TAG".into()),
                ..Pull::default()
            };
            let page = broker.tell(request::PULL, &pull).await?;
            left.start = page.header::<Pulled>()?.next;
            visit(Record::decode_all(page.body)?).await?;
        }
    }
    Ok(())
}

async fn carry(to: &Broker, letter: Record) -> Result<()> {
    let source = letter.offset_id().to_string();
    let Record { mut message, redeliveries, .. } = letter;
    message.properties.set(CARRIED_FROM, &source);
    // Tools would dial the old broker for it.
    message.properties.remove(properties::ORIGINAL_OFFSET_ID);
    let header = headers::Send {
        topic: message.topic,
        sys_flag: SysFlag::default().with_compression(message.compression),
        born_at: message.born_at,
        flag: message.flag,
        properties: message.properties,
        redeliveries: redeliveries.try_into().ok(),
        ..headers::Send::default()
    };
    Ok(to
        .0
        .call(Frame::request(request::SEND_V2, &header).with_body(message.body))
        .await
        .map(drop)?)
}
