//! `halfmoon audit`.

use anyhow::Result;
use halfmoon_protocol::api;

use crate::pages::{self, Listed};
use crate::remote::Api;
use crate::terminal::Column::{self, Elastic, Number, Text};
use crate::terminal::{Paint, Table, remark, words};
use crate::{examples, times};

/// List who forced, replayed, discarded, reset or deleted what, and why
#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("halfmoon audit", "the latest acts, newest first"),
    ("halfmoon audit --all --json", "the whole record, with each one's address"),
]))]
pub struct Audit {
    /// Stop after this many
    #[arg(short = 'n', long, value_name = "N", default_value_t = 50)]
    #[arg(value_parser = pages::limit_parser())]
    limit: u64,
    /// List the whole record
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    #[command(flatten)]
    api: Api,
}

impl Audit {
    pub async fn run(self) -> Result<()> {
        let (admin, limit) = (self.api.admin()?, (!self.all).then_some(self.limit));
        let shown = pages::print(&self.api, limit, async |page| admin.audit(page).await).await?;
        if shown.count == 0 {
            remark("No operator has changed anything yet.");
        } else if shown.is_partial {
            remark("\nThere are older entries. To list them too: halfmoon audit --all".faint());
        }
        Ok(())
    }
}

impl Listed for api::AuditEntry {
    const COLUMNS: &[Column] = &[
        Text("WHEN"),
        Elastic("WHO"),
        Text("ACT"),
        Text("SUBJECT"),
        Number("JOB"),
        Elastic("DETAIL"),
        Elastic("WHY"),
    ];

    fn add_to(&self, table: &mut Table) {
        let Self { at, actor, act, subject, detail, job, .. } = self;
        let job = job.map(|job| job.to_string()).unwrap_or_default();
        let why = actor.why.as_deref().unwrap_or_default();
        table.row_on(
            &self.shard,
            &[&times::instant(*at), &actor.who, &words(act), subject, &job, detail, &why],
        );
    }
}
