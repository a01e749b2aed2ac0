//! Requests to other services: an issuer of tokens, a registry, a catalog.

use std::time::Duration;

use anyhow::ensure;
use reqwest::{ClientBuilder, Response, redirect::Policy};

use crate::tls;

/// It follows no redirect, which could take a login elsewhere or lead off TLS.
pub fn client(answer_within: Duration, keys: &tls::Keys) -> anyhow::Result<ClientBuilder> {
    let client = ClientBuilder::new().timeout(answer_within).redirect(Policy::none());
    Ok(client.tls_backend_preconfigured(keys.client_config()?))
}

pub async fn body(response: &mut Response, max_mib: usize) -> anyhow::Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        ensure!(
            body.len() <= max_mib << 20,
            "{} answers with more than {max_mib} MiB",
            response.url()
        );
    }
    Ok(body)
}
