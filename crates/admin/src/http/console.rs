//! The console's files, which are part of the binary. They hold no data, so any caller that is let in may have them.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use super::Paths;

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../console/", $name)))),*] };
}

const PAGE: &str = include_str!("../../console/index.html");
const FILES: &[(&str, &str)] = files! {
    "icon.svg" "layout.css" "widgets.css"
    "api.js" "body.js" "chart.js" "dialog.js" "dom.js" "feed.js" "format.js" "links.js" "main.js" "names.js"
    "redrive.js" "seek.js" "states.js" "story.js" "traffic.js" "visit.js" "widgets.js"
    "pages/consumer.js" "pages/consumers.js" "pages/dead-letters.js" "pages/messages.js" "pages/overview.js"
    "pages/pending.js" "pages/topic.js" "pages/topics.js"
};

pub fn paths() -> Paths {
    let page = async || ([(CONTENT_TYPE, "text/html; charset=utf-8")], PAGE);
    vec![("/", get(page)), ("/console/{*file}", get(file))]
}

async fn file(Path(name): Path<String>) -> Response {
    let Some((_, text)) = FILES.iter().find(|(known, _)| *known == name) else {
        return (StatusCode::NOT_FOUND, "the console has no such file; it starts at /\n").into_response();
    };
    let kind = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    ([(CONTENT_TYPE, kind)], *text).into_response()
}
