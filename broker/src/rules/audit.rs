//! The audit record. An entry is in the same batch as its act, so there is never one without the other.

use halfmoon_protocol::Position;
use halfmoon_store::JobId;
use halfmoon_store::tables::{Audit, AuditEntry, Deed, LastNumbers, Serials};
use serde::{Deserialize, Serialize};

use super::{Command, Rule, State, Stop};

/// Applies an operator's command and, unless that is refused, records it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Audited {
    deed: Deed,
    command: Box<Command>,
}

impl Audited {
    pub fn new(deed: Deed, command: impl Into<Command>) -> Self {
        Self { deed, command: Box::new(command.into()) }
    }
}

impl Rule for Audited {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        self.command.apply(state)?;
        state.audit(self.deed, None)
    }

    fn reads(&self) -> Option<Position> {
        self.command.reads()
    }
}

impl State {
    pub(super) fn audit(&mut self, deed: Deed, job: Option<JobId>) -> Result<(), Stop> {
        let number = self.next_number(|last| &mut last.audit)?;
        self.store.put::<Audit>(&number, &AuditEntry { at: self.now, deed, job });
        Ok(())
    }

    pub(super) fn next_number(
        &mut self,
        of: fn(&mut LastNumbers) -> &mut u64,
    ) -> Result<u64, Stop> {
        let mut last = self.store.get::<Serials>(&())?.unwrap_or_default();
        *of(&mut last) += 1;
        self.store.put::<Serials>(&(), &last);
        Ok(*of(&mut last))
    }
}
