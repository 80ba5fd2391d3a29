//! Best-effort notification: tell a merchant's HTTP endpoint of each payment, and do not wait for ever.
//!
//! A failed call returns on the group's retry ladder, and ends as a dead letter that an operator can
//! replay. No transaction reaches across HTTP, so the endpoint may hear of a payment twice.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use halfmoon_client::{Failure, Received};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::stage::{Database, Result, Stage, await_number, is_new, json, number, parse, sql};

const PAID: &str = "notice-paid";
const NOTIFIER: &str = "notice-notifier";
const PAYMENTS: i64 = 9;
/// On the default ladder these come after 10 s and 30 s. A real notifier would keep all 16.
const RETRIES: u32 = 2;

#[derive(Clone)]
struct Notifier {
    gateway: Database,
    http: Client<HttpConnector, String>,
    endpoint: SocketAddr,
}

impl Notifier {
    async fn notify(self, message: Received) -> Result<(), Failure> {
        let payment: i64 = parse(&message)?;
        tracing::debug!("notifier: about to call");
        let called = self.call(payment).await;
        tracing::debug!(succeeded = called.is_ok(), "notifier: called");
        if called.is_ok() || message.redeliveries() >= RETRIES {
            let note = sql("UPDATE notice_payments SET notice = ? \
                            WHERE number = ? AND notice <> 'delivered'");
            let note = note.bind(if called.is_ok() { "delivered" } else { "abandoned" });
            note.bind(payment).execute(self.gateway.pool()).await?;
        }
        Ok(called?) // An error is all it takes: the broker keeps the ladder and the dead letter.
    }

    async fn call(&self, payment: i64) -> Result<()> {
        let request = Request::post(format!("http://{}/paid", self.endpoint));
        let response = self.http.request(request.body(payment.to_string())?);
        match timeout(Duration::from_secs(30), response).await??.status() {
            status if status.is_success() => Ok(()),
            status => Err(format!("the endpoint answered {status}").into()),
        }
    }
}

/// The merchant's server. For a third of the payments it fails once, and for a third always.
async fn answer(merchant: Database, request: Request<Incoming>) -> Result<Response<String>> {
    let body = Limited::new(request.into_body(), 100).collect().await?.to_bytes();
    let payment: i64 = serde_json::from_slice(&body)?;
    let call = sql("INSERT INTO notice_calls (number) VALUES (?)").bind(payment);
    let is_first_call = is_new(call.execute(merchant.pool()).await)?;
    if payment % 3 == 2 || (payment % 3 == 1 && is_first_call) {
        return Ok(Response::builder().status(StatusCode::SERVICE_UNAVAILABLE).body("".into())?);
    }
    // The payment's number is the key, so that a second notice changes nothing.
    let accept = sql("INSERT INTO notice_accepted (number) VALUES (?)").bind(payment);
    is_new(accept.execute(merchant.pool()).await)?;
    Ok(Response::default())
}

async fn serve(merchant: Database, listener: TcpListener) -> Infallible {
    loop {
        let Ok((stream, _)) = listener.accept().await else { continue };
        let service = service_fn(|request| answer(merchant.clone(), request));
        let mut server = http1::Builder::new();
        let connection = server.keep_alive(false).serve_connection(TokioIo::new(stream), service);
        if let Err(error) = connection.await {
            tracing::warn!(%error, "the endpoint could not answer");
        }
    }
}

pub async fn run(stage: &mut Stage) -> Result<String> {
    let gateway = ["CREATE TABLE IF NOT EXISTS notice_payments \
                    (number BIGINT PRIMARY KEY, notice VARCHAR(20))"];
    let merchant = [
        "CREATE TABLE IF NOT EXISTS notice_calls (number BIGINT PRIMARY KEY)",
        "CREATE TABLE IF NOT EXISTS notice_accepted (number BIGINT PRIMARY KEY)",
    ];
    let gateway = stage.database("gateway", &gateway).await?;
    let merchant = stage.database("merchant", &merchant).await?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let http = Client::builder(TokioExecutor::new()).build_http();
    let notifier = Notifier { gateway: gateway.clone(), http, endpoint: listener.local_addr()? };
    stage.spawn(serve(merchant, listener));
    stage.client.create_topic(PAID, 2).await?;
    let consumer = stage.client.consumer(NOTIFIER).subscribe(PAID).max_redeliveries(RETRIES);
    stage.keep(consumer.handle(move |message| notifier.clone().notify(message)).await?);

    let producer = stage.producer(("notice-gateway", PAID), &gateway).await?;
    for payment in 0..PAYMENTS {
        let message = json(PAID, &payment).key(format!("payment-{payment}"));
        let mut transaction = producer.begin(message).await?;
        let pay = sql("INSERT INTO notice_payments VALUES (?, 'pending')").bind(payment);
        if is_new(pay.execute(&mut *transaction).await)? {
            transaction.commit().await?;
        }
    }

    let ended = "SELECT COUNT(*) FROM notice_payments WHERE notice <> 'pending'";
    await_number(&gateway, ended, PAYMENTS).await?;
    let abandoned = "SELECT COUNT(*) FROM notice_payments WHERE notice = 'abandoned'";
    let abandoned = number(&gateway, abandoned).await?;
    let delivered = PAYMENTS - abandoned;
    Ok(format!(
        "{delivered} notices delivered; `halfmoon dlq list {NOTIFIER}` has {abandoned} more"
    ))
}
