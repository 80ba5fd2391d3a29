//! All that a broker does besides writing: its front ends, and what runs in the background.

use std::sync::Arc;
use std::time::Duration;

use halfmoon_store::Store;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::admin::Admin;
use crate::broker::{Broker, Failure};
use crate::ports::{Listener, Protocol};
use crate::{checker, progress, registration, remoting, warnings};

/// Often enough that the index finds new records still in memory.
pub const INDEX_EVERY: Duration = Duration::from_millis(100);
/// After a power cut, damage to what was written this recently passes for a torn write.
pub const TEND_JOURNAL_EVERY: Duration = Duration::from_secs(1);

/// Runs `broker`'s front ends and background work until `shutdown` ends or `stop` fires, and then
/// lets them finish. Its writer must be running throughout.
pub async fn serve(
    broker: &Arc<Broker>,
    listeners: Vec<(Protocol, Listener)>,
    stop: &CancellationToken,
    shutdown: impl Future<Output = ()>,
) -> halfmoon_store::Result<()> {
    let _stop_if_dropped = stop.drop_guard_ref();
    for (protocol, listener) in listeners {
        let (shared, stop) = (broker.clone(), stop.clone());
        match protocol {
            Protocol::Remoting => broker.tasks.spawn(remoting::serve(listener, shared, stop)),
            Protocol::Grpc => broker.tasks.spawn(crate::grpc::serve(listener, shared, stop)),
            Protocol::Http => broker.tasks.spawn(crate::http::serve(listener, shared, stop)),
        };
    }
    for name_server in &broker.settings.name_servers {
        let (broker, stop) = (broker.clone(), stop.clone());
        broker.tasks.clone().spawn(registration::maintain(broker, name_server.clone(), stop));
    }

    let background = tokio::select! {
        () = shutdown => Ok(()),
        () = stop.cancelled() => Ok(()),
        ended = checker::run(broker) => ended,
        ended = Admin::new(broker.clone()).run_jobs() => ended,
        ended = write_offsets(broker) => ended,
        ended = Admin::new(broker.clone()).keep_history() => ended,
        ended = update_index(broker) => ended,
        ended = tend_journal(broker) => ended,
        ended = crate::retention::run(broker) => ended,
        ended = crate::disk::watch(broker) => ended,
        ended = log_warnings(broker) => ended,
    };
    // Closed first, which tells ending connections that their clients have not left.
    broker.tasks.close();
    stop.cancel();
    broker.tasks.wait().await;
    // If this fails, the writer has the reason.
    _ = broker.write_offsets().await;
    match background {
        Err(Failure::Store(error)) => Err(error),
        _ => Ok(()),
    }
}

async fn write_offsets(broker: &Broker) -> Result<(), Failure> {
    loop {
        sleep(progress::WRITE_EVERY).await;
        broker.write_offsets().await?;
    }
}

async fn update_index(broker: &Broker) -> Result<(), Failure> {
    loop {
        sleep(INDEX_EVERY).await;
        broker.read(Store::update_index).await?;
    }
}

async fn tend_journal(broker: &Broker) -> Result<(), Failure> {
    loop {
        sleep(TEND_JOURNAL_EVERY).await;
        broker.read(Store::tend_journal).await?;
    }
}

async fn log_warnings(broker: &Broker) -> Result<(), Failure> {
    loop {
        sleep(warnings::LOG_EVERY).await;
        broker.warnings.log();
    }
}
