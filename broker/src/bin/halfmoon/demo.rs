//! `halfmoon demo`: the life of a transactional message, played on a throwaway broker.
//!
//! A real producer and a real consumer talk to a real broker over loopback. Each line is printed
//! when the thing that it tells of has been seen, and the demo fails if anything else happens.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::StreamExt;
use halfmoon::{Policy, Server, Settings};
use halfmoon_client::admin::{Admin, api};
use halfmoon_client::{
    Client, Delivery, Message, Messages, Outcome, Received, StartAt, Transaction,
    TransactionalProducer,
};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::serve::stop_signal;
use crate::terminal::{Paint, count, say};

const TOPIC: &str = "orders";
const GROUP: &str = "shipping";
const FIRST_CHECK: Duration = Duration::from_secs(2);
const RETRY_DELAY: Duration = Duration::from_millis(100);
/// How long the story waits for anything before it calls itself broken.
const PATIENCE: Duration = Duration::from_secs(30);

pub async fn run() -> Result<()> {
    let interrupted = stop_signal()?;
    let data_dir =
        tempfile::Builder::new().prefix("halfmoon-demo-").tempdir().map_err(|error| {
            anyhow!(
                "cannot make a temporary directory: {error}; set TMPDIR to one that is writable"
            )
        })?;
    let policy =
        Policy { first_check: FIRST_CHECK, delay_levels: vec![RETRY_DELAY], ..Policy::default() };
    let settings = Settings { policy, ..Settings::on_free_ports(data_dir.path()) };
    let server = Server::bind(settings).await?;
    let (name_server, http) = (server.addresses().namesrv, server.addresses().http);
    let stop = CancellationToken::new();
    let (served, told) = tokio::join!(server.run(stop.clone().cancelled_owned()), async {
        let _stop_broker = stop.drop_guard_ref();
        let story = async { Story::begin(name_server, http).await?.tell().await };
        tokio::select! {
            told = story => told,
            () = interrupted => Ok(()),
        }
    });
    served?;
    told
}

/// A shop that saves orders in its database, and a warehouse that must ship exactly those.
struct Story {
    client: Client,
    admin: Admin,
    shop: TransactionalProducer,
    /// The shop's database: the orders whose local transaction committed.
    database: Arc<Mutex<BTreeSet<String>>>,
    /// Each order that the broker has asked about, with the shop's answer.
    checks: mpsc::UnboundedReceiver<(String, Outcome)>,
    warehouse: Messages,
    shipped: Vec<String>,
    started: Instant,
}

impl Story {
    async fn begin(name_server: impl Display, http: impl Display) -> Result<Self> {
        let admin = Admin::new(&http.to_string())?;
        admin.create_topic(&api::NewTopic { name: TOPIC.into(), queues: Some(1) }).await?;
        let client = halfmoon_client::connect(name_server.to_string()).await?;
        let database = Arc::new(Mutex::new(BTreeSet::new()));
        let (report, checks) = mpsc::unbounded_channel();
        let saved = Arc::clone(&database);
        let check = move |half: Received| {
            let is_saved = saved.lock().contains(&order_in(&half));
            let outcome = if is_saved { Outcome::Commit } else { Outcome::Rollback };
            let _ = report.send((order_in(&half), outcome));
            async move { Ok(outcome) }
        };
        let shop = client.transactional_producer("shop", [TOPIC], check).await?;
        let warehouse = client.consumer(GROUP).subscribe(TOPIC).stream().await?;
        say("A shop saves orders in its database. A warehouse must ship exactly those.".strong())?;
        say(format!("Between them is a throwaway broker on {name_server}, with short timers."))?;
        let (shipped, started) = (Vec::new(), Instant::now());
        Ok(Self { client, admin, shop, database, checks, warehouse, shipped, started })
    }

    async fn tell(mut self) -> Result<()> {
        chapter("1. A commit").await?;
        self.buy("order-1").await?;
        self.ship("order-1").await?;
        chapter("2. A rollback").await?;
        self.sell_out("order-2").await?;
        chapter("3. A lost verdict").await?;
        self.lose_verdict("order-3").await?;
        self.ship("order-3").await?;
        chapter("4. Retries, then a dead letter").await?;
        self.buy("order-4").await?;
        let letter = self.fail_until_dead("order-4").await?;
        chapter("5. A replay").await?;
        self.replay(letter).await?;
        self.ship("order-4").await?;
        chapter("The audit").await?;
        self.audit().await
    }

    async fn prepare(&self, order: &'static str) -> Result<Transaction> {
        let transaction = self.shop.prepare(Message::new(TOPIC, order).key(order)).await?;
        self.line(Shop, format!("sends {order} as a half message: on disk, but not yet visible"))?;
        Ok(transaction)
    }

    async fn buy(&self, order: &'static str) -> Result<()> {
        let transaction = self.prepare(order).await?;
        self.database.lock().insert(order.into());
        transaction.commit_durably().await?;
        self.line(Shop, format!("saves {order} in its database, and {}", "commits".good()))
    }

    async fn sell_out(&self, order: &'static str) -> Result<()> {
        self.prepare(order).await?.rollback_durably().await?;
        self.line(Shop, format!("finds the item sold out, and {}", "rolls back".wary()))
    }

    async fn lose_verdict(&mut self, order: &'static str) -> Result<()> {
        let transaction = self.prepare(order).await?;
        self.database.lock().insert(order.into());
        drop(transaction);
        self.line(Shop, format!("saves {order}, but {}", "its verdict is never sent".bad()))?;
        let check = patiently("a check", self.checks.recv()).await?;
        ensure!(check == (order.into(), Outcome::Commit), "the check went wrong: {check:?}");
        self.line(Broker, format!("has heard nothing, so it asks the shop about {order}"))?;
        self.line(Shop, format!("finds {order} in its database, and answers {}", "commit".good()))
    }

    async fn receive(&mut self, order: &str) -> Result<Delivery> {
        let delivery = patiently(order, self.warehouse.next()).await?;
        ensure!(order_in(&delivery) == order, "{} came instead of {order}", order_in(&delivery));
        Ok(delivery)
    }

    async fn ship(&mut self, order: &str) -> Result<()> {
        self.receive(order).await?.ack();
        self.shipped.push(order.into());
        self.line(Warehouse, format!("receives {order}, and {}", "ships it".good()))
    }

    async fn fail_until_dead(&mut self, order: &str) -> Result<api::DeadLetter> {
        self.receive(order).await?.retry_later();
        self.line(Warehouse, format!("receives {order}, but {}", "the printer is jammed".bad()))?;
        let admin = self.admin.clone();
        let mut death = Box::pin(first_dead_letter(&admin));
        let letter = loop {
            let retry = tokio::select! {
                letter = &mut death => break letter?,
                retry = self.receive(order) => retry?,
            };
            let number = retry.redeliveries();
            if number <= 2 || number % 8 == 0 {
                self.line(Warehouse, format!("gets retry {number} of {order}, and fails again"))?;
            }
            retry.retry_later();
        };
        let (deliveries, dead) = (letter.deliveries, "dead letter".wary());
        self.line(Broker, format!("stops after {deliveries} deliveries, and keeps a {dead}"))?;
        Ok(letter)
    }

    async fn replay(&self, letter: api::DeadLetter) -> Result<()> {
        let command = format!("halfmoon dlq replay {GROUP} --all");
        self.line(Operator, format!("fixes the printer: {}", command.strong()))?;
        let replay = api::NewJob::for_all(api::Action::Replay, Some(GROUP.into()));
        let job = self.admin.start_job(&replay).await?;
        let job = crate::job::watch(&self.admin, job, |_| {}).await?;
        let (letters, keys) = (count(job.done, "dead letter"), letter.keys.join(" "));
        self.line(Broker, format!("returns {letters} ({keys}) to the warehouse alone"))
    }

    async fn audit(self) -> Result<()> {
        let auditor = self.client.consumer("audit").broadcast().start_at(StartAt::Oldest);
        let mut messages = auditor.subscribe(TOPIC).stream().await?;
        let mut in_topic = Vec::new();
        for _ in 0..self.admin.topic(TOPIC).await?.topic.messages {
            let message = patiently("the topic's messages", messages.next()).await?;
            in_topic.push(order_in(&message));
            message.ack();
        }
        messages.shutdown().await?;
        self.warehouse.shutdown().await?;
        let saved = Vec::from_iter(self.database.lock().iter().cloned());
        say(format!("  in the database  {}", saved.join(", ")))?;
        say(format!("  in the topic     {}", in_topic.join(", ")))?;
        say(format!("  shipped          {}", self.shipped.join(", ")))?;
        ensure!(saved == in_topic && saved == self.shipped, "the three lists differ");
        say("\nEvery saved order was shipped, and no other.".good())?;
        say(format!("To run a broker of your own: {}", "halfmoon serve".strong()))
    }

    fn line(&self, actor: Actor, what: String) -> Result<()> {
        let at = format!("{:5.1}s", self.started.elapsed().as_secs_f32()).faint();
        let actor = format!("{:9}", format!("{actor:?}").to_lowercase()).accent();
        say(format!("{at}  {actor}  {what}"))
    }
}

#[derive(Debug)]
enum Actor {
    Shop,
    Broker,
    Warehouse,
    Operator,
}

use Actor::{Broker, Operator, Shop, Warehouse};

async fn chapter(title: &str) -> Result<()> {
    // Time to read the one before.
    if io::stdout().is_terminal() {
        sleep(Duration::from_millis(1500)).await;
    }
    say(format!("\n{}", title.strong()))
}

fn order_in(message: &Received) -> String {
    String::from_utf8_lossy(message.body()).into_owned()
}

async fn first_dead_letter(admin: &Admin) -> Result<api::DeadLetter> {
    loop {
        let page = admin.dead_letters(GROUP, &Default::default(), Default::default()).await?;
        match page.items.into_iter().next() {
            Some(letter) => return Ok(letter),
            None => sleep(RETRY_DELAY).await,
        }
    }
}

async fn patiently<T>(what: &str, next: impl Future<Output = Option<T>>) -> Result<T> {
    let next = timeout(PATIENCE, next).await.ok().flatten();
    next.with_context(|| {
        format!("the demo gave up waiting for {what}; try it on a quieter machine")
    })
}
