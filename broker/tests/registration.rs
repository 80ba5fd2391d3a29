//! What a broker says to name servers, heard by a stand-in. `tests/java/tools` has the real ones.

use std::time::Duration;

use bytes::BytesMut;
use halfmoon::{Server, Settings};
use halfmoon_client::Message;
use halfmoon_protocol::remoting::Frame;
use halfmoon_protocol::remoting::codes::{request, response};
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

/// Under the 30 s after which a broker registers anyway.
const PROMPTLY: Duration = Duration::from_secs(25);

/// A name server's end of one connection.
struct Call(TcpStream, BytesMut);

impl Call {
    async fn accept(listener: &TcpListener) -> Self {
        Self(timeout(PROMPTLY, listener.accept()).await.unwrap().unwrap().0, BytesMut::new())
    }

    /// Accepts the next request that is not for a route. It knows no routes.
    async fn next(&mut self) -> Frame {
        loop {
            let Some(request) = Frame::decode(&mut self.1).unwrap() else {
                let read = timeout(PROMPTLY, self.0.read_buf(&mut self.1)).await.unwrap();
                assert_ne!(read.unwrap(), 0, "the broker hung up");
                continue;
            };
            let is_route = request.code == request::ROUTE;
            let code = if is_route { response::TOPIC_NOT_FOUND } else { response::SUCCESS };
            let mut bytes = Vec::new();
            Frame { opaque: request.opaque, ..Frame::response(code, &()) }.encode(&mut bytes);
            self.0.write_all(&bytes).await.unwrap();
            if !is_route {
                return request;
            }
        }
    }

    async fn registered_topics(&mut self) -> Value {
        let request = self.next().await;
        assert_eq!(request.code, request::REGISTER_BROKER);
        request.json::<Value>().unwrap()["topicConfigSerializeWrapper"].take()
    }
}

#[tokio::test]
async fn a_name_server_hears_of_the_start_each_change_and_the_stop_although_another_is_silent() {
    let (dir, stop) = (TempDir::new().unwrap(), CancellationToken::new());
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let settings = Settings {
        name_servers: [&silent, &listener].map(|it| it.local_addr().unwrap().to_string()).into(),
        advertised_host: Some("localhost".into()),
        ..Settings::on_free_ports(dir.path())
    };
    let server = Server::bind(settings).await.unwrap();
    let addresses = server.addresses();
    let running = tokio::spawn(server.run(stop.clone().cancelled_owned()));

    let mut call = Call::accept(&listener).await;
    let at_start = call.registered_topics().await;
    assert_eq!(at_start["topicConfigTable"]["TBW102"]["perm"], 7);

    let client = halfmoon_client::connect(addresses.namesrv.to_string()).await.unwrap();
    client.send(Message::new("orders", "paid")).await.unwrap();
    let changed = call.registered_topics().await;
    assert_eq!(changed["topicConfigTable"]["orders"]["writeQueueNums"], 4);
    assert_ne!(changed["dataVersion"], at_start["dataVersion"]);

    drop(call); // The name server restarts.
    let mut call = Call::accept(&listener).await;
    assert_eq!(call.registered_topics().await, changed);

    // By now its last answer has been read, which a stop would otherwise cut short.
    client.create_topic("refunds", 1).await.unwrap();
    call.registered_topics().await;
    stop.cancel();
    let farewell = call.next().await;
    assert_eq!(farewell.code, request::UNREGISTER_BROKER);
    let address = format!("localhost:{}", addresses.broker.port());
    assert_eq!(farewell.fields.get("brokerAddr"), Some(&*address));
    running.await.unwrap().unwrap();
}
