//! `halfmoon send`: one message from an argument, or one for each line of standard input.

use std::io::{self, IsTerminal};
use std::mem;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, future};
use halfmoon_client::{Client, Message, Receipt};
use halfmoon_protocol::{Name, limits};
use serde_json::json;
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead};

use crate::remote::{NameServer, topic_name};
use crate::terminal::{Paint, count, remark, say, say_json};
use crate::{examples, times};

/// Sends that wait together share one write to the broker's disk.
const IN_FLIGHT: usize = 64;

/// Send a message, or one for each line of standard input
#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("halfmoon send orders 'order 17 paid' --tag paid --key order-17", "one message"),
    ("halfmoon send orders 'order 17 expired' --delay 30m", "held back for half an hour"),
    ("halfmoon send orders --order-by import < orders.jsonl", "a message for each line, in order"),
]))]
pub struct Send {
    /// The topic to send to
    #[arg(value_parser = topic_name)]
    topic: Name,
    /// The body. Without it, each line of standard input that is not empty is one
    body: Option<String>,
    /// The tag that consumers filter by
    #[arg(short, long)]
    tag: Option<String>,
    /// A business key, such as an order number. May be repeated
    #[arg(short, long)]
    key: Vec<String>,
    /// A property that SQL filters can test. May be repeated
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = property)]
    property: Vec<(String, String)>,
    /// Keep it in order with all other messages that have this key
    #[arg(long, value_name = "KEY")]
    order_by: Option<String>,
    /// Hold it back for this long, as in 30s or 2h
    #[arg(long, value_name = "DURATION", value_parser = times::parse_wait)]
    delay: Option<Duration>,
    /// Print a line of JSON for each message that is stored
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: NameServer,
}

fn property(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').ok_or(anyhow!("write it like region=eu"))?;
    Ok((name.trim().into(), value.into()))
}

impl Send {
    pub async fn run(self) -> Result<()> {
        let client = self.server.connect().await?;
        let Some(body) = &self.body else { return self.send_lines(&client).await };
        let receipt = client.send(self.message(body.clone().into())).await?;
        if self.json {
            return self.say_receipt(&receipt);
        }
        let place = match self.delay {
            Some(delay) => format!("(due in {})", times::duration(delay)),
            None => format!("(queue {}, offset {})", receipt.queue(), receipt.offset()),
        };
        say(format!("Sent {} to {} {}", receipt.id(), self.topic.strong(), place.faint()))
    }

    async fn send_lines(&self, client: &Client) -> Result<()> {
        if io::stdin().is_terminal() {
            remark("Type a message on each line. Ctrl-D ends.".faint());
        }
        let in_flight = if self.order_by.is_some() { 1 } else { IN_FLIGHT };
        let receipts = lines().map_ok(|(number, line)| async move {
            let sent = client.send(self.message(line)).await;
            sent.map_err(|error| anyhow!("stopped at line {number}: {error}"))
        });
        // A line that cannot be read fails in its turn, after those before it are stored.
        let mut receipts = pin!(receipts.map(async |send| send?.await).buffered(in_flight));
        let (mut sent, mut is_read) = (0, self.json);
        while let Some(receipt) = receipts.try_next().await? {
            sent += 1;
            // The rest must still be sent when nobody reads the receipts any more.
            is_read = is_read && self.say_receipt(&receipt).is_ok();
        }
        match self.json {
            true => Ok(()),
            false => say(format!("Sent {} to {}.", count(sent, "message"), self.topic.strong())),
        }
    }

    fn message(&self, body: Bytes) -> Message {
        let mut message = Message::new(&self.topic, body);
        message = self.tag.iter().fold(message, Message::tag);
        message = self.key.iter().fold(message, Message::key);
        message = self.order_by.iter().fold(message, Message::order_by);
        message = self.delay.into_iter().fold(message, Message::delay);
        self.property.iter().fold(message, |message, (name, value)| message.property(name, value))
    }

    fn say_receipt(&self, receipt: &Receipt) -> Result<()> {
        say_json(&json!({
            "id": receipt.id(),
            "offset_id": receipt.offset_id(),
            "topic": self.topic,
            "queue": receipt.queue(),
            "offset": self.delay.is_none().then(|| receipt.offset()),
        }))
    }
}

/// Each line of standard input that is not empty, with its number.
fn lines() -> impl Stream<Item = Result<(usize, Bytes)>> {
    let codec = AnyDelimiterCodec::new_with_max_length(b"\n".into(), vec![], limits::BODY_BYTES);
    let lines = FramedRead::new(tokio::io::stdin(), codec).enumerate().map(|(index, line)| {
        let number = index + 1;
        let line = line.map_err(|error| match error {
            AnyDelimiterCodecError::Io(error) => anyhow!("cannot read standard input: {error}"),
            _ => anyhow!("stopped at line {number}: it is over 4 MiB; send a shorter message"),
        })?;
        if number == 1 && matches!(line[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
            bail!(
                "nothing was sent, as the input begins with a UTF-16 byte order mark; \
                 save it as UTF-8, or pipe it through `iconv -f UTF-16 -t UTF-8`"
            );
        }
        let text = line.strip_suffix(b"\r").unwrap_or(&line);
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        Ok((number, line.slice_ref(text)))
    });
    // Lines are sent ahead of their turn, so none may follow one that is refused.
    let lines = lines.scan(false, |has_failed, line| {
        future::ready((!mem::replace(has_failed, line.is_err())).then_some(line))
    });
    lines.try_filter(|(_, line)| future::ready(!line.is_empty()))
}
