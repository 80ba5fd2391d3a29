//! What `dlq` and `txn` share: the flags that choose messages, and running a job on those.

use anyhow::Result;
use halfmoon_client::admin::Admin;
use halfmoon_protocol::api::{self, Action, JobOutcome};
use halfmoon_protocol::{Name, Timestamp};

use crate::remote::{Api, Why, topic_name};
use crate::terminal::{Paint, confirm, count, remark, variant};
use crate::{job, pages, times};

/// Conditions that must all hold.
#[derive(clap::Args)]
pub struct Filter {
    /// Sent to this topic
    #[arg(long, value_parser = topic_name, help_heading = "Filters")]
    topic: Option<Name>,
    /// With this tag, or one of several as in "paid || shipped"
    #[arg(long, help_heading = "Filters")]
    tag: Option<String>,
    /// With this business key
    #[arg(long, help_heading = "Filters")]
    key: Option<String>,
    /// Dead or stored since this time: how long ago (2h), or a date (2025-01-31 14:30)
    #[arg(long, value_name = "TIME", value_parser = times::parse_instant, help_heading = "Filters")]
    since: Option<Timestamp>,
    /// Dead or stored by this time
    #[arg(long, value_name = "TIME", value_parser = times::parse_instant, help_heading = "Filters")]
    until: Option<Timestamp>,
    /// Dead letters: retries-exhausted, given-up, mixed-subscriptions, unreadable-body. Transactions:
    /// no-producer, answers-unknown, no-answer, not-checked, contradicted
    #[arg(long, value_parser = variant::<api::Reason>, help_heading = "Filters")]
    reason: Option<api::Reason>,
    /// Whose properties meet this SQL92 condition, as in "region = 'eu' AND amount > 100"
    #[arg(long, value_name = "CONDITION", help_heading = "Filters")]
    sql: Option<String>,
    /// Sent as a half by this producer group
    #[arg(long, value_name = "GROUP", help_heading = "Filters")]
    producer_group: Option<Name>,
}

impl From<Filter> for api::Filter {
    fn from(filter: Filter) -> Self {
        let Filter { topic, tag, key, since, until, reason, sql, producer_group } = filter;
        Self { topic, tag, key, since, until, reason, sql, producer_group, state: None }
    }
}

/// What every command that starts a job takes, besides its filter.
#[derive(clap::Args)]
pub struct Repair {
    /// Message ids or offset ids
    #[arg(value_name = "ID", conflicts_with = "all")]
    ids: Vec<String>,
    /// All of them, with no filter
    #[arg(long)]
    all: bool,
    /// Only list what would happen to each message
    #[arg(long)]
    dry_run: bool,
    /// At most this many messages a second
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Return once the job has started
    #[arg(long, conflicts_with = "dry_run")]
    detach: bool,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    why: Why,
}

impl Repair {
    pub async fn run(
        self,
        api: &Api,
        action: Action,
        group: Option<Name>,
        filter: api::Filter,
    ) -> Result<()> {
        let Self { ids, all, dry_run, rate, detach, yes, why } = self;
        let admin = why.given_to(&api.admin()?);
        let mut new = api::NewJob { action, group, ids, filter, all, rate };
        if dry_run {
            let preview = async |page| admin.preview_job(&new, page).await;
            let shown = pages::print(api, None, preview).await?;
            let matched = count(shown.count, job::noun(action));
            remark(format!("A dry run, so nothing was changed. It matched {matched}.").faint());
            return Ok(());
        }
        if !yes {
            let (affected, offset_ids) = affected(&admin, &new).await?;
            if affected == 0 && new.ids.is_empty() {
                return job::report_nothing(api, &new);
            }
            let what = job::object(action, new.group.as_ref(), affected);
            // More may be parked while the operator looks in the database, and the answer is not
            // about those.
            let mut also = "";
            if matches!(action, Action::Commit | Action::Rollback) && new.ids.is_empty() {
                if affected == offset_ids.len() as u64 {
                    (new.ids, new.filter, new.all) = (offset_ids, api::Filter::default(), false);
                } else {
                    also = ", and any that come to match meanwhile";
                }
            }
            confirm(&format!("{} {what}{also}?", job::verbs(action).0), affected == 0)?;
        }
        let started = admin.start_job(&new).await?;
        if detach { job::report(api, &started) } else { job::follow(api, &admin, started).await }
    }
}

/// How many messages the job would change, and the first of them, as many as a request can name.
async fn affected(admin: &Admin, new: &api::NewJob) -> Result<(u64, Vec<String>)> {
    if let (Some(group), true) = (&new.group, new.all && new.filter == api::Filter::default()) {
        return Ok((admin.group(group).await?.group.dead_letters, Vec::new()));
    }
    let (mut affected, mut offset_ids) = (0, Vec::new());
    let add = |results: &[api::JobResult], _| {
        for changed in results.iter().filter(|it| it.outcome == JobOutcome::Done) {
            affected += 1;
            if offset_ids.len() < api::PAGE_ITEMS {
                offset_ids.push(changed.offset_id.clone());
            }
        }
        Ok(())
    };
    pages::walk(None, async |page| admin.preview_job(new, page).await, add).await?;
    Ok((affected, offset_ids))
}
