//! Listing unsettled transactions, and saying why each one waits.

use halfmoon_protocol::api::{self, Reason, TransactionState};
use halfmoon_protocol::{Name, Position, Verdict, properties};
use halfmoon_store::tables::{
    Conflicts, NextStep, OpenTransaction, OpenTransactions, ParkedTransactions,
};
use halfmoon_store::{Event, Happening, Source, Store};
use itertools::Itertools;

use super::search::{self, Matcher, Room, Rows, Stretch, Subject};
use super::{Admin, Result};
use crate::reads::Delivery;
use crate::rules::FileYoungHalves;

impl Admin {
    /// One page of the transactions that are open, parked or in conflict, oldest first.
    pub async fn transactions(
        &self,
        filter: api::Filter,
        page: api::PageRequest,
    ) -> Result<api::Page<api::Transaction>> {
        let (matcher, limit) = (Matcher::new(filter, Subject::Transactions)?, search::limit(page)?);
        if page.from.is_none() {
            self.include_young(&matcher).await?;
        }
        self.read(move |admin, store| {
            let (from, mut items) = (Position(page.from.unwrap_or(0)), Vec::new());
            let stretch = admin.walk_transactions(store, &matcher, from, |half| {
                let history = store.history(half.position)?;
                search::push(&mut items, admin.describe_transaction(store, half, &history)?, limit)
            })?;
            Ok(stretch.page(items))
        })
        .await
    }

    /// Brings the halves that only the writer knows to be open into the tables, if they can match.
    pub(super) async fn include_young(&self, matcher: &Matcher) -> Result<()> {
        if matches!(matcher.filter.state, None | Some(TransactionState::Open)) {
            self.broker.propose(FileYoungHalves).await?;
        }
        Ok(())
    }

    /// Hands one stretch of the matching halves to `take`.
    pub(super) fn walk_transactions(
        &self,
        store: &Store,
        matcher: &Matcher,
        from: Position,
        mut take: impl FnMut(&Delivery) -> halfmoon_store::Result<Room>,
    ) -> halfmoon_store::Result<Stretch> {
        let (filter, mut reader) = (&matcher.filter, store.reader());
        Stretch::walk(candidates(store, matcher, from)?, |position, open| {
            let state = open.as_ref().map_or(TransactionState::Conflict, state_of);
            let is_early_miss = open.is_some_and(|open| {
                !matcher.wants_time(open.stored_at)
                    || filter.producer_group.as_ref().is_some_and(|it| it.trim() != open.group)
            });
            if is_early_miss || filter.state.is_some_and(|wanted| wanted != state) {
                return Ok(Room::Left);
            }
            let Some(half) = Delivery::unless_expired(&mut reader, position)? else {
                return Ok(Room::Left);
            };
            let mut is_match =
                matcher.wants_time(half.published_at) && matcher.wants(half.message());
            if is_match && filter.reason.is_some() {
                let described =
                    self.describe_transaction(store, &half, &store.history(position)?)?;
                is_match = described.reason == filter.reason;
            }
            if is_match { take(&half) } else { Ok(Room::Left) }
        })
    }

    pub(super) fn describe_transaction(
        &self,
        store: &Store,
        half: &Delivery,
        history: &[Event],
    ) -> halfmoon_store::Result<api::Transaction> {
        let (position, message, sent) =
            (half.position, half.message(), half.original.half.as_ref());
        let group = message.properties.get(properties::PRODUCER_GROUP).unwrap_or_default();
        let account = Account::of(history);
        // A young half is in no table.
        let first_check = sent.map_or(NextStep::None, |sent| NextStep::Check(sent.first_check));
        let next = store.get::<OpenTransactions>(&position)?.map_or(first_check, |open| open.next);
        let (state, reason, explanation) = match account.decided {
            Some(decided) => account.explain_verdict(decided, is_conflict(store, position)?),
            None => {
                account.explain_wait(group, next, !self.broker.clients.producers(group).is_empty())
            }
        };
        let (id, offset_id) = self.ids(position, message);
        Ok(api::Transaction {
            shard: None,
            id,
            offset_id,
            topic: message.topic.clone(),
            tag: message.tag().map(Into::into),
            keys: message.keys().map(Into::into).collect(),
            producer_group: group.into(),
            sender: sent.map(|sent| sent.sender.clone()).unwrap_or_default(),
            stored_at: half.published_at,
            state,
            verdict: account.decided.map(|(verdict, _)| verdict),
            reason,
            explanation,
            checks: account.checks,
            next_check_at: match (state, next) {
                (TransactionState::Open, NextStep::Check(at)) => Some(at),
                _ => None,
            },
        })
    }
}

fn state_of(open: &OpenTransaction) -> TransactionState {
    if open.next == NextStep::None { TransactionState::Parked } else { TransactionState::Open }
}

fn is_conflict(store: &Store, position: Position) -> halfmoon_store::Result<bool> {
    Ok(store.get::<Conflicts>(&position)?.is_some())
}

/// Whether the half at `position` is open, parked or in conflict.
pub fn is_unsettled(store: &Store, position: Position) -> halfmoon_store::Result<bool> {
    Ok(Account::of(&store.history(position)?).decided.is_none() || is_conflict(store, position)?)
}

/// The unsettled transactions that may match. One that comes without its row is in conflict.
fn candidates<'a>(
    store: &'a Store,
    matcher: &Matcher,
    from: Position,
) -> halfmoon_store::Result<Rows<'a, Option<OpenTransaction>>> {
    let look_up = move |position: halfmoon_store::Result<Position>| {
        let row = position.and_then(|position| {
            let open = store.get::<OpenTransactions>(&position)?;
            Ok((open.is_some() || is_conflict(store, position)?).then_some((position, open)))
        });
        row.transpose()
    };
    if let Some(positions) = matcher.narrowed(store, from)? {
        return Ok(Box::new(positions.into_iter().map(Ok).filter_map(look_up)));
    }
    let rest = || from..=Position(u64::MAX);
    let open = store.scan::<OpenTransactions>(rest()).map_ok(|(at, open)| (at, Some(open)));
    let conflicts = store.scan::<Conflicts>(rest()).map_ok(|(at, _)| (at, None));
    Ok(match matcher.filter.state {
        Some(TransactionState::Open) => Box::new(open),
        Some(TransactionState::Conflict) => Box::new(conflicts),
        Some(_) => {
            let parked = store.scan::<ParkedTransactions>(rest()).map_ok(|(position, ())| position);
            Box::new(parked.filter_map(look_up))
        }
        None => Box::new(open.merge_by(conflicts, |one, other| match (one, other) {
            (Ok((one, _)), Ok((other, _))) => one < other,
            _ => one.is_err(),
        })),
    })
}

/// What a transaction's history comes to.
#[derive(Default)]
struct Account<'a> {
    checks: u32,
    /// Who was asked last, and whether anyone has answered since.
    asked: Option<(&'a Name, bool)>,
    decided: Option<(Verdict, Source)>,
    contradicted_by: Option<Source>,
}

type Standing = (TransactionState, Option<Reason>, String);

impl<'a> Account<'a> {
    fn of(history: &'a [Event]) -> Self {
        let (mut account, mut asked_before) = (Self::default(), None);
        for event in history {
            match &event.what {
                Happening::Checked { client } => {
                    account.checks += 1;
                    asked_before = account.asked.replace((client, false));
                }
                Happening::CheckWithdrawn => {
                    account.checks = account.checks.saturating_sub(1);
                    account.asked = asked_before;
                }
                Happening::Unknown { source: Source::Check, .. } => {
                    account.asked = account.asked.map(|(client, _)| (client, true));
                }
                Happening::Decided { verdict, source, .. } => {
                    account.decided = Some((*verdict, *source));
                }
                Happening::Contradicted { source, .. } => account.contradicted_by = Some(*source),
                _ => {}
            }
        }
        account
    }

    fn explain_wait(&self, group: &str, next: NextStep, is_online: bool) -> Standing {
        let is_parked = next == NextStep::None;
        let (reason, text) = match self.asked {
            _ if !is_online && matches!(next, NextStep::Check(_)) => {
                (Reason::NoProducer, format!("no producer of {group} is online to be asked"))
            }
            None => (Reason::NotChecked, "no producer has been asked yet".into()),
            Some((client, true)) => {
                (Reason::AnswersUnknown, format!("{client} answered \"unknown\""))
            }
            Some((client, false)) => (Reason::NoAnswer, format!("{client} did not answer")),
        };
        match is_parked {
            true => {
                (TransactionState::Parked, Some(reason), format!("{text}, and the checks ran out"))
            }
            false => (TransactionState::Open, Some(reason), text),
        }
    }

    fn explain_verdict(&self, (verdict, source): (Verdict, Source), is_conflict: bool) -> Standing {
        let (holds, other) = match verdict {
            Verdict::Commit => ("committed", "roll back"),
            Verdict::Rollback => ("rolled back", "commit"),
        };
        let text = format!("{holds} by {}", role(source));
        match self.contradicted_by.filter(|_| is_conflict) {
            Some(by) => {
                let text = format!("{text}, but then {} said {other}", role(by));
                (TransactionState::Conflict, Some(Reason::Contradicted), text)
            }
            None => (TransactionState::Settled, None, text),
        }
    }
}

pub fn role(source: Source) -> &'static str {
    match source {
        Source::Sender => "the sender",
        Source::Check => "a producer that was asked",
        Source::Operator => "an operator",
    }
}
