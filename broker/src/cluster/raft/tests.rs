//! openraft's own suite, on the real log and the real store.

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::{Log, Machine, Types};

struct OnDisk;

impl StoreBuilder<Types, Log, Machine, TempDir> for OnDisk {
    async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
        let dir = TempDir::new().unwrap();
        let (log, machine) = super::open(dir.path(), 64 << 20).unwrap();
        Ok((dir, log, machine))
    }
}

#[tokio::test]
async fn the_log_and_the_machine_pass_the_storage_suite() {
    Suite::test_all(OnDisk).await.unwrap();
}
