//! `halfmoon job`: list, show and cancel; and how any command follows a job and reports on it.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use halfmoon_client::admin::Admin;
use halfmoon_protocol::Name;
use halfmoon_protocol::api::{self, Action, JobOutcome, JobState};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use crate::pages::{self, Listed};
use crate::remote::{Api, Why};
use crate::terminal::Column::{self, Elastic, Number, Text};
use crate::terminal::{Paint, Table, count, remark, say, say_facts, words};
use crate::{examples, times};

/// Most jobs are over at once, so the first looks come sooner.
const LOOK_AFTER: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(200)];

/// Watch and cancel replays, discards and forced verdicts
#[derive(clap::Args)]
pub struct Job {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    api: Api,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List the jobs, newest first
    #[command(after_help = examples(&[("halfmoon job list", "what is running, and what has run")]))]
    List {
        /// Stop after this many
        #[arg(short = 'n', long, value_name = "N", default_value_t = 50)]
        #[arg(value_parser = pages::limit_parser())]
        limit: u64,
    },
    /// Show how far a job has got, or what it did to each message
    #[command(after_help = examples(&[
        ("halfmoon job show 3 --follow", "watch it until it ends"),
        ("halfmoon job show 3 --results --json", "each message with its outcome"),
    ]))]
    Show {
        /// The job's number
        job: u64,
        /// List each message with its outcome
        #[arg(long)]
        results: bool,
        /// Wait for its end, with a progress bar
        #[arg(short, long, conflicts_with = "results")]
        follow: bool,
    },
    /// Stop a job. What it has done stays done
    #[command(after_help = examples(&[("halfmoon job cancel 3 --why \"wrong filter\"", "stop it")]))]
    Cancel {
        /// The job's number
        job: u64,
        #[command(flatten)]
        why: Why,
    },
}

impl Job {
    pub async fn run(self) -> Result<()> {
        let Self { verb, api } = self;
        let admin = api.admin()?;
        match verb {
            Verb::List { limit } => {
                let shown = pages::print(&api, Some(limit), async |page| admin.jobs(page).await);
                if shown.await?.count == 0 {
                    remark("No jobs yet. Each replay, discard and forced verdict is one.");
                }
                Ok(())
            }
            Verb::Show { job, results: true, .. } => {
                let results = async |page| admin.job_results(job, page).await;
                pages::print(&api, None, results).await.map(drop)
            }
            Verb::Show { job, follow: true, .. } => {
                follow(&api, &admin, admin.job(job).await?).await
            }
            Verb::Show { job, .. } => api.print(&admin.job(job).await?, show),
            Verb::Cancel { job, why } => api
                .print(&why.given_to(&admin).cancel_job(job).await?, |job| {
                    say(format!("Job {} is {}. {}", job.id, words(job.state), achievement(job)))
                }),
        }
    }
}

impl Listed for api::Job {
    const COLUMNS: &[Column] = &[
        Number("JOB"),
        Text("STATE"),
        Text("ACTION"),
        Text("GROUP"),
        Number("DONE"),
        Text("STARTED"),
        Elastic("WHO"),
        Elastic("SELECTION"),
    ];

    fn add_to(&self, table: &mut Table) {
        let Self { id, done, actor, selection, .. } = self;
        let (state, action) = (words(self.state), words(self.action));
        let (group, started) =
            (self.group.as_deref().unwrap_or_default(), times::ago(self.started_at));
        table.row(&[id, &state, &action, &group, done, &started, &actor.who, selection]);
    }
}

impl Listed for api::JobResult {
    const COLUMNS: &[Column] = &[Text("ID"), Text("TOPIC"), Elastic("KEYS"), Text("OUTCOME")];

    fn add_to(&self, table: &mut Table) {
        let outcome =
            if self.outcome == JobOutcome::Done { "ok".into() } else { words(self.outcome) };
        let topic = if self.expired { "(expired)" } else { &self.topic };
        table.row(&[&self.id, &topic, &self.keys.join(","), &outcome]);
    }
}

fn show(job: &api::Job) -> Result<()> {
    let api::Job { id, examined, total, done, unchanged, refused, actor, .. } = job;
    let group = job.group.as_ref().map(|group| format!(" in {group}")).unwrap_or_default();
    let failure = job.failure.as_ref().map(|failure| format!(": {failure}")).unwrap_or_default();
    say_facts(&[
        ("Job", &format!("{id}: {}{group}", words(job.action))),
        ("State", &format!("{}{failure}", words(job.state))),
        ("Selection", &job.selection),
        ("Rate", &job.rate.map_or("unlimited".into(), |rate| format!("{rate} a second"))),
        ("Started", &format!("{} by {}", times::instant(job.started_at), actor.who)),
        ("Why", &actor.why.as_deref().unwrap_or("-")),
        ("Ended", &job.ended_at.map_or("-".into(), times::instant)),
        ("Looked at", &format!("{examined} of {total}")),
        ("Results", &format!("{done} done, {unchanged} unchanged, {refused} refused")),
    ])
}

/// Shows `job` to `see` until it has ended.
pub async fn watch(admin: &Admin, mut job: api::Job, see: impl Fn(&api::Job)) -> Result<api::Job> {
    let [mut pause, longest] = LOOK_AFTER;
    while job.state == JobState::Running {
        see(&job);
        tokio::time::sleep(pause).await;
        pause = longest.min(2 * pause);
        job = admin.job(job.id).await.map_err(|error| {
            let id = job.id;
            anyhow!("{error}\njob {id} goes on when the broker does; see `halfmoon job show {id}`")
        })?;
    }
    Ok(job)
}

/// Waits for `job` with a progress bar, and fails unless it did all that was asked.
pub async fn follow(api: &Api, admin: &Admin, job: api::Job) -> Result<()> {
    let style =
        ProgressStyle::with_template("Job {prefix} {wide_bar} {percent}%  {msg} done, {eta} left")?;
    let (id, bar) = (job.id, ProgressBar::new(job.total).with_style(style));
    bar.set_prefix(id.to_string());
    let draw = |job: &api::Job| {
        bar.set_length(job.total);
        bar.set_position(job.examined);
        bar.set_message(job.done.to_string());
    };
    let ended = tokio::select! {
        ended = watch(admin, job, draw) => ended,
        _ = tokio::signal::ctrl_c() => {
            Err(anyhow!("job {id} goes on without this command; stop it with `halfmoon job cancel {id}`"))
        }
    };
    bar.finish_and_clear();
    let job = ended?;
    report(api, &job)?;
    let results = format!("see `halfmoon job show {id} --results`");
    match (job.state, job.failure, job.refused) {
        (_, Some(failure), _) => bail!("job {id} failed: {failure}"),
        (JobState::Cancelled, ..) => bail!("job {id} was cancelled; {results}"),
        (_, _, 0) => Ok(()),
        (_, _, refused) => {
            let refused = count(refused, "transaction");
            bail!("the other verdict is final, or the topic is gone, for {refused}; {results}")
        }
    }
}

/// Says what `job` has done.
pub fn report(api: &Api, job: &api::Job) -> Result<()> {
    api.print(&with_count(json!(job), job.action, job.done), |_| match job.state {
        JobState::Running => {
            say(format!("Job {0} has started. To watch it: halfmoon job show {0} --follow", job.id))
        }
        _ => say(format!("{} {}", achievement(job), format!("(job {})", job.id).faint())),
    })
}

/// Says that no job was needed.
pub fn report_nothing(api: &Api, new: &api::NewJob) -> Result<()> {
    api.print(&with_count(json!({"done": 0}), new.action, 0), |_| say(nothing(new.action)))
}

/// A replay's report has `done` as `replayed` too.
fn with_count(mut report: serde_json::Value, action: Action, done: u64) -> serde_json::Value {
    if action == Action::Replay {
        report["replayed"] = done.into();
    }
    report
}

fn nothing(action: Action) -> String {
    let hint = match action {
        Action::Commit | Action::Rollback => {
            " Without ids or --state, only parked transactions are taken; see `halfmoon txn list`."
        }
        _ => "",
    };
    format!("Nothing is left to {}.{hint}", verbs(action).0.to_lowercase())
}

fn achievement(job: &api::Job) -> String {
    let done = object(job.action, job.group.as_ref(), job.done);
    let done = format!("{} {done}.", verbs(job.action).1);
    match (job.done, job.unchanged) {
        (0, _) if job.state == JobState::Finished && job.refused == 0 => nothing(job.action),
        (_, 0) => done,
        (_, unchanged) => format!("{done} {unchanged} needed nothing."),
    }
}

/// An action before it is done, and after.
pub fn verbs(action: Action) -> (&'static str, &'static str) {
    match action {
        Action::Replay => ("Replay", "Replayed"),
        Action::Discard => ("Discard", "Discarded"),
        Action::Check => ("Check", "Asked for a check of"),
        Action::Commit => ("Commit", "Committed"),
        Action::Rollback => ("Roll back", "Rolled back"),
        Action::Accept => ("Accept", "Accepted"),
    }
}

pub fn noun(action: Action) -> &'static str {
    match action {
        Action::Replay | Action::Discard => "dead letter",
        Action::Check | Action::Commit | Action::Rollback => "transaction",
        Action::Accept => "contradicted verdict",
    }
}

/// As in "2 dead letters to shipping".
pub fn object(action: Action, group: Option<&Name>, number: u64) -> String {
    let link = if action == Action::Replay { "to" } else { "of" };
    count(number, noun(action)) + &group.map(|it| format!(" {link} {it}")).unwrap_or_default()
}
