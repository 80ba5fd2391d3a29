//! A backup of the running broker. It is streamed to the caller, who chooses where it goes.

use std::io::Read;

use futures_util::stream::{self, Stream};
use halfmoon_protocol::api::Act;
use halfmoon_store::Backup;
use halfmoon_store::tables::Actor;

use super::{Admin, Result};
use crate::rules::Tick;

const PIECE_BYTES: usize = 1 << 20;

impl Admin {
    /// An archive of everything acknowledged so far: its length, and its pieces.
    pub async fn backup(
        &self,
        actor: Actor,
    ) -> Result<(u64, impl Stream<Item = Result<Vec<u8>>> + use<>)> {
        // This also writes the offsets that trail.
        self.audited(actor, Act::Backup, "the store", String::new(), Tick).await?;
        // Whoever has the keys can pose as this broker, also after it has been given users.
        let with_keys = !self.settings().allow_anonymous;
        let backup = self.read(move |_, store| store.backup(with_keys)).await?;
        let (admin, bytes) = (self.clone(), backup.length());
        let next_piece = move |mut backup: Backup| {
            let admin = admin.clone();
            async move {
                let read = admin.read(move |_, _| {
                    let mut piece = Vec::with_capacity(PIECE_BYTES);
                    backup.by_ref().take(PIECE_BYTES as u64).read_to_end(&mut piece)?;
                    Ok((!piece.is_empty()).then_some((piece, backup)))
                });
                read.await
            }
        };
        Ok((bytes, stream::try_unfold(backup, next_piece)))
    }
}
