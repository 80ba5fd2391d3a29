//! The list of all commands. To add one, give a struct a [`Rule`] and name it below.
//!
//! The nodes of a cluster send each other commands by their place in the list, so a new one goes last.

use halfmoon_protocol::Position;
use serde::{Deserialize, Serialize};

use super::*;

/// What a command does.
pub trait Rule {
    /// What its proposer learns.
    type Output;

    fn apply(self, state: &mut State) -> Result<Self::Output, Stop>;

    /// A record that the rule will read and that may be old. It is read once before the command is
    /// queued, so that the writer does not wait for the disk with everyone's sends behind it.
    fn reads(&self) -> Option<Position> {
        None
    }
}

/// A [`Rule`] that can travel as a [`Command`].
pub trait Proposal: Rule + Into<Command> {
    /// The output in the outcome of a command of this type.
    fn output(outcome: Outcome) -> Self::Output;
}

macro_rules! commands {
    ($($name:ident),* $(,)?) => {
        /// Any durable change.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum Command {
            $($name($name),)*
            /// Its outcome is that of the command in it.
            AsUser(AsUser),
        }

        /// Any command's output.
        #[derive(Debug, PartialEq)]
        pub enum Outcome {
            $($name(<$name as Rule>::Output),)*
        }

        impl Rule for Command {
            type Output = Outcome;

            fn apply(self, state: &mut State) -> Result<Outcome, Stop> {
                match self {
                    $(Self::$name(command) => command.apply(state).map(Outcome::$name),)*
                    Self::AsUser(command) => command.apply(state),
                }
            }

            fn reads(&self) -> Option<Position> {
                match self {
                    $(Self::$name(command) => command.reads(),)*
                    Self::AsUser(command) => command.reads(),
                }
            }
        }

        $(
            impl From<$name> for Command {
                fn from(command: $name) -> Self {
                    Self::$name(command)
                }
            }

            impl Proposal for $name {
                fn output(outcome: Outcome) -> Self::Output {
                    match outcome {
                        Outcome::$name(output) => output,
                        other => unreachable!("{other:?} is no outcome of {}", stringify!($name)),
                    }
                }
            }
        )*
    };
}

commands! {
    SetPolicy,
    Tick,
    Publish,
    Recall,
    Prepare,
    Settle,
    FileYoungHalves,
    Check,
    WithdrawCheck,
    ResumeChecks,
    ReportFailure,
    SendForRetry,
    PassOver,
    SendDeadLetter,
    ConfirmResend,
    SetDeadLetterReader,
    CommitOffsets,
    MoveOffsets,
    StartOffset,
    OpenLeases,
    SortRetries,
    Lease,
    LeaseAgain,
    UpdateLease,
    ReleaseLeases,
    LockQueues,
    UnlockQueues,
    PutTopic,
    EnsureTopic,
    DeleteTopic,
    JoinGroup,
    ConfigureGroup,
    DeleteGroup,
    ChangeUsers,
    StartJob,
    AdvanceJob,
    CancelJob,
    RehearseJob,
    Audited,
    CountOwed,
    UnlessOwed,
    BeginSweep,
    TrimQueues,
    ExpireLog,
    ReleaseKept,
    ForgetJob,
    ForgetAudit,
    Reconcile,
    StartJobAs,
    InheritReaders,
}
