//! `halfmoon txn`: list, show, check, commit, rollback and accept.

use anyhow::Result;
use halfmoon_protocol::api::{self, Action, TransactionState};

use crate::msg::Find;
use crate::pages::{self, Listed};
use crate::remote::Api;
use crate::repair::{self, Repair};
use crate::terminal::Column::{self, Elastic, Number, Text};
use crate::terminal::{Paint, Table, count, remark, variant, words};
use crate::{examples, times};

/// See why transactions are stuck, and settle them
#[derive(clap::Args)]
pub struct Txn {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    api: Api,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List the transactions that are open, parked or in conflict, oldest first
    #[command(after_help = examples(&[
        ("halfmoon txn list --state parked", "those that wait for you"),
        ("halfmoon txn list --key order-17", "one order"),
    ]))]
    List {
        /// Stop after this many [default: all]
        #[arg(short = 'n', long, value_name = "N", value_parser = pages::limit_parser())]
        limit: Option<u64>,
        #[command(flatten)]
        filter: Filter,
    },
    /// Show a transaction with its checks, their answers and its verdict
    #[command(after_help = examples(&[("halfmoon txn show --key order-17", "why is it stuck?")]))]
    Show(Find),
    /// Ask the producers again now. A parked transaction gets a fresh budget of checks
    #[command(after_help = examples(&[
        ("halfmoon txn check --state parked --producer-group shop", "once its checker is fixed"),
    ]))]
    Check(Chosen),
    /// Deliver transactions that have no verdict, or whose rollback was contradicted
    #[command(after_help = examples(&[
        ("halfmoon txn commit --key order-17 --why \"the order is in the database\"", "a parked one"),
        ("halfmoon txn commit --state conflict --dry-run", "what that would deliver"),
    ]))]
    Commit(Chosen),
    /// Never deliver transactions that have no verdict
    #[command(after_help = examples(&[
        ("halfmoon txn rollback --topic orders --until 7d", "those parked that are over a week old"),
    ]))]
    Rollback(Chosen),
    /// End conflicts in favour of the verdict that holds
    #[command(after_help = examples(&[
        ("halfmoon txn accept --key order-17 --why \"refunded by hand\"", "leave it as it is"),
    ]))]
    Accept(Chosen),
}

#[derive(clap::Args)]
#[group(skip)]
struct Filter {
    /// open, parked or conflict. Without it, commit and rollback take only the parked
    #[arg(long, value_parser = variant::<TransactionState>, help_heading = "Filters")]
    state: Option<TransactionState>,
    #[command(flatten)]
    rest: repair::Filter,
}

impl From<Filter> for api::Filter {
    fn from(Filter { state, rest }: Filter) -> Self {
        Self { state, ..rest.into() }
    }
}

#[derive(clap::Args)]
struct Chosen {
    #[command(flatten)]
    repair: Repair,
    #[command(flatten)]
    filter: Filter,
}

impl Txn {
    pub async fn run(self) -> Result<()> {
        let Self { verb, api } = self;
        let (action, Chosen { repair, filter }) = match verb {
            Verb::List { limit, filter } => return list(&api, limit, filter.into()).await,
            Verb::Show(find) => {
                return find.print(&api, "transaction", |it| it.transaction.is_some()).await;
            }
            Verb::Check(chosen) => (Action::Check, chosen),
            Verb::Commit(chosen) => (Action::Commit, chosen),
            Verb::Rollback(chosen) => (Action::Rollback, chosen),
            Verb::Accept(chosen) => (Action::Accept, chosen),
        };
        repair.run(&api, action, None, filter.into()).await
    }
}

async fn list(api: &Api, limit: Option<u64>, filter: api::Filter) -> Result<()> {
    let admin = api.admin()?;
    let shown =
        pages::print(api, limit, async |page| admin.transactions(&filter, page).await).await?;
    let first = if shown.is_partial { "The first " } else { "" };
    let transactions = count(shown.count, "transaction");
    match shown.count {
        _ if api.json => {}
        0 if filter == api::Filter::default() => remark("Every transaction is settled."),
        0 => remark("No unsettled transaction matches."),
        _ => remark(format!("\n{first}{transactions}. For more: halfmoon txn show ID").faint()),
    }
    Ok(())
}

impl Listed for api::Transaction {
    const COLUMNS: &[Column] = &[
        Text("ID"),
        Text("STATE"),
        Text("TOPIC"),
        Elastic("KEYS"),
        Elastic("PRODUCERS"),
        Text("SENT"),
        Number("CHECKS"),
        Text("WHY"),
    ];

    fn add_to(&self, table: &mut Table) {
        let Self { id, topic, producer_group, checks, .. } = self;
        let (state, keys, sent) =
            (words(self.state), self.keys.join(","), times::ago(self.stored_at));
        table.row_on(
            &self.shard,
            &[id, &state, topic, &keys, producer_group, &sent, checks, &words(self.reason)],
        );
    }
}
