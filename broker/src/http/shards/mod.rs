//! Makes the API that of all shards. The leader that takes a request puts it to each shard, as the
//! same user, and [merges](merge) the answers. So the command line and the console do nothing for it.
//!
//! A shard that does not answer fails the request, unless the caller has said that it will take what
//! the others have. Then a header names that shard.

mod inquiry;
mod jobs;
mod merge;
mod overview;

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::Method;
use axum::middleware::Next;
use axum::response::{IntoResponse, NoContent, Response};
use axum::{Extension, Json};
use futures_util::{StreamExt, TryStreamExt, stream};
use halfmoon_protocol::OffsetId;
use halfmoon_protocol::api::{self, Problem, ProblemCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::inquiry::{Ask, Inquiry, Parts, problem};
use super::REQUEST_BYTES;
use crate::broker::Broker;
use crate::ports::Link;

type Answer = Result<Response, Problem>;

/// Stands between a route's guard and its handler.
pub async fn spread(
    State(route): State<&'static str>,
    Extension(broker): Extension<Arc<Broker>>,
    Extension(link): Extension<Arc<Link>>,
    request: Request,
    next: Next,
) -> Response {
    let named = request.headers().get(api::SHARD_HEADER);
    let named = named.map(|name| String::from_utf8_lossy(name.as_bytes()).trim().to_owned());
    let only = named.as_deref().filter(|name| !name.is_empty());
    let settings = &broker.settings;
    if let Some(name) = only
        && name != settings.broker_name
        && !settings.cluster.shards.contains_key(name)
    {
        let why = format!("there is no shard {name:.100}; see `halfmoon cluster status`");
        return super::problem::response(ProblemCode::NotFound, why);
    }
    let Some(shards) = broker.shards().filter(|_| link.deputy.is_none()) else {
        return next.run(request).await;
    };
    let (head, body) = request.into_parts();
    let Ok(body) = to_bytes(body, REQUEST_BYTES).await else {
        let why = format!("the request's body is cut short, or over {REQUEST_BYTES} bytes");
        return super::problem::response(ProblemCode::Invalid, why);
    };
    let mut inquiry = Inquiry::new(broker, shards, &link, &head, body.clone(), only);
    let here = next.run(Request::from_parts(head, body.into()));
    let answered = Box::pin(answer(route, &mut inquiry, here)).await;
    inquiry.conclude(answered)
}

/// `here` is what this shard would answer by itself.
async fn answer(route: &str, all: &mut Inquiry, here: impl Future<Output = Response>) -> Answer {
    let limit = all.limit();
    match route {
        "GET /api/topics" => all.merged(merge::topics).await,
        "GET /api/topics/{topic}" => all.merged(merge::topic).await,
        "GET /api/groups" => all.merged(merge::groups).await,
        "GET /api/groups/{group}" => all.merged(merge::group).await,
        "GET /api/trace" => trace(all).await,
        "GET /api/counts" => all.merged(merge::counts).await,
        "GET /api/groups/{group}/dead-letters" => all.merged(|it| merge::letters(it, limit)).await,
        "GET /api/groups/{group}/dead-letters/export" => export(all).await,
        "GET /api/transactions" => all.merged(|it| merge::transactions(it, limit)).await,
        "GET /api/audit" => all.merged(|it| merge::audit(it, limit)).await,

        "GET /api/status" => overview::status(all).await,
        "GET /api/status/history" => all.merged(overview::history).await,
        "GET /api/doctor" => overview::doctor(all).await,
        "GET /api/shards" => overview::shards(all).await,

        "GET /api/jobs" => all.merged(|it| merge::jobs(it, limit)).await,
        "GET /api/jobs/{job}" => all.merged(merge::job).await,
        "POST /api/jobs/{job}/cancel" => jobs::cancel(all).await,
        "GET /api/jobs/{job}/results" => all.merged(|it| merge::results(it, limit)).await,
        "POST /api/jobs" => jobs::start(all).await,
        "POST /api/jobs/preview" => jobs::preview(all).await,
        "POST /api/groups/{group}/reset" => reset(all).await,

        "POST /api/topics" => {
            show(spread_change(all, here.await).await, all, "topics", merge::topic).await
        }
        "POST /api/groups"
        | "PUT /api/groups/{group}/retries"
        | "PUT /api/groups/{group}/fifo"
        | "PUT /api/groups/{group}/dead-letter-reader" => {
            show(spread_change(all, here.await).await, all, "groups", merge::group).await
        }
        "POST /api/users"
        | "POST /api/users/{user}/grant"
        | "POST /api/users/{user}/revoke"
        | "DELETE /api/users/{user}" => Ok(spread_change(all, here.await).await),
        // Each shard is asked, as retry and dead-letter topics are not shared.
        "PUT /api/topics/{topic}/retention" => {
            all.is_partial = true;
            let changed = all.merged(merge::topic).await?;
            Ok(spread_change(all, changed).await)
        }
        "DELETE /api/topics/{topic}" | "DELETE /api/groups/{group}" => delete(all).await,

        "POST /api/backup" if all.only.is_none() => Err(problem(
            ProblemCode::Invalid,
            "a backup is of one shard; take one of each, naming it with --shard",
        )),
        _ if all.only.is_some() && (route.contains("/cluster") || route.ends_with("/backup")) => {
            let (_, answer) = all.open(all.asked.clone()).await?.remove(0);
            Ok(answer.map(Body::new))
        }
        _ => Ok(here.await),
    }
}

/// Another shard may have some other message at an offset id's position.
async fn trace(all: &mut Inquiry) -> Answer {
    let search = serde_urlencoded::from_str::<api::Search>(all.asked.query());
    let id = search.ok().and_then(|search| search.find.trim().parse::<OffsetId>().ok());
    let owner = id.and_then(|id| Some((all.shards.owner_of(id.broker)?, id.to_string())));
    all.merged(|mut parts: Parts<api::Traces>| {
        // A message id looks the same, and may be on any shard.
        if let Some((owner, id)) = owner {
            let is_named =
                |it: &api::Trace| it.id.eq_ignore_ascii_case(&id) || it.keys.contains(&id);
            let others = parts.iter_mut().filter(|(shard, _)| *shard != owner);
            others.for_each(|(_, found)| found.messages.retain(is_named));
        }
        merge::traces(parts)
    })
    .await
}

/// Waits until the shards that are there have what `changed` answers for. The rest get it on return.
async fn spread_change(all: &mut Inquiry, changed: Response) -> Response {
    if changed.status().is_success() {
        all.is_partial = true;
        for shard in all.shards.spread(&all.broker).await {
            all.missing.entry(shard).or_insert_with(|| "it did not take the change".into());
        }
    }
    changed
}

/// The topic or group that `changed` is about, as all shards have it.
async fn show<Detail: Serialize + DeserializeOwned>(
    changed: Response,
    all: &mut Inquiry,
    collection: &str,
    merge: fn(Parts<Detail>) -> Detail,
) -> Answer {
    if !changed.status().is_success() {
        return Ok(changed);
    }
    let own = to_bytes(changed.into_body(), usize::MAX).await.unwrap_or_default();
    let own: Value = serde_json::from_slice(&own).unwrap_or_default();
    let name = utf8_percent_encode(own["name"].as_str().unwrap_or_default(), NON_ALPHANUMERIC);
    all.asked = Ask::new(Method::GET, format!("/api/{collection}/{name}"));
    all.merged(merge).await
}

/// Deletes on no shard unless each that is there would. One that is away does so on its return, if
/// nothing is owed there.
async fn delete(all: &mut Inquiry) -> Answer {
    if all.only.is_some() {
        let why = "topics and groups are those of all shards; leave out --shard";
        return Err(problem(ProblemCode::Invalid, why));
    }
    all.is_partial = true;
    if let Ok(how) = serde_urlencoded::from_str::<api::Deletion>(all.asked.query()) {
        let uri = format!("{}?force={}&dry_run=true", all.asked.path(), how.force);
        all.open(Ask::new(Method::DELETE, uri)).await?;
    }
    all.open(all.asked.clone()).await?;
    Ok(spread_change(all, NoContent.into_response()).await)
}

/// Moves a group on no shard unless it can on all, since nothing would make up for it later.
async fn reset(all: &mut Inquiry) -> Answer {
    // That is, the group has read nothing there.
    all.tolerated = &[ProblemCode::NotFound, ProblemCode::Conflict];
    all.is_partial = false;
    if let Ok(reset) = serde_json::from_slice::<api::Reset>(&all.asked.body) {
        all.open(all.asked.with_json(&api::Reset { dry_run: true, ..reset })).await?;
    }
    let moves = all.gather(all.asked.clone()).await.map_err(inquiry::half_done)?;
    Ok(Json(merge::moves(moves)).into_response())
}

/// One shard's file after another.
async fn export(all: &mut Inquiry) -> Answer {
    let (mut head, mut bodies) = (None, Vec::new());
    for (_, answer) in all.open(all.asked.clone()).await? {
        let (own_head, body) = answer.into_parts();
        let is_csv =
            own_head.headers.get("content-type").is_some_and(|it| it != "application/jsonl");
        let mut is_in_heading = is_csv && head.is_some();
        head.get_or_insert(own_head);
        bodies.push(Body::new(body).into_data_stream().map_ok(move |piece| {
            if !is_in_heading {
                return piece;
            }
            let end = piece.iter().position(|&byte| byte == b'\n');
            is_in_heading = end.is_none();
            piece.slice(end.map_or(piece.len(), |end| end + 1)..)
        }));
    }
    let head = head.expect("at least one shard has answered");
    Ok(Response::from_parts(head, Body::from_stream(stream::iter(bodies).flatten())))
}
