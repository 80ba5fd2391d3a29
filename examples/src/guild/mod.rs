//! Joining a guild, as a saga: a seat in the club for a fee, then a place on the leaderboard, then
//! one in the chat.
//!
//! If a step fails or times out, it and those before it are undone in reverse. A saga's whole state
//! is one row, and its deadlines are delayed messages, so any instance can take its next step.

mod saga;
mod service;

use serde::{Deserialize, Serialize};

use crate::stage::{Result, Stage, await_number, number};

/// The topic and the group of each step's service.
const STEPS: [&str; 3] = ["guild-club", "guild-leaderboard", "guild-chat"];
const REPLIES: &str = "guild-replies";
const PLAYERS: i64 = 9;

/// The body of every command and reply.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Step {
    player: i64,
    index: usize,
}

impl Step {
    /// In this demonstration, the chat has banned every third player.
    fn is_refused(self) -> bool {
        (self.player % 3, STEPS[self.index]) == (1, "guild-chat")
    }

    /// And for as many others, the leaderboard does its work and never says so.
    fn goes_unanswered(self) -> bool {
        (self.player % 3, STEPS[self.index]) == (2, "guild-leaderboard")
    }
}

pub async fn run(stage: &mut Stage) -> Result<String> {
    for name in STEPS {
        let database = stage.database(name, service::TABLES).await?;
        service::open(&database, name).await?;
        stage.consume((name, name), &database, service::obey).await?;
        stage.relay(&database);
    }
    let guild = stage.database("guild", saga::TABLES).await?;
    stage.consume((REPLIES, REPLIES), &guild, saga::hear).await?;
    stage.relay(&guild);

    for player in 0..PLAYERS {
        saga::start(&guild, player).await?;
    }

    let ended = "SELECT COUNT(*) FROM guild_sagas WHERE state IN ('joined', 'declined')";
    await_number(&guild, ended, PLAYERS).await?;
    let joined = number(&guild, "SELECT COUNT(*) FROM guild_sagas WHERE state = 'joined'").await?;
    Ok(format!("{joined} players joined, and {} got their fee back", PLAYERS - joined))
}
