//! Relays HTTP, request by request. Only what is about this very node is answered here.

use std::io;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use halfmoon_protocol::api::ProblemCode;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;

use super::Upstream;
use crate::cluster::Node;
use crate::http::problem;
use crate::ports::{Link, Protocol};

pub fn routes(node: Arc<Node>) -> Router {
    // A supervisor must not restart the nodes that are left because the others are down.
    let own = Router::new().route("/healthz", get("alive\n")).route("/metrics", get(metrics));
    own.fallback(relay).with_state(node)
}

/// Only the leader has figures, so that scraping every node counts nothing twice.
async fn metrics(
    State(node): State<Arc<Node>>,
    link: Extension<Arc<Link>>,
    request: Request,
) -> Response {
    let is_leader = node.lead.borrow().leader().is_some_and(|leader| leader.id == node.id);
    match is_leader {
        true => relay(State(node), link, request).await,
        false => "# This node does not lead its cluster.\n".into_response(),
    }
}

async fn relay(
    State(node): State<Arc<Node>>,
    Extension(link): Extension<Arc<Link>>,
    request: Request,
) -> Response {
    let Some(upstream) = node.reach_leader(Protocol::Http, &link).await else {
        let why = "this node is in touch with no leader; try another, and check that most nodes \
                   are running and can reach each other";
        return problem::response(ProblemCode::Unavailable, why);
    };
    let is_api = request.uri().path().starts_with("/api/");
    match exchange(node, upstream, request).await {
        Ok(response) => {
            if is_api && response.status().is_success() {
                link.trust();
            }
            response
        }
        Err(_) => {
            let why = "the leader changed before it answered; see whether the request took \
                       effect, and try again";
            problem::response(ProblemCode::Unavailable, why)
        }
    }
}

async fn exchange(node: Arc<Node>, upstream: Upstream, request: Request) -> io::Result<Response> {
    let (mut sender, connection) =
        http1::handshake(TokioIo::new(upstream.pipe)).await.map_err(io::Error::other)?;
    // It ends with the response's body.
    tokio::spawn(async move {
        tokio::select! {
            _ = connection => {}
            () = node.give_up_on(&upstream.leader) => {}
        }
    });
    Ok(sender.send_request(request).await.map_err(io::Error::other)?.map(Body::new))
}
