//! Commits that fail, or whose answer never comes. The message must follow what really happened.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use halfmoon_client::sql::{Database, Error};
use sqlx::pool::PoolOptions;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::world::{Engine, World, deposit, order};

on_each_database!(postgres: sqlx::Postgres =>
    a_commit_whose_answer_is_lost_is_found_out,
    a_commit_that_is_lost_is_found_out,
    a_commit_that_stays_in_doubt_is_left_to_the_check,
    a_commit_that_is_refused_sends_nothing,
);
on_each_database!(mysql: sqlx::MySql =>
    a_commit_whose_answer_is_lost_is_found_out,
    a_commit_that_is_lost_is_found_out,
    a_commit_that_stays_in_doubt_is_left_to_the_check,
);
on_each_database!(sqlite: sqlx::Sqlite => a_commit_that_is_refused_sends_nothing);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Loses {
    Commit,
    Answer,
    /// And every connection after it.
    Database,
}

/// The world's database, through a relay that breaks the connection at the first `COMMIT`.
async fn through_a_bad_network<DB: Engine>(world: &World<DB>, loses: Loses) -> Database<DB> {
    let server = world.url.split(['@', '/']).nth(3).unwrap().to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = world.url.replace(&server, &listener.local_addr().unwrap().to_string());
    let has_struck = Arc::new(AtomicBool::new(false));
    tokio::spawn(async move {
        loop {
            let application = listener.accept().await.unwrap().0;
            if loses != Loses::Database || !has_struck.load(Ordering::SeqCst) {
                let database = TcpStream::connect(&server).await.unwrap();
                tokio::spawn(forward(application, database, loses, Arc::clone(&has_struck)));
            }
        }
    });
    let options = PoolOptions::new().max_connections(1).acquire_timeout(Duration::from_secs(60));
    Database::new(options.connect_lazy(&url).unwrap())
}

async fn forward(
    mut application: TcpStream,
    mut database: TcpStream,
    loses: Loses,
    has_struck: Arc<AtomicBool>,
) -> io::Result<()> {
    let (mut request, mut answer) = ([0; 4096], [0; 4096]);
    loop {
        tokio::select! {
            read = application.read(&mut request) => {
                let request @ [_, ..] = &request[..read?] else { return Ok(()) };
                let is_commit = request.windows(6).any(|word| word == b"COMMIT");
                if is_commit && !has_struck.swap(true, Ordering::SeqCst) {
                    if loses != Loses::Commit {
                        database.write_all(request).await?;
                        database.read_u8().await?;
                    }
                    return Ok(());
                }
                database.write_all(request).await?;
            }
            read = database.read(&mut answer) => {
                let answer @ [_, ..] = &answer[..read?] else { return Ok(()) };
                application.write_all(answer).await?;
            }
        }
    }
}

async fn sell<DB: Engine>(world: &World<DB>, loses: Loses) -> Result<(), Error> {
    let producer = world.producer(&through_a_bad_network(world, loses).await).await;
    let mut transaction = producer.begin(order("sold")).await.unwrap();
    DB::run(&mut transaction, deposit(1, 1)).await.unwrap();
    transaction.commit().await.map(drop)
}

async fn outcome<DB: Engine>(world: &World<DB>) -> (usize, i64) {
    let _checker = world.producer(&world.database).await;
    (world.bodies().await.len(), world.balance(1).await)
}

async fn a_commit_whose_answer_is_lost_is_found_out<DB: Engine>() {
    let world = World::<DB>::new().await;
    sell(&world, Loses::Answer).await.unwrap();
    assert_eq!(outcome(&world).await, (1, 1));
}

async fn a_commit_that_is_lost_is_found_out<DB: Engine>() {
    let world = World::<DB>::new().await;
    let sold = sell(&world, Loses::Commit).await;
    assert!(matches!(sold, Err(Error::Database(_))), "{sold:?}");
    assert_eq!(outcome(&world).await, (0, 0));
}

async fn a_commit_that_stays_in_doubt_is_left_to_the_check<DB: Engine>() {
    let world = World::<DB>::new().await;
    let sold = sell(&world, Loses::Database).await;
    assert!(matches!(sold, Err(Error::InDoubt(_))), "{sold:?}");
    assert_eq!(outcome(&world).await, (1, 1));
}

async fn a_commit_that_is_refused_sends_nothing<DB: Engine>() {
    let world = World::<DB>::new().await;
    let reference = "BIGINT REFERENCES accounts (id) DEFERRABLE INITIALLY DEFERRED";
    world.run(&format!("CREATE TABLE cards (account {reference})")).await;
    let producer = world.producer(&world.database).await;
    let mut transaction = producer.begin(order("sold")).await.unwrap();
    DB::run(&mut transaction, deposit(1, 1)).await.unwrap();
    DB::run(&mut transaction, "INSERT INTO cards VALUES (99)").await.unwrap();
    let sold = transaction.commit().await;
    assert!(matches!(sold, Err(Error::Database(_))), "{sold:?}");
    assert_eq!(outcome(&world).await, (0, 0));
}
