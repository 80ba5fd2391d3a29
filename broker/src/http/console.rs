//! Serves the web console, whose files are part of the binary. It acts through the API alone.

use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::routing::get;

use super::guard::ANYONE;
use super::openapi::Routes;

/// Only our own files and API. Trusted Types, with no policy allowed, make the browser refuse any
/// attempt to turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($kind:literal: $($path:literal)*;)*) => {
        &[$($((concat!("/", $path), $kind, include_str!(concat!("../../../console/web/", $path))),)*)*]
    };
}

/// Each file's path, type and content.
const FILES: &[(&str, &str, &str)] = files! {
    "text/html; charset=utf-8": "index.html";
    "image/svg+xml": "icon.svg";
    "text/css; charset=utf-8": "styles/theme.css" "styles/layout.css" "styles/parts.css";
    "text/javascript; charset=utf-8":
        "main.js" "api.js" "dom.js" "format.js"
        "parts/basics.js" "parts/body.js" "parts/chart.js" "parts/dialog.js" "parts/icons.js"
        "parts/repairs.js" "parts/sign-in.js" "parts/table.js"
        "pages/audit.js" "pages/cluster.js" "pages/dead-letters.js" "pages/groups.js"
        "pages/jobs.js" "pages/overview.js" "pages/topics.js" "pages/trace.js"
        "pages/transactions.js";
};

pub fn routes(routes: Routes) -> Routes {
    FILES.iter().fold(routes, |routes, &(path, kind, content)| {
        let headers = [(CONTENT_TYPE, kind), (CONTENT_SECURITY_POLICY, POLICY)];
        routes.add_plain(path.trim_end_matches("index.html"), ANYONE, get((headers, content)))
    })
}
