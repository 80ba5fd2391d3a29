//! A job on several shards. Each runs its part by itself, under one number.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::Method;
use axum::response::IntoResponse;
use halfmoon_protocol::api::{self, Action, JobOutcome, NewJob, Page, Problem, ProblemCode};
use halfmoon_protocol::{Name, OffsetId};

use super::inquiry::{Ask, Inquiry, Parts, half_done, problem};
use super::{Answer, merge};

type Results = Parts<Page<api::JobResult>>;

/// Starts no part unless every one can be started.
pub async fn start(all: &mut Inquiry) -> Answer {
    all.deputy.job = Some(all.shards.next_job_number());
    let Ok(job) = serde_json::from_slice::<NewJob>(&all.asked.body) else {
        return all.merged(merge::job).await;
    };
    // "All of them" must not come to mean those of the shards that happen to be up.
    all.is_partial &= !job.ids.is_empty();
    let mut parts = divide(all, &job).await?;
    let able: Results = all.gather_each(asking(&rehearsal(), &parts)).await?;
    if job.ids.is_empty() {
        parts.retain(|shard, _| able.iter().any(|(it, _)| it == shard));
    }
    let rate = job.rate.map(|rate| (rate / parts.len() as u32).max(rate.min(1)));
    parts.values_mut().for_each(|part| part.rate = rate);
    let started = all.gather_each(asking(&all.asked, &parts)).await.map_err(half_done)?;
    Ok(Json(merge::job(started)).into_response())
}

/// Stops the parts that it can reach, and fails if a shard is away, whose part goes on at its return.
pub async fn cancel(all: &mut Inquiry) -> Answer {
    all.is_partial = false;
    let cancelled = all.merged(merge::job).await;
    if all.missing.is_empty() { cancelled } else { cancelled.map_err(half_done) }
}

pub async fn preview(all: &mut Inquiry) -> Answer {
    let limit = all.limit();
    let Ok(job) = serde_json::from_slice::<NewJob>(&all.asked.body) else {
        return all.merged(|it| merge::results(it, limit)).await;
    };
    let parts = divide(all, &job).await?;
    let results = all.gather_each(asking(&all.asked, &parts)).await?;
    Ok(Json(merge::results(results, limit)).into_response())
}

fn rehearsal() -> Ask {
    Ask::new(Method::POST, "/api/jobs/preview?limit=1")
}

fn asking(ask: &Ask, parts: &BTreeMap<Name, NewJob>) -> BTreeMap<Name, Ask> {
    parts.iter().map(|(shard, part)| (shard.clone(), ask.with_json(part))).collect()
}

/// Each shard's part of `job`: its own ids, or else the whole filter.
async fn divide(all: &mut Inquiry, job: &NewJob) -> Result<BTreeMap<Name, NewJob>, Problem> {
    if !(1..=api::PAGE_ITEMS).contains(&job.ids.len()) {
        return Ok(all.meant().map(|shard| (shard.clone(), job.clone())).collect());
    }
    let (mut parts, empty) = (BTreeMap::new(), NewJob { ids: Vec::new(), ..job.clone() });
    for id in &job.ids {
        for shard in holders(all, &empty, id).await? {
            parts.entry(shard).or_insert_with(|| empty.clone()).ids.push(id.clone());
        }
    }
    // From here on every shard that is asked has a part, and must do it.
    all.tolerated = &[];
    all.needed = parts.keys().cloned().collect();
    Ok(parts)
}

/// The shards on which `id` names something that `job` is for.
async fn holders(all: &mut Inquiry, job: &NewJob, id: &str) -> Result<Vec<Name>, Problem> {
    let ask = rehearsal().with_json(&NewJob { ids: vec![id.into()], ..job.clone() });
    let found: Results = all.gather(ask).await?;
    let is_own_id = |page: &Page<api::JobResult>| {
        page.items.iter().any(|it| it.id.eq_ignore_ascii_case(id.trim()))
    };
    let (by_id, by_position): (Results, Results) =
        found.into_iter().partition(|(_, page)| is_own_id(page));
    let is_position = by_id.is_empty();
    let offset_id = id.trim().parse::<OffsetId>().ok().filter(|_| is_position);
    if let Some(owner) = offset_id.and_then(|it| all.shards.owner_of(it.broker)) {
        // If it is not there, that shard says so when it is asked for its part.
        if all.meant().any(|shard| *shard == owner) {
            return Ok(vec![owner]);
        }
        let why = format!("{id:.80} is of the shard {owner}; name that one, or none");
        return Err(problem(ProblemCode::NotFound, why));
    }
    let mut found = if is_position { by_position } else { by_id };
    let is_open = |(_, page): &(Name, Page<api::JobResult>)| {
        page.items.iter().any(|it| it.outcome == JobOutcome::Done)
    };
    let is_verdict = job.group.is_none() && job.action != Action::Check;
    // One verdict must not fall on two transactions by accident, nor any act on a stranger.
    let is_ambiguous = match is_position {
        true => found.len() > 1 || !all.missing.is_empty(),
        false => is_verdict && found.iter().filter(|it| is_open(it)).count() > 1,
    };
    if is_ambiguous {
        let why = format!(
            "{id:.80} may name a message on several shards, so nothing was changed; name the one \
             that is meant with --shard"
        );
        return Err(problem(ProblemCode::Conflict, why));
    }
    match found.iter().any(is_open) {
        true => found.retain(is_open),
        false => found.truncate(1),
    }
    Ok(found.into_iter().map(|(shard, _)| shard).collect())
}
