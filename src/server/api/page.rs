//! The page at `/`, which is built into the binary.

use axum::Router;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::routing::get;

/// Only the page's own files may load or run, so a user's text can never become a script.
const POLICY: &str = "default-src 'self'; img-src data:; media-src blob:; frame-ancestors 'none'";

/// A script's path, media type and contents.
macro_rules! script {
    ($name:literal) => {
        (
            concat!("/", $name),
            "text/javascript; charset=utf-8",
            include_str!(concat!("../page/", $name)),
        )
    };
}

const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("../page/index.html")),
    ("/page.css", "text/css; charset=utf-8", include_str!("../page/page.css")),
    script!("page.js"),
    script!("api.js"),
    script!("captions.js"),
    script!("capture.js"),
    script!("dom.js"),
    script!("microphone.js"),
    script!("memory.js"),
    script!("recorder.js"),
    script!("saving.js"),
    script!("sound.js"),
    script!("speak.js"),
    script!("speakers.js"),
    script!("subtitles.js"),
    script!("tabs.js"),
    script!("transcribe.js"),
    script!("transcript.js"),
    script!("voices.js"),
];

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new(), |router, &(path, media_type, contents)| {
        let headers = [
            (CONTENT_TYPE, media_type),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        router.route(path, get(move || async move { (headers, contents) }))
    })
}
