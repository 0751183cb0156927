//! Serves the console's files when nginx does not. They are embedded in this program, or read from
//! the folder `console` beside it.

use std::path::Path;
use std::sync::OnceLock;

use hyper::http::request::Parts;
use hyper::{Method, StatusCode, header};

use super::http::{self, ApiResult};

const FOLDER: &str = "console";
const INDEX: &str = "index.html";

/// Each file's name and contents.
pub type ConsoleFiles = &'static [(&'static str, &'static [u8])];

static EMBEDDED: OnceLock<ConsoleFiles> = OnceLock::new();

pub fn embed_console(pages: ConsoleFiles) {
    EMBEDDED.set(pages).ok();
}

pub async fn serve(head: &Parts) -> ApiResult {
    let (name, content_type) = file_for(head).ok_or_else(http::no_such_route)?;
    let mut embedded = EMBEDDED.get().copied().unwrap_or_default().iter();
    if let Some(&(_, bytes)) = embedded.find(|(own, _)| *own == name) {
        return Ok(http::full(bytes, content_type));
    }
    let read =
        async { tokio::fs::read(std::env::current_exe()?.with_file_name(FOLDER).join(name)).await };
    match read.await {
        Ok(bytes) => Ok(http::full(bytes, content_type)),
        Err(_) if name != INDEX => Err(http::no_such_route()),
        Err(error) => Err((
            StatusCode::NOT_FOUND,
            format!(
                "the folder `{FOLDER}` beside the troika program cannot be read: {error}. `make build` makes it"
            ),
        )),
    }
}

/// The console does its own routing, so a browser gets the index for any page path.
fn file_for(head: &Parts) -> Option<(&str, &'static str)> {
    let path = head.uri.path().strip_prefix('/').filter(|_| head.method == Method::GET)?;
    let Some(asset) = path.strip_prefix("assets/") else {
        let accepted = head.headers.get(header::ACCEPT).and_then(|types| types.to_str().ok());
        let is_page =
            path.is_empty() || (accepted?.contains("text/html") && !path.starts_with("api/"));
        return is_page.then_some((INDEX, "text/html; charset=utf-8"));
    };
    let content_type = match Path::new(asset).extension()?.to_str()? {
        "js" => "text/javascript",
        "css" => "text/css",
        "svg" => "image/svg+xml",
        _ => return None,
    };
    (!asset.contains('/')).then_some((path, content_type))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_leads_out_of_the_folder() {
        let file = |path: &str| {
            let request = hyper::Request::get(path).header(header::ACCEPT, "text/html");
            file_for(&request.body(()).unwrap().into_parts().0).map(|(name, _)| name.to_owned())
        };
        assert_eq!(file("/assets/app-1.js").unwrap(), "assets/app-1.js");
        assert_eq!(file("/../node.toml").unwrap(), INDEX);
        for path in ["/assets/../../a.js", "/assets//etc/a.js", "/assets/..", "/api/nothing"] {
            assert_eq!(file(path), None, "{path}");
        }
    }
}
