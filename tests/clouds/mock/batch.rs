//! The batches in which GCS and Azure take several deletes.

use super::{Reply, Request, decoded};

const BOUNDARY: &str = "batch_reply";

/// `delete` gives the status line and the body for a path.
pub fn answer(
    request: &Request,
    status: u16,
    mut delete: impl FnMut(&str) -> (&'static str, &'static str),
) -> Reply {
    let (mut id, mut parts) = ("", String::new());
    for line in request.text().lines() {
        id = line.strip_prefix("Content-ID: ").unwrap_or(id);
        if let Some(path) = line.strip_prefix("DELETE ").and_then(|it| it.strip_suffix(" HTTP/1.1"))
        {
            let (status, body) = delete(&decoded(path));
            parts += &format!(
                "--{BOUNDARY}\r\nContent-Type: application/http\r\nContent-ID: {id}\r\n\r\n"
            );
            parts +=
                &format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}\r\n", body.len());
        }
    }
    Reply::new(status, format!("{parts}--{BOUNDARY}--\r\n"))
        .with("content-type", format!("multipart/mixed; boundary={BOUNDARY}"))
}
